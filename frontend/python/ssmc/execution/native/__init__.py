"""Reaches the compiler through a subprocess, and compiled plans through the C ABI."""
