"""Takes several items from a tuple or a dict at once."""

from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import Any


def picker(keys: Iterable[Any]) -> Callable[[Any], tuple[Any, ...]]:
    """Like `itemgetter`, but gives a tuple however few the keys are."""
    match list(keys):
        case []:
            return lambda _: ()
        case [int(index)]:
            return itemgetter(slice(index, index + 1 or None))
        case [key]:
            return lambda items: (items[key],)
        case several:
            return itemgetter(*several)
