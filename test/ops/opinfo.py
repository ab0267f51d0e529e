"""Runs the samples of PyTorch's OpInfo database through ssmc, and compares with eager."""

import functools
import random
import warnings
from dataclasses import dataclass
from unittest import mock

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import ssmc
from ssmc.recording.decompositions import rewrites

aten = torch.ops.aten
PASSED, REFUSED, WRONG = "passed", "refused", "wrong"
REWRITTEN = {*rewrites._FROM_VALUES, *rewrites._OTHERS, *rewrites._ADJOINTS}


@functools.cache
def database():
    """By name, the entries that have float32 samples on the CPU."""
    # The import would forbid changes to PyTorch's switches, which other tests make.
    unfrozen = mock.patch.object(torch.backends, "disable_global_flags")
    with warnings.catch_warnings(action="ignore"), unfrozen:
        from torch.testing._internal import common_methods_invocations as entries
    # Random ops come wrapped to repeat one draw, which would hide that they are random.
    entries.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)
    return {op.full_name: op for op in entries.op_db if op.supports_dtype(torch.float32, "cpu")}


@functools.cache
def core_overloads():
    names = (
        name.removeprefix("aten::").partition(".")
        for name in torch._C._dispatch_get_all_op_names()
        if name.startswith("aten::")
    )
    overloads = (getattr(getattr(aten, name), overload or "default") for name, _, overload in names)
    return {op for op in overloads if torch.Tag.core in op.tags}


@functools.cache
def core_ops():
    return {op.overloadpacket for op in core_overloads()}


