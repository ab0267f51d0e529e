"""The rows of the benchmark: models, sizes, and the least work that each needs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from models import convolutional, losses, recurrent, s4d, upstream, xlstms
from models.quantisers import Quantiser
from models.stacks import GatedConv, LongConv, S4Stack
from torch import Tensor, nn

RECURRENT = tuple(recurrent.MODELS)
#: The rows of models that map [batch, length, width] to that shape, by their width and depth.
STACKS = recurrent.MODELS | {"attention": recurrent.attention}
CONVOLUTIONAL = {"codec": convolutional.Codec, "resnet": convolutional.ResNet18}
MODELS = ("s4d", "dplr", "gated", "xlstm", "rvq", "xbm", "penalty", *STACKS, *CONVOLUTIONAL)
SCANS = ("delta", "gla")
#: The rows of single kernels are for a GPU.
KERNELS = ("conv", "mlstm", *SCANS)
NAMES = (*MODELS, *KERNELS)
MODES = {"s4d": "diag", "dplr": "dplr"}
DEPTH = 4


@dataclass(frozen=True)
class Workload:
    name: str
    device: str
    batch: int
    width: int
    #: For the xbm row, the rows that are stored. For resnet, the side of an image.
    length: int
    #: For the rows of single kernels, whose width is that of a head's values. An mLSTM's keys are
    #: half as wide.
    heads: int = 1
    #: Whether it has been shrunk for the mock GPU, on which times mean nothing.
    small: bool = False

    def __str__(self) -> str:
        return f"{self.name} B{self.batch} H{self.width} L{self.length}"

    def shrunk(self) -> "Workload":
        width = {"xlstm": 64, "penalty": 64, "codec": 2, "resnet": 4}.get(self.name, 16)
        length = 512 if self.name == "codec" else 64
        return replace(
            self, batch=2, width=width, length=length, heads=min(self.heads, 2), small=True
        )

    @property
    def exact_pieces(self) -> int:
        """Into how many pieces the batch is cut for the run in float64, so that it fits a GPU."""
        independent = self.name not in ("rvq", "xbm", "penalty", "resnet")
        return min(self.batch, 8) if independent and self.device == "cuda" else 1

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.device == "cuda" else torch.float32

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device, torch.bfloat16, enabled=self.device == "cuda")

    def model(self, depth: int = DEPTH) -> nn.Module:
        torch.manual_seed(0)
        if self.name in MODES:
            # Upstream's extension is a contestant of its own.
            block = (
                partial(upstream.s4_block(), backend="naive") if upstream.CHECKOUT else s4d.S4Block
            )
            model = S4Stack(partial(block, mode=MODES[self.name]), self.width, self.length, depth)
            model.to(self.device)
            if self.name == "dplr":  # Its first call sets the kernel's length, and caches tensors.
                with torch.no_grad():
                    model(torch.randn(1, 2, self.width, device=self.device))
            return model
        if self.name in STACKS:
            return STACKS[self.name](self.width, depth).to(self.device)
        if self.name in CONVOLUTIONAL:
            return CONVOLUTIONAL[self.name](self.width).to(self.device)
        if self.name in SCANS:
            return recurrent.Kernel()
        if self.name == "xlstm":
            return xlstms.Logits(self.width, depth).to(self.device)
        if self.name == "mlstm":
            return xlstms.Cell()
        if self.name == "rvq":
            return Quantiser(self.width).to(self.device)
        if self.name == "xbm":
            return losses.HardTriplets(self.length, self.width).to(self.device)
        if self.name == "penalty":
            return losses.PenalisedCritic(self.width).to(self.device)
        layer = GatedConv if self.name == "gated" else LongConv
        return layer(self.width, self.length).to(self.device)

    def inputs(self) -> tuple[Tensor, ...]:
        if self.name in SCANS:
            return self._scan_inputs()
        if self.name != "xbm":
            return (self._input(),)
        groups = torch.randint(self.length // losses.GROUP, (self.batch,), device=self.device)
        return torch.randn(self.batch, self.width, device=self.device, requires_grad=True), groups

    def _scan_inputs(self) -> tuple[Tensor, ...]:
        shape = self.batch, self.length, self.heads, self.width
        q, k, v, gates = torch.randn(4, *shape, device=self.device, dtype=self.dtype)
        g = F.logsigmoid(gates) / 16
        rest = (g,) if self.name == "gla" else (g[..., 0].float(), gates[..., 1].sigmoid())
        return tuple(x.clone().requires_grad_() for x in (q, F.normalize(k, dim=3), v, *rest))

    def _input(self) -> Tensor:
        if self.name in CONVOLUTIONAL:
            sizes = (1, self.length) if self.name == "codec" else (3, self.length, self.length)
            return torch.randn(self.batch, *sizes, device=self.device)
        if self.name == "penalty":
            return torch.randn(self.batch, 1, self.length, device=self.device, requires_grad=True)
        if self.name == "xlstm":
            return torch.randint(xlstms.VOCABULARY, (self.batch, self.length), device=self.device)
        if self.name == "mlstm":
            shape = self.batch, self.heads, self.length, 2 * self.width + xlstms.GATES
            return torch.rand(shape, device=self.device, dtype=self.dtype).requires_grad_()
        if self.name != "conv":
            x = torch.randn(self.batch, self.length, self.width, device=self.device)
            return x.requires_grad_(self.name == "rvq")  # That has no parameters.
        u = torch.randn(self.batch, self.width, self.length, device=self.device, dtype=self.dtype)
        return u.requires_grad_()

    def step(self, call: Callable[..., Any], model: nn.Module, inputs: Sequence[Tensor]) -> None:
        """Forward and backward, with the mean square output as the loss."""
        model.zero_grad()
        for x in inputs:
            x.grad = None
        with self.autocast():
            y = call(*inputs)
        y.square().mean().backward()

    @property
    def _elements(self) -> int:
        return self.batch * self.heads * self.width * self.length

    @property
    def operations(self) -> float:
        """Backward does each product twice more. Pointwise work is not counted."""
        if self.name in CONVOLUTIONAL:
            with torch.random.fork_rng():
                return convolutional.count_operations(self.model(), self._input())
        # A product of 64 x 64 blocks for each of a chunked SSM's three steps.
        ssm = 3 * 3 * 2 * 64
        # Five real transforms of twice the length: two in forward, three in backward.
        convolution = 5 * 5 * math.log2(2 * self.length)
        # Three sums over 64 poles at half as many points as steps, each with four numerators.
        cauchy = 3 * 64 * 4 * 8 / 2 / self.batch
        linear = 3 * 2 * self.width
        # Forward and backward in chunks of 64 steps, with keys half as wide as values.
        head = self.width / (xlstms.HEADS if self.name == "xlstm" else 1)
        mlstm = 3 * 2 * (head + 1.5 * 32)
        hidden = math.ceil(2.6667 * self.width / 64) * 64
        block = linear * (4 + 3 * hidden / self.width) + mlstm
        # A matrix state is written and read at each step, and the delta rule reads it twice.
        touch = 3 * 2 * recurrent.head_size(self.width)
        # Mamba has two channels for each feature, with 16 states each, and small products.
        mamba = 6 * linear + 2 * (linear / 8 + 3 * 2 * 16 * 5)
        attention = 5 * linear + 3 * 2 * self.length
        each = {
            "mamba": DEPTH * mamba,
            "mamba_tree": DEPTH * mamba,
            "mamba2": DEPTH * (6 * linear + 6 * touch),
            "gdn": DEPTH * (6 * linear + (3 * (8 * linear + 6 * touch) + attention) / 4),
            "attention": DEPTH * (10 * linear + 3 * 2 * self.length) + linear,
            "mingru": DEPTH * 4.5 * linear,
            "s5": DEPTH * 2 * linear,
            "loop": DEPTH * (5 * linear + 2 * 3 * 2 * 32),
            "lstm": DEPTH * 8 * linear,
            "slstm": DEPTH * 2 * linear,
            "delta": 3 * linear,
            "gla": 2 * linear,
            "xlstm": DEPTH * block + 3 * 2 * xlstms.VOCABULARY,
            "mlstm": mlstm,
            "s4d": DEPTH * (2 * linear + ssm),
            "dplr": DEPTH * (2 * linear + convolution + cauchy),
            "gated": 4 * linear + convolution,
            "conv": convolution,
            # A search needs no product in backward.
            "rvq": 8 * 2 * 1024,
            "xbm": 2,
            # Three passes with the weights and one for their gradients; a step is one of the wave.
            "penalty": 4
            * 2
            * (240 + 3 * 2624 + self.width * (164 + 5 * self.width) / 256)
            / self.width,
        }
        return self._elements * each[self.name]

    @property
    def bytes(self) -> int:
        """A layer reads its input twice and its cotangent, and writes its output and a gradient."""
        if self.name == "xbm":  # Its memory is read once.
            return 4 * self.width * self.length
        if self.name == "penalty":  # Its weights are read three times, and get a gradient.
            return 4 * 4 * self.width * (5 * self.width + 2 * 164)
        layers = DEPTH if self.name in ("s4d", "dplr", "xlstm", *STACKS) else 1
        passes = {"mlstm": 8, "delta": 11, "gla": 14}.get(self.name, 5)
        return passes * self._elements * self.dtype.itemsize * layers


def standard(name: str, device: str) -> list[Workload]:
    if name == "conv":
        sizes = [(64, 1024), (16, 4096), (4, 16384), (16, 3000)]
        return [Workload(name, device, batch, 512, length) for batch, length in sizes]
    if name == "mlstm":
        shapes = [(8, 512, 8192, 8), (16, 128, 2048, 8), (8, 40, 1024, 2)]
        return [Workload(name, device, *shape) for shape in shapes]
    if name in SCANS:
        return [Workload(name, device, 1, 128, 8192, 96), Workload(name, device, 8, 128, 2048, 16)]
    on_gpu, on_cpu = {
        **dict.fromkeys(STACKS, ((8, 1024, 4096), (4, 128, 512))),
        "codec": ((16, 64, 16384), (2, 16, 8192)),
        "resnet": ((256, 64, 224), (8, 64, 224)),
        "xlstm": ((16, 512, 2048), (4, 128, 512)),
        "rvq": ((16, 512, 1024), (4, 128, 512)),
        "xbm": ((256, 256, 65536), (256, 256, 16384)),
        "penalty": ((16, 1024, 16384), (2, 1024, 4096)),
    }.get(name, ((16, 512, 4096), (8, 128, 1024)))
    return [Workload(name, device, *(on_gpu if device == "cuda" else on_cpu))]
