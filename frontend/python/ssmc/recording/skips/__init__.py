"""Code that a random draw may skip, as in layer drop, recorded once for both outcomes."""
