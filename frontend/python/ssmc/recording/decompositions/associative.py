"""Records an associative scan as `ssmc.linear_scan` if its combining function is affine.

The function is run once on fakes, and each value that it computes is followed as a polynomial in
its arguments. So the spelling does not matter, and any op that is not understood ends the attempt.
"""

import contextvars
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from ssmc.recording.core import schema
from ssmc.recording.core.current import current_tracer
from ssmc.recording.core.extents import Extents, as_size
from ssmc.recording.decompositions.scans import linear_scan
from ssmc.recording.graph import storage_of
from ssmc.support import levels
from ssmc.support.recording_flag import TRACER

#: Takes the leaves of the earlier element and then those of the later one.
Combine = Callable[..., Any]


@dataclass(frozen=True, order=True)
class _Variable:
    leaf: int
    is_later: bool
    #: The shape that it is seen with, which differs from the leaf's only by axes of one element.
    shape: tuple[int, ...]
    #: Whether it stands for the exponential of the leaf.
    is_exponential: bool = False


def _shape_of(x: Tensor) -> tuple[int, ...]:
    """It can be hashed, even if it is symbolic."""
    return tuple(map(Extents().of, x.shape))


class _Polynomial(dict[tuple[_Variable, ...], complex]):
    """Maps each sorted product of variables to its coefficient, which is not zero."""

    @staticmethod
    def of(term: _Variable | complex) -> "_Polynomial":
        if isinstance(term, _Variable):
            return _Polynomial({(term,): 1})
        return _Polynomial({(): term} if term else {})

    def __add__(self, other: "_Polynomial") -> "_Polynomial":
        sums = ((term, self.get(term, 0) + other.get(term, 0)) for term in {*self, *other})
        return _Polynomial({term: total for term, total in sums if total})

    def __mul__(self, other: "_Polynomial") -> "_Polynomial":
        pairs = product(self.items(), other.items())
        terms = (_Polynomial({tuple(sorted(s + t)): c * d}) for (s, c), (t, d) in pairs)
        return sum(terms, _Polynomial())

    def __sub__(self, other: "_Polynomial") -> "_Polynomial":
        return self + other * _Polynomial.of(-1)

    def variables(self) -> set[_Variable]:
        return {variable for term in self for variable in term}


_ARITHMETIC: dict[str, Callable[..., _Polynomial]] = {
    "add": lambda self, other, alpha: self + alpha * other,
    "sub": lambda self, other, alpha: self - alpha * other,
    "rsub": lambda self, other, alpha: other - alpha * self,
    "neg": lambda self: _Polynomial() - self,
    "mul": lambda self, other: self * other,
    "addcmul": lambda self, tensor1, tensor2, value: self + value * tensor1 * tensor2,
}
_RESHAPES = ("view", "_unsafe_view", "unsqueeze", "squeeze")
_COPIES = ("alias", "clone", "expand", "_to_copy")


class _NotAffine(Exception):
    pass


class _Analysis(TorchDispatchMode):
    def __init__(self) -> None:
        TorchDispatchMode.__init__(self)
        #: By id. The tensor is kept so that its id is not used again.
        self._values: dict[int, tuple[Tensor, _Polynomial]] = {}
        #: How many of those each storage has. An argument counts twice, as the caller has it too.
        self._holders: Counter[object] = Counter()

    def argument(self, tensor: Tensor, variable: _Variable) -> Tensor:
        self._holders[storage_of(tensor)] += 1
        return self._defined(tensor, _Polynomial.of(variable))

    def polynomial(self, value: Any) -> _Polynomial:
        if isinstance(value, int | float | complex):
            return _Polynomial.of(value)
        if id(value) not in self._values:
            raise _NotAffine
        return self._values[id(value)][1]

    def _defined(self, tensor: Tensor, polynomial: _Polynomial) -> Tensor:
        self._holders[storage_of(tensor)] += id(tensor) not in self._values
        self._values[id(tensor)] = tensor, polynomial
        return tensor

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace == "prim":
            return func(*args, **kwargs)
        named = schema.by_name(func, args, kwargs)
        source: Any = named.get("self")
        operand = self.polynomial(source)
        written = schema.written_by(func, args, kwargs)
        # Gradients are off in the forward of a custom function, whose backward must be kept.
        if not torch.is_grad_enabled() or any(self._holders[storage_of(x)] > 1 for x in written):
            raise _NotAffine
        name = func.overloadpacket.__name__.removesuffix("_")
        if name in _ARITHMETIC:
            value = _ARITHMETIC[name](**{key: self.polynomial(x) for key, x in named.items()})
            return self._defined(func(*args, **kwargs), value)
        if name == "exp":
            return self._defined(func(*args, **kwargs), _exponential(operand))
        if name == "permute" and list(named["dims"]) == list(range(source.dim())):
            return self._defined(func(*args, **kwargs), operand)
        if name not in (*_RESHAPES, *_COPIES):
            raise _NotAffine
        result = func(*args, **kwargs)
        if torch.promote_types(source.dtype, result.dtype) != result.dtype:
            raise _NotAffine
        is_copy = name in _COPIES
        return self._defined(result, operand if is_copy else _reshaped(operand, source, result))


