"""A stand-in for s5-pytorch's `associative_scan`, a recursive tree scan."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.utils import _pytree as pytree

from ssmc.adapters.libraries.sources import arguments_of, digest
from ssmc.recording.decompositions.associative import affine_scan

#: The digest is of version 0.2.1.
_SCAN = "54603f1322f9"


def _scan(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if digest(function) == _SCAN:
        operator, elements, axis, reverse = arguments_of(function, *args, **kwargs).values()
        leaves, tree = pytree.tree_flatten(elements)

        def combine(*pair: Tensor) -> Any:
            halves = pair[: len(leaves)], pair[len(leaves) :]
            return operator(*(pytree.tree_unflatten(half, tree) for half in halves))

        if scanned := affine_scan(combine, leaves, axis, reverse):
            return pytree.tree_unflatten(scanned, tree)
    return function(*args, **kwargs)


#: This matches any package, since users copy the file into their projects.
REPLACEMENTS = {("*jax_compat", "associative_scan"): _scan}
