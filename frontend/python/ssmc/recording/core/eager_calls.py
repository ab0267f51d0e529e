"""What a recording knows of the functions that stay in eager, and what their calls have given."""

import operator
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from ssmc.state.recipes import Recipe
from ssmc.support.errors import Source

#: Exchanges from this number on are transfers. Collectives have the numbers below, which must not
#: depend on how many tensors an eager function was taken to return.
FIRST_TRANSFER = 2**20


@dataclass(frozen=True)
class TensorType:
    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    requires_grad: bool


@dataclass(frozen=True, eq=False)
class Returned:
    """All that a call has given, but for the elements of its tensors."""

    #: The result as a pickle, with holes for its tensors and for the `shared` objects.
    skeleton: bytes
    shared: tuple[object, ...]
    #: The result's tensors, followed by the arguments that were `written`.
    tensors: tuple[TensorType, ...]
    #: Positions among the call's tensors: those that it changed, and those with a gradient path.
    written: tuple[int, ...]
    reached: tuple[int, ...]

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Returned)
            and self.form() == other.form()
            and self.tensors == other.tensors
            and all(map(operator.is_, self.shared, other.shared))
        )

    def form(self) -> Hashable:
        """Leaves out the sizes."""
        types = tuple((len(t.shape), t.dtype, t.device, t.requires_grad) for t in self.tensors)
        return self.skeleton, types, self.written, self.reached


@dataclass(frozen=True)
class MadeCall:
    """A call that has run. Later attempts, and backward, use its results."""

    name: str
    given: tuple[TensorType, ...]
    returned: Returned
    #: One for each of `returned.tensors`, with eager's own history.
    values: Sequence[Tensor]
    #: Where that history starts: at the arguments that are `reached`, and at the function's own.
    arguments: Sequence[Tensor]
    parameters: Sequence[Tensor]


class Switches(NamedTuple):
    grad: bool
    inference: bool
    cpu_autocast: torch.dtype | None
    cuda_autocast: torch.dtype | None


@dataclass(frozen=True)
class Assignment:
    """What the model has put in a place before the call, which the commit would show too late."""

    snapshot: int
    place: int
    content: Recipe


@dataclass(frozen=True)
class EagerCall:
    name: str
    source: Source | None
    #: The function, its arguments and its keywords. `Computed("2")` is the third of `given`.
    invocation: Recipe
    given: tuple[TensorType, ...]
    switches: Switches
    #: What the function reaches and the model has changed by then. The new values of these inputs
    #: are the last of `given`.
    assignments: Sequence[Assignment]
    updated: Sequence[str]
    #: How many host reads come before it.
    reads: int
    #: The call must give this, with a gradient path to just these inputs. None if it is unknown.
    returned: Returned | None = None
    parameters: Sequence[str] = ()


@dataclass(frozen=True)
class Transfer:
    """What one exchange of the graph does for an eager call."""

    call: int
    role: Literal["argument", "result", "derivative"]
    #: The tensor's position, or the derivative's order. An argument of -1 is no tensor.
    index: int


@dataclass
class EagerCalls:
    calls: list[EagerCall] = field(default_factory=list)
    transfers: list[Transfer] = field(default_factory=list)
    #: Whether the graph ends where the model needs a result that only running a call can tell.
    is_partial: bool = False
    #: The inputs that compiled code reads or writes, and those of them that a function reaches.
    used: Sequence[str] = ()
    shared: Sequence[str] = ()
    #: The variables and attributes that the compiled part of the model mentions.
    names: frozenset[str] = frozenset()
