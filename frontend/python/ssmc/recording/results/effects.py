"""The changes that a run of the model has made to Python objects, and how to take them back."""

import threading
from collections.abc import Iterator

from ssmc.recording.observing.findings import Findings, Write
from ssmc.state.cursors import Cursor
from ssmc.state.outside import Outside
from ssmc.state.places import Contents, Items, Place, Table
from ssmc.state.snapshot import Snapshot
from ssmc.support.recording_flag import is_stand_in


def _has_only_new_marks(place: Place) -> bool:
    """`mark_static_address` and its kin, which transformers' caches call, set attributes of a
    tensor from inside PyTorch, where no instruction is followed."""
    return isinstance(place, Table) and all(
        isinstance(key, str) and key.startswith("_dynamo_") for key in place.changes()
    )


class Effects:
    def __init__(self, arguments: Snapshot, state: Snapshot, findings: Findings) -> None:
        self.findings = findings
        self.outside = findings.outside
        self._inner = (arguments, state)
        #: With no other thread, any change must be the model's, even if no instruction showed it.
        self._is_alone = threading.active_count() == 1

    @property
    def snapshots(self) -> tuple[Snapshot, Snapshot, Outside]:
        return *self._inner, self.outside

    def write_to(self, place: Place) -> Write | None:
        """Returns the first write that the model was seen to make to a changed part of `place`."""
        writes = self.findings.writes.get(id(place.holder), {})
        keys = [*place.changes(), None]
        if keys[0] is None:
            return next(iter(writes.values()), None)
        return next((writes[key] for key in keys if key in writes), None)

    def _is_models(self, place: Place) -> bool:
        """Whether the model changed the place, rather than another thread or the recorder."""
        return (
            isinstance(place, Contents | Cursor)
            or (self._is_alone and isinstance(place, Items | Table))
            or self.write_to(place) is not None
            or _has_only_new_marks(place)
        )

    def changed_places(self) -> Iterator[tuple[int, int, Place]]:
        """Yields each place that the model changed, after its snapshot's index and its own."""
        for which, snapshot in enumerate(self.snapshots):
            for index, place in enumerate(snapshot.places):
                if place.changes() and self._is_models(place):
                    yield which, index, place

    def foreign_change(self, *snapshots: Snapshot) -> str | None:
        """The path of a place that has changed, though the model did not write to it."""
        places = (place for snapshot in snapshots for place in snapshot.places)
        return next((p.path for p in places if p.changes() and not self._is_models(p)), None)

    def settle(self) -> None:
        """Retakes the outside snapshot, now that adapters and other patches have been removed."""
        changed = [(p, p.content()) for which, _, p in self.changed_places() if which == 2]
        for place, _ in reversed(changed):
            place.restore()
        reads = [(place, owner) for place, owner in self.outside.reads if not is_stand_in(owner)]
        self.outside = Outside(self._inner, reads).finished()
        for place, content in changed:
            place.assign(content)

    def undo(self) -> None:
        for _, _, place in reversed(list(self.changed_places())):
            place.restore()
