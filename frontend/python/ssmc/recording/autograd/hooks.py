"""Notes the gradient hooks that a model registers or has. None of them runs while it is recorded:
each call registers them on real tensors."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import Node
from torch.utils.hooks import BackwardHook, RemovableHandle

from ssmc.recording.autograd.checkpoints import makes_second_run
from ssmc.recording.autograd.closures import Closures
from ssmc.recording.autograd.history import Edge, History, has_hooks
from ssmc.recording.autograd.points import Point, Points, TensorVersion
from ssmc.recording.core.trace import Trace
from ssmc.state.places import replaced
from ssmc.state.recipes import Recipe
from ssmc.support.errors import Source, current_source, refusal
from ssmc.support.recording_flag import while_recording


@dataclass(frozen=True)
class TensorHook:
    #: A point, or the index of one of the call's tensors.
    target: Point | int
    #: The name of the Tensor method that registers the hook.
    method: str
    hook: Recipe
    handle: Recipe


@dataclass(frozen=True)
class ModuleHooks:
    """One call of a module that has backward hooks."""

    #: The module, its hooks and its pre-hooks.
    parts: Sequence[Recipe]
    #: For each positional argument and each result, its point if it requires a gradient.
    inputs: Sequence[Point | None]
    outputs: Sequence[Point | None]


@dataclass(frozen=True)
class _Registration:
    version: TensorVersion
    index: int | None
    method: str
    hook: object
    handle: RemovableHandle
    #: The tensor's table of hooks, which holds the handle's id until the hook is removed.
    table: Mapping[int, object]


class Hooks:
    def __init__(self, trace: Trace, history: History) -> None:
        self._trace, self._history = trace, history
        self._registrations: list[_Registration] = []
        self._modules: dict[BackwardHook, list[list[TensorVersion | None]]] = {}
        #: Where the model first met a hook, and where it first took a node of autograd's graph.
        self.source: Source | None = None
        self._node_source: Source | None = None
        self._nodes: list[Node] = []
        #: The `objects` of an earlier run of the same call.
        self.earlier: list[object] | None = None

    def handlers(self) -> dict[object, Callable[..., Any]]:
        """Returns the handlers that the tracer's function mode calls."""
        methods = ("register_hook", "register_post_accumulate_grad_hook")
        return {
            **{getattr(Tensor, method): partial(self._on_tensor, method) for method in methods},
            vars(torch._C.TensorBase)["grad_fn"].__get__: self._read_node,
        }

    def _on_tensor(self, method: str, tensor: Tensor, hook: Callable[..., Any]) -> RemovableHandle:
        self._require_plain_forward()
        with self._trace.unrecorded():
            handle: RemovableHandle = getattr(tensor, method)(hook)
            entry, version = self._trace.inputs.find(tensor), self._version_of(tensor)
            is_as_given = entry and entry.history is tensor.grad_fn
        index = entry.index if entry and is_as_given else None
        if makes_second_run(hook):
            self._history.checkpointed[version.edge] = current_source()
        table = handle.hooks_dict_ref() or {}
        self._registrations.append(_Registration(version, index, method, hook, handle, table))
        return handle

    def _read_node(self, tensor: Tensor) -> Node | None:
        if (node := tensor.grad_fn) is not None:
            self._node_source = self._node_source or current_source()
            self._nodes.append(node)
        return node

    def intercepted(self) -> AbstractContextManager[None]:
        def apply(_: object, call: BackwardHook, register: Any, values: tuple[Any, ...]) -> Any:
            with self._trace.remembering_refusal():
                return self._on_module(call, values), None

        wrapper = while_recording(BackwardHook._apply_on_tensors, apply)
        return replaced(BackwardHook, "_apply_on_tensors", wrapper)

    def _on_module(self, call: BackwardHook, values: tuple[Any, ...]) -> tuple[Any, ...]:
        """Is called with a module's arguments, and later with its results."""
        versions: list[TensorVersion | None] = [None] * len(values)
        self._modules.setdefault(call, []).append(versions)
        passed = list(values)
        for index, value in enumerate(values):
            if isinstance(value, Tensor) and value.requires_grad and torch.is_grad_enabled():
                self._require_plain_forward()
                passed[index] = view = value.view_as(value)
                with self._trace.unrecorded():
                    # As in eager, writing to the view is an error: that would bypass the hook.
                    autograd = torch._C._autograd
                    autograd._set_creation_meta(view, autograd.CreationMeta.IN_CUSTOM_FUNCTION)
                    versions[index] = self._version_of(view)
        if not any(versions):
            return values
        return tuple(passed) if type(values) is tuple else type(values)(*passed)

    def _version_of(self, tensor: Tensor) -> TensorVersion:
        version = TensorVersion.of(tensor, self._trace.graph.last_name())
        self._history.hooked.add(version.edge)
        return version

    def _require_plain_forward(self) -> None:
        self.source = self.source or current_source()
        if not self._trace.is_plain_forward():
            raise refusal(
                "a gradient hook cannot be compiled inside a custom backward, a branch on a "
                "tensor or a transform of torch.func",
                "hook a tensor or a module outside it",
            )

    def objects(self) -> list[object]:
        """All that each call needs in order to register the hooks."""
        tensors = [(each.hook, each.handle) for each in self._not_removed()]
        modules = [(c.module, c.user_hooks, c.user_pre_hooks) for c in self._hooked_calls()]
        return [*tensors, *modules]

    def closures(self) -> Closures:
        return Closures(self.earlier, self.objects(), self.source)

    def versions(self) -> list[list[TensorVersion]]:
        """Returns the hooked tensors, in groups that share their hooks."""
        own = [[each.version] for each in self._not_removed() if each.index is None]
        sides = (side for call in self._hooked_calls() for side in self._modules[call])
        return [*own, *(list(filter(None, side)) for side in sides)]

    def only_for_checkpoints(self) -> set[Edge]:
        """The hooked tensors whose gradients the model itself does not look at."""
        own = {each.version.edge for each in self._not_removed() if not makes_second_run(each.hook)}
        sides = (side for call in self._hooked_calls() for side in self._modules[call])
        own |= {version.edge for side in sides for version in side if version}
        return self._history.checkpointed.keys() - own

    def of_tensors(self, points: Points, recipe: Callable[[object], Recipe]) -> list[TensorHook]:
        def described(each: _Registration) -> TensorHook:
            target = points.at(each.version.edge) if each.index is None else each.index
            return TensorHook(target, each.method, recipe(each.hook), recipe(each.handle))

        return list(map(described, self._not_removed()))

    def of_modules(self, points: Points, recipe: Callable[[object], Recipe]) -> list[ModuleHooks]:
        return [
            ModuleHooks(
                list(map(recipe, (call.module, call.user_hooks, call.user_pre_hooks))),
                *([points.at(s.edge) if s else None for s in side] for side in self._modules[call]),
            )
            for call in self._hooked_calls()
        ]

    def _not_removed(self) -> list[_Registration]:
        return [each for each in self._registrations if each.handle.id in each.table]

    def _hooked_calls(self) -> list[BackwardHook]:
        """No hook of a module runs unless one of its results gets a gradient."""
        return [call for call, sides in self._modules.items() if any(map(any, sides[1:]))]

    def require_repeatable(self, exporting: bool) -> None:
        if exporting and self.objects():
            raise refusal(
                "a graph cannot hold a gradient hook, which is Python",
                "remove the hook, use an autograd.Function, or export under torch.no_grad()",
                self.source,
            )
        reached = self._history.walk([(node, 0) for node in self._nodes])
        if any(has_hooks(node) for node, _ in reached if isinstance(node, Node)):
            raise refusal(
                "a hook on a node of autograd's graph, as register_backward_hook makes, cannot be "
                "compiled, since compiled code has no such node",
                "use register_full_backward_hook on the module, or register_hook on the tensor",
                self._node_source,
            )
