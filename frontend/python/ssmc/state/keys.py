"""The key of a snapshot, and the tokens that it is made of."""

import bisect
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import itemgetter


class Key:
    """A long tuple, hashed once."""

    def __init__(self, tokens: Iterable[Hashable], starts: Sequence[tuple[int, str]]) -> None:
        """`starts` holds the position of each value's first token, and the value's path."""
        self._tokens, self._starts = tuple(tokens), starts
        self._hash = hash(self._tokens)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Key) or self._hash != other._hash:
            return False
        if self._tokens is not other._tokens:
            if self._tokens != other._tokens:
                return False
            # Equal keys come to share one tuple, which makes the next comparison immediate.
            self._tokens = other._tokens = min(self._tokens, other._tokens, key=id)
        return True

    def first_difference(self, other: "Key") -> str:
        """The path of the first value that differs, or else of the last one before that."""
        pairs = enumerate(zip(self._tokens, other._tokens, strict=False))
        position = next((i for i, (a, b) in pairs if (a,) != (b,)), len(self._tokens))
        count = bisect.bisect_right(self._starts, position, key=itemgetter(0))
        return self._starts[count - 1][1] if count else ""


class Identity:
    """Equal only for one object. It keeps that alive so that its id is not used again, or else
    holds it `weakly` and equals nothing once it has died."""

    __slots__ = ("_hash", "target")  # With a `__dict__`, walks would enter it.

    def __init__(self, target: object, weakly: bool = False) -> None:
        is_weak = weakly and type(target).__weakrefoffset__
        self.target: Callable[[], object] = weakref.ref(target) if is_weak else lambda: target
        self._hash = id(target)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        target = self.target()
        return isinstance(other, Identity) and target is not None and target is other.target()


class StringSet(tuple[str, ...]):
    """The strings of a set, in the order that they have in this process."""

    __slots__ = ()
