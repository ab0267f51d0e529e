"""How tensors lie in memory, as far as a recording depends on it."""

from collections.abc import Hashable, Sequence

import torch


def extent(tensor: torch.Tensor) -> int:
    """The bytes from a tensor's first element to the end of its last."""
    if tensor.numel() == 0:
        return 0
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return (1 + sum((size - 1) * stride for size, stride in steps)) * tensor.element_size()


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


def signature(tensors: Sequence[torch.Tensor]) -> Hashable:
    """Equal for two lists of tensors exactly when one recording serves both."""
    each = [
        (
            t.shape,
            t.stride(),
            t.dtype,
            t.device,
            t.requires_grad,
            t.is_leaf,
            t.is_conj(),
            t.is_neg(),
        )
        for t in tensors
    ]
    if shared := overlaps(tensors):
        first: dict[int, int] = {}
        twins = [first.setdefault(id(tensor), index) for index, tensor in enumerate(tensors)]
        return (*each, *sorted(shared.items()), *twins)
    return tuple(each)
