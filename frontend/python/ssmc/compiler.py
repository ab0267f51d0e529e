"""Runs the `ssmc` binary on a recorded graph."""

import functools
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from ssmc.commands import installed
from ssmc.errors import Error
from ssmc.plan import Plan
from ssmc.recording.graph import Json


@dataclass(frozen=True)
class Options:
    fuse: bool
    #: The GPU's architecture, such as "sm_90", or None for the CPU.
    arch: str | None

    def flags(self) -> list[str]:
        return ["--target", "cuda" if self.arch else "cpu", *([] if self.fuse else ["--no-fuse"])]


@contextmanager
def _running(arguments: Sequence[str | Path]) -> Iterator[Iterable[str]]:
    """Gives the lines of the binary's output. A failure raises its message."""
    command = [installed("bin/ssmc"), *arguments]
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as errors,
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, encoding="utf-8", errors="replace"
        ) as process,
    ):
        try:
            yield process.stdout or ()
        except BaseException:
            process.terminate()
            raise
        if process.wait():
            errors.seek(0)
            raise Error(
                errors.read().strip() or f"error: ssmc ended with status {process.returncode}"
            )


@contextmanager
def _graph_file(graph: Json) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="ssmc-") as folder:
        path = Path(folder, "graph.json")
        path.write_text(json.dumps(graph), encoding="utf-8")
        yield path


def _draw_progress(lines: Iterable[str]) -> None:
    """Each line is `DONE TOTAL`. Nothing is drawn if every kernel is in the cache already."""
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    bar = None
    for line in lines:
        done, total = map(int, line.split())
        if bar is None and watched and done < total:
            bar = tqdm(total=total, desc="ssmc: compiling", unit="kernel", leave=False)
        if bar is not None:
            bar.update(done - bar.n)
    if bar is not None:
        bar.close()


@functools.cache
def listed_ops() -> frozenset[str] | None:
    if not Path(__file__).with_name("bin").joinpath("ssmc").exists():
        return None
    with _running(["--list-ops"]) as lines:
        return frozenset(map(str.strip, lines))


def compile_graph(graph: Json, options: Options, backward: bool) -> Plan:
    flags = options.flags() + (["--arch", options.arch] if options.arch else [])
    flags += [] if backward else ["--no-backward"]
    with _graph_file(graph) as path:
        plan = path.with_name("plan.json")
        with _running(["compile", path, "--plan", plan, "--progress", *flags]) as lines:
            _draw_progress(lines)
        return Plan(plan)


def explain_graph(graph: Json, options: Options) -> str:
    with _graph_file(graph) as path, _running(["explain", path, *options.flags()]) as lines:
        return "".join(lines)