def _exponential(polynomial: _Polynomial) -> _Polynomial:
    for variable in polynomial.variables():
        if polynomial == _Polynomial.of(variable) and not variable.is_exponential:
            return _Polynomial.of(replace(variable, is_exponential=True))
    raise _NotAffine


def _reshaped(polynomial: _Polynomial, source: Tensor, result: Tensor) -> _Polynomial:
    before, after = _shape_of(source), _shape_of(result)
    if before == after:
        return polynomial
    moves_elements = [n for n in before if n != 1] != [n for n in after if n != 1]
    if moves_elements or any(variable.shape != before for variable in polynomial.variables()):
        raise _NotAffine
    return _Polynomial(
        {tuple(replace(v, shape=after) for v in term): c for term, c in polynomial.items()}
    )


def _combined(combine: Combine, leaves: Sequence[Tensor]) -> list[tuple[Tensor, _Polynomial]]:
    """Returns each leaf of a combined element, as a fake and as a polynomial."""
    trace, analysis = current_tracer().trace, _Analysis()
    likes = [(_shape_of(x), x.dtype, x.device) for x in leaves]
    TRACER.set(None)  # A vmap within `combine` must not take these fakes for the model's.
    with trace.unrecorded(), levels.switched_off(), torch.enable_grad():
        arguments = [
            analysis.argument(
                torch.empty([*map(as_size, shape)], dtype=dtype, device=device),
                _Variable(leaf, is_later, shape),
            )
            for is_later in (False, True)
            for leaf, (shape, dtype, device) in enumerate(likes)
        ]
        with analysis:
            results = pytree.tree_leaves(combine(*arguments))
    return [(result, analysis.polynomial(result)) for result in results]


def _sides(leaf: int, x: Tensor) -> Iterator[_Polynomial]:
    return (_Polynomial.of(_Variable(leaf, later, _shape_of(x))) for later in (False, True))


def affine_scan(
    combine: Combine, leaves: Sequence[Tensor], dim: int, reverse: bool = False
) -> list[Tensor] | None:
    """Returns the scanned leaves, or None unless each is a running sum, a running product, or
    h[t] = a[t] h[t - 1] + b[t], where `a` is such a product or the exponential of such a sum."""
    if not all(
        (x.is_floating_point() or x.is_complex())
        and x.numel()
        and 0 <= dim < x.dim()
        and 1 < x.shape[dim] == leaves[0].shape[dim]
        for x in leaves
    ):
        return None
    try:
        combined = contextvars.copy_context().run(_combined, combine, leaves)
    except Exception:  # If the function itself is at fault, the caller's scan meets that again.
        return None
    if [y.shape for y, _ in combined] != [x.shape for x in leaves]:
        return None
    sums, products, factors = set(), set(), {}
    for leaf, (x, (_, polynomial)) in enumerate(zip(leaves, combined, strict=True)):
        earlier, later = _sides(leaf, x)
        if polynomial == earlier + later:
            sums.add(leaf)
        elif polynomial == earlier * later:
            products.add(leaf)
        for a in polynomial.variables():
            # The factor's time must be the axis `dim` of the product, too.
            is_aligned = a.shape[: dim + 1] == _shape_of(leaves[a.leaf])[: dim + 1]
            if polynomial == _Polynomial.of(a) * earlier + later and a.is_later:
                factors[leaf] = a if is_aligned and len(a.shape) == x.dim() else None
    if len(sums) + len(products) + len(factors) != len(leaves) or not all(
        a and a.leaf in (sums if a.is_exponential else products) for a in factors.values()
    ):
        return None

    def scanned(leaf: int, x: Tensor) -> Tensor:
        if a := factors.get(leaf):
            factor = leaves[a.leaf].reshape([*map(as_size, a.shape)])
            factor = factor.exp() if a.is_exponential else factor
            # A tree's backward need not read all of `x`, so the caller may change it.
            return linear_scan(factor, x.clone(), dim, reverse=reverse)
        if leaf in sums:
            return x.flip(dim).cumsum(dim).flip(dim) if reverse else x.cumsum(dim)
        return linear_scan(x, x.new_zeros(()), dim, x.new_ones(()), reverse=reverse)

    return [
        scanned(leaf, x.to(torch.promote_types(x.dtype, y.dtype)))
        for leaf, (x, (y, _)) in enumerate(zip(leaves, combined, strict=True))
    ]


def generic_scan(
    tree_scan: Callable[..., Any],
    operator: Combine,
    leaves: Sequence[Tensor],
    dim: int = 0,
    additional_inputs: Sequence[Any] = (),
) -> Any:
    """Replaces the function in which both modes of PyTorch's `associative_scan` end."""
    scanned = affine_scan(lambda *pair: operator(*pair, *additional_inputs), leaves, dim)
    return scanned or tree_scan(operator, leaves, dim, additional_inputs)
