"""Decides which of the tensors that a call leaves are outputs of its graph, and which are views."""

from collections.abc import Sequence

from torch import Tensor

from ssmc import layout
from ssmc.errors import refusal
from ssmc.recording.graph import storage_of
from ssmc.recording.trace import Trace
from ssmc.templates import Computed, Given, Template, View


def _root(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


def _view(fake: Tensor, base: Given | Computed, start: int) -> View:
    offset = int(fake.storage_offset()) * fake.element_size() - start
    flags = (fake.is_conj(), fake.is_neg(), fake.grad_fn is not None)
    return View(base, tuple(fake.shape), fake.stride(), offset, fake.dtype, *flags)


def _can_show(base: Tensor, view: Tensor) -> bool:
    return base.dtype.to_real() == view.dtype.to_real() and (
        view.grad_fn is None or _root(view) is _root(base)
    )


class Outputs:
    def __init__(self, trace: Trace, everything: Sequence[Tensor]) -> None:
        """`everything` holds all the fakes that `template` will be asked for."""
        self._trace = trace
        self._by_storage: dict[object, list[Tensor]] = {}
        for fake in everything:
            self._by_storage.setdefault(storage_of(fake), []).append(fake)
        self.computed: dict[str, Tensor] = {}

    def template(self, fake: Tensor, name: str) -> Template:
        if entry := self._trace.inputs.find(fake):
            return Given(entry.index)
        if view := self.view_of_input(fake, name):
            return view
        base = self._common_base(fake)
        if base is fake:
            return self._output(fake, name)
        return _view(fake, self._output(base, name), layout.region(base).start)

    def view_of_input(self, fake: Tensor, name: str) -> View | None:
        sharing = self._trace.inputs.sharing_memory_with(fake)
        if not sharing or fake.numel() == 0:
            return None
        own = layout.region(fake)
        for entry in sorted(sharing, key=lambda entry: not entry.region.contains(own)):
            if _can_show(entry.fake, fake):
                return _view(fake, Given(entry.index), entry.region.start)
        raise refusal(
            f"'{name}' is a view of '{sharing[0].name}' that a compiled model cannot return",
            "return a clone of it",
            self._trace.graph.source_of(fake),
        )

    def _output(self, fake: Tensor, name: str) -> Computed:
        while name in self.computed:
            name += "_"
        name = next((earlier for earlier, other in self.computed.items() if other is fake), name)
        self.computed[name] = fake
        return Computed(name)

    def _common_base(self, fake: Tensor) -> Tensor:
        """One tensor of which all results that overlap in this storage can be views."""
        family = self._by_storage[storage_of(fake)]
        regions = [(member, layout.region(member)) for member in family]
        overlapping = [m for m, a in regions if any(o is not m and a.meets(b) for o, b in regions)]
        if not any(member is fake for member in overlapping):
            return fake
        for base in (*overlapping, *map(_root, overlapping)):
            whole = layout.region(base)
            if (
                layout.is_dense(base)
                and not (base.is_conj() or base.is_neg())
                and all(
                    whole.contains(layout.region(m)) and _can_show(base, m) for m in overlapping
                )
            ):
                return base
        return fake
