"""Gives the native functions that would take a size's value a form that leaves it symbolic.

`len`, `range`, `int` and `math.sqrt` ask for a plain number, and no method of a symbol can stop
them. So just before such a call, the callee on the frame's stack is replaced. Nothing that another
frame or thread can see changes.
"""

import math
import types
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor

from ssmc.recording.core.sized_loops import NeedsWholeSequence
from ssmc.recording.core.sizes import PLAIN_TYPES, SYMBOLIC, hint, is_rounded, mark_rounded
from ssmc.recording.core.trace import Trace
from ssmc.recording.graph import first_name, storage_of
from ssmc.recording.loops import gaps, iterators
from ssmc.recording.loops.sequences import LazyIterator, LazySequence, is_integer
from ssmc.recording.observing.bytecode import CALLS, Action, Step, instructions_of
from ssmc.recording.observing.frames import operands, replace_operand

_TENSORS = (Tensor, FakeTensor, torch.nn.Parameter)


class _Iterable:
    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make

    def __iter__(self) -> Any:
        return iter(self._make())


class SizeCalls:
    def __init__(self, trace: Trace, keeps_symbols: bool) -> None:
        """Without `keeps_symbols` only `isinstance` is replaced, and the others guard a value."""
        self._trace, self._keeps_symbols = trace, keeps_symbols
        #: Whether the model has got a symbol from a function that gives plain numbers.
        self.has_kept_symbol = False
        self._forms: dict[int, Callable[..., Any]] = {
            id(range): self._range,
            id(Tensor.unbind): self._unbind,
            id(torch.unbind): self._unbind,
            id(enumerate): self._enumerate,
            id(zip): self._zip,
        }

    def see(self, frame: types.FrameType, offset: int, step: Step | None) -> None:
        """Call it last, since others must see the model's own callee."""
        origin = id(frame.f_code), offset
        if step and step.action in CALLS:
            callee, *args = operands(frame, step.slots)
            if step.action is Action.CALL_UNPACKED:
                args = list(args[0]) if type(args[0]) in (tuple, list) else []
            if form := self._form_of(origin, callee, args[0] if args else None):
                replace_operand(frame, step.slots, form)
        elif step and instructions_of(frame.f_code)[offset].name == "GET_ITER":
            (value,) = operands(frame, step.slots)
            if type(value) in _TENSORS:
                replace_operand(frame, step.slots, _Iterable(partial(self._rows, origin, value)))

    def _form_of(self, origin: Hashable, callee: Any, first: Any) -> Callable[..., Any] | None:
        if callee is isinstance and type(first) in SYMBOLIC:
            return _is_instance
        if type(callee) is partial and callee.func is isinstance:
            return partial(_is_instance, *callee.args)
        if not self._keeps_symbols:
            return None
        if form := self._forms.get(id(callee)):
            return partial(form, origin, callee)
        form = _form_for_numbers(callee, first)
        return form and partial(self._number, form)

    def _number(self, form: Callable[..., Any], *args: Any) -> Any:
        number = form(*args)
        self.has_kept_symbol |= type(number) in SYMBOLIC
        return number

    def _range(self, origin: Hashable, real: Any, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs or not (1 <= len(args) <= 3 and all(map(is_integer, args))):
            return real(*args, **kwargs)
        start, stop, stride = (0, args[0], 1) if len(args) == 1 else (*args, 1)[:3]
        stride, count = int(stride), len(real(*map(hint, args)))
        # The number of long strides is worth a guard of its own, which leaves the bounds free.
        if count < (gaps.FEWEST_SIZED if abs(stride) == 1 else 1):
            return real(*args)
        span = stop - start if stride > 0 else start - stop
        length = (span + abs(stride) - 1) // abs(stride)
        if not (self._trace.loops.claims(length, origin) and length > 0):
            return real(*args)
        return LazySequence(length, lambda index: start + index * stride, origin)

    def _unbind(self, origin: Hashable, real: Any, /, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(("input", "dim"), args, strict=False)) | kwargs
        is_usual = len(args) + len(kwargs) == len(given) and given.keys() <= {"input", "dim"}
        pieces = is_usual and self._pieces(origin, given.get("input"), given.get("dim", 0))
        return pieces or real(*args, **kwargs)

    def _rows(self, origin: Hashable, value: Any) -> Any:
        """What to go through in place of this iterable."""
        return self._pieces(origin, value, 0) or value

    def _pieces(self, origin: Hashable, x: Any, dim: Any) -> LazySequence | None:
        trace = self._trace
        if type(x) not in _TENSORS or type(dim) is not int or not -x.dim() <= dim < x.dim():
            return None
        length, grad_mode = x.shape[dim], torch.is_grad_enabled()
        if hint(length) < gaps.FEWEST_SIZED or not trace.is_plain_forward():
            return None
        if not trace.loops.claims(length, origin):
            return None

        def identity() -> object:
            with torch._C.DisableTorchFunction():
                fake = trace.inputs.to_fake(x)
                return first_name(fake), storage_of(fake), fake.requires_grad

        def piece(index: Any) -> Any:
            """A view that is made late is the same only if it is made of the same tensor, and
            only once. So the indices must all move one way."""
            if latest and index == latest[0]:
                return latest[1]
            directions.update([bool(index > latest[0])] if latest else ())
            is_same = (identity(), torch.is_grad_enabled()) == before and trace.is_plain_forward()
            if not is_same or len(directions) > 1:
                with trace.remembering_refusal():
                    raise NeedsWholeSequence(origin)
            latest[:] = index, x.select(dim, index)
            return latest[1]

        before, latest, directions = (identity(), grad_mode), list[Any](), set[bool]()
        return LazySequence(length, piece, origin, has_pieces=True)

    def _zip(self, origin: Hashable, real: Any, /, *args: Any, **kwargs: Any) -> Any:
        return real(*(self._rows(origin, each) for each in args), **kwargs)

    def _enumerate(self, origin: Hashable, real: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not args or len(args) + len(kwargs) > 2 or kwargs.keys() - {"start"}:
            return real(*args, **kwargs)
        items, start = iter(self._rows(origin, args[0])), (*args, *kwargs.values(), 0)[1]
        if not (iterators.lazy_leaves(items) and is_integer(start)):
            return real(items, start)
        return zip(LazyIterator(None, lambda index: start + index), items, strict=False)


def _form_for_numbers(callee: object, first: Any) -> Callable[..., Any] | None:
    if callee is len and (type(first) in _TENSORS or type(first) is LazySequence):
        return _length
    if type(first) not in (torch.SymInt, torch.SymFloat) or is_rounded(first):
        return None
    # While a number is symbolic too, `math` has stand-ins.
    if type(callee) is types.FunctionType and callee is math.sqrt:
        return _root
    return _OF_NUMBERS.get(id(callee))


def _is_instance(value: object, kinds: Any) -> bool:
    return isinstance(hint(value), kinds)


def _length(value: Any) -> Any:
    if type(value) is LazySequence:
        return value.length
    return value.shape[0] if value.dim() else len(value)


def _integer(size: Any, *base: Any) -> Any:
    if base:
        return int(hint(size), *base)
    return size if PLAIN_TYPES[type(size)] is int else math.trunc(size)


def _root(size: Any) -> Any:
    if size <= 0:
        return math.sqrt(float(size))
    root = torch._sym_sqrt(size)  # type: ignore[attr-defined]
    if type(size) is torch.SymFloat:
        mark_rounded(root)
    return root


_OF_NUMBERS: dict[int, Callable[..., Any]] = {
    id(int): _integer,
    id(float): torch.sym_float,
    id(math.sqrt): _root,
}
