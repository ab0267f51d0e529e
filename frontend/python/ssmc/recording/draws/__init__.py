"""Random draws on the host, which each call repeats before it runs compiled code."""
