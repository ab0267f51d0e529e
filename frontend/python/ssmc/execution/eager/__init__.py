"""Runs the functions that stay in eager, when a plan calls back for them."""
