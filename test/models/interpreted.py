"""Makes compiled modules run in the float64 interpreter, so that a test compiles no kernel."""

import json
import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import safetensors.torch
import torch
from torch import Tensor

from ssmc import Error, compiler
from ssmc.commands import installed
from ssmc.plan import Argument, Plan
from ssmc.recording.graph import Json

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
    """The command stops at a failed guard, so it gets the graph without them, and they are
    checked here."""

    def __init__(self, graph: Json, _: object, backward: bool, derivative: int = 0) -> None:
        self._flags = ["--derivative", str(derivative)]
        with compiler.graph_file(json.dumps(graph)) as path:
            plan = path.with_name("plan.json")
            flags = [*self._flags, *([] if backward else ["--no-backward"])]
            _run(installed("bin/ssmc"), "compile", path, "--plan", plan, "--source-only", *flags)
            super().__init__(plan)
        self._guards = [node for node in graph["nodes"] if node["op"] == "ssmc.guard"]
        copy = {"op": "aten.clone.default", "no_grad": True}
        nodes = [node | copy if node["op"] == "ssmc.guard" else node for node in graph["nodes"]]
        self._text = json.dumps(graph | {"nodes": nodes})
        #: The tape holds a position in this list of each forward's inputs and seed.
        self._calls: list[tuple[dict[str, Tensor], int]] = []
        self.tape_bytes = 8

    def load(self, path: Path) -> None:
        """There are no kernels."""

    def run(self, backward: bool, arguments: Sequence[Any], tape: Tensor) -> None:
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
            tape.view(torch.int64).fill_(len(self._calls))
            self._calls.append((given, seed))

        with compiler.graph_file(self._text) as path:
            inputs, output = path.with_suffix(".safetensors"), path.with_name("results")
            safetensors.torch.save_file(given, inputs)
            flags = [*self._flags, "--seed", str(seed), *(["--backward"] if backward else [])]
            _run(
                installed("bin/ssmc"),
                "run",
                path,
                "--interpret",
                "--inputs",
                inputs,
                "-o",
                output,
                *flags,
            )
            results = safetensors.torch.load(output.read_bytes())
        for argument, label, tensor in triples:
            if argument.role == "status":
                tensor.fill_(self._status(given, results))
            elif argument.role not in (*_READ, "seed"):
                result = results[label]
                tensor.copy_(torch.view_as_complex(result) if tensor.is_complex() else result)

    def _status(self, given: dict[str, Tensor], results: dict[str, Tensor]) -> int:
        numbers = [number for number, check in enumerate(self.checks, 1) if check.guard]
        for number, node in zip(numbers, self._guards, strict=True):
            seen, expected = results[node["results"][0]], given[node["args"]["expected"]["tensor"]]
            if not torch.allclose(seen, expected, rtol=0, atol=0, equal_nan=True):
                return number
        return 0


class SimulatedPlan(InterpretedPlan):
    """Also checks that the launches of both targets, fused or not, give what the interpreter does."""

    def __init__(self, graph: Json, options: object, backward: bool, derivative: int = 0) -> None:
        super().__init__(graph, options, backward, derivative)
        passes = ["functionalize", "raise", *([f"derive=times={derivative}"] if derivative else [])]
        passes += ["differentiate", "lower-complex", "test-launches"]
        with compiler.graph_file(json.dumps(graph)) as path:
            flags = [f"--ssm-{name}" for name in (f"import=graph={path}", *passes)]
            _run(installed("bin/ssmc-opt"), os.devnull, "-o", os.devnull, *flags)


@contextmanager
def interpreted(simulated: bool = False) -> Iterator[None]:
    with mock.patch.object(
        compiler, "compile_graph", SimulatedPlan if simulated else InterpretedPlan
    ):
        yield
