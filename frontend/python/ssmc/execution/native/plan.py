"""Loads a compiled plan into libssmc_runtime, and runs its entry points on PyTorch's tensors."""

import ctypes
import json
import os
import warnings
import weakref
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, get_num_threads

from ssmc.execution.native import host_memory
from ssmc.execution.native.exchanges import Exchanges
from ssmc.execution.native.replay import Replays
from ssmc.support.errors import Error
from ssmc.support.extension import extension
from ssmc.support.forks import note_openmp_use
from ssmc.support.garbage import uncollected
from ssmc.support.installation import installed
from ssmc.support.modes import CPU, is_capturing


@cache
def runtime() -> ctypes.CDLL:
    library = ctypes.CDLL(str(installed("lib/libssmc_runtime.so")))
    for name, result, arguments in (
        ("open", c_char_p, [c_char_p, POINTER(c_void_p)]),
        ("close", None, [c_void_p]),
        ("resize", c_char_p, [c_void_p, POINTER(c_int64), POINTER(c_int64), POINTER(c_void_p)]),
        ("scratch_bytes", c_char_p, [c_void_p, c_int, c_int, POINTER(c_size_t)]),
    ):
        function = getattr(library, f"ssmc_plan_{name}")
        function.restype, function.argtypes = result, arguments
    return library


@cache
def _entry_point() -> int | None:
    return ctypes.cast(runtime().ssmc_plan_run_exchanging, c_void_p).value


# This takes a third of the time of `torch.empty_strided`, which goes through the dispatcher.
_empty_on_cpu: Callable[..., Tensor] = vars(torch._C._dynamo.guards)["_empty_strided_cpu"]

#: Plans and constants that a CUDA graph may use. We cannot tell when it dies, so they stay alive.
CAPTURED: set[object] = set()


def _check(message: bytes | None) -> None:
    if message is not None:
        raise Error(message.decode(errors="replace"))


