"""Watches what a model's Python reads, writes and calls while it is recorded."""
