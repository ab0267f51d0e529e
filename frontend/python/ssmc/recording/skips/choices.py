"""What the model could notice about a tensor that stands for the outcomes of a test.

In the graph it is a new tensor, but in eager it is one of the two. Each query returns the test that
decides the answer, or None.
"""

import weakref
from collections.abc import Hashable, Sequence
from typing import Any

from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from ssmc.recording.graph import storage_of
from ssmc.support.walks import reachable


class Choices:
    def __init__(self) -> None:
        #: By the memory of a choice: all that it may be in eager, and its test.
        self._memory: dict[StorageWeakRef, tuple[set[StorageWeakRef], Hashable]] = {}
        #: The same for the tensors themselves, by id, with a token for each that it may be. A weak
        #: dictionary's callbacks would count as the model's code.
        self._tokens: dict[int, tuple[weakref.ref[Tensor], set[object], Hashable]] = {}
        #: Autograd's nodes for the choices that may lack a gradient path.
        self._unsure: dict[Any, Hashable] = {}

    def __bool__(self) -> bool:
        return bool(self._memory)

    def add(
        self, choice: Tensor, fakes: Sequence[Tensor], given: Sequence[Tensor], site: Hashable
    ) -> None:
        """`given` are the outcomes as the model holds them."""
        storages = set(map(storage_of, fakes))
        storages.update(*(self._memory[each][0] for each in storages if each in self._memory))
        self._memory[storage_of(choice)] = {storage_of(choice), *storages}, site
        tokens = {object()}.union(*(self._tokens_of(each)[0] for each in given))
        self._tokens[id(choice)] = weakref.ref(choice), tokens, site
        if choice.grad_fn and any(not x.requires_grad or self.deciding_path(x) for x in fakes):
            self._unsure[choice.grad_fn] = site

    def _tokens_of(self, tensor: Tensor) -> tuple[set[object], Hashable]:
        entry = self._tokens.get(id(tensor))
        if entry is None or entry[0]() is not tensor:
            entry = self._tokens[id(tensor)] = weakref.ref(tensor), {object()}, None
        return entry[1:]

    def deciding_alias(self, storage: StorageWeakRef) -> Hashable:
        """Whether a write to this memory would show in another tensor."""
        own = self._memory[storage][0] if storage in self._memory else {storage}
        for choice, (sources, site) in self._memory.items():
            if choice == storage:
                if any(each != storage and not each.expired() for each in sources):
                    return site
            elif not (choice.expired() or own.isdisjoint(sources)):
                return site
        return None

    def deciding_identity(self, a: Tensor, b: Tensor) -> Hashable:
        (first, site), (second, other_site) = map(self._tokens_of, (a, b))
        return None if first.isdisjoint(second) else site or other_site

    def deciding_path(self, tensor: Tensor) -> Hashable:
        """Whether the tensor requires a gradient."""
        if not (self._unsure and tensor.grad_fn):
            return None

        def following(node: Any) -> list[Any]:
            return [] if node in self._unsure else [n for n, _ in node.next_functions if n]

        ends = [node for node in reachable([tensor.grad_fn], following) if not following(node)]
        return self._unsure[ends[0]] if all(end in self._unsure for end in ends) else None
