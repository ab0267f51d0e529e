"""A graph, and how it relates to the Python objects of the call that it came from."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ssmc.errors import Source
from ssmc.recording.graph import Json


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
    #: Which of the model's buffers was assigned to, or None for the tensor's own `.data`.
    buffer: int | None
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
    #: Each ("output", name) and ("update", name) that the call gives a gradient path.
    differentiable: set[tuple[str, str]]
    rebinds: list[Rebind]
    #: The inputs that the model addressed by their position in their storage, and where.
    addressed: dict[str, Source | None]

    def graph_without_aliases(self) -> Json:
        """A compiled call returns these as views, where an exported graph has to copy them."""
        computed = {leaf.name for leaf in self.results if isinstance(leaf, Computed)}
        return self.graph | {"outputs": [o for o in self.graph["outputs"] if o["name"] in computed]}
