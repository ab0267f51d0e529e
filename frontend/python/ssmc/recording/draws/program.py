"""The draws of a recording and the Python that follows from them, as steps that each call runs."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ssmc.state.recipes import Constant, Existing, Formula, Given
from ssmc.support.errors import Source


@dataclass(frozen=True)
class Earlier:
    """The result of the step with this index."""

    index: int


@dataclass(frozen=True)
class Step:
    function: Any
    #: These may hold `Earlier` results and recipes, also within lists, tuples and dicts.
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    #: The step whose result says whether this one runs. If it does not, its result is None.
    when: int | None

    def converted(self, convert: Callable[[Any], Any]) -> "Step":
        function, args, kwargs = mapped(convert, (self.function, self.args, self.kwargs))
        return Step(function, args, kwargs, self.when)


@dataclass(frozen=True)
class Requirement:
    """The recording holds only if `summary` gives this for a step's result."""

    summary: Callable[[Any], object]
    expected: object
    source: Source | None


@dataclass(frozen=True)
class HostInput:
    """An input of the graph that holds a step's result."""

    index: int
    shape: tuple[int, ...]
    dtype: torch.dtype


@dataclass(frozen=True)
class Aten:
    """An op by its name, which unlike the op itself can be stored."""

    name: str

    def __call__(self, /, **arguments: Any) -> Any:
        op: Any = reduce(getattr, self.name.split("."), torch.ops)
        return op(**arguments)


@dataclass(frozen=True)
class Method:
    name: str

    def __call__(self, receiver: object, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(receiver, self.name)(*args, **kwargs)


_REFERENCES = (Constant, Existing, Formula, Given)


def default_generators() -> dict[str, Any]:
    return {
        "python": vars(random)["_inst"],
        "numpy": np.random.mtrand._rand,
        "torch": torch.default_generator,
        **{f"cuda:{i}": generator for i, generator in enumerate(torch.cuda.default_generators)},
    }


def mapped(convert: Callable[[Any], Any], value: Any) -> Any:
    """Converts each leaf of a step's arguments."""
    kind = type(value)
    if kind in (tuple, list, torch.Size):
        return (list if kind is list else tuple)(mapped(convert, item) for item in value)
    if kind is dict:
        return {key: mapped(convert, item) for key, item in value.items()}
    if kind is slice:
        return slice(*mapped(convert, (value.start, value.stop, value.step)))
    return convert(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, value)
    return found


def form_of(value: Any) -> object:
    """All that the recorder may take for granted about a step's result."""
    if isinstance(value, np.ndarray | Tensor):
        return type(value).__name__, str(value.dtype), tuple(value.shape)
    return type(value).__name__, len(value) if type(value) in (tuple, list) else None


@dataclass(frozen=True)
class HostProgram:
    steps: Sequence[Step]
    #: By the index of a step.
    required: Mapping[int, Sequence[Requirement]]
    inputs: Mapping[str, HostInput]
    #: Those that the steps use: a recipe, or a key of `default_generators()`.
    generators: Sequence[Any]

    def run(self, fill: Callable[[Any], Any]) -> list[Any] | Requirement | None:
        """Returns all results, or the first requirement that fails, or None if a step raises.
        `fill` gives what a recipe stands for."""
        results: list[Any] = []

        def given(leaf: Any) -> Any:
            if type(leaf) is Earlier:
                return results[leaf.index]
            return fill(leaf) if type(leaf) in _REFERENCES else leaf

        for index, step in enumerate(self.steps):
            if step.when is not None and not results[step.when]:
                results.append(None)
                continue
            try:
                function, args, kwargs = mapped(given, (step.function, step.args, step.kwargs))
                results.append(function(*args, **kwargs))
                for requirement in self.required.get(index, ()):
                    if requirement.summary(results[-1]) != requirement.expected:
                        return requirement
            except Exception:  # A new recording raises it in the model.
                return None
        return results

    def tensors(self, results: Sequence[Any], device: torch.device) -> dict[str, Tensor]:
        """The inputs of the graph, given the results of `run`."""
        with torch.inference_mode(False):
            return {
                name: torch.zeros(each.shape, dtype=each.dtype, device=device)
                if results[each.index] is None
                else results[each.index].to(device)
                for name, each in self.inputs.items()
            }


def dense_copy(value: Any, dtype: torch.dtype | None = None) -> Tensor:
    """A tensor with the values of a tensor, an array or a number, and memory of its own."""
    with torch.inference_mode(False):
        tensor = value.detach() if isinstance(value, Tensor) else torch.tensor(value, dtype=dtype)
        return tensor.clone(memory_format=torch.contiguous_format)


def select(condition: object, if_true: Any, if_false: Any) -> Any:
    return if_true if condition else if_false
