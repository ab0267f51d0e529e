"""Spares a call the walk of its arguments, if they have a structure that earlier calls had."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ssmc.state.patterns import Match, NoPattern, Pattern
from ssmc.state.snapshot import Opened, Snapshot

_MAX_PATTERNS, _MAX_SEEN = 64, 256


class KnownArguments(Snapshot):
    """A snapshot that is taken only once more is asked of it than a compiled call needs."""

    def __init__(self, pattern: Pattern, match: Match, take: Callable[[], Snapshot]) -> None:
        self.pattern, self.key, self.cursors, self._take = pattern, pattern.key, [], take
        self.tensors, self.numbers, self.objects, self._ids = match

    def __getattr__(self, name: str) -> Any:
        self.complete()
        return object.__getattribute__(self, name)

    def complete(self) -> None:
        if "places" not in vars(self):
            vars(self).update(vars(self._take()))

    def object_ids(self) -> Iterable[int]:
        return self._ids

    def assign(self, place: int, content: object) -> None:
        if "places" in vars(self):
            super().assign(place, content)
        else:
            self.pattern.place_among(self.objects, place).assign(content)


class ArgumentSnapshots:
    """Keeps a pattern for each key that the arguments have had twice."""

    def __init__(self, opened: Opened) -> None:
        """`opened` is what the snapshots follow, to which recordings add."""
        self._opened, self._opened_before = opened, dict(opened)
        #: The most recent comes first. Threads share this, so it is replaced and never changed.
        self._patterns: tuple[Pattern, ...] = ()
        #: By the hash of a key, whether it may have a pattern. A key would keep objects alive.
        self._seen: OrderedDict[int, bool] = OrderedDict()

    def of(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], take: Callable[[], Snapshot]
    ) -> Snapshot:
        """Returns the equivalent of `take()`, which takes the snapshot of these arguments."""
        if self._opened != self._opened_before:
            self._patterns, self._opened_before = (), dict(self._opened)
        recent = self._patterns
        for pattern in recent:
            if match := pattern.match(args, kwargs):
                if pattern is not recent[0]:
                    self._patterns = pattern, *(other for other in recent if other is not pattern)
                return KnownArguments(pattern, match, take)
        taken = take()
        if self._seen.get(name := hash(taken.key)):
            try:
                pattern = Pattern(taken, args, kwargs, self._opened_before)
            except NoPattern:
                self._seen[name] = False
            else:
                self._patterns = pattern, *recent[: _MAX_PATTERNS - 1]
        self._seen.setdefault(name, True)
        if len(self._seen) > _MAX_SEEN:
            self._seen.popitem(last=False)
        return taken
