"""Fake tensors that stand in for the real ones, and so become the graph's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import _disable_current_modes

from ssmc.recording.core.sizes import SYMBOLIC, Geometry
from ssmc.recording.core.skipping import Placeholder, StepsNeeded
from ssmc.recording.graph import Graph, storage_of
from ssmc.state.objects import is_plain_tensor
from ssmc.state.snapshot import Snapshot
from ssmc.support import layout, levels
from ssmc.support.errors import refusal

#: The attribute in which the placeholder for `x[mask]` holds its `Selection`.
SELECTION = "_ssmc_selection"
#: A subclass with this `__torch_function__`, such as Parameter, computes as a plain tensor does.
_UNCHANGED = torch._C._disabled_torch_function_impl


@dataclass(frozen=True)
class Candidate:
    """A real tensor that the call might use."""

    tensor: torch.Tensor
    name: str
    kind: str


@dataclass(eq=False)
class Input:
    """A candidate that the call did use. The last four fields say how its fake started out."""

    index: int
    name: str
    #: Whether it is a parameter or a buffer, rather than an argument.
    is_state: bool
    real: torch.Tensor
    fake: torch.Tensor
    storage: StorageWeakRef
    region: layout.Region
    history: object
    #: The nodes of autograd's graph at which a path to this input ends, unless it is a leaf.
    origins: list[object]


class Inputs:
    """Makes each fake tensor on first use, so the model's own objects are never touched."""

    def __init__(
        self,
        graph: Graph,
        fake_mode: FakeTensorMode,
        known: Sequence[Candidate],
        fake_device: torch.device | None,
        outside: Snapshot,
        geometry: Geometry,
    ) -> None:
        """With a `fake_device`, every fake is on that device, wherever its real tensor is.
        `geometry` may give symbolic shapes and strides to the first of the `known`."""
        self._fake_device, self._outside, self._geometry = fake_device, outside, geometry
        self.candidates = list(known)
        self.used: list[Input] = []
        self.constants: dict[str, torch.Tensor] = {}
        #: For the index of a formula and a dtype, the input that holds its value.
        self.scalars: dict[tuple[int, torch.dtype], str] = {}
        #: The inputs that each call draws on the host, with their values in this one.
        self.drawn: dict[str, torch.Tensor] = {}
        self._graph = graph
        self._fake_mode = fake_mode
        self._indices = {id(c.tensor): i for i, c in reversed(list(enumerate(known)))}
        self._overlaps = layout.overlaps([candidate.tensor for candidate in known])
        self._families = layout.families([c.tensor for c in known], self._overlaps)
        self._storages: dict[int, torch.UntypedStorage] = {}
        self._bases: dict[int, tuple[torch.Tensor, object]] = {}
        self._by_id: dict[int, Input] = {}

    def real_device(self, fake: torch.device) -> torch.device:
        """Returns the device on which to compute real values for a fake on this device."""
        return torch.device("cpu") if self._fake_device else fake

    def release(self) -> None:
        """Lets go of the real tensors. The recorder's parts refer to each other, so they would
        otherwise keep a batch until the next collection of garbage."""
        for entry in self.used:
            del entry.real
        self.candidates, self.used = [], []

    def renumber(self, candidates: list[Candidate]) -> None:
        """Switches to a new list of candidates, which must include every tensor that was used."""
        self._indices = {id(c.tensor): i for i, c in reversed(list(enumerate(candidates)))}
        self.candidates = candidates
        for entry in self.used:
            entry.index = self._indices[id(entry.real)]

    def value_of(self, name: str) -> torch.Tensor:
        """What an input of the graph holds before the call."""
        if name in self.constants or name in self.drawn:
            return (self.drawn if name in self.drawn else self.constants)[name]
        return layout.as_stored(next(e.real for e in self.used if e.name == name).detach())

    def find(self, tensor: object) -> Input | None:
        """The input that `tensor` is, whether real or fake."""
        return self._by_id.get(id(tensor))

    def sharing_memory_with(self, fake: torch.Tensor) -> list[Input]:
        storage = storage_of(fake)
        return [entry for entry in self.used if entry.storage == storage]

    @staticmethod
    def is_pending(tensor: torch.Tensor) -> bool:
        return hasattr(tensor, SELECTION)

    def to_fake(self, tensor: torch.Tensor) -> torch.Tensor:
        if isinstance(tensor, FakeTensor) and tensor.fake_mode is self._fake_mode:
            return getattr(tensor, SELECTION).form() if self.is_pending(tensor) else tensor
        if isinstance(tensor, Placeholder):
            raise StepsNeeded
        if levels.is_wrapped(tensor):  # It has outlived its transform.
            return levels.fake_within(tensor)
        return (self.find(tensor) or self._add(tensor)).fake

    def to_real(self, tensor: torch.Tensor) -> torch.Tensor:
        entry = self.find(tensor)
        return entry.real if entry else tensor

    def add_constant(
        self, literal: torch.Tensor, device: torch.device | None = None
    ) -> torch.Tensor:
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            value = literal.detach().clone(memory_format=torch.contiguous_format)
            with self._fake_mode:
                fake = torch.empty(value.shape, dtype=value.dtype, device=device or value.device)
            name = self._graph.add_input(fake, f"constant.{len(self.constants)}", "constant")
            self.constants[name] = value.to(self.real_device(fake.device))
        return fake

    def add_drawn(self, value: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
        """`shape` is that of `value`, but may have symbols."""
        with torch._C.DisableTorchFunction(), _disable_current_modes(), self._fake_mode:
            fake = torch.empty(shape, dtype=value.dtype, device=value.device)
            name = self._graph.add_input(fake, f"drawn.{len(self.drawn)}", "constant")
        self.drawn[name] = value
        return fake

    def scalar(self, formula: int, dtype: torch.dtype) -> str:
        """Returns the name of the input that each call fills with a formula's value."""
        if (formula, dtype) not in self.scalars:
            with torch._C.DisableTorchFunction(), _disable_current_modes(), self._fake_mode:
                fake = torch.empty((), dtype=dtype, device="cpu")
                name = self._graph.add_input(fake, f"scalar.{len(self.scalars)}", "constant")
            self.scalars[formula, dtype] = name
        return self.scalars[formula, dtype]

    def _add(self, real: torch.Tensor) -> Input:
        with (
            torch._C.DisableTorchFunction(),
            _disable_current_modes(),
            temporarily_clear_interpreter_stack(),
        ):
            index = self._indices.setdefault(id(real), len(self.candidates))
            if index == len(self.candidates):
                _, path = self._outside.found.get(id(real), (0, ""))
                self.candidates.append(Candidate(real, path or f"tensor.{index}", kind_of(real)))
            candidate = self.candidates[index]
            self._check(candidate)
            fake = self._make_fake(index, real)
            family = self._families.get(index)
            name = self._graph.add_input(fake, candidate.name, candidate.kind, family)
            self._add_lazy_views(fake, real)
            origins = [fake.grad_fn, *([self._bases[family][1]] if family is not None else [])]
            start = storage_of(fake), layout.region(fake), fake.grad_fn, origins
            entry = Input(index, name, candidate.kind != "input", real, fake, *start)
        self.used.append(entry)
        self._by_id[id(real)] = self._by_id[id(fake)] = entry
        return entry

    def _add_lazy_views(self, fake: torch.Tensor, real: torch.Tensor) -> None:
        """Adds a node for lazy conjugation or negation, since inputs are the stored memory."""
        for op, flag, mark in (
            ("aten._conj.default", real.is_conj(), torch._C._set_conj),
            ("aten._neg_view.default", real.is_neg(), torch._C._set_neg),
        ):
            if flag:
                mark(fake, True)
                self._graph.add_opening_view(op, fake)

    def _check(self, candidate: Candidate) -> None:
        real, name = candidate.tensor, candidate.name
        if not is_plain_tensor(real):
            raise refusal(
                f"this {type(real).__name__} is not a dense, initialised tensor",
                "run a lazy module once before compiling it, and make other tensors dense",
            )
        if type(real) is not torch.Tensor and type(real).__torch_function__ is not _UNCHANGED:
            raise refusal(
                f"'{name}' is a {type(real).__name__}, whose __torch_function__ a compiled model "
                "would skip",
                "pass its as_subclass(torch.Tensor), or write its behaviour as a TorchFunctionMode",
            )
        if (self._fake_device or real.device).type not in ("cpu", "cuda"):
            raise refusal(f"'{name}' is on {real.device}", "move it to the CPU or a CUDA device")

    def _make_fake(self, index: int, real: torch.Tensor) -> torch.Tensor:
        # Offsets are relative to the overlapping group, so all slices of a data set look alike.
        group, offset = self._overlaps.get(index, (index, 0))
        device = self._fake_device or real.device
        with self._fake_mode, torch.inference_mode(False):
            shape, strides = self._geometry[index] if index < len(self._geometry) else ((), ())
            if any(isinstance(size, SYMBOLIC) for size in (*shape, *strides)):
                fake = torch.empty_strided(shape, strides, dtype=real.dtype, device=device)
                return _with_history_of(real, fake)
            if group not in self._storages:
                ends = [
                    start + layout.extent(self.candidates[member].tensor)
                    for member, (leader, start) in self._overlaps.items()
                    if leader == group
                ]
                size = max(ends, default=layout.extent(real))
                memory = torch.empty(size, dtype=torch.uint8, device=device)
                self._storages[group] = memory.untyped_storage()
            start = offset // real.element_size()
            family = self._families.get(index)
            if family is None:
                return self._in_storage(group, real, start, real.shape, real.stride())
            # A family's fakes are views of one base, so that a write to one gives all its history.
            if family not in self._bases:
                size = self._storages[group].nbytes() // real.element_size()
                base = self._in_storage(group, real, 0, (size,), (1,))
                self._bases[family] = (base, base.grad_fn)
            return self._bases[family][0].as_strided(real.shape, real.stride(), start)

    def _in_storage(self, group: int, real: torch.Tensor, *geometry: Any) -> torch.Tensor:
        """`geometry` is an offset, a shape and strides."""
        fake = torch.empty(0, dtype=real.dtype, device=self._fake_device or real.device)
        fake.set_(self._storages[group], *geometry)
        return _with_history_of(real, fake)


def _with_history_of(real: torch.Tensor, fake: torch.Tensor) -> torch.Tensor:
    if layout.is_leaf(real):
        return fake.requires_grad_(real.requires_grad)
    # Autograd lets a model write to a computed tensor, but not to a leaf.
    computed = torch.empty_like(fake, requires_grad=True).clone()
    computed.data = fake
    return computed


def kind_of(state: torch.Tensor) -> str:
    return "parameter" if isinstance(state, torch.nn.Parameter) else "buffer"
