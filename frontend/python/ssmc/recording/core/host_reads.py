"""Values that the model reads on the host. Each becomes a guard, which compiled code checks.

The value is a guess, from running in eager PyTorch just the nodes that lead to it. A wrong guess
costs a second recording, never a wrong result.
"""

import math
from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ssmc.recording.core.evaluator import Evaluator
from ssmc.recording.core.sizes import plain
from ssmc.recording.core.skipping import StepsNeeded
from ssmc.recording.core.trace import Trace
from ssmc.recording.graph import GUARD, name_of
from ssmc.support.errors import refusal
from ssmc.support.modes import on_real_tensors

_METHODS = ("item", "tolist", "numpy")
_CONVERSIONS = ("__array__", "__bool__", "__int__", "__float__", "__complex__", "__index__")
HOST_READS = frozenset(getattr(Tensor, name) for name in (*_METHODS, *_CONVERSIONS))
#: A branch that is not taken may loop for ever on the values that it reads.
_MOST_GUESSES = 32


class ReadInBranch(BaseException):
    """A branch that may not be taken reads a value on the host. The model must not catch this."""


class Reads:
    def __init__(self, trace: Trace, known_reads: Sequence[Tensor]) -> None:
        self._trace = trace
        self._known_reads = known_reads
        #: Whether the model's own code is being recorded on a branch that may not be taken.
        self.in_branch = False
        #: How many values such branches have been given without a guard. That lets a branch show
        #: which tensors it goes on to use, but its results must be discarded.
        self.guesses = 0
        #: How many reads needed no guard, since their values depend on no input.
        self.unguarded = 0
        #: How many guarded reads came before any step was skipped. Later guesses are poor.
        self._before_gap = math.inf
        self.evaluator = Evaluator(trace)

    def may_skip(self, values: Sequence[Tensor], steps: int) -> bool:
        """Whether this many steps may be taken to read these values each. Guards will check it."""
        known = self._known_reads
        start = self.evaluator.read_count() if known else 0
        with on_real_tensors():
            pairs = zip(known[start : start + len(values) * steps], cycle(values), strict=False)
            if not all(a.dtype == b.dtype and torch.equal(a.cpu(), b.cpu()) for a, b in pairs):
                return False
        self._before_gap = min(self._before_gap, start)
        return True

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Calls `function` with each fake tensor replaced by its value."""
        if function is Tensor.__bool__ and args[0].dtype != torch.bool:
            args = (args[0] != 0,)  # A guard on the number itself would fail far more often.
        first = args[0] if args else None
        args, kwargs = pytree.tree_map_only(Tensor, self._read, (args, kwargs))
        with on_real_tensors():
            result = function(*args, **kwargs)
        if isinstance(result, np.ndarray) and isinstance(first, Tensor):
            result = result.copy()
            self._trace.observer.findings.arrays.add(result, first)
        return result

    def _read(self, fake: Tensor) -> Tensor:
        trace, graph = self._trace, self._trace.graph
        if graph.depth:
            raise refusal(
                "the backward of an autograd.Function reads a tensor's value on the host",
                "read it in forward and keep it in ctx, or use torch.where",
            )
        for size in fake.shape:
            plain(size)
        if not self.evaluator.may_vary(name_of(fake)) or fake.numel() == 0:
            self.unguarded += 1
            for size in self.evaluator.sizes_behind(name_of(fake)):
                plain(size)
            return self.evaluator.value(name_of(fake))
        if self.in_branch:
            self.guesses += 1
            if self.guesses > _MOST_GUESSES or not torch.is_grad_enabled():
                raise ReadInBranch
            return self.evaluator.value(name_of(fake))
        number = self.evaluator.read_count()
        if self._before_gap < len(self._known_reads) <= number:
            raise StepsNeeded  # One poor guess has failed, and each further one would cost a plan.
        known = self._known_reads[number] if number < len(self._known_reads) else None
        fits = known is not None and (known.shape, known.dtype) == (fake.shape, fake.dtype)
        value = known if known is not None and fits else self.evaluator.value(name_of(fake))
        with on_real_tensors():
            value = value.to(trace.inputs.real_device(fake.device))
        with trace.unrecorded():
            seen = fake.new_empty(fake.shape)
        trace.note(GUARD, {"self": fake, "expected": trace.inputs.add_constant(value)}, seen)
        return value
