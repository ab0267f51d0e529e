"""Decides which of the tensors that a call leaves are outputs of its graph, and which are views."""

from collections.abc import Sequence

from torch import Tensor

from ssmc.recording.core.inputs import Input
from ssmc.recording.core.trace import Trace
from ssmc.recording.graph import storage_of
from ssmc.state.recipes import Built, Computed, Given, Recipe, View
from ssmc.support import layout
from ssmc.support.errors import KEEP_IN_EAGER, refusal


def _root(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


def view_in(fake: Tensor, base: Given | Computed, start: int, differentiable: bool) -> View:
    offset = layout.offset_of(fake) - start
    flags = (fake.is_conj(), fake.is_neg(), differentiable)
    return View(base, tuple(fake.shape), fake.stride(), offset, fake.dtype, *flags)


def _has_parts_of(base: Tensor, view: Tensor) -> bool:
    return base.dtype.to_real() == view.dtype.to_real()


def _follows(base: Tensor, view: Tensor) -> bool:
    """Whether the view's gradient path, if it has one, leads through the base."""
    return view.grad_fn is None or _root(view) is _root(base)


def _is_made_of(view: Tensor, base: Tensor) -> bool:
    """Whether the view's gradient, if it has one, reaches the base itself rather than its root."""
    node = view.grad_fn
    while node is not None and node is not base.grad_fn and len(node.next_functions) == 1:
        node = node.next_functions[0][0]
    return view.grad_fn is None or base is _root(view) or node is base.grad_fn


def _covers(base: Tensor, members: Sequence[Tensor]) -> bool:
    whole = layout.region(base)
    return (
        layout.is_dense(base)
        and not (base.is_conj() or base.is_neg())
        and all(whole.contains(layout.region(m)) and _has_parts_of(base, m) for m in members)
    )


def _placement(tensor: Tensor) -> object:
    flags = (tensor.dtype, tensor.is_conj(), tensor.is_neg())
    return (tensor.storage_offset(), tensor.shape, tensor.stride(), flags)


def _in_memory(parts: list[Tensor]) -> Tensor:
    tensor, memory = parts
    tensor.data = memory
    return tensor


class Outputs:
    def __init__(self, trace: Trace, everything: Sequence[Tensor]) -> None:
        """`everything` holds the fakes that `recipe` will be asked for, and rebound inputs."""
        self._trace = trace
        self._by_storage: dict[object, list[Tensor]] = {}
        for fake in everything:
            self._by_storage.setdefault(storage_of(fake), []).append(fake)
        self.computed: dict[str, Tensor] = {}
        self.views: list[tuple[Tensor, View]] = []

    def recipe(self, fake: Tensor, name: str) -> Recipe:
        if entry := self._trace.inputs.find(fake):
            return Given(entry.index)
        if entry := self._input_under(fake, name):
            return self._view_of(Given(entry.index), entry.fake, entry.region.start, fake, name)
        base = self._common_base(fake)
        if base is fake:
            return self._output(fake, name)
        return self._view_of(self._output(base, name), base, layout.region(base).start, fake, name)

    def shared_memory(self, fake: Tensor, name: str) -> Recipe | None:
        """The recipe for a tensor's memory, if that is part of an input or of an output."""
        if entry := self._input_under(fake, name):
            return view_in(fake, Given(entry.index), entry.region.start, False)
        sharing = {n: y for n, y in self.computed.items() if storage_of(y) == storage_of(fake)}
        for output, base in sharing.items():
            if _placement(base) == _placement(fake):
                return Computed(output)
        for output, base in sharing.items():
            if _covers(base, [fake]):
                return view_in(fake, Computed(output), layout.region(base).start, False)
        return None

    def _view_of(
        self, recipe: Given | Computed, base: Tensor, start: int, fake: Tensor, name: str
    ) -> Recipe:
        if _follows(base, fake):
            self.views.append((fake, view_in(fake, recipe, start, fake.grad_fn is not None)))
            return self.views[-1][1]
        # The tensor shares the base's memory but not its history, as a detached alias may.
        return Built(_in_memory, [self._output(fake, name), view_in(fake, recipe, start, False)])

    def _input_under(self, fake: Tensor, name: str) -> Input | None:
        sharing = self._trace.inputs.sharing_memory_with(fake) if fake.numel() else []
        own = layout.region(fake)
        fitting = [entry for entry in sharing if _has_parts_of(entry.real, fake)]
        if sharing and not fitting:
            raise refusal(
                f"'{name}' is a view of '{sharing[0].name}' with another dtype",
                f"take that view outside the compiled model, or {KEEP_IN_EAGER}",
                self._trace.graph.source_of(fake),
            )
        return max(
            fitting, key=lambda e: (e.region.contains(own), _follows(e.fake, fake)), default=None
        )

    def _output(self, fake: Tensor, name: str) -> Computed:
        while name in self.computed:
            name += "_"
        name = next((earlier for earlier, other in self.computed.items() if other is fake), name)
        self.computed[name] = fake
        return Computed(name)

    def _common_base(self, fake: Tensor) -> Tensor:
        """Returns one tensor of which all the overlapping results in this storage can be views."""
        family = self._by_storage[storage_of(fake)]
        regions = [(member, layout.region(member)) for member in family]
        overlapping = [m for m, a in regions if any(o is not m and a.meets(b) for o, b in regions)]
        if not any(member is fake for member in overlapping):
            return fake
        bases = (b for b in (*overlapping, *map(_root, overlapping)) if _covers(b, overlapping))

        def merit(base: Tensor) -> tuple[int, int]:
            followers = [member for member in overlapping if _follows(base, member)]
            return len(followers), sum(_is_made_of(member, base) for member in followers)

        return max(bases, key=merit, default=fake)
