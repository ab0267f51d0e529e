"""Runs a plan's collectives, for which its launches call back.

Other ranks expect each exactly once. But a call starts again when a guard fails, and forward is
computed again for a higher derivative or a checkpoint. So a call remembers what it has received.
"""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ssmc.recording.core.trace import Collective

_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int64, *[ctypes.c_void_p] * 4)


@dataclass(frozen=True)
class Exchanges:
    collectives: Sequence[Collective]
    #: Results by the collective's number. All attempts of a call agree on these until they diverge.
    received: dict[int, Tensor]

    @contextmanager
    def callback(self, memory: Sequence[Tensor]) -> Iterator[Any]:
        """Gives the C callback for launches whose buffers all lie in `memory`."""
        failures: list[BaseException] = []

        def call(number: int, *addresses: int) -> int:
            try:
                self._exchange(memory, number, addresses)
            except BaseException as failure:  # An exception cannot pass through C.
                failures.append(failure)
            return len(failures)

        yield _CALLBACK(call)
        if failures:
            raise failures.pop()

    def _exchange(self, memory: Sequence[Tensor], number: int, addresses: Sequence[int]) -> None:
        *conditions, source, target = addresses
        collective = self.collectives[number]
        shape, dtype = collective.shape, collective.dtype
        given, result = (_at(memory, address, shape, dtype) for address in (source, target))
        if number in self.received:
            result.copy_(self.received[number])
        elif all(_at(memory, flag, torch.Size(), torch.bool) for flag in conditions if flag):
            # A backend may keep its operand for a while, and must not keep the plan's memory.
            collective.run(exchanged := given.clone())
            result.copy_(exchanged)
            if not collective.in_backward:
                self.received[number] = exchanged


def _at(memory: Sequence[Tensor], address: int, shape: torch.Size, dtype: torch.dtype) -> Tensor:
    storages = (tensor.untyped_storage() for tensor in memory)
    storage = next(s for s in storages if 0 <= address - s.data_ptr() < s.nbytes())
    offset = (address - storage.data_ptr()) // dtype.itemsize
    empty = torch.empty(0, dtype=dtype, device=storage.device)
    return empty.set_(storage, offset, (shape.numel(),), (1,)).view(shape)
