"""The Python values that a custom backward reads.

It is recorded with forward, whose guards cover them. Eager reads them only when backward runs, so
they must still be the same then.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ssmc.errors import Source, refusal
from ssmc.places import MISSING, same


@dataclass(frozen=True)
class LateRead:
    fetch: Callable[[Any, Any], object]
    holder: Any
    key: Hashable
    value: object
    source: Source | None


def fetched(fetch: Callable[[Any, Any], object], holder: object, key: object) -> object:
    try:
        return fetch(holder, key)
    except (AttributeError, LookupError, TypeError, ValueError):
        return MISSING


def check_before_backward(
    reads: Sequence[LateRead], holders: Sequence[object], results: Iterable[Tensor]
) -> None:
    def check(_: object) -> None:
        for read, holder in zip(reads, holders, strict=True):
            now = fetched(read.fetch, holder, read.key)
            if not same(read.value, now):
                raise refusal(
                    f"this backward was compiled for {read.value!r}, which has since changed",
                    "change the value before forward or after backward, or keep it in ctx",
                    read.source,
                )

    for node in {result.grad_fn for result in results}:
        if node:
            node.register_prehook(check)
