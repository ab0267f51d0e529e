"""Marks the nodes of checkpointed functions, and repeats their side effects in backward.

The compiler computes marked nodes again in backward, but only for their values. Eager's backward
runs the whole function a second time, so a batch norm in it takes each batch twice. If the function
changes state, its results therefore get a gradient hook that makes the second run as a compiled
call, of which only the writes remain. A higher derivative can reach the function's saved tensors
without passing its results, and then calls that hook itself (saved_results.py).
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import count, islice
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor

from ssmc.recording.core.sizes import hint
from ssmc.recording.core.trace import Trace
from ssmc.state.places import replaced
from ssmc.state.snapshot import Snapshot
from ssmc.support.errors import Error, Source, current_source, refusal
from ssmc.support.modes import autocast_dtype

#: Gives the compiled form of `run_again`, which takes positional arguments and keywords.
Recompiler = Callable[[], Callable[[Sequence[Any], dict[str, Any]], object]]
DEVICES = ("cpu", "cuda")
#: After this many regions that a module starts on one line, small ones are joined until they have
#: this many elements. The steps of a long loop are then alike, and can be folded.
_MOST_APART, _MOST_JOINED = 64, 1 << 21


@dataclass
class _Place:
    """The regions of one module and line."""

    count: int = 0
    #: The number of the latest, and the elements of all that have it.
    number: int = 0
    elements: int = 0


class _Progress(NamedTuple):
    """How many side effects of each kind the model has had."""

    tensor_writes: int
    python_writes: int
    deferred_calls: int


@dataclass
class Region:
    """One run of a checkpointed function."""

    start: _Progress
    #: Where eager's second run would stop.
    stop: _Progress
    #: The sequence number of the first node that it adds to autograd's graph.
    first_node: int
    #: How many tensors autograd has saved in it.
    saves: int = 0
    #: The number of saves after which the second run stops, if it stops early.
    limit: int | None = None


class _AllSaved(Exception):
    """Ends a second run, as eager does once it has every tensor that backward needs."""


class Checkpoints:
    def __init__(self, trace: Trace, recompiler: Recompiler | None) -> None:
        """Without a `recompiler` the graph is only exported or explained, so no hook is added."""
        self._trace, self._recompiler = trace, recompiler
        self._regions: list[Region] = []
        self._is_second_run = False
        self._places: defaultdict[object, _Place] = defaultdict(_Place)
        self._numbers = count(1)
        #: The line of each checkpoint that changes state.
        self.with_effects: list[Source | None] = []
        #: For each that has a hook, the sequence numbers of its nodes in autograd's graph.
        self.repeated: list[range] = []

    def _progress(self) -> _Progress:
        trace = self._trace
        written = trace.observer.findings.written_holders
        return _Progress(len(trace.written_inputs), len(written), len(trace.deferred))

    def note_save(self) -> None:
        """Autograd has saved a tensor. Only the innermost checkpoint sees that."""
        if self._regions:
            region = self._regions[-1]
            region.saves += 1
            region.stop = self._progress()
            if region.saves == region.limit:
                raise _AllSaved

    @contextmanager
    def region(self, args: Sequence[object], stops_early: bool) -> Iterator[Region]:
        """Surrounds a checkpointed function. An enclosing checkpoint saves its arguments."""
        if torch.is_grad_enabled() and any(isinstance(each, Tensor) for each in args):
            self.note_save()
        now = self._progress()
        region = Region(now, now, torch._C._autograd._get_sequence_nr())
        self._regions.append(region)
        try:
            with self._marking_nodes():
                yield region
        finally:
            self._regions.pop()
        if not stops_early and torch.is_grad_enabled():
            region.stop = self._progress()
        region.limit = region.saves if stops_early else None

    @contextmanager
    def _marking_nodes(self) -> Iterator[None]:
        trace, graph = self._trace, self._trace.graph
        if not torch.is_grad_enabled():
            yield
            return
        place = self._places[trace.running_module(), current_source()]
        place.count += 1
        if place.count <= _MOST_APART or place.elements > _MOST_JOINED:
            place.number, place.elements = next(self._numbers), 0
        values, storages = len(graph.values), len(graph.storage_numbers)
        with replaced(trace, "checkpoints", [*trace.checkpoints, place.number]):
            yield
        made = islice(reversed(graph.values.values()), len(graph.values) - values)
        shapes = {x["storage"]: x["shape"] for x in made if x["storage"] >= storages}
        place.elements += sum(math.prod(map(hint, shape)) for shape in shapes.values())

    def changes_state(self, region: Region) -> bool:
        """Whether the second run would get as far as a side effect."""
        start, stop, findings = region.start, region.stop, self._trace.observer.findings
        holders = set(findings.written_holders[start.python_writes : stop.python_writes])
        return not self._is_second_run and (
            stop.tensor_writes > start.tensor_writes
            or stop.deferred_calls > start.deferred_calls
            or any(place.changes() for place in findings.outside.places_in(holders))
        )

    def repeat_in_backward(
        self,
        region: Region,
        result: object,
        function: Callable[..., object],
        args: Sequence[object],
        kwargs: Mapping[str, object],
        contexts: Callable[[], Sequence[AbstractContextManager[object]]] | None,
    ) -> None:
        """`result` is what `function` has returned, and `contexts` its `context_fn`."""
        trace, hooked = self._trace, self._made_in(region, result)
        if not (hooked or region.saves):
            return
        self.with_effects.append(current_source())
        if not (hooked and trace.is_plain_forward()):
            raise self.refuse("here")
        if self._recompiler:
            tracked = [isinstance(x, Tensor) and x.requires_grad for x in args]
            kept = list(map(self._as_it_is_now, args))
            tracked = [flag and x is not y for flag, x, y in zip(tracked, args, kept, strict=True)]
            casts = {device: dtype for device in DEVICES if (dtype := autocast_dtype(device))}
            call = (function, tuple(kept), dict(kwargs), tracked, contexts, casts, region.limit)
            hook = partial(_on_gradient, len(self.repeated), set(), self._recompiler, call)
            self.repeated.append(range(region.first_node, torch._C._autograd._get_sequence_nr()))
            for tensor in hooked:
                tensor.register_hook(hook)

    def refuse(self, where: str) -> Error:
        self._trace.refusal = self._trace.refusal or cannot_repeat(where)
        return self._trace.refusal

    def _made_in(self, region: Region, result: object) -> list[Tensor]:
        """The results whose gradients pass through the function's own nodes."""
        first = region.first_node
        tensors = (x for x in Snapshot({"": result}).objects if isinstance(x, FakeTensor))
        with self._trace.unrecorded():
            return [x for x in tensors if x.grad_fn and x.grad_fn._sequence_nr() >= first]

    def _as_it_is_now(self, argument: object) -> object:
        """Copies an argument, since its owner may overwrite it. State is passed on uncopied."""
        if not isinstance(argument, Tensor):
            return argument
        trace = self._trace
        with torch._C.DisableTorchFunction():
            entries = trace.inputs.sharing_memory_with(trace.inputs.to_fake(argument))
        is_state = any(e.is_state or e.storage in trace.written_inputs for e in entries)
        return argument if is_state else argument.detach().clone()

    @contextmanager
    def second_run(self, limit: int | None) -> Iterator[None]:
        self._is_second_run = True
        with suppress(_AllSaved), self.region((), stops_early=True) as region:
            region.limit = limit
            yield


def cannot_repeat(where: str, source: Source | None = None) -> Error:
    return refusal(
        "this checkpointed function changes state, which eager's backward does a second time, and "
        f"ssmc cannot repeat that {where}",
        "call the function without the checkpoint, or change the state outside it",
        source,
    )


def makes_second_run(hook: object) -> bool:
    return type(hook) is partial and hook.func is _on_gradient


def progress_of(hook: Any) -> tuple[int, set[int]]:
    """Such a hook's place in `Checkpoints.repeated`, and the backwards in which it has run."""
    return hook.args[0], hook.args[1]


def _on_gradient(
    number: int, done: set[int], recompiler: Recompiler, call: Sequence[Any], _: Tensor | None
) -> None:
    """Runs once in each backward, however many of the function's results get a gradient."""
    if (task := torch._C._current_graph_task_id()) not in done:
        done.add(task)
        devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
        with torch.enable_grad(), torch.random.fork_rng(devices):
            recompiler()(call, {})
