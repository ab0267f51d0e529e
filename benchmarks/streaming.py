"""One step of the s4d model at batch 1, from C on one core, against eager's `step`."""

import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

import ssmc
from benchmarks.timing import seconds
from benchmarks.workloads import Workload
from ssmc.support.installation import installed

#: As in step.c.
_CHECKED_STEP = 50
_ROUNDS = 9
_LONGEST_STREAM = 2**24


def _program(graph: Path, x: Tensor, *options: str) -> list[Path]:
    """The command that times the graph."""
    out, program, inputs = (graph.with_suffix(suffix) for suffix in (".out", ".app", ".in"))
    save_file({"x": x}, inputs)
    compile_ = [installed("bin/ssmc"), "compile", graph, "-o", out, "--name", "model", *options]
    subprocess.check_output(list(map(str, compile_)))
    sources = [Path(__file__).with_name("step.c"), out / "lib/libmodel.a"]
    libraries = ["-lgomp", "-lstdc++", "-lm"]
    subprocess.check_call(["cc", "-O2", *sources, "-I", out / "include", *libraries, "-o", program])
    return [program, out / "model.safetensors", inputs]


@torch.no_grad()
def steps(workload: Workload) -> Iterator[tuple[str, str]]:
    """Pairs of a form of the step and its time."""
    # Upstream's block cuts its filter at the length that it is made for, and a stream ends there.
    model: Any = replace(workload, length=_LONGEST_STREAM).model().eval()
    x = torch.randn(1, workload.width)
    for block in model.blocks:
        block.setup_step()

    def step(x: Tensor, states: list[Tensor]) -> Tensor:
        for number, (norm, block) in enumerate(zip(model.norms, model.blocks, strict=True)):
            y, states[number] = block.step(norm(x), states[number])
            x = x + y
        return x

    def start() -> list[Tensor]:
        return [block.default_state(1) for block in model.blocks]

    def eager() -> Tensor:
        states = start()
        return [step(x, states) for _ in range(_CHECKED_STEP)][-1]

    def compiled(command: list[Path]) -> float:
        *output, elapsed = map(float, subprocess.check_output(command).split())
        torch.testing.assert_close(torch.tensor([output]), expected, rtol=1e-3, atol=1e-4)
        return elapsed

    threads, expected = torch.get_num_threads(), eager()
    with tempfile.TemporaryDirectory() as folder:
        own, whole = Path(folder, "own.json"), Path(folder, "whole.json")
        ssmc.export(step, (x, start()), own)
        ssmc.export(model, (torch.randn(1, workload.length, workload.width),), whole)
        commands = _program(own, x), _program(whole, x[None], "--stream", "1")
        torch.set_num_threads(1)
        rounds = [
            (seconds(eager, "cpu") / _CHECKED_STEP, *map(compiled, commands))
            for _ in range(_ROUNDS)
        ]
        torch.set_num_threads(threads)
    theirs, *ours = map(statistics.median, zip(*rounds, strict=True))
    for form, elapsed in zip(("the model's own", "derived"), ours, strict=True):
        against = f"{theirs / elapsed:.1f}x eager's {theirs * 1e6:.0f} us"
        yield f"one step from C, {form}", f"{elapsed * 1e6:.1f} us, {against}"
