"""Runs a plan's collectives and passes on its eager calls, for which its launches call back.

Other ranks expect each collective once. But a call starts again when a guard fails, and forward is
computed again for a higher derivative or a checkpoint. So a call remembers what it has received.
"""

import ctypes
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ssmc.recording.core.eager_calls import FIRST_TRANSFER
from ssmc.recording.core.trace import Collective

_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int64, *[ctypes.c_void_p] * 4)
#: Gives an exchange's operand or its result, as a tensor of this shape and dtype.
Buffer = Callable[[Sequence[int], torch.dtype], Tensor]


@dataclass(frozen=True)
class Exchanges:
    collectives: Sequence[Collective]
    #: Results by the collective's number. All attempts of a call agree on these until they diverge.
    received: dict[int, Tensor]
    #: Takes a transfer's number, whether it is to happen, its operand and its result.
    transfer: Callable[[int, bool, Buffer, Buffer], None] | None = None

    @contextmanager
    def callback(self, memory: Sequence[Tensor]) -> Iterator[Any]:
        """Gives the C callback for launches whose buffers all lie in `memory`."""
        failures: list[BaseException] = []
        exchange = [partial(self._exchange, memory)]

        def call(number: int, *addresses: int) -> int:
            try:
                exchange[0](number, addresses)
            except BaseException as failure:  # An exception cannot pass through C.
                failures.append(failure)
            return len(failures)

        yield _CALLBACK(call)
        exchange.clear()  # A callback is in a cycle once it is cast, and must keep no tensor.
        if failures:
            raise failures.pop()

    def _exchange(self, memory: Sequence[Tensor], number: int, addresses: Sequence[int]) -> None:
        *conditions, source, target = addresses
        is_ready = all(_at(memory, flag, (), torch.bool) for flag in conditions if flag)
        if self.transfer and number >= FIRST_TRANSFER:
            buffers = partial(_at, memory, source), partial(_at, memory, target)
            self.transfer(number - FIRST_TRANSFER, is_ready, *buffers)
            return
        collective = self.collectives[number]
        shape, dtype = collective.shape, collective.dtype
        given, result = (_at(memory, address, shape, dtype) for address in (source, target))
        if number in self.received:
            result.copy_(self.received[number])
        elif is_ready:
            # A backend may keep its operand for a while, and must not keep the plan's memory.
            collective.run(exchanged := given.clone())
            result.copy_(exchanged)
            if not collective.in_backward:
                self.received[number] = exchanged


def _at(memory: Sequence[Tensor], address: int, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    storages = (tensor.untyped_storage() for tensor in memory)
    storage = next(s for s in storages if 0 <= address - s.data_ptr() < s.nbytes())
    offset = (address - storage.data_ptr()) // dtype.itemsize
    empty = torch.empty(0, dtype=dtype, device=storage.device)
    return empty.set_(storage, offset, (math.prod(shape),), (1,)).view(shape)
