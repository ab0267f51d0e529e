"""Tells, during backward, whether anyone looks at the gradient of a tensor."""

import sys
import weakref
from collections import OrderedDict
from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import _engine_run_backward

from ssmc.recording.autograd.history import has_hooks
from ssmc.support.walks import stack_from

_Hook = Callable[[Tensor], Tensor | None]


class _Hooks(OrderedDict[int, Any]):
    """Skips a hook when its gradient is None, as it is if only another result got a gradient."""

    def __setitem__(self, key: int, hook: _Hook) -> None:
        super().__setitem__(key, lambda gradient: None if gradient is None else hook(gradient))


def hooks_of(tensor: Any) -> dict[int, Any]:
    """Returns the table that `register_hook` will fill. It outlives the tensor, as hooks do."""
    node = tensor.grad_fn  # This comes first, since it may give a view a new node and table.
    if tensor._backward_hooks is None:
        tensor._backward_hooks = _Hooks()
        node._register_hook_dict(tensor)
    table: dict[int, Any] = tensor._backward_hooks
    return table


class Observers:
    """Finds hooks, `retain_grad` and `autograd.grad` calls that watch one non-leaf tensor."""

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
    """Returns the inputs of the running `autograd.grad`, each as its node's sequence number and its
    position there. The engine does not expose them, so they are read from the caller's frame. On a
    GPU, that frame is on another thread's stack."""
    task = torch._C._current_graph_task_id()
    if (found := _ASKED.get(task)) is None:
        frames = chain(*map(stack_from, sys._current_frames().values()))
        calls = (frame for frame in frames if frame.f_code is _engine_run_backward.__code__)
        found = {edge for call in calls for edge in _edges(*call.f_locals["args"])}
        _ASKED.clear()
        _ASKED[task] = found
    return found


def _edges(*arguments: Any) -> list[tuple[int, int]]:
    """Takes the engine's arguments, which are the cotangents, two flags and then the inputs."""
    edges = arguments[3] if len(arguments) > 3 else ()
    pairs = ((x.grad_fn if isinstance(x, Tensor) else x.node, x.output_nr) for x in edges)
    return [(node._sequence_nr(), position) for node, position in pairs if node]
