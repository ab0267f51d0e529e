"""The compiler's own operations, for models that are written with ssmc in mind."""

from ssmc.nn import functional

__all__ = ["functional"]
