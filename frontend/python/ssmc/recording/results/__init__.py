"""Turns what a traced call returned and changed into a `Recording`."""