@dataclass(frozen=True)
class Argument:
    """An argument of a plan. A complex one has a complex dtype, not the plan's last axis of two."""

    role: str
    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    kind: str
    feeds_gradient: bool
    #: A stream's complex state may keep its parts apart. It is then real here, with that last axis.
    parts_apart: bool = False

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> "Argument":
        dtype, shape, strides = getattr(torch, fields["dtype"]), fields["shape"], fields["strides"]
        apart = fields["complex"] and strides[-1] != 1
        if apart and not fields["name"].startswith("stream_state."):
            raise Error(f"error: the plan separates the two parts of '{fields['name']}'")
        if fields["complex"] and not apart:
            dtype, shape, strides = dtype.to_complex(), shape[:-1], [s // 2 for s in strides[:-1]]
        role, name, kind = fields["role"], fields["name"], fields["kind"]
        return cls(
            role, name, dtype, tuple(shape), tuple(strides), kind, fields["feeds_gradient"], apart
        )

    def allocator(self, device: torch.device) -> Callable[[], Tensor]:
        if device == CPU:
            return partial(_empty_on_cpu, self.shape, self.strides, self.dtype)
        return partial(
            torch.empty_strided, self.shape, self.strides, dtype=self.dtype, device=device
        )

    def empty(self, device: torch.device) -> Tensor:
        return self.allocator(device)()

    def zeros(self, device: torch.device) -> Tensor:
        return self.empty(device).zero_()

    def conform(self, tensor: Tensor) -> Tensor:
        """`tensor` with this argument's strides, copied only if it has others."""
        if tensor.is_conj() or tensor.is_neg():
            tensor = tensor.resolve_conj().resolve_neg()
        if tensor.stride() == self.strides:
            return tensor
        steps = zip(self.shape, self.strides, tensor.stride(), strict=True)
        if all(size == 1 or wanted == stride for size, wanted, stride in steps):
            return tensor
        # A broadcast axis cannot be written to, and one slice of it holds every value anyway.
        once = tuple(slice(None if stride else 1) for stride in self.strides)
        copy = self.empty(tensor.device)
        copy[once] = tensor[once]
        return copy


@dataclass(frozen=True)
class Check:
    message: str
    guard: bool
    #: Whether a failure means that an index is out of range.
    bounds: bool = False


class Plan:
    @uncollected()
    def __init__(self, path: Path) -> None:
        self.description = json.loads(path.read_bytes())
        self.load(path)
        self.checks = [Check(**fields) for fields in self.description["checks"]]
        self.tape_bytes: int = self.description["tape_bytes"]
        self._alignment: int = self.description["alignment"]
        #: By the entry, the number of threads and the GPU, which is -1 for none.
        self._scratch_bytes: dict[tuple[int, int, int], int] = {}
        #: By the entry and the GPU.
        self._replays: dict[tuple[int, int], Replays] = {}
        self.forward, self.backward = self._arguments("forward"), self._arguments("backward")
        for message in self.description["warnings"]:
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    def _arguments(self, entry: str) -> list[Argument]:
        return list(map(Argument.parse, (self.description[entry] or {}).get("arguments", ())))

    def load(self, path: Path) -> None:
        self.handle = c_void_p()
        _check(runtime().ssmc_plan_open(os.fsencode(path), self.handle))
        weakref.finalize(self, runtime().ssmc_plan_close, self.handle).atexit = False
        weakref.finalize(self, host_memory.release).atexit = False

    def allocate(self, size: int, device: torch.device) -> Tensor:
        """Memory for a tape or for scratch."""
        if device != CPU:
            memory = torch.empty(size, dtype=torch.uint8, device=device)
        elif size < host_memory.SMALLEST:
            memory = _empty_on_cpu((size,), (1,), torch.uint8)
        else:
            return host_memory.take(size)
        if memory.data_ptr() % self._alignment:
            memory = torch.empty(size + self._alignment, dtype=torch.uint8, device=device)
            memory = memory.narrow(0, -memory.data_ptr() % self._alignment, size)
        return memory

    def run(
        self, backward: bool, arguments: Sequence[Any], tape: Tensor, exchanges: Exchanges | None
    ) -> None:
        if (start := tape.data_ptr()) % self._alignment:  # A saved-tensor hook has moved it.
            tape = self.allocate(self.tape_bytes, tape.device).copy_(tape)
            start = tape.data_ptr()
        entry, threads = 1 if backward else 0, get_num_threads()
        if tape.is_cuda:
            with torch.cuda.device(tape.device):
                if is_capturing(tape.device):
                    CAPTURED.add(self)
                stream = torch.cuda.current_stream().cuda_stream
                return self._launch(entry, arguments, tape, threads, stream, exchanges)
        size = self._scratch_bytes.get((entry, threads, -1), host_memory.SMALLEST)
        if exchanges or size >= host_memory.SMALLEST:
            return self._launch(entry, arguments, tape, threads, None, exchanges)
        # A small scratch that nothing but the kernels looks at needs no tensor.
        message = extension.run_plan_on_host(
            _entry_point(),
            self.handle.value,
            entry,
            arguments,
            start,
            size,
            self._alignment,
            threads,
        )
        return None if message is None else _check(message)

    def _launch(
        self,
        entry: int,
        arguments: Sequence[Tensor],
        tape: Tensor,
        threads: int,
        stream: int | None,
        exchanges: Exchanges | None,
    ) -> None:
        scratch = self._scratch(entry, threads, tape)
        memory = extension.addresses(arguments), tape.data_ptr(), scratch.data_ptr()
        call = _entry_point(), self.handle.value, entry, *memory, threads
        if exchanges:
            with exchanges.callback((scratch, tape, *arguments)) as callback:
                message = extension.run_plan(*call, stream, ctypes.cast(callback, c_void_p).value)
        elif stream is None or is_capturing(tape.device):
            message = extension.run_plan(*call, stream, None)
        else:
            replays = self._replays_of(entry, tape.get_device())
            message = replays.run(memory, stream, lambda on: extension.run_plan(*call, on, None))
        _check(message)

    def _replays_of(self, entry: int, gpu: int) -> Replays:
        if (entry, gpu) not in self._replays:
            launches = self.description["backward" if entry else "forward"]["launches"]
            self._replays[entry, gpu] = Replays(launches)
        return self._replays[entry, gpu]

    def _scratch(self, entry: int, threads: int, tape: Tensor) -> Tensor:
        if (key := (entry, threads, tape.get_device())) not in self._scratch_bytes:
            if threads > 1:
                note_openmp_use()
            size = c_size_t()
            _check(runtime().ssmc_plan_scratch_bytes(self.handle, entry, threads, size))
            self._scratch_bytes[key] = size.value
        return self.allocate(self._scratch_bytes[key], tape.device)
