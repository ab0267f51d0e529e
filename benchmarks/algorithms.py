"""Times each algorithm for a diagonal SSM's convolution. passes/choose/Costs.cpp is fitted to it."""

import os
import re
from functools import partial
from unittest import mock

import torch
from models.kernels import DiagonalKernel
from models.stacks import causal_convolution
from torch import Tensor, nn

import ssmc
from benchmarks import report, timing

BATCH = 8
LENGTHS = (256, 1024, 4096, 16384, 65536)
MODES = (4, 32)


class _Convolution(nn.Module):
    def __init__(self, width: int, modes: int) -> None:
        super().__init__()
        self.kernel = DiagonalKernel(width, 2 * modes, 1)

    def forward(self, x: Tensor) -> Tensor:
        return causal_convolution(x.mT, self.kernel(x.shape[1])[0, 0]).mT


def _row(device: str, length: int, modes: int) -> tuple[str, ...]:
    width = 512 if device == "cuda" else max(32, 2**17 // length)
    model = _Convolution(width, modes).to(device)
    x = torch.randn(BATCH, length, width, device=device, requires_grad=True)
    autocast = partial(torch.autocast, device, torch.bfloat16, enabled=device == "cuda")

    def step(fast: nn.Module) -> None:
        with autocast():
            torch.autograd.grad(fast(x), [x, *model.parameters()], x.detach())

    with autocast():
        choice = ssmc.explain(model, (x,)).partition(" runs as ")[2].splitlines()[0]
    estimates, steps = dict(re.findall(r"([a-z-]+) (\d+)", choice)), {}
    for algorithm in estimates:
        steps[algorithm] = partial(step, ssmc.compile(model))
        with mock.patch.dict(os.environ, SSMC_CONVOLUTION=algorithm):
            steps[algorithm]()
    times = timing.medians(steps, device, rounds=5)
    cells = (f"{a} {times[a] * 1e12 / x.numel():.0f} ({estimates[a]})" for a in sorted(times))
    return str(length), str(modes), choice.split()[0], min(times, key=times.__getitem__), *cells


def run(device: str) -> None:
    rows = [_row(device, length, modes) for length in LENGTHS for modes in MODES]
    header = ("length", "modes", "chosen", "fastest", "ps an element (estimated)")
    print(report.table([header, *((*row[:4], ", ".join(row[4:])) for row in rows)]), flush=True)
