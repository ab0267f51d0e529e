"""Runs a model's Python on fake tensors, and writes down the ATen ops that it asks for."""
