"""A stand-in for mambapy's `pscan`, a tree scan in place with a backward of its own."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from ssmc.adapters.libraries.sources import digest
from ssmc.recording.decompositions.scans import linear_scan

#: The digest of the class `PScan` in version 1.2.0.
_PSCAN = "fb6adbee704c"


def _fit(a: object, x: object) -> bool:
    """Upstream broadcasts only the last axis of `a`, and its backward is not for complex values."""
    return (
        isinstance(a, Tensor)
        and isinstance(x, Tensor)
        and x.dim() == 4
        and a.shape in (x.shape, (*x.shape[:3], 1))
        and a.is_floating_point()
        and x.is_floating_point()
        and x.numel() > 0
    )


def _pscan(apply: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`apply` is a method of the class, which it has from `autograd.Function`."""
    is_known = digest(apply, getattr(apply, "__self__", None)) == _PSCAN
    if not (is_known and len(args) == 2 and not kwargs and _fit(*args)):
        return apply(*args, **kwargs)
    a, x = args
    # Upstream's backward does not read `x`, so the caller may change it.
    return linear_scan(a, x.clone(), 1).to(x.dtype)


#: This matches any module, since users copy pscan.py into their projects.
REPLACEMENTS = {("*", "pscan"): _pscan}
