"""Runs samples through ssmc.compile and through eager PyTorch, and lists how they differ.

A sample is a function whose parameter names choose its inputs from OPERANDS. Many samples are
compiled as one function, so that they share kernels. Each has inputs of its own, so that a wrong
gradient names its sample.
"""

import inspect
import math
import zlib

import torch
from torch.utils import _pytree as pytree

from ssmc.module import CompiledModule


def _normal(*shape, dtype=torch.float32):
    return lambda sized: torch.randn(sized(shape), dtype=dtype).requires_grad_()


def _between(low, high):
    return lambda sized: torch.empty(sized((3, 5))).uniform_(low, high).requires_grad_()


def _integers(low, high, dtype):
    return lambda sized: torch.randint(low, high, sized((3, 5)), dtype=dtype)


def _exactly(*numbers, gradient=False):
    def make(sized):
        rows, columns = sized((3, 5))
        cycle = torch.tensor(numbers)[torch.arange(rows * columns) % len(numbers)]
        return cycle.reshape(rows, columns).requires_grad_(gradient)

    return make


_INF, _NAN = math.inf, math.nan

# The shape is [3, 5] unless it is given.
OPERANDS = {
    **dict.fromkeys(["x", "y", "t"], _normal(3, 5)),
    **dict.fromkeys(["z", "w"], _normal(3, 5, dtype=torch.complex64)),
    **dict.fromkeys(["cube", "cube2"], _normal(2, 4, 6)),
    **dict.fromkeys(["row", "row2"], _normal(5)),
    **dict.fromkeys(["gain", "bias"], _normal(4)),
    **dict.fromkeys(["p", "q"], _between(0.5, 3)),
    **dict.fromkeys(["i", "j"], _integers(-9, 10, torch.int64)),
    **dict.fromkeys(["b", "c"], _integers(0, 2, torch.bool)),
    "places": _integers(0, 3, torch.int64),
    "slots": lambda _: torch.tensor([2, 0]),
    "volume": _normal(1, 2, 4, 3, 5),
    "unit": _between(-0.9, 0.9),
    "wide": _between(-30, 30),
    "column": _normal(3, 1),
    "scalar": _normal(),
    "image": _normal(2, 4, 5, 6),
    "wave": _normal(2, 2, 43),
    "filters": _normal(4, 4, 3),
    "f64": _normal(3, 5, dtype=torch.float64),
    "f16": _normal(3, 5, dtype=torch.float16),
    "bf16": _normal(3, 5, dtype=torch.bfloat16),
    "c128": _normal(3, 5, dtype=torch.complex128),
    "u8": _integers(0, 256, torch.uint8),
    "i8": _integers(-128, 128, torch.int8),
    "i16": _integers(-999, 999, torch.int16),
    "i32": _integers(-9, 10, torch.int32),
    "divisor": _exactly(*[1, -1, 2, -2, 3] * 3),
    "huge": _integers(2**60, 2**61, torch.int64),
    # Zeros, halves and ties, where functions have their corners.
    "corner": _exactly(0, 0, 0, 0, 0, 1, 1, -1, -1, 0.5, 3, -3, 3, 2.5, -1.5, gradient=True),
    # These have no gradient, so a sample may write to them.
    "odd": _exactly(0, -0.0, _INF, -_INF, 1, _NAN, 1e-30, -1e30, 100, _NAN, -100, 1, 2, -1, 0.5),
    "state": lambda sized: torch.randn(sized((3, 5))),
    "zstate": lambda sized: torch.randn(sized((3, 5)), dtype=torch.complex64),
    **dict.fromkeys(["mean", "variance"], lambda _: torch.rand(4) + 0.5),
}

# Both relative and absolute: two units in the last place for the half types.
TOLERANCES = {
    torch.float16: 2**-9,
    torch.bfloat16: 2**-6,
    torch.float32: 1e-5,
    torch.complex64: 1e-5,
    torch.float64: 1e-12,
    torch.complex128: 1e-12,
}


def operands(sample, sizes=None):
    """`sizes` maps the usual size of an axis to another."""
    made = []
    for name in inspect.signature(sample).parameters:
        torch.manual_seed(zlib.crc32(name.encode()))
        made.append(OPERANDS[name](lambda shape: [(sizes or {}).get(n, n) for n in shape]))
    return made


def together(samples):
    return lambda inputs: [sample(*own) for sample, own in zip(samples, inputs, strict=True)]


def _cotangent(y):
    generator = torch.Generator().manual_seed(0)
    draws = torch.randn(y.shape, dtype=torch.complex64, generator=generator)
    return (draws if y.is_complex() else draws.real).to(y.dtype)


def observe(function, samples, sizes=None):
    """For each sample: its results, what its inputs hold afterwards, and their gradients."""
    inputs = [operands(sample, sizes) for sample in samples]
    results = function(inputs)
    tracked = [y for y in pytree.tree_leaves(results) if y.requires_grad]
    torch.autograd.backward(tracked, [_cotangent(y) for y in tracked])
    return [
        {
            "results": [y.detach() for y in pytree.tree_leaves(result)],
            "inputs": [x.detach() for x in own],
            "gradients": [torch.zeros_like(x) if x.grad is None else x.grad for x in own],
        }
        for result, own in zip(results, inputs, strict=True)
    ]


def differences(samples, references=None, fuse=True, module=CompiledModule):
    """One message for each tensor that differs from eager's. By default a sample is its own
    reference."""
    expected = observe(together(references or samples), samples)
    return compare(samples, observe(module(together(samples), fuse), samples), expected)


def compare(samples, actual, expected):
    found = []
    for sample, ours, eager in zip(samples, actual, expected, strict=True):
        for kind in eager:
            for index, (a, b) in enumerate(zip(ours[kind], eager[kind], strict=True)):
                bound = TOLERANCES.get(b.dtype, 0)
                try:
                    torch.testing.assert_close(a, b, rtol=bound, atol=bound, equal_nan=True)
                except AssertionError as error:
                    source = inspect.getsource(sample).strip().splitlines()[0]
                    found.append(f"{source} {kind}[{index}]: {' '.join(str(error).split())}")
    return found
