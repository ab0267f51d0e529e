"""Makes compiled modules run in the float64 interpreter, so that a test compiles no kernel."""

import functools
import json
import math
import operator
import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import safetensors.torch
import torch
from torch import Tensor

from ssmc import Error
from ssmc.execution.native import compiler
from ssmc.execution.native.plan import Argument, Plan
from ssmc.recording.core.size_formulas import as_json
from ssmc.recording.graph import Json
from ssmc.support.installation import installed

_READ = ("input", "output_cotangent", "update_cotangent")


def _run(*arguments: str | Path) -> None:
    done = subprocess.run(arguments, capture_output=True, text=True, check=False)
    assert done.returncode in (0, 1), f"status {done.returncode}: {done.stderr[-2000:]}"
    if done.returncode:
        raise Error(done.stderr.strip())


def _stored(tensor: Tensor) -> Tensor:
    copy = tensor.detach().clone(memory_format=torch.contiguous_format)
    return torch.view_as_real(copy) if copy.is_complex() else copy


class InterpretedPlan(Plan):
    def __init__(self, graph: Json, _: object, backward: bool, derivative: int = 0) -> None:
        self._flags = ["--derivative", str(derivative), "--no-repeat-checks"]
        with compiler.graph_file(json.dumps(graph)) as path:
            plan = path.with_name("plan.json")
            flags = [*self._flags, *([] if backward else ["--no-backward"])]
            _run(installed("bin/ssmc"), "compile", path, "--plan", plan, "--source-only", *flags)
            super().__init__(plan)
        self._graph = graph
        #: The tape holds a position in this list of each forward's inputs and seed.
        self._calls: list[tuple[dict[str, Tensor], int]] = []
        self.tape_bytes = 8

    def load(self, path: Path) -> None:
        """There are no kernels."""

    def allocate(self, size: int, device: torch.device) -> Tensor:
        return super().allocate(size, device).fill_(255)

    def _is_taped(self, tape: Tensor, given: dict[str, Tensor], seed: int) -> bool:
        """Whether a real forward would leave this tape as it is."""
        if (position := int(tape.view(torch.int64))) < 0:
            return False
        earlier, earlier_seed = self._calls[position]
        arguments = self.description["forward"]["arguments"]
        labels = (a["label"] for a in arguments if a["role"] == "input" and a["feeds_gradient"])
        return seed == earlier_seed and all(
            torch.allclose(given[label], earlier[label], 0, 0, equal_nan=True) for label in labels
        )

    def run(self, backward: bool, arguments: Sequence[Any], tape: Tensor, _: object) -> None:
        entry = self.description["backward" if backward else "forward"]
        formals: list[Argument] = self.backward if backward else self.forward
        labels = [fields["label"] for fields in entry["arguments"]]
        triples = list(zip(formals, labels, arguments, strict=True))
        given = {label: _stored(tensor) for a, label, tensor in triples if a.role in _READ}
        if backward:
            earlier, seed = self._calls[int(tape.view(torch.int64))]
            given = earlier | given
        else:
            seed = next((int(tensor) for a, _, tensor in triples if a.role == "seed"), 0)
            if not self._is_taped(tape, given, seed):
                tape.view(torch.int64).fill_(len(self._calls))
                self._calls.append((given, seed))

        flags = ["--seed", str(seed), *(["--backward"] if backward else [])]
        try:
            results = self._results(self._graph, given, flags)
        except Error as error:
            if "read a value on the host" not in str(error):
                raise
            results = self._failed_guard(given, flags)
        for argument, label, tensor in triples:
            if argument.role not in (*_READ, "seed") and label in results:
                result = results[label]
                tensor.copy_(torch.view_as_complex(result) if tensor.is_complex() else result)

    def _results(
        self, graph: Json, given: dict[str, Tensor], flags: list[str]
    ) -> dict[str, Tensor]:
        with compiler.graph_file(json.dumps(graph)) as path:
            inputs, output = path.with_suffix(".safetensors"), path.with_name("results")
            safetensors.torch.save_file(given, inputs)
            files = ["--inputs", str(inputs), "-o", str(output)]
            _run(installed("bin/ssmc"), "run", path, "--interpret", *files, *self._flags, *flags)
            return safetensors.torch.load(output.read_bytes())

    def _failed_guard(self, given: dict[str, Tensor], flags: list[str]) -> dict[str, Tensor]:
        """The command writes nothing then, so it gets the graph up to each guard in turn."""
        nodes = self._graph["nodes"]
        numbers = (number for number, check in enumerate(self.checks, 1) if check.guard)
        places = (place for place, node in enumerate(nodes) if node["op"] == "ssmc.guard")
        for number, place in zip(numbers, places, strict=True):
            guard, (name,) = nodes[place], nodes[place]["results"]
            start = {
                "nodes": [*nodes[:place], guard | {"op": "aten.clone.default"}],
                "outputs": [{"name": name, "value": name}],
            }
            seen = self._results(self._graph | start, given, flags)[name]
            if not torch.allclose(seen, given[guard["args"]["expected"]["tensor"]], 0, 0, True):
                return {name: seen, "status": torch.tensor(number)}
        raise AssertionError("the status names a guard, but every guard holds")


