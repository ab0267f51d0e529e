"""Tells, during backward, whether anyone looks at the gradient of a tensor."""

import sys
import weakref
from collections import OrderedDict
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import _engine_run_backward

from ssmc.recording.autograd.history import has_hooks

_Hook = Callable[[Tensor], Tensor | None]


class _Hooks(OrderedDict[int, Any]):
    """When one result of a node gets a gradient, autograd calls the others' hooks with None."""

    def __setitem__(self, key: int, hook: _Hook) -> None:
        super().__setitem__(key, lambda gradient: None if gradient is None else hook(gradient))


def hooks_of(tensor: Any) -> dict[int, Any]:
    """The table that `register_hook` will fill. It outlives the tensor, as the hooks do."""
    node = tensor.grad_fn  # Asking may give a view a new node, and take its table away.
    if tensor._backward_hooks is None:
        tensor._backward_hooks = _Hooks()
        node._register_hook_dict(tensor)
    table: dict[int, Any] = tensor._backward_hooks
    return table


class Observers:
    """Those of one tensor that is not a leaf."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = weakref.ref(tensor)
        self._hooks = weakref.ref(hooks_of(tensor))
        self._node: Any = tensor.grad_fn
        self._position = tensor.output_nr

    def exist(self) -> bool:
        tensor, node = self._tensor(), self._node
        return bool(
            self._hooks()
            or (tensor is not None and tensor.retains_grad)
            or has_hooks(node)
            or (node._sequence_nr(), self._position) in _asked_for()
        )


_ASKED: dict[int, set[tuple[int, int]]] = {}


def _asked_for() -> set[tuple[int, int]]:
    """The sequence number of the node, and the position there, of each tensor by which a running
    `autograd.grad` differentiates. The engine only tells whether it will reach a node, which it
    also does on the way to a parameter. On a GPU, the call is on another thread's stack."""
    task = torch._C._current_graph_task_id()
    if (found := _ASKED.get(task)) is None:
        found = set()
        frame: FrameType | None
        for frame in sys._current_frames().values():
            while frame:
                if frame.f_code is _engine_run_backward.__code__:
                    found.update(_edges(*frame.f_locals["args"]))
                frame = frame.f_back
        _ASKED.clear()
        _ASKED[task] = found
    return found


def _edges(*arguments: Any) -> list[tuple[int, int]]:
    """The engine takes cotangents and two flags before the inputs."""
    edges = arguments[3] if len(arguments) > 3 else ()
    pairs = ((x.grad_fn if isinstance(x, Tensor) else x.node, x.output_nr) for x in edges)
    return [(node._sequence_nr(), position) for node, position in pairs if node]
