"""Errors, locks, and small questions to PyTorch that every other layer asks."""
