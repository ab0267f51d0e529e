"""Writes the ops that the compiler cannot import in terms of those that it can."""
