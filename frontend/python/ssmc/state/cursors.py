"""The Python numbers with which known ring buffers keep their place, as state of the graph.

As plain attributes they would ask for a recording at every step. Instead a tensor stands for each
during a call, and the attribute is a number again afterwards, so eager code can take turns.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from ssmc.state.places import Entry
from ssmc.state.saved_inputs import overwriting
from ssmc.support.errors import refusal


@dataclass(frozen=True)
class Ring:
    cursors: tuple[str, ...]
    #: An attribute that holds a tensor on the ring's device.
    memory: str


_RINGS = {
    "quaterion.train.xbm.xbm_buffer.XbmBuffer": Ring(("_pointer", "_is_full"), "_embeddings"),
    "pytorch_metric_learning.losses.cross_batch_memory.CrossBatchMemory": Ring(
        ("queue_idx", "has_been_filled"), "embedding_memory"
    ),
}


def ring_of(owner: object) -> Ring | None:
    for base in type(owner).__mro__:
        ring = _RINGS.get(f"{base.__module__}.{base.__name__}")
        if ring and all(isinstance(vars(owner).get(name), int) for name in ring.cursors):
            return ring
    return None


class Cursor(Entry):
    def __init__(self, table: dict[str, Any], name: str, device: torch.device) -> None:
        super().__init__(table, name, name)
        with torch.inference_mode(False):
            self.tensor = torch.tensor(self.saved, device=device)

    def load(self) -> None:
        """Updates the tensor before a call, since eager code may have moved the cursor."""
        if self.changes():
            self.saved = self.read()
            with overwriting(self.tensor):
                self.tensor.fill_(self.saved)

    def store(self) -> None:
        self.saved = self.tensor.item()
        self.assign(self.saved)

    @contextmanager
    def as_tensor(self) -> Iterator[None]:
        number, lent = self.read(), self.tensor.clone()
        self.assign(lent)
        try:
            yield
            left: Any = self.read()
        finally:
            self.assign(number)
        if lent._version:
            raise refusal(
                f"'{self.key}' is changed in place, which for a tensor changes its aliases too",
                f"write {self.key} = {self.key} + step",
            )
        if left is not lent:
            self.tensor.fill_(left)
