"""Learns which of a model's Python numbers change, and records it with symbols in their places."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from ssmc.execution.guards import Attempt
from ssmc.recording.recorder import ArgumentsOpened
from ssmc.state.formulas import NumberGuard
from ssmc.state.spots import Spot
from ssmc.state.symbols import Algebra, NeedsPlainNumber

_Result = TypeVar("_Result")
#: A number's snapshot, and its path.
_Name = tuple[int, str]


def _numbers_of(attempt: Attempt) -> Iterator[tuple[_Name, Spot, Any]]:
    snapshots = attempt.arguments, attempt.state, getattr(attempt, "outside", None)
    for which, (snapshot, numbers) in enumerate(zip(snapshots, attempt.numbers, strict=True)):
        for spot, number in zip(snapshot.spots if snapshot else (), numbers, strict=False):
            yield (which, spot.path), spot, number


class ChangingNumbers:
    def __init__(self) -> None:
        self._latest: dict[_Name, Any] = {}
        self._changing: set[_Name] = set()
        #: The numbers with whose symbols the model could not be recorded.
        self._unfit: set[_Name] = set()

    def note(self, attempt: Attempt) -> None:
        now = {name: number for name, _, number in _numbers_of(attempt)}
        self._changing.update(
            n for n, number in now.items() if self._latest.get(n, number) != number
        )
        self._latest |= now

    def recorded(self, attempt: Attempt, record: Callable[[], _Result]) -> _Result:
        """Calls `record` with symbols in place. If it fails, it is called again with fewer, so any
        error that is raised is the model's own."""
        self.note(attempt)
        suspects: set[_Name] = set()
        while wanted := self._changing - self._unfit - suspects:
            spots = [(name, spot) for name, spot, _ in _numbers_of(attempt) if name in wanted]
            if not spots:
                break
            algebra = Algebra()
            try:
                with algebra.active(), _symbols_in([spot for _, spot in spots], algebra):
                    result = record()
                if not algebra.unfit:
                    self._unfit |= suspects
                    return result
            except ArgumentsOpened:
                raise
            except Exception:  # It may come from a symbol, which another run will show.
                pass
            # The inputs are the first values of the formulas.
            culprits = {name for index, (name, _) in enumerate(spots) if index in algebra.unfit}
            suspects |= culprits or wanted
        result = record()
        self._unfit |= suspects
        return result

    @staticmethod
    def recorded_as(guard: NumberGuard, attempt: Attempt, record: Callable[[], _Result]) -> _Result:
        """Calls `record` with symbols where the call's recording, with this guard, had them."""
        snapshots: Any = attempt.arguments, attempt.state, attempt.outside
        by_index = {index: snapshots[which].spots[at] for which, at, index in guard.free}
        if not by_index:
            return record()
        algebra = Algebra()
        with algebra.active(), _symbols_in([*by_index.values()], algebra):
            result = record()
        if algebra.unfit:
            raise NeedsPlainNumber
        return result


@contextmanager
def _symbols_in(spots: Sequence[Spot], algebra: Algebra) -> Iterator[None]:
    symbols = [algebra.new_input(spot.read()) for spot in spots]
    changes: list[tuple[Spot, object, object]] = []
    try:
        for spot, symbol in zip(spots, symbols, strict=True):
            outer = spot.outermost()
            old = outer.read()
            spot.assign(symbol)
            changes.append((outer, old, outer.read()))
        yield
    finally:
        for outer, old, new in reversed(changes):
            with suppress(LookupError):  # Another thread may have replaced or removed it.
                if outer.read() is new:
                    outer.assign(old)
