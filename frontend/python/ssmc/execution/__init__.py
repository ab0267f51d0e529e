"""Compiles recordings, finds the one that fits a call, runs it and commits its writes."""
