"""The Python values that a custom backward reads.

It is recorded with forward, whose guards cover them. Eager reads them only when backward runs, so
they must still be the same then.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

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


def require_unchanged(reads: Sequence[LateRead], holders: Sequence[object]) -> None:
    for read, holder in zip(reads, holders, strict=True):
        if not same(read.value, fetched(read.fetch, holder, read.key)):
            raise refusal(
                f"this backward was compiled for {read.value!r}, which has since changed",
                "change the value before forward or after backward, or keep it in ctx",
                read.source,
            )
