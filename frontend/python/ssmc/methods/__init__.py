"""Runs the methods of a compiled module: whole, or as Python around compiled calls."""
