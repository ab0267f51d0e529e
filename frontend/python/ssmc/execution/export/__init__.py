"""Writes a model's graph and weights to files, for the `ssmc` command."""
