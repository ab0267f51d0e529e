"""Runs the `ssmc` binary on a recorded graph."""

import functools
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar, cast

import torch
from tqdm import tqdm

from ssmc.execution.native.plan import Plan
from ssmc.execution.native.sized_plan import SizedPlan
from ssmc.recording.core.size_formulas import as_json
from ssmc.recording.graph import Json
from ssmc.support.errors import Error
from ssmc.support.installation import environment, installed

_PLANS: "weakref.WeakValueDictionary[bytes, Plan]" = weakref.WeakValueDictionary()
_THIS_THREAD = threading.local()
_Plan = TypeVar("_Plan", bound=Plan)


@dataclass(frozen=True)
class Options:
    fuse: bool
    #: The GPU's compute capability ("9.0") or architecture ("sm_90a"), or None for the CPU.
    arch: str | None
    #: The most steps in a block of the streaming form, or zero for the graph as it is.
    stream: int = 0
    #: The hops in the block that the streaming form is planned for.
    hops: int = 1

    def flags(self) -> list[str]:
        flags = ["--target", "cuda" if self.arch else "cpu", *([] if self.fuse else ["--no-fuse"])]
        flags += ["--arch", self.arch] if self.arch else []
        return flags + (
            ["--stream", str(self.stream), "--hops", str(self.hops)] if self.stream else []
        )


@contextmanager
def running(arguments: Sequence[str | Path]) -> Iterator[Iterable[str]]:
    """Gives the lines of the binary's output. A failure raises its message."""
    command = [installed("bin/ssmc"), *arguments]
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as errors,
        subprocess.Popen(
            command,
            env=environment(),
            stdout=subprocess.PIPE,
            stderr=errors,
            encoding="utf-8",
            errors="replace",
        ) as process,
    ):
        try:
            yield process.stdout or ()
        except BaseException:
            process.terminate()
            raise
        if process.wait():
            errors.seek(0)
            message = errors.read().strip()
            raise Error(message or f"error: ssmc ended with status {process.returncode}")


def exchange(arguments: Sequence[str], given: bytes = b"") -> bytes:
    """Runs the binary on this input, and returns its output. A failure raises its message."""
    done = subprocess.run([installed("bin/ssmc"), *arguments], input=given, capture_output=True)
    if done.returncode:
        message = done.stderr.decode(errors="replace").strip()
        raise Error(message or f"error: ssmc ended with status {done.returncode}")
    return done.stdout


def kernels_compiled() -> int:
    """How many kernels this thread has waited for so far."""
    return int(getattr(_THIS_THREAD, "kernels", 0))


@contextmanager
def graph_file(text: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="ssmc-") as folder:
        path = Path(folder, "graph.json")
        path.write_text(text, encoding="utf-8")
        yield path


def _draw_progress(lines: Iterable[str]) -> None:
    """Each line is `DONE TOTAL`. Nothing is drawn if every kernel is in the cache already."""
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    bar, total = None, 0
    for line in lines:
        done, total = map(int, line.split())
        if bar is None and watched and done < total:
            bar = tqdm(total=total, desc="ssmc: compiling", unit="kernel", leave=False)
        if bar is not None:
            bar.update(done - bar.n)
    if bar is not None:
        bar.close()
    _THIS_THREAD.kernels = kernels_compiled() + total


@functools.cache
def importable_ops() -> frozenset[str]:
    with running(["--list-ops"]) as lines:
        return frozenset(map(str.strip, lines))


def compile_graph(graph: Json, options: Options, backward: bool, derivative: int = 0) -> Plan:
    """Compiles a graph, or returns the live plan that has the same graph and flags."""
    return _compile(Plan, graph, _flags(options, backward, derivative))


def compile_sized(
    graph: Json, sizes: Mapping[str, int], options: Options, backward: bool, derivative: int = 0
) -> SizedPlan:
    """Compiles a graph with symbolic sizes, for these sizes and as many others as can be."""
    given = ",".join(f"{name}={size}" for name, size in sizes.items())
    return _compile(SizedPlan, graph, [*_flags(options, backward, derivative), "--sizes", given])


def compile_stream(graph: Json, options: Options) -> SizedPlan:
    """Compiles a graph's streaming form, for the options' hops and as many others as can be."""
    return _compile(SizedPlan, graph, _flags(options, False, 0))


def _flags(options: Options, backward: bool, derivative: int) -> list[str]:
    flags = options.flags()
    # Forward has already made its checks, and the inputs that only checks read were not saved.
    flags += ["--derivative", str(derivative), "--no-repeat-checks"] if derivative else []
    return flags + ([] if backward else ["--no-backward"])


def _compile(kind: type[_Plan], graph: Json, flags: Sequence[str]) -> _Plan:
    text = json.dumps(graph, default=as_json)
    toolchain = sorted((name, value) for name, value in os.environ.items() if "SSMC_" in name)
    key = hashlib.sha256(repr((text, flags, toolchain)).encode()).digest()
    if (known := _PLANS.get(key)) is not None:
        return cast(_Plan, known)
    with graph_file(text) as path:
        output = path.with_name("plan.json")
        with running(["compile", path, "--plan", output, "--progress", *flags]) as lines:
            _draw_progress(lines)
        return cast(_Plan, _PLANS.setdefault(key, kind(output)))


def describe_plan(graph: Json, options: Options) -> Json:
    """Returns the JSON of the forward plan, without compiling any kernel."""
    with graph_file(json.dumps(graph)) as path:
        output, flags = path.with_name("plan.json"), ["--source-only", "--no-backward"]
        with running(["compile", path, "--plan", output, *flags, *options.flags()]):
            pass
        return json.loads(output.read_bytes())


def explain_graph(path: Path, options: Options, flags: Sequence[str]) -> str:
    """If the graph cannot be compiled, the error still lists its hazards."""
    report = ""
    try:
        with running(["explain", path, "--as-planned", *options.flags(), *flags]) as lines:
            report = "".join(lines)
    except Error as error:
        raise Error(f"{error}\n\n{report}".strip()) from None
    return report


def architecture(device: torch.device) -> str | None:
    if device.type != "cuda":
        return None
    return "{}.{}".format(*torch.cuda.get_device_capability(device))
