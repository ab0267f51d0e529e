"""What every part of the recorder shares while a model runs."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from queue import Queue
from typing import Any
from weakref import ref

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils import _pytree as pytree

from ssmc.recording.core.eager_log import EagerLog
from ssmc.recording.core.inputs import Candidate, Inputs
from ssmc.recording.core.sized_loops import SizedLoops
from ssmc.recording.core.sizes import SymbolicSizes
from ssmc.recording.core.skipping import Skipping
from ssmc.recording.graph import Graph, Json, name_of, reference
from ssmc.recording.observing.observer import Observer
from ssmc.state.places import replaced
from ssmc.state.snapshot import Snapshot
from ssmc.support import levels
from ssmc.support.errors import Error, Source, current_source, refusal
from ssmc.support.walks import stack_from

#: The op of a node that calls back, for a collective or an eager function.
EXCHANGE = "ssmc.exchange"


@dataclass(frozen=True)
class Collective:
    #: Works in place, on a contiguous tensor.
    run: Callable[[Tensor], object]
    shape: torch.Size
    dtype: torch.dtype
    in_backward: bool


class Trace:
    def __init__(
        self,
        known: Sequence[Candidate],
        module_paths: Mapping[int, str],
        fake_device: torch.device | None,
        observer: Observer,
        sizes: SymbolicSizes | None,
        loops: SizedLoops,
        eager: EagerLog,
    ) -> None:
        self.observer, self.loops, self.eager = observer, loops, eager
        self.graph = Graph()
        self.fake_mode = FakeTensorMode(
            allow_fallback_kernels=False, shape_env=sizes.environment if sizes else None
        )
        outside, geometry = observer.findings.outside, sizes.geometry if sizes else ()
        self.inputs = Inputs(self.graph, self.fake_mode, known, fake_device, outside, geometry)
        self.paused = False
        #: Whether the call is made in inference mode. The model is recorded outside it.
        self.in_inference_mode = torch.is_inference_mode_enabled()
        #: The gate of the branch that is running (branches.py).
        self.gate: Tensor | None = None
        #: The numbers of the checkpointed regions that are running, from the outermost.
        self.checkpoints: list[int] = []
        #: Maps the name of each gate that a draw decides to the step that says if it is open.
        self.drawn_gates: dict[str, int] = {}
        #: While it is a list, it gets the results of each node.
        self.made: list[ref[Tensor]] | None = None
        self.collectives: list[Collective] = []
        #: The results of the collectives that must run even if nothing reads them.
        self.awaited: list[str] = []
        #: The storage of an input, for each write to one and each assignment of its `.data`.
        self.written_inputs: list[object] = []
        #: Whether compiled code is to draw random numbers.
        self.has_drawn = False
        #: The calls to repeat after each commit, such as `Queue.put` (adapters/deferred.py).
        self.deferred: list[tuple[Callable[..., object], Sequence[Any], object, Source | None]] = []
        #: The first refusal, which is raised again if the model catches it.
        self.refusal: Error | None = None
        #: Which loops may have steps skipped, and the highest kind that has.
        self.skipping = self.skipped = Skipping.NONE
        self._module_paths = module_paths

    @contextmanager
    def unrecorded(self) -> Iterator[None]:
        """Ops on fakes run, but add no nodes."""
        with replaced(self, "paused", True), torch._C.DisableTorchFunction():
            yield

    def is_plain_forward(self) -> bool:
        """Whether the next node is outside every custom backward, branch and transform."""
        return not (self.graph.depth or levels.are_active() or self.is_in_branch())

    def is_in_branch(self) -> bool:
        """Whether the next node is behind a gate that only compiled code can decide."""
        return self.gate is not None and name_of(self.gate) not in self.drawn_gates

    @contextmanager
    def remembering_refusal(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            self.refusal = self.refusal or error
            raise

    def note(
        self, op: str, args: Mapping[str, object], result: object, source: Source | None = None
    ) -> Json:
        """Adds a node, by default for the line that is running. Its results get new names."""
        with torch._C.DisableTorchFunction():
            node = self.graph.add_node(
                op, args, result, self.running_module(), source or current_source()
            )
        if self.gate is not None:
            node["when"] = reference(self.gate)
        if self.checkpoints:
            node["checkpoints"] = self.checkpoints
        if self.made is not None:
            self.made += (ref(x) for x in pytree.tree_leaves(result) if isinstance(x, Tensor))
        return node

    def require_queues_unread(self, outside: Snapshot) -> None:
        """A deferred `put` happens only after the call, so the model would not see its item."""
        for _, args, _, source in self.deferred:
            if isinstance(args[0], Queue) and id(args[0].queue) in outside.found:
                raise refusal(
                    "the model both puts an item in a queue and looks at what that holds",
                    "look at the queue outside the compiled model",
                    source,
                )

    def running_module(self) -> str:
        # Skip this frame: its locals would form a cycle that keeps the whole stack's tensors alive.
        for frame in stack_from(sys._getframe(1)):
            if frame.f_code.co_varnames[:1] == ("self",):
                path = self._module_paths.get(id(frame.f_locals.get("self")))
                if path is not None:
                    return path
        return ""
