"""Records one call, and says how its graph relates to the call's Python objects."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ssmc.call import Call, autocast_dtype, uses_tf32
from ssmc.errors import Error, Source, refusal
from ssmc.recording.effects import Effects, first_line_where
from ssmc.recording.graph import Json, name_of, storage_of
from ssmc.recording.inputs import Candidate, Input, kind_of
from ssmc.recording.tracer import Tracer
from ssmc.snapshot import Snapshot


@dataclass(frozen=True)
class Computed:
    """A result that is the graph's output of this name."""

    name: str


@dataclass(frozen=True)
class Alias:
    """A result that is one of the call's tensors or, given a geometry, a view of its memory."""

    index: int
    #: Shape, strides, and offset from the tensor's first element.
    geometry: tuple[tuple[int, ...], tuple[int, ...], int] | None = None
    differentiable: bool = True


@dataclass(frozen=True)
class Rebind:
    """New memory for an input."""

    name: str
    #: The path of the buffer that was assigned to, or None for the tensor's own `.data`.
    buffer: str | None
    #: The result that has this memory too, if there is one.
    shared_with: Computed | Alias | None


@dataclass
class Recording:
    """An index here counts the arguments' tensors, then the model's, then `strays`."""

    graph: Json
    device: torch.device
    #: The index of each input of the graph, but for the constants.
    inputs: dict[str, int]
    constants: dict[str, Tensor]
    #: Tensors that the model used, though no snapshot reaches them.
    strays: list[Tensor]
    #: The leaves of what the model returned: Computed, Alias, or any other object as it was.
    results: list[object]
    structure: pytree.TreeSpec
    #: The outputs and written inputs that have a gradient path after the call.
    differentiable: set[str]
    rebinds: list[Rebind]
    #: The tensors that the model addressed by their position in their storage, and where.
    addressed: dict[int, Source | None]


def record(call: Call, state: Snapshot, listed: Collection[str] | None) -> Recording:
    """Records `call`, leaving no trace. Ops that are not `listed` are expanded where possible."""
    arguments = call.arguments(call.argument_names())
    reserved = set(state.tensor_names)
    known = [
        Candidate(tensor, f"input.{name}" if name in reserved else name, "input")
        for tensor, name in zip(arguments.tensors, arguments.tensor_names, strict=True)
    ]
    known += map(Candidate, state.tensors, state.tensor_names, map(kind_of, state.tensors))
    reached = len(known)
    # A stray may overlap a tensor that came before it, so a second attempt starts with them all.
    for _ in range(2):
        attempt = _Attempt(call, (arguments, state), known, listed)
        recording = attempt.record()
        if len(attempt.candidates) == len(known):
            recording.strays = [candidate.tensor for candidate in known[reached:]]
            return recording
        known = attempt.candidates
    raise refusal(
        "the model makes a tensor from outside memory on every call",
        "make it outside the compiled model, and pass it as an argument",
    )


@contextmanager
def _recording_switches() -> Iterator[None]:
    """Inference mode would hide autograd's expansions, and the weight cache autocast's casts."""
    grad, cache = torch.is_grad_enabled(), torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        with (
            torch.inference_mode(False),
            torch.set_grad_enabled(grad),
            torch.autograd.forward_ad._set_fwd_grad_enabled(True),
            # The caller's hooks, such as those of a checkpoint, are for real tensors.
            torch.autograd.graph.saved_tensors_hooks(lambda _: None, lambda _: torch.empty(0)),
        ):
            yield
    finally:
        torch.set_autocast_cache_enabled(cache)


