"""Makes the symbols (state/symbols.py) that reach PyTorch's arithmetic into inputs of the graph.

An op runs on the symbol's present value, so that types and gradient paths are those of a number.
Its node then reads a tensor of rank zero instead. Any other function gets the value for good.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from ssmc.recording.core.trace import Trace
from ssmc.recording.graph import Json, named
from ssmc.recording.loops.nodes import COMPARISONS, stem
from ssmc.state import symbols
from ssmc.state.places import all_of, replaced
from ssmc.state.symbols import Symbol, fixed, is_symbol, with_symbols
from ssmc.support import levels

#: For each op, the arguments that the compiler can take as tensors.
_ARGUMENTS = {
    **dict.fromkeys(("add", "sub", "rsub"), ("other", "alpha")),
    **dict.fromkeys(("mul", "div", "floor_divide", "remainder", "fmod", *COMPARISONS), ("other",)),
    **dict.fromkeys(("clamp", "clamp_min", "clamp_max"), ("min", "max")),
    **dict.fromkeys(("addcmul", "addcdiv", "fill", "masked_fill"), ("value",)),
    **dict.fromkeys(("full", "full_like", "new_full"), ("fill_value",)),
    "lerp": ("weight",),
    "leaky_relu": ("negative_slope",),
    "pow": ("exponent",),
}
#: The functions, without their underscores, that hand their numbers to one such op unchanged.
_DIRECT = {
    *_ARGUMENTS,
    *("subtract", "multiply", "divide", "true_divide", "truediv", "floordiv", "clip", "mod"),
    *("radd", "rmul", "iadd", "isub", "imul", "idiv", "itruediv", "imod", "ipow"),
}
#: Autograd and autocast put these around an op.
_INCIDENTAL = ("detach", "_to_copy")
_MATH = (
    *("exp", "expm1", "log", "log1p", "log2", "log10", "pow", "sqrt", "fabs"),
    *("sin", "cos", "tan", "atan", "tanh", "erf", "isfinite", "isinf", "isnan"),
)
#: A line with more scalars is in a loop, whose steps could not be folded with one for each.
_MAX_PER_LINE = 32
_LARGEST_INTEGER = 2**53


class Scalars:
    def __init__(self, trace: Trace) -> None:
        self._trace, self._algebra = trace, symbols.current_algebra()
        self._by_line: dict[object, set[int]] = defaultdict(set)

    @contextmanager
    def intercepted(self) -> Iterator[None]:
        algebra = self._algebra
        if not algebra:
            yield
            return
        stand_ins = (replaced(math, name, _on_symbols(getattr(math, name))) for name in _MATH)
        with replaced(algebra, "in_torch", self._call), all_of(stand_ins):
            yield

    def rewritten(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """The result of a function that would not ask a symbol what to do, or NotImplemented."""
        if not self._algebra:
            return NotImplemented
        if func is Tensor.__rpow__ and is_symbol(args[1]):
            return _as_operand(args[1], args[0]) ** args[0]
        if func is Tensor.__rtruediv__ and is_symbol(args[1]):
            return args[0].reciprocal() * args[1]
        if func is Tensor.__setitem__ and is_symbol(args[2]) and args[0].is_floating_point():
            return func(args[0], args[1], args[0].new_full((), args[2]))
        if func in (torch.tensor, torch.as_tensor, Tensor.new_tensor):
            if func is Tensor.new_tensor and len(args) == 2 and is_symbol(args[1]):
                return args[0].new_full((), args[1], **kwargs)
            if len(args) == 1 and is_symbol(args[0]) and args[0].__class__ in (int, float):
                return torch.full((), args[0], **kwargs)
            for_good: list[Symbol] = []
            with_symbols(for_good.append, (args, kwargs))
            return symbols.call_with_values(func, args, kwargs) if for_good else NotImplemented
        return NotImplemented

    def _call(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name = str(getattr(func, "__name__", ""))
        if levels.are_active():  # A transform's derivative would hold the number as well.
            return symbols.call_with_values(func, args, kwargs)
        if name.strip("_") in _DIRECT:
            return self._arithmetic(func, args, kwargs)
        is_drawn_here = not self._trace.observer.calls.controls_torch_rng
        if func in _DROPOUTS and len(args) == 3 and is_drawn_here:
            x, p, training = args
            by_channel, in_place = _DROPOUTS[func]
            is_valid = x.is_floating_point() and x.numel() and x.dim() >= 2 * by_channel
            if is_valid and 0 <= p < 1:
                return _dropout(x, p, by_channel, in_place) if training and p > 0 else x
        if func is torch.where and len(args) == 3 and not kwargs:
            condition, a, b = args
            if isinstance(a, Tensor) or isinstance(b, Tensor):
                return torch.where(condition, _as_operand(a, b), _as_operand(b, a))
        return symbols.call_with_values(func, args, kwargs)

    def _arithmetic(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        nodes, start = self._trace.graph.nodes, len(self._trace.graph.nodes)
        by_key: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        given = [(key, value) for key, value in by_key.items() if is_symbol(value)]
        try:
            result = func(*map(_present, args), **{k: _present(x) for k, x in kwargs.items()})
        except Exception:  # The model may catch it, and so depends on the values.
            with_symbols(fixed, given)
            raise
        added = [node for node in nodes[start:] if stem(node["op"]) not in _INCIDENTAL]
        for key, symbol in given:
            if len(added) != 1 or not self._bind(added[0], key, symbol):
                fixed(symbol)
        return result

    def _bind(self, node: Json, key: int | str, symbol: Any) -> bool:
        """Makes the node read the symbol from an input, if it can. `key` is a name or a place."""
        args, op = node["args"], stem(node["op"])
        name = key if isinstance(key, str) else next(iter(list(args)[key:]), "")
        is_own = name in _ARGUMENTS.get(op, ()) and args[name] == symbol.recorded
        if not (is_own and symbol.is_live() and "out" not in args):
            return False
        dtype = self._dtype_of(node, symbol)
        if not (dtype and _fits(symbol, dtype)):
            return False
        if dtype.itemsize == 2 and op not in COMPARISONS:
            dtype = torch.float32  # Eager does not round the number to a half type.
        on_this_line = self._by_line[node["module"], str(node.get("source"))]
        on_this_line.add(symbol.formula)
        if len(on_this_line) > _MAX_PER_LINE:
            symbol.give_up()
        args[name] = named(self._trace.inputs.scalar(symbol.formula, dtype))
        if op.startswith("clamp"):  # A bound that is a tensor would share the gradient at a tie.
            node["numbers"] = True
        return True

    def _dtype_of(self, node: Json, symbol: Symbol) -> torch.dtype | None:
        """The real dtype in which the op takes the number, or None if it must be a constant."""
        values, op, operand = self._trace.graph.values, stem(node["op"]), node["args"].get("self")
        dtype: torch.dtype = getattr(torch, values[node["results"][0]]["dtype"])
        if op in COMPARISONS:
            if not isinstance(operand, dict) or "tensor" not in operand:
                return None
            dtype = getattr(torch, values[operand["tensor"]]["dtype"])
            if not (dtype.is_floating_point or dtype.is_complex or isinstance(symbol, int)):
                dtype = torch.get_default_dtype()
        if op == "pow":  # Other powers are formed from the exponent's digits.
            return dtype if dtype.is_floating_point else None
        if dtype.is_floating_point or dtype.is_complex:
            return dtype.to_real()
        return dtype if dtype == torch.int64 and isinstance(symbol, int) else None


def _present(value: Any) -> Any:
    return value.recorded if is_symbol(value) else with_symbols(fixed, value)


def _fits(symbol: Any, dtype: torch.dtype) -> bool:
    """Guards that the number is in the dtype's range, beyond which some ops raise."""
    limit = torch.finfo(dtype).max if dtype.is_floating_point else math.inf
    return bool(abs(symbol) <= (min(limit, _LARGEST_INTEGER) if isinstance(symbol, int) else limit))


def _as_operand(value: Any, other: Tensor) -> Any:
    """Makes a symbol a tensor of the dtype to which it and `other` promote."""
    if not is_symbol(value):
        return value
    dtype = torch.result_type(other, value.recorded)
    return torch.full((), value, dtype=dtype, device=other.device)


def _dropout(x: Tensor, p: Any, by_channel: bool, in_place: bool) -> Tensor:
    shape = (*x.shape[:2], *[1] * (x.dim() - 2)) if by_channel else x.shape
    kept = torch.rand(shape, dtype=torch.float32, device=x.device) < 1 - p
    return (x.mul_(kept) if in_place else x * kept).mul_(1 / (1 - p))


#: Whether each drops whole channels, and whether it works in place.
_DROPOUTS: dict[object, tuple[bool, bool]] = {
    torch.dropout: (False, False),
    torch.dropout_: (False, True),
    torch.feature_dropout: (True, False),
    torch.feature_dropout_: (True, True),
}


def _on_symbols(function: Callable[..., Any]) -> Callable[..., Any]:
    def stand_in(*operands: Any, **options: Any) -> Any:
        return symbols.compute(function, *operands, **options)

    vars(stand_in)["__wrapped__"] = function
    return stand_in
