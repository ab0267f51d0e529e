"""Reads what a traced call left behind: its results, its writes and its rebound state."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ssmc.call import autocast_dtype, uses_tf32
from ssmc.errors import Error, Source, refusal
from ssmc.recording.effects import Effects
from ssmc.recording.graph import name_of, rename, storage_of
from ssmc.recording.inputs import Input
from ssmc.recording.recording import Alias, Computed, Rebind, Recording
from ssmc.recording.tracer import Tracer
from ssmc.snapshot import Snapshot


class Outcome:
    def __init__(
        self,
        tracer: Tracer,
        effects: Effects,
        line_where: Callable[[Callable[[], bool]], Source | None],
    ) -> None:
        self._tracer = tracer
        self._inputs = tracer.inputs
        self._effects = effects
        self._line_where = line_where

    def describe(self, result: object, strays: list[Tensor]) -> Recording:
        leaves, structure = pytree.tree_flatten_with_path(result)
        outputs: dict[str, Tensor] = {}
        results = [self._result(steps, leaf, outputs) for steps, leaf in leaves]
        computed = {r.name: outputs[r.name] for r in results if isinstance(r, Computed)}
        values = [(name, name_of(fake)) for name, fake in outputs.items()]
        differentiable = {("output", name) for name, fake in computed.items() if fake.requires_grad}
        differentiable |= {("update", e.name) for e in self._inputs.used if self._gains_history(e)}
        rebinds = self._rebinds(computed)
        device = self._device(outputs)
        tf32 = device.type == "cuda" and uses_tf32()
        return Recording(
            graph=self._tracer.graph.to_json(values, autocast_dtype(device.type), tf32),
            device=device,
            inputs={entry.name: entry.index for entry in self._inputs.used},
            constants=self._inputs.constants,
            strays=strays,
            results=results,
            structure=structure,
            differentiable=differentiable,
            rebinds=rebinds,
            addressed=self._tracer.addressed,
        )

    def _result(self, steps: tuple[Any, ...], leaf: object, outputs: dict[str, Tensor]) -> object:
        """Describes one leaf of the result, and adds its tensor to `outputs` if that is new."""
        name = ".".join(["output", *(str(getattr(s, fields(s)[0].name)) for s in steps)])
        if not isinstance(leaf, Tensor):
            return _checked_leaf(leaf, name)
        fake = self._inputs.to_fake(leaf)
        while name in outputs:
            name += "_"
        name = next((earlier for earlier, output in outputs.items() if output is fake), name)
        outputs[name] = fake
        return self._as_alias(fake, name) or Computed(name)

    def _device(self, outputs: Mapping[str, Tensor]) -> torch.device:
        fakes = [*(entry.fake for entry in self._inputs.used), *outputs.values()]
        device = fakes[0].device if fakes else torch.device("cpu")
        for name, fake in outputs.items():
            if fake.device != device:
                raise refusal(
                    f"'{name}' is on {fake.device}, but the model runs on {device}",
                    "move the result outside the compiled model",
                    self._tracer.graph.source_of(fake),
                )
        return device

    def _gains_history(self, entry: Input) -> bool:
        """Whether autograd saw a write to this input."""
        if entry.fake.grad_fn is entry.history:
            return False
        for other in self._inputs.used:
            if other.storage == entry.storage and other is not entry:
                raise refusal(
                    f"this write reaches both '{entry.name}' and '{other.name}', which share "
                    "memory, and carries a gradient",
                    "pass a clone of one of them",
                    self._tracer.writes.get(entry.storage),
                )
        return True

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
                self._tracer.graph.source_of(fake),
            )
        geometry = (tuple(fake.shape), fake.stride(), int(fake.storage_offset()) - entry.offset)
        return Alias(entry.index, geometry, fake.grad_fn is not None)

    def _rebinds(self, computed: Mapping[str, Tensor]) -> list[Rebind]:
        targets: list[tuple[int | None, Input]] = [(None, entry) for entry in self._tracer.rebound]
        targets += self._record_assignments()
        by_placement = {_placement(fake): Computed(name) for name, fake in computed.items()}
        rebinds, storages = [], set()
        for buffer, entry in targets:
            memory = entry.fake.detach()
            if storage_of(memory) in storages:
                raise refusal(
                    f"'{entry.name}' is assigned memory that other state is assigned too",
                    "assign a clone instead",
                    self._tracer.graph.source_of(entry.fake),
                )
            storages.add(storage_of(memory))
            rename(memory, name_of(entry.fake))
            shared_with = self._as_alias(memory, entry.name) or by_placement.get(_placement(memory))
            rebinds.append(Rebind(entry.name, buffer, shared_with))
        return rebinds

    def _record_assignments(self) -> list[tuple[int, Input]]:
        """Ends the graph with a `ssmc.set_data` for each `self.buffer = tensor`."""
        pending = []
        # Every new value is read before any is assigned, because two buffers may trade places.
        for buffer, (old, new) in self._effects.rebound_buffers().items():
            value = self._inputs.to_fake(new)
            if value.requires_grad:
                raise self._assignment_with_gradient(buffer)
            source = self._tracer.graph.source_of(value)
            pending.append(
                (buffer, self._inputs.entry(old), self._tracer.read_data(value, source), source)
            )
        for _, entry, value, source in pending:
            self._tracer.set_data(entry.fake, value, source)
        return [(buffer, entry) for buffer, entry, _, _ in pending]

    def _assignment_with_gradient(self, buffer: int) -> Error:
        return refusal(
            f"'{self._effects.buffers[buffer].path}' is assigned a tensor that requires a gradient",
            "assign tensor.detach(), or return the tensor and pass it to the next call",
            self._line_where(lambda: buffer in self._effects.rebound_buffers()),
        )


def _placement(tensor: Tensor) -> object:
    flags = (tensor.dtype, tensor.is_conj(), tensor.is_neg())
    return (storage_of(tensor), tensor.storage_offset(), tensor.shape, tensor.stride(), flags)


def _checked_leaf(leaf: object, name: str) -> object:
    if Snapshot({name: leaf}).reaches_tensors:
        raise refusal(
            f"'{name}' is a {type(leaf).__name__}, whose tensors a compiled model cannot fill in",
            "return tuples, lists or dicts, or register the class, as with "
            "torch.export.register_dataclass",
        )
    return leaf