class _Attempt:
    def __init__(
        self,
        call: Call,
        snapshots: Sequence[Snapshot],
        known: Sequence[Candidate],
        listed: Collection[str] | None,
    ) -> None:
        self._call = call
        self._effects = Effects(snapshots)
        paths = {key: path for snapshot in snapshots for key, (path, _) in snapshot.modules.items()}
        self._new_tracer = lambda: Tracer(known, paths, listed)
        self._tracer = self._new_tracer()
        self._inputs = self._tracer.inputs
        self.candidates = self._inputs.candidates

    def record(self) -> Recording:
        try:
            result = self._run(self._tracer)
            if self._effects.happened():
                raise self._effects.error(self._first_line_where(self._effects.happened))
            return self._describe(result)
        finally:
            self._effects.undo()

    def _run(self, tracer: Tracer) -> Any:
        for candidate in self.candidates:
            if candidate.kind == "input":
                tracer.inputs.to_fake(candidate.tensor)
        with _recording_switches(), tracer.watching():
            return self._call.run()

    def _describe(self, result: object) -> Recording:
        leaves, structure = pytree.tree_flatten_with_path(result)
        outputs: dict[int, tuple[str, Tensor]] = {}
        results: list[object] = []
        for steps, leaf in leaves:
            name = ".".join(["output", *map(_step_name, steps)])
            if isinstance(leaf, Tensor):
                fake = self._inputs.to_fake(leaf)
                name, _ = outputs.setdefault(id(fake), (name, fake))
                results.append(self._as_alias(fake, name) or Computed(name))
            else:
                results.append(_checked_leaf(leaf, name))
        values = [(name, name_of(fake)) for name, fake in outputs.values()]
        differentiable = {name for name, fake in outputs.values() if fake.requires_grad}
        differentiable |= {entry.name for entry in self._inputs.used if self._gains_history(entry)}
        rebinds = self._rebinds(outputs.values())

        devices = [fake.device for _, fake in outputs.values()]
        device = self._inputs.device or next(iter(devices), torch.device("cpu"))
        for name, fake in outputs.values():
            if fake.device != device:
                raise refusal(
                    f"'{name}' is on {fake.device}, but the model runs on {device}",
                    "move the result outside the compiled model",
                )
        tf32 = device.type == "cuda" and uses_tf32()
        return Recording(
            graph=self._tracer.graph.to_json(values, autocast_dtype(device.type), tf32),
            device=device,
            inputs={entry.name: entry.index for entry in self._inputs.used},
            constants=self._inputs.constants,
            strays=[],
            results=results,
            structure=structure,
            differentiable=differentiable,
            rebinds=rebinds,
            addressed=self._tracer.addressed,
        )

    def _gains_history(self, entry: Input) -> bool:
        """Whether a write leaves this input with a gradient path through the graph."""
        if entry.storage not in self._tracer.writes:
            return False
        others = [e for e in self._inputs.used if e.storage == entry.storage and e is not entry]
        if others and not entry.fake.is_leaf:
            raise refusal(
                f"this write reaches both '{entry.name}' and '{others[0].name}', which share "
                "memory, and carries a gradient",
                "pass a clone of one of them",
                self._tracer.writes[entry.storage],
            )
        return not entry.fake.is_leaf

    def _as_alias(self, fake: Tensor, name: str) -> Alias | None:
        if entry := self._inputs.find(fake):
            return Alias(entry.index)
        sharing = self._inputs.sharing_memory_with(fake)
        if not sharing:
            return None
        tracked = [entry for entry in sharing if fake._base is entry.fake]
        entry = (tracked or sharing)[0]
        reinterpreted = fake.dtype != entry.real.dtype or fake.is_conj() or fake.is_neg()
        if reinterpreted or (fake.grad_fn and not tracked):
            raise refusal(
                f"'{name}' is a view of '{entry.name}' that a compiled model cannot return",
                "return a clone of it",
            )
        geometry = (tuple(fake.shape), fake.stride(), int(fake.storage_offset()) - entry.offset)
        return Alias(entry.index, geometry, fake.grad_fn is not None)

    def _rebinds(self, outputs: Iterable[tuple[str, Tensor]]) -> list[Rebind]:
        graph, inputs = self._tracer.graph, self._inputs
        targets: list[tuple[str | None, Input]] = [(None, entry) for entry in self._tracer.rebound]
        assigned = self._effects.rebound_buffers()
        # Every new value is read before any is assigned, because two buffers may trade places.
        values = [inputs.to_fake(new) for _, _, new in assigned]
        for (path, _, _), value in zip(assigned, values, strict=True):
            if value.requires_grad:
                raise self._refuse_assignment(
                    path, "a tensor that requires a gradient", "assign tensor.detach() instead"
                )
        sources = [graph.source_of(value) for value in values]
        values = list(map(self._tracer.read_data, values, sources))
        for (path, old, _), value, source in zip(assigned, values, sources, strict=True):
            self._tracer.set_data(inputs.to_fake(old), value, source)
            targets += [(path, entry) for entry in inputs.used if entry.real is old]

        rebinds, storages = [], set()
        for buffer, entry in targets:
            memory = entry.fake.detach()
            same = [
                Computed(n) for n, output in outputs if _placement(output) == _placement(memory)
            ]
            rebinds.append(
                Rebind(
                    entry.name, buffer, self._as_alias(memory, entry.name) or next(iter(same), None)
                )
            )
            if storage_of(memory) in storages:
                raise self._refuse_assignment(
                    buffer or entry.name,
                    "memory that other state gets too",
                    "assign a clone instead",
                )
            storages.add(storage_of(memory))
        return rebinds

    def _refuse_assignment(self, path: str, what: str, advice: str) -> Error:
        line = self._first_line_where(
            lambda: any(path == rebound for rebound, _, _ in self._effects.rebound_buffers())
        )
        return refusal(f"'{path}' is assigned {what}", advice, line)

    def _first_line_where(self, happened: Callable[[], bool]) -> Source | None:
        self._effects.undo()
        return first_line_where(happened, lambda: self._run(self._new_tracer()))


def _placement(tensor: Tensor) -> object:
    flags = (tensor.dtype, tensor.is_conj(), tensor.is_neg())
    return (storage_of(tensor), tensor.storage_offset(), tensor.shape, tensor.stride(), flags)


def _step_name(step: Any) -> str:
    """The index, key or attribute that one step of a pytree path takes."""
    return str(getattr(step, fields(step)[0].name))


def _checked_leaf(leaf: object, name: str) -> object:
    if Snapshot({name: leaf}).reaches_tensors:
        raise refusal(
            f"'{name}' is a {type(leaf).__name__}, whose tensors a compiled model cannot fill in",
            "return tuples, lists or dicts, or register the class, as with "
            "torch.export.register_dataclass",
        )
    return leaf
