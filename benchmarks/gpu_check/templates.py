"""Each template's own test program: built with nvcc, run twice, and run under the sanitizers."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from benchmarks.gpu_check.item import ROOT, Context, Item, Outcome, Verdict, judged
from ssmc.execution.native.compiler import architecture
from ssmc.support.installation import environment, installed

_TESTS = ROOT / "test/kernels"
SOURCES = sorted(_TESTS.rglob("*.cpp"), key=lambda path: path.stem)
#: The programs with kernels that ssmc does not use before sm_80.
NEED_SM_80 = {"diagonal", "long_conv_sizes", "mma_gemm", "search", "tensor_conv", "tensor_scan"}


def _tool(name: str) -> str | None:
    toolkit = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda", "bin")
    return shutil.which(name, path=os.pathsep.join([os.environ["PATH"], str(toolkit)]))


def _build(source: Path, context: Context) -> Outcome:
    arch = architecture(torch.device("cuda"))
    if torch.cuda.get_device_capability() < (8, 0) and source.stem in NEED_SM_80:
        return Outcome(Verdict.NOT_RUN, f"it has kernels that compute capability {arch} lacks")
    if torch.cuda.get_device_capability() != (9, 0) and source.stem.startswith("hopper"):
        return Outcome(Verdict.NOT_RUN, "it needs compute capability 9.0")
    # The compiler, its options and the libraries are those that generated kernels get.
    ask = [str(installed("bin/ssmc")), "--nvcc-command", str(arch)]
    command = subprocess.check_output(ask, env=environment(), text=True).splitlines()
    options = ["-DSSMC_TARGET=cuda", "-x", "cu", str(source)]
    options += ["-o", str(context.folder / source.stem)]
    subprocess.run([command[0], *options, *command[1:]], check=True)
    return Outcome(Verdict.PASSED)


def _last_line(command: list[str]) -> tuple[bool, str]:
    ended = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    print(ended.stdout)
    return ended.returncode == 0, (ended.stdout.splitlines() or [f"status {ended.returncode}"])[-1]


def _run(source: Path, context: Context) -> Outcome:
    program = context.folder / source.stem
    if not program.exists():
        return Outcome(Verdict.NOT_RUN, "it was not built")
    passed, report = _last_line([str(program)])
    # The report ends in a hash of all results, which a race would change.
    if passed and _last_line([str(program)]) != (passed, report):
        return Outcome(Verdict.FAILED, "two runs differ")
    return judged(passed, report)


def _sanitize(source: Path, tool: str, context: Context) -> Outcome:
    program, sanitizer = context.folder / source.stem, _tool("compute-sanitizer")
    if not sanitizer or not program.exists():
        return Outcome(Verdict.NOT_RUN, "it was not built" if sanitizer else "no compute-sanitizer")
    return judged(*_last_line([sanitizer, "--tool", tool, "--error-exitcode", "1", str(program)]))


def runs() -> Iterator[Item]:
    for source in SOURCES:
        build = f"build/{source.stem}"
        yield Item(build, partial(_build, source), seconds=400, uses_gpu=False)
        yield Item(f"template/{source.stem}", partial(_run, source), seconds=180, needs=(build,))


def sanitizers(tool: str) -> Iterator[Item]:
    for source in SOURCES:
        work = partial(_sanitize, source, tool)
        yield Item(f"{tool}/{source.stem}", work, seconds=300, needs=(f"build/{source.stem}",))
