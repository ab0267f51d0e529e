"""Checks the CUDA target on a real GPU, runs the tests that need one, then times every row.

The exit status is 1 if anything fails, and 2 if there is no GPU.
"""

import argparse
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
from models import s4d, upstream, xlstms
from models.precision import Yardstick, observe
from models.stacks import GatedConv
from torch import nn
from tqdm import tqdm

import ssmc
from benchmarks import algorithms, bench, report
from benchmarks.workloads import NAMES

WIDTH = 13
LENGTHS = (1, 127, 784, 1000, 4096, 20000)

#: Gives whether it passed, and what it found.
Check = Callable[[str], tuple[bool, str]]


def _layer(kind: str, length: int) -> tuple[nn.Module, tuple[int, ...]]:
    """A layer, and the shape of one of its inputs."""
    if kind == "S4D":
        return (upstream.s4d() if upstream.CHECKOUT else s4d.S4D)(WIDTH), (WIDTH, length)
    if kind == "mLSTM":  # Eager needs whole chunks.
        return xlstms.Cell(), (2, -(-length // 64) * 64, 80 + xlstms.GATES)
    if kind == "gated":
        return GatedConv(WIDTH, length), (length, WIDTH)
    block = upstream.s4_block() if upstream.CHECKOUT else s4d.S4Block
    mode = "dplr" if kind == "DPLR" else "diag"
    layer = block(WIDTH, transposed=False, mode=mode, bidirectional=kind == "bidirectional")
    with torch.no_grad():  # A first call may set the layer up.
        layer(torch.randn(1, length + 1, WIDTH))
    return layer, (length, WIDTH)


def _precision(kind: str, dtype: torch.dtype | None, fuse: bool, device: str) -> tuple[bool, str]:
    autocast = partial(torch.autocast, device, dtype, enabled=dtype is not None)
    found = []
    for length in LENGTHS if fuse else LENGTHS[1:2]:
        torch.manual_seed(0)
        model, shape = _layer(kind, length)
        # Where an mLSTM's normaliser cancels, a single step's luck decides both errors.
        draw = torch.rand if kind == "mLSTM" else torch.randn
        inputs = [draw(3, *shape, device=device, requires_grad=True)]
        fast = ssmc.compile(model.to(device), fuse=fuse)
        first, second = (observe(fast, model, inputs, autocast) for _ in range(2))
        # The emulator runs one thread at a time, so only a GPU can show a race.
        if not all(torch.equal(first[name], second[name]) for name in first):
            return False, f"length {length}: two runs differ"
        found.append((Yardstick(model, inputs, autocast).worst(first), length))
    deviation, length = max(found, key=lambda pair: pair[0].share)
    return deviation.share <= 1, f"length {length}, {deviation}"


def _dropout(device: str) -> tuple[bool, str]:
    x = torch.ones(1000, 1000, device=device, requires_grad=True)
    y = ssmc.compile(nn.Dropout(0.25))(x)
    (gradient,) = torch.autograd.grad(y.sum(), x)
    rate = float((y == 0).double().mean())
    return abs(rate - 0.25) < 0.0025 and torch.allclose(gradient, y), f"dropped {rate:.2%} of 25%"


def checks() -> Iterator[tuple[str, Check]]:
    for kind in ("S4Block", "S4D", "DPLR", "bidirectional", "gated", "mLSTM"):
        yield f"{kind}, float32", partial(_precision, kind, None, True)
        yield f"{kind}, bfloat16", partial(_precision, kind, torch.bfloat16, True)
    yield "S4Block, float16", partial(_precision, "S4Block", torch.float16, True)
    yield "S4Block, fuse=False", partial(_precision, "S4Block", None, False)
    yield "dropout", _dropout


def run_checks(device: str) -> bool:
    # Otherwise eager's convolutions would be less exact than float32, and the bound too wide.
    torch.backends.cudnn.allow_tf32 = False
    rows = []
    for name, check in tqdm(list(checks()), desc="checking", leave=False, disable=None):
        passed, finding = check(device)
        rows.append((name, "ok" if passed else "FAILED", finding))
    print(report.table([("check", "", "nearest to its bound"), *rows]), end="\n\n", flush=True)
    return all(verdict == "ok" for _, verdict, _ in rows)


def run_tests() -> bool:
    """Those marked `gpu`: end to end, and each template by itself and under compute-sanitizer."""
    command = [sys.executable, "-m", "pytest", "-m", "gpu", "-ra", "--numprocesses", "4"]
    folders = ["test/python", "test/kernels"]
    return subprocess.call([*command, *folders], cwd=Path(__file__).parents[1]) == 0


def run_times(options: argparse.Namespace) -> bool:
    precise = bench.run(NAMES, "cuda", options)
    algorithms.run("cuda")
    return precise


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/gpu-check", description=__doc__)
    parser.add_argument("--only", choices=["checks", "tests", "times"], help="do one part alone")
    bench.add_options(parser)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        print(
            f"gpu-check: PyTorch {torch.__version__} finds no GPU, so nothing was checked.\n"
            "tools/test runs the CUDA kernels in an emulator, and tools/bench times the CPU.",
            file=sys.stderr,
        )
        return 2
    parts: dict[str, Callable[[], bool]] = {
        "checks": partial(run_checks, "cuda"),
        "tests": run_tests,
        "times": partial(run_times, options),
    }
    try:
        return int(not all(run() for name, run in parts.items() if options.only in (None, name)))
    except ssmc.Error as error:
        print(error, file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
