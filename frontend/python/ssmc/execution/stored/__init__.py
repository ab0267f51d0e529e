"""Keeps recordings on disk, so that a new process need not run the model's Python again."""
