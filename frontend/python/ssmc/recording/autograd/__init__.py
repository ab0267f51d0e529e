"""Follows PyTorch's autograd on the fake tensors, so that the graph gets eager's gradients."""