class _Watcher(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.ops = set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.ops.add(op)
        return op(*args, **(kwargs or {}))


def _is_plain(value):
    return isinstance(value, torch.Tensor) and value.layout == torch.strided


def _copied(tensor):
    """With the same place in a storage of its own, which `as_strided` can see."""
    if not _is_plain(tensor):
        return tensor
    copy = tensor.new_empty(0).set_(
        tensor.untyped_storage().clone(), tensor.storage_offset(), tensor.shape, tensor.stride()
    )
    return (copy.conj() if tensor.is_conj() else copy).requires_grad_(tensor.requires_grad)


def _draws(tensors, seed):
    generator = torch.Generator().manual_seed(seed)
    draws = (torch.randn(t.shape, dtype=torch.complex64, generator=generator) for t in tensors)
    return [
        (d if t.is_complex() else d.real).to(t.dtype) for d, t in zip(draws, tensors, strict=True)
    ]


def _gradients(outputs, inputs, cotangents, **options):
    pairs = [(y, g) for y, g in zip(outputs, cotangents, strict=True) if y.requires_grad]
    if not pairs or not inputs:
        return [torch.zeros_like(x) for x in inputs]
    outputs, cotangents = zip(*pairs, strict=True)
    return list(torch.autograd.grad(outputs, inputs, cotangents, materialize_grads=True, **options))


@dataclass
class Sample:
    op: object
    number: int
    operands: tuple

    def __str__(self):
        shown = pytree.tree_map_only(
            torch.Tensor, lambda t: f"{t.dtype}{[*t.shape]}", self.operands
        )
        return f"{self.op.full_name} #{self.number} {shown}"

    def function(self):
        call = self.op.op
        return lambda first, args, kwargs: call(first, *args, **kwargs)

    def call(self, function, change=_copied):
        """The results, the operands afterwards, and those that require a gradient."""
        operands = pytree.tree_map_only(torch.Tensor, change, self.operands)
        tensors = [t for t in pytree.tree_leaves(operands) if isinstance(t, torch.Tensor)]
        active = [t for t in tensors if t.requires_grad]
        return pytree.tree_leaves(function(*operands)), tensors, active

    def observe(self, function, change=_copied):
        results, tensors, active = self.call(function, change)
        outputs = [y for y in results if _is_plain(y) and (y.is_floating_point() or y.is_complex())]
        shown = self._for_gradients(outputs)
        gradients = _gradients(shown, active, _draws(shown, 0))
        return {"results": results, "operands": tensors, "gradients": gradients}

    def _for_gradients(self, outputs):
        """A norm's statistics are for PyTorch's own backward, which takes no cotangent for them."""
        return (
            outputs[:1]
            if self.op.name.endswith("_norm") or "batch_norm" in self.op.name
            else outputs
        )

    @functools.cached_property
    def dispatched(self):
        """The ATen ops that eager runs; None if it raises, as for a few samples it is meant to."""
        operands = pytree.tree_map_only(torch.Tensor, _copied, self.operands)
        try:
            with _Watcher() as watcher:
                self.function()(*operands)
            self.observe(self.function())
        except Exception:
            return None
        return watcher.ops - {aten.detach.default, aten.lift_fresh.default}

    @property
    def is_core(self):
        """Whether the entry is named after a core op, or eager runs the sample with those alone."""
        named = getattr(aten, self.op.aten_name or self.op.name, None)
        packets = {op.overloadpacket for op in self.dispatched}
        return named in core_ops() or (bool(packets) and packets <= core_ops())

    @property
    def size(self):
        """The elements of its first tensor."""
        return next((t.numel() for t in pytree.tree_leaves(self.operands) if _is_plain(t)), 2)

    @property
    def is_smooth(self):
        """Whether its results are a function of operands that require a gradient."""
        leaves = pytree.tree_leaves(self.operands)
        return any(_is_plain(t) and t.requires_grad for t in leaves) and not self.is_arbitrary

    @property
    def is_arbitrary(self):
        """Whether only the shapes and dtypes of its results are defined."""
        before = torch.get_rng_state()
        self.call(self.function())
        drew = not torch.equal(torch.get_rng_state(), before)
        return drew or any(word in self.op.name for word in ("empty", "resize"))


def samples(op, dtype=torch.float32):
    """Those that eager can run."""
    torch.manual_seed(0)
    random.seed(0)
    tracked = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    given = op.sample_inputs("cpu", dtype, requires_grad=tracked)
    made = [Sample(op, i, (s.input, s.args, s.kwargs)) for i, s in enumerate(given)]
    return [sample for sample in made if sample.dispatched is not None]


def _difference(actual, expected, tolerance=1e-5, types=True):
    """Errors count against the largest finite element, as sums of either sign leave them."""
    for index, (a, b) in enumerate(zip(actual, expected, strict=True)):
        options = {}
        if isinstance(b, float):
            options = {"rtol": tolerance, "atol": tolerance}
        elif _is_plain(b) and (b.is_floating_point() or b.is_complex()) and b.numel():
            bound = max(tolerance, 2 * torch.finfo(getattr(a, "dtype", b.dtype)).eps)
            largest = b.detach().abs().nan_to_num(0, 0, 0).max().item()
            options = {"rtol": bound, "atol": bound * max(largest, 0.1)}
        try:
            torch.testing.assert_close(a, b, equal_nan=True, check_dtype=types, **options)
        except AssertionError as error:
            return f"[{index}]: {' '.join(str(error).split())}"
    return ""


def _widened(tensor):
    wide = {torch.float32: torch.float64, torch.complex64: torch.complex128}.get(tensor.dtype)
    return (
        tensor.detach().to(wide).requires_grad_(tensor.requires_grad) if wide else _copied(tensor)
    )


def _meta(values):
    return [(v.shape, v.dtype) if isinstance(v, torch.Tensor) else v for v in values]


def judge(sample, fuse=True):
    """PASSED, REFUSED or WRONG, and why. A result may match eager in float32 or in float64."""
    expected = sample.observe(sample.function())
    try:
        actual = sample.observe(ssmc.compile(sample.function(), fuse=fuse))
    except ssmc.Error as error:
        return REFUSED, str(error).splitlines()[0].partition("error: ")[2]
    if sample.is_arbitrary:
        alike = _meta(actual["results"]) == _meta(expected["results"])
        return (PASSED, "") if alike else (WRONG, "another shape or dtype")
    for kind in expected:
        if problem := _difference(actual[kind], expected[kind]):
            if _meta(actual[kind]) != _meta(expected[kind]):
                return WRONG, kind + problem
            wide = sample.observe(sample.function(), _widened)[kind]
            if _difference(actual[kind], wide, types=False):
                return WRONG, kind + problem
    return PASSED, ""


def _derivatives(sample, function, shift, scale):
    """Along random directions: the loss; its gradient; that gradient's own by the operands, and by
    the cotangents, which are `scale` times random ones."""
    results, _, active = sample.call(function, shift)
    outputs = sample._for_gradients([y for y in results if _is_plain(y) and y.requires_grad])
    cotangents = [(scale * g).requires_grad_() for g in _draws(outputs, 0)]
    first = _gradients(outputs, active, cotangents, create_graph=True)
    second = _gradients(first, [*active, *cotangents], _draws(active, 1))
    return (
        _dot(outputs, _draws(outputs, 0)),
        _dot(first, _draws(active, 1)),
        _dot(second[: len(active)], _draws(active, 1)),
        _dot(second[len(active) :], _draws(outputs, 0)),
    )


def _dot(tensors, weights):
    return sum(
        float((t.detach().conj() * w).real.sum()) for t, w in zip(tensors, weights, strict=True)
    )


def derivative_errors(sample, step=1e-6):
    """How ssmc's first and second derivatives of a float64 sample differ from central differences
    of its own values and first derivatives. None if eager's do too, as at a corner."""

    def errors(function):
        def at(distance, scale=1):
            leaves = [
                t for t in pytree.tree_leaves(sample.operands) if _is_plain(t) and t.requires_grad
            ]
            directions = iter(_draws(leaves, 1))

            def shift(t):
                moved = t.requires_grad and (t.detach() + distance * next(directions))
                return moved.requires_grad_() if t.requires_grad else _copied(t)

            return _derivatives(sample, function, shift, scale)

        above, below, centre, zero = at(step), at(-step), at(0), at(0, scale=0)
        slope, curvature = ((above[i] - below[i]) / (2 * step) for i in (0, 1))
        pairs = {
            "first": (centre[1], slope),
            "second": (centre[2], curvature),
            "second, by the cotangent": (centre[3], slope),
            "first, at a zero cotangent": (zero[1], 0),
            "second, at a zero cotangent": (zero[2], 0),
            "second, by a zero cotangent": (zero[3], slope),
        }
        noise = 1e-8 * (abs(centre[0]) + abs(centre[1]))
        return [
            f"{name}: {a} against {b}"
            for name, (a, b) in pairs.items()
            if not abs(a - b) <= 1e-5 * (1 + abs(b)) + noise
        ]

    try:
        if any(error.startswith(("first:", "second:")) for error in errors(sample.function())):
            return None
    except (RuntimeError, NotImplementedError):  # Eager has no second derivative, but we must.
        pass
    return errors(ssmc.compile(sample.function()))
