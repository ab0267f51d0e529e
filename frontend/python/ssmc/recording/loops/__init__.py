"""Turns the repeated steps of a recording into `ssmc.loop` nodes."""
