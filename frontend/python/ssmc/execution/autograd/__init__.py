"""Joins compiled plans to PyTorch's autograd."""
