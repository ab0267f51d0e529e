"""The built-in adapters, one module for each library that they serve."""
