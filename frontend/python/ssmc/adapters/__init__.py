"""Functions that replace those of other libraries while a model is recorded."""
