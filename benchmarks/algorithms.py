"""Times each algorithm for a diagonal SSM, to fit the costs that the choose pass compares."""

import re
import tempfile
from pathlib import Path

import torch
from models.kernels import DiagonalKernel
from models.stacks import causal_convolution
from torch import Tensor, nn

import ssmc
from benchmarks import report
from ssmc.execution.native.compiler import running

BATCH = 8
LENGTHS = (256, 1024, 4096, 16384, 65536)
MODES = (4, 32)


class _Convolution(nn.Module):
    def __init__(self, width: int, modes: int) -> None:
        super().__init__()
        self.kernel = DiagonalKernel(width, 2 * modes, 1)

    def forward(self, x: Tensor) -> Tensor:
        return causal_convolution(x.mT, self.kernel(x.shape[1])[0, 0]).mT


def _output(*arguments: str | Path) -> str:
    with running(arguments) as lines:
        return "".join(lines)


def row(device: str, length: int, modes: int, width: int) -> tuple[str, ...]:
    x = torch.randn(BATCH, length, width, device=device, requires_grad=True)
    with tempfile.TemporaryDirectory() as folder:
        graph = (Path(folder, "model.json"), "--target", device)
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            ssmc.export(_Convolution(width, modes).to(device), (x,), graph[0])
        choice = _output("explain", *graph).partition(" runs as ")[2].splitlines()[0]
        estimates, times = dict(re.findall(r"([a-z-]+) (\d+)", choice)), dict[str, float]()
        for algorithm in estimates:
            table = _output("bench", *graph, "--convolution", algorithm)
            times[algorithm] = sum(map(float, re.findall(r"ward +([\d.]+) ms", table))) / 1e3
    cells = (f"{a} {times[a] * 1e12 / x.numel():.0f} ({estimates[a]})" for a in sorted(times))
    return str(length), str(modes), choice.split()[0], min(times, key=times.__getitem__), *cells


def run(device: str) -> None:
    rows = [
        row(device, length, modes, 512 if device == "cuda" else max(32, 2**17 // length))
        for length in LENGTHS
        for modes in MODES
    ]
    header = ("length", "modes", "chosen", "fastest", "ps an element (estimated)")
    print(
        report.table([header, *((*cells[:4], ", ".join(cells[4:])) for cells in rows)]), flush=True
    )
