"""How tensors lie in memory, as far as a recording depends on it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch

_MAX_WORK = 1 << 20


def is_leaf(tensor: torch.Tensor) -> bool:
    """Like `tensor.is_leaf`, but true rather than an error for a view that has lost its history.

    PyTorch raises for a parameter's view that was made under no_grad, or was one of several from
    one op, once an optimiser has written to the parameter.
    """
    try:
        return tensor.is_leaf
    except RuntimeError:
        return True


def extent(tensor: torch.Tensor) -> int:
    """The bytes from a tensor's first element to the end of its last."""
    return extent_of(tensor.shape, tensor.stride(), tensor.element_size()) if tensor.numel() else 0


def extent_of(shape: Sequence[int], strides: Sequence[int], element_size: int) -> int:
    steps = zip(shape, strides, strict=True)
    return (1 + sum((size - 1) * stride for size, stride in steps)) * element_size


def memory_of(tensor: torch.Tensor) -> torch.Tensor:
    """A flat view from a tensor's first element to its last, with any gaps between them."""
    return tensor.as_strided((extent(tensor) // tensor.element_size(),), (1,))


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    """A flat copy of a tensor's values, as bytes."""
    plain = tensor.detach().resolve_conj().resolve_neg()
    return plain.clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8)


def host_bytes(tensor: torch.Tensor) -> bytes:
    return bytes_of(tensor).cpu().numpy().tobytes()


def on_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Returns `tensor` on `device` with the same strides, without waiting for the copy. That is for
    the CPU scalars and indices that eager lets a model mix with GPU tensors."""
    if tensor.device == device:
        return tensor
    tensor = tensor.detach()
    if tensor.dim() == 0:  # As in eager, its value becomes an argument of a kernel.
        return torch.empty((), dtype=tensor.dtype, device=device).fill_(tensor)
    memory = memory_of(tensor)
    # Pinned memory would be read only when the stream gets there, after the caller has moved on.
    memory = memory.clone() if memory.is_pinned() else memory
    return memory.to(device, non_blocking=True).as_strided(tensor.shape, tensor.stride())


@dataclass(frozen=True)
class Region:
    """The bytes of a storage that a tensor covers."""

    start: int
    stop: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def contains(self, other: "Region") -> bool:
        return self.start <= other.start and other.stop <= self.stop

    def meets(self, other: "Region") -> bool:
        """Whether they share a byte. True if that is too hard to tell."""
        if max(self.start, other.start) >= min(self.stop, other.stop):
            return False
        if self.start == other.start:
            return True
        # NumPy solves this from addresses alone, so the arrays need no memory behind them.
        strided = np.lib.stride_tricks.as_strided
        memory = strided(np.zeros(1, np.uint8), (max(self.stop, other.stop),), (1,))
        a, b = (strided(memory[r.start :], r.shape, r.strides) for r in (self, other))
        return bool(np.may_share_memory(a, b, _MAX_WORK))  # type: ignore[arg-type]


def offset_of(tensor: torch.Tensor) -> int:
    """In bytes, from the start of its storage. A symbolic offset stays symbolic."""
    return cast(int, tensor.storage_offset()) * tensor.element_size()


def region(tensor: torch.Tensor) -> Region:
    size = tensor.element_size()
    start, strides = offset_of(tensor), (stride * size for stride in tensor.stride())
    return Region(start, start + extent(tensor), (*tensor.shape, size), (*strides, 1))


def overlaps_itself(tensor: torch.Tensor) -> bool:
    """Whether two of its elements share memory. True if that is too hard to tell."""
    steps = sorted((s, n) for s, n in zip(tensor.stride(), tensor.shape, strict=True) if n > 1)
    reach = np.cumsum([0, *((n - 1) * stride for stride, n in steps)])
    if not tensor.numel() or all(s > before for (s, _), before in zip(steps, reach, strict=False)):
        return False
    if tensor.numel() > _MAX_WORK:
        return True
    places = sum(np.ix_(*(np.arange(n) * stride for stride, n in steps)))
    return len(np.unique(places)) < tensor.numel()


def is_dense(tensor: torch.Tensor) -> bool:
    return extent(tensor) == tensor.numel() * tensor.element_size() and not overlaps_itself(tensor)


def as_stored(tensor: torch.Tensor) -> torch.Tensor:
    """A view without lazy conjugation or negation, whose values are those in memory."""
    tensor = tensor.conj() if tensor.is_conj() else tensor
    return torch._neg_view(tensor) if tensor.is_neg() else tensor


def overlaps(tensors: Sequence[torch.Tensor]) -> dict[int, tuple[int, int]]:
    """For each tensor that shares memory with another: its group, and its byte offset in it.

    Slices that merely come from one allocation, such as two batches of a data set, do not count.
    """
    if len({tensor.untyped_storage().data_ptr() for tensor in tensors}) == len(tensors):
        return {}
    spans = sorted((t.data_ptr(), i, extent(t)) for i, t in enumerate(tensors) if t.numel())
    found: dict[int, tuple[int, int]] = {}
    group = start = end = 0
    for address, index, size in spans:
        if address < end:
            found[group] = (group, 0)
            found[index] = (group, address - start)
        else:
            group, start = index, address
        end = max(end, address + size)
    return found


def families(
    tensors: Sequence[torch.Tensor], shared: Mapping[int, tuple[int, int]]
) -> dict[int, int]:
    """Groups the overlapping tensors that are views of one base. Maps each index to its first."""
    members: dict[Hashable, list[int]] = {}
    for index, (group, _) in sorted(shared.items()):
        tensor = tensors[index]
        base = tensor if tensor._base is None else tensor._base
        if not (base.is_leaf and base.requires_grad):  # Autograd would see no write to it.
            key = (group, id(base), tensor.dtype, tensor.requires_grad, is_leaf(tensor))
            members.setdefault(key, []).append(index)
    return {index: found[0] for found in members.values() if len(found) > 1 for index in found}


def properties(tensors: Sequence[torch.Tensor]) -> list[Hashable]:
    """The `signature` of tensors that do not overlap."""
    return [
        (
            t.shape,
            t.stride(),
            t.dtype,
            t.device,
            t.requires_grad,
            is_leaf(t),
            t.is_conj(),
            t.is_neg(),
        )
        for t in tensors
    ]


def signature(tensors: Sequence[torch.Tensor]) -> tuple[Hashable, ...]:
    """Equal for two lists of tensors exactly when one recording serves both."""
    each = properties(tensors)
    if shared := overlaps(tensors):
        first: dict[int, int] = {}
        twins = [first.setdefault(id(tensor), index) for index, tensor in enumerate(tensors)]
        return (*each, *sorted(shared.items()), *twins, *families(tensors, shared).items())
    return tuple(each)
