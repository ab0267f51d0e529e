"""Random programs that read and write Python state, which their caller changes between calls.

SSMC_STATE_PROGRAMS=FIRST:LAST chooses them.
"""

import collections
import contextvars
import os
import random
import threading
import types

import pytest
import torch
from models.interpreted import interpreted
from torch import nn

import ssmc

#: Expressions that can be read and assigned. `box` is an object of an installed package.
PLACES = [
    *("self.own", "self.items[1]", "self.table['key']", "type(self).shared", "self.weight.label"),
    *("GLOBAL", "Other.shared", "module.member", "function.label", "local.value", "chain['key']"),
    *("box.value", "box.inner.value", "box.items[-1]", "argument.value", "argument.inner.value"),
]
READS = [*PLACES, "variable.get()", "self.helper()", "box.derived"]
SETUP = """
class Box:
    def __init__(self, inner=None):
        self.value, self.inner, self.items = 1.0, inner, [1.0]

    derived = property(lambda self: self.inner.value + 1)

class Other:
    shared = 1.0

class Model(nn.Module):
    shared = 1.0

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.tensor([1.0, 2.0]))
        self.own, self.items, self.table, self.weight.label = 1.0, [0, 1.0], {"key": 1.0}, 1.0

    def helper(self):
        return Other.shared * 2

    def forward(self, x, argument):
        return body(self, x, argument)

def function(): ...

Box.__module__ = "numpy"
GLOBAL = module.member = function.label = local.value = 1.0
box, self, argument = Box(Box()), Model(), Box(Box())
"""


def assignment(draw, value):
    target = draw.choice([*PLACES, None])
    return f"{target} = {value}" if target else f"variable.set({value})"


def source(draw):
    lines = ["def body(self, x, argument):", "global GLOBAL"]
    for _ in range(draw.randint(3, 8)):
        read = draw.choice(READS)
        forms = [
            f"x = (x * {read}).sin() + self.weight",
            f"x = x.cos() if isinstance({read}, float) else x * 2",
            "x = x * 2 if random.random() < 0.5 else x - 1",
            assignment(draw, "x.detach() + 1"),
            assignment(draw, f"{read} + 1"),
        ]
        lines += draw.choices(forms, [8, 2, 0.3, 2, 2])
    return "\n    ".join([*lines, "return x"])


def observe(seed, wrap):
    draw = random.Random(seed)
    scope = {
        "__name__": __name__,
        "torch": torch,
        "nn": nn,
        "random": random,
        "module": types.ModuleType("module"),
        "local": threading.local(),
        "chain": collections.ChainMap({}, {"key": 1.0}),
        "variable": contextvars.ContextVar("variable", default=1.0),
    }
    exec(SETUP + source(draw), scope)
    call, seen = wrap(scope["self"]), []
    random.seed(seed)
    for step in range(5):
        x = torch.tensor([0.5, step]).requires_grad_()
        y = call(x, scope["argument"])
        seen.append((y, torch.autograd.grad(y.sum(), x), [eval(read, scope) for read in READS]))
        for _ in range(draw.choice([0, 2, 6])):
            exec(assignment(draw, draw.choice(["1.0", "2.0", "torch.tensor([3.0, 4])"])), scope)
        if draw.random() < 0.3:
            exec("argument = Box(Box())", scope)
    return seen


def compiled_for_each_call(model):
    """Each call then has only the recordings on disk, as in a new process."""
    return lambda *args: ssmc.compile(model)(*args)


@pytest.mark.parametrize(
    "seed", range(*map(int, os.environ.get("SSMC_STATE_PROGRAMS", "0:12").split(":")))
)
@pytest.mark.parametrize("wrap", [ssmc.compile, compiled_for_each_call])
def test_agrees_with_eager(seed, wrap):
    expected = observe(seed, lambda model: model)
    with interpreted():
        torch.testing.assert_close(observe(seed, wrap), expected, rtol=1e-4, atol=1e-4)