class SimulatedPlan(InterpretedPlan):
    """Also checks that the launches of both targets, fused or not, agree with the interpreter."""

    def __init__(self, graph: Json, options: object, backward: bool, derivative: int = 0) -> None:
        super().__init__(graph, options, backward, derivative)
        passes = [
            "functionalize",
            "raise",
            f"choose=decompose={int(derivative > 0)}",
            *([f"derive=times={derivative}"] if derivative else []),
        ]
        passes += ["differentiate", "lower-complex", "test-launches"]
        with compiler.graph_file(json.dumps(graph)) as path:
            flags = [f"--ssm-{name}" for name in (f"import=graph={path}", *passes)]
            _run(installed("bin/ssmc-opt"), os.devnull, "-o", os.devnull, *flags)


_OF_ONE: dict[str, Any] = {"float": float, "not": operator.not_}
_OF_ONE |= {name: getattr(math, name) for name in ("sqrt", "floor", "ceil", "trunc")}
_OF_TWO: dict[str, Any] = {"min": min, "max": max, "**": math.pow, "/": operator.truediv}
_OF_TWO |= {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv}
_OF_TWO |= {"==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le}
_OF_TWO |= {"%": operator.mod, "and": operator.and_, "or": operator.or_}


def _value(formula: Json, sizes: Mapping[str, int]) -> Any:
    if not isinstance(formula, list):
        return sizes[formula] if isinstance(formula, str) else formula
    name, operands = formula[0], [_value(each, sizes) for each in formula[1:]]
    return (
        _OF_ONE[name](*operands) if name in _OF_ONE else functools.reduce(_OF_TWO[name], operands)
    )


def substituted(text: str, sizes: Mapping[str, int]) -> Json | None:
    """Reads the file of a graph of version 2 as the format defines it, for these sizes."""

    def number(part: dict[str, Json]) -> Json:
        return _value(part["formula"], sizes) if "formula" in part else part

    whole = json.loads(text)
    for name, bounds in whole.pop("sizes").items():
        if not bounds["min"] <= sizes[name] <= (bounds["max"] or math.inf):
            return None
    for graph in (whole, *whole.pop("alternatives", ())):
        if all(_value(each, sizes) for each in graph["conditions"]):
            plain = whole | graph | {"version": 1}
            del plain["conditions"]
            return json.loads(json.dumps(plain), object_hook=number)
    return None


class _SizedPlan:
    """Makes a plan of the graph's numbers for each call."""

    fixed_by = ""

    def __init__(self, kind: type[Plan], graph: Json, _: object, *request: Any) -> None:
        self._kind, self._text, self._request = kind, json.dumps(graph, default=as_json), request

    def at(self, sizes: Mapping[str, int]) -> Any:
        graph = substituted(self._text, sizes)
        assert graph, "the graph's own conditions fail"
        plan: Any = self._kind(graph, *self._request)
        plan.elements = 0
        return plan


@contextmanager
def interpreted(simulated: bool = False) -> Iterator[None]:
    kind = SimulatedPlan if simulated else InterpretedPlan
    sized = functools.partial(_SizedPlan, kind)
    with mock.patch.multiple(compiler, compile_graph=kind, compile_sized=sized):
        yield
