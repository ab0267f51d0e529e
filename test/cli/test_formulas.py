"""A plan's formulas and conditions, against Python's arithmetic on the graph's."""

import functools
import itertools
import json
import math
import operator
import os
import random
import struct

import numpy as np
import pytest

from .graphs import Graph

BOX = {"a": range(2, 14), "b": range(2, 40)}
SEEDS = range(*map(int, os.environ.get("SSMC_FORMULAS", "0:60").split(":")))
OPERATORS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "/": operator.truediv,
    "min": min,
    "max": max,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
}
ROUNDINGS = {"floor": math.floor, "ceil": math.ceil, "trunc": math.trunc}


def value_of(formula, sizes):
    if not isinstance(formula, list):
        return sizes.get(formula, formula)
    operands = [value_of(operand, sizes) for operand in formula[1:]]
    if formula[0] in ROUNDINGS:
        return ROUNDINGS[formula[0]](*operands)
    return functools.reduce(OPERATORS[formula[0]], operands)


def plan_values(plan, sizes):
    """The value of each step, or None if the plan does not serve these sizes."""
    steps = {
        "Add": operator.add,
        "Multiply": operator.mul,
        "FloorDivide": operator.floordiv,
        "Max": max,
        "Equal": operator.eq,
        "Less": operator.lt,
        "ToReal": lambda a, _: float(a),
        "Floor": lambda a, _: math.floor(a),
    }
    reals = {"Multiply": operator.mul, "Divide": operator.truediv, "Less": operator.lt}

    def real(x):
        return x if isinstance(x, float) else struct.unpack("d", struct.pack("q", x))[0]

    values = []
    for kind, a, b in ([*step, 0][:3] for step in plan["formulas"]):
        if kind in ("Constant", "Size"):
            values.append(a if kind == "Constant" else sizes[plan["sizes"][a]])
        elif "Divide" in kind and values[b] == 0:
            return None
        elif kind in steps:
            values.append(steps[kind](values[a], values[b]))
        else:
            values.append(reals[kind.removesuffix("Reals")](real(values[a]), real(values[b])))
    return values if all(values[step] for step in plan["conditions"]) else None


def planned(cli, size, example, conditions=()):
    """The plan of a graph whose input has the shape [size]."""
    graph = Graph()
    graph.output(graph.op("aten.neg.default", self_=graph.input("x", np.zeros(2, np.float32))))
    for value in graph.json["values"].values():
        value["shape"] = [{"formula": size}]
    bounds = {n: {"min": r[0], "max": r[-1], "example": example[n]} for n, r in BOX.items()}
    graph.json |= {"version": 2, "sizes": bounds, "conditions": list(conditions)}
    path = graph.write(cli.folder / "model.json")
    cli("compile", path, "--plan", "plan.json", "--source-only")
    return json.loads((cli.folder / "plan.json").read_bytes())


def served(plan):
    """Each point of the box that the plan serves, with its input's size there."""
    (size,) = plan["forward"]["arguments"][0]["shape"]
    for point in itertools.product(*BOX.values()):
        sizes = dict(zip(BOX, point, strict=True))
        if (values := plan_values(plan, sizes)) is not None:
            yield sizes, values[size["formula"]] if isinstance(size, dict) else size


def drawn(draw, depth):
    if depth == 0:
        return draw.choice([*BOX, *BOX, draw.randint(-9, 9)])
    kind = draw.choice(["+", "-", "*", "//", "//", "%", "min", "max", "round"])
    first = drawn(draw, depth - 1)
    if kind == "round":
        return [draw.choice(list(ROUNDINGS)), ["/", first, draw.choice([3, 2.5, "a"])]]
    if kind in ("//", "%"):
        return [kind, first, draw.choice([2, 3, 4, 8, -3, "a", ["+", "a", 1]])]
    return [kind, first, drawn(draw, draw.randrange(depth))]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_formulas_hold_wherever_the_plan_does(cli, seed):
    draw = random.Random(seed)
    example = {name: draw.choice(values) for name, values in BOX.items()}
    size = drawn(draw, 4)
    size = ["+", size, max(0, draw.randint(1, 4) - value_of(size, example))]
    comparisons = [[op, drawn(draw, 2), drawn(draw, 1)] for op in ("==", "!=", "<", "<=") * 2]
    conditions = [each for each in comparisons if value_of(each, example)][: seed % 4]
    points = list(served(planned(cli, size, example, conditions)))
    assert example in [sizes for sizes, _ in points]
    for sizes, found in points:
        assert found == value_of(size, sizes) >= 1
        assert all(value_of(each, sizes) for each in conditions)


@pytest.mark.parametrize(
    ("size", "conditions"),
    [
        (["*", "a", "b"], []),
        (["+", ["//", ["-", "b", 1], 2], 2], []),
        (["+", "b", ["%", ["-", 8, ["%", "b", 8]], 8]], []),
        (["*", "a", ["//", "b", 4]], [["==", ["%", "b", 4], 0]]),
        (["+", "a", "b"], [["==", ["*", 2, "a"], "b"]]),
        (["min", "b", 20], [["<", "b", 20]]),
    ],
)
def test_a_plan_serves_all_sizes_that_its_graph_does(cli, size, conditions):
    points = (dict(zip(BOX, point, strict=True)) for point in itertools.product(*BOX.values()))
    expected = [
        (sizes, value_of(size, sizes))
        for sizes in points
        if all(value_of(each, sizes) for each in conditions)
    ]
    assert list(served(planned(cli, size, {"a": 6, "b": 12}, conditions))) == expected


@pytest.mark.parametrize(
    ("size", "message"),
    [
        ("c", '"c" is not one of the graph\'s sizes'),
        (["//", "a", ["-", "a", "a"]], "divides by zero"),
        (["/", "a", 2], "expected an integer, but the formula gives a float"),
        (["gcd", "a", 2], '"gcd" is no operator on these operands'),
        (["-", "a", 1, 1], "has too many operands"),
        (["*", "a", 2**40, 2**40], "gives an integer of 2^60 or more"),
        (["-", "a", "b"], "has a negative size"),
    ],
)
def test_a_wrong_formula_is_refused(cli, size, message):
    with pytest.raises(AssertionError, match=r"\$\.values\.x") as refusal:
        planned(cli, size, {"a": 6, "b": 12})
    assert message in str(refusal.value)
