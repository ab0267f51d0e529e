"""Ordinary ops, each against eager's own library call, forward and backward."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from models.precision import Yardstick, observe
from torch import Tensor, nn

import ssmc
from benchmarks import timing
from benchmarks.gpu_check.item import Context, Item, Outcome, judged


@dataclass(frozen=True)
class _Op:
    function: Callable[..., Tensor]
    #: The shapes of its floating-point operands, and then that of its indices if it takes any.
    shapes: tuple[tuple[int, ...], ...]
    indices: tuple[int, ...] | None = None


_OPS = {
    "linear": _Op(F.linear, ((32768, 1024), (4096, 1024), (4096,))),
    "embedding": _Op(lambda table, i: F.embedding(i, table), ((50000, 512),), (32768,)),
    "embedding-of-few": _Op(lambda table, i: F.embedding(i % 2, table), ((256, 512),), (32768,)),
    "index_add": _Op(lambda y, x, i: y.index_add(0, i, x), ((1024, 512), (32768, 512)), (32768,)),
    "gather": _Op(lambda x, i: x.gather(0, i), ((4096, 1024),), (4096, 1024)),
    "topk-of-experts": _Op(lambda x: x.view(-1, 64).topk(8).values, ((32768, 128),)),
    "topk-of-words": _Op(lambda x: x.topk(50).values, ((256, 50000),)),
    "sort-short": _Op(lambda x: x.sort(stable=True).values, ((4096, 1024),)),
    "sort-long": _Op(lambda x: x.flatten().sort(stable=True).values, ((4096, 1024),)),
    "cumsum-rows": _Op(lambda x: x.cumsum(1), ((4096, 4096),)),
    "cumsum-columns": _Op(lambda x: x.cumsum(0), ((32768, 512),)),
    "cumsum-long": _Op(lambda x: x.flatten().cumsum(0), ((4096, 4096),)),
}


class _Call(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.function = _OPS[name].function

    def forward(self, *operands: Tensor) -> Tensor:
        return self.function(*operands)


def _race(name: str, context: Context) -> Outcome:
    def sized(shape: tuple[int, ...]) -> list[int]:
        return [min(size, 64) if context.small else size for size in shape]

    torch.manual_seed(0)
    op, model = _OPS[name], _Call(name)
    leaves = [torch.randn(sized(shape), device="cuda", requires_grad=True) for shape in op.shapes]
    indices = (
        [torch.randint(len(leaves[0]), sized(op.indices), device="cuda")] if op.indices else []
    )
    inputs, autocast = [*leaves, *indices], partial(torch.autocast, "cuda", torch.bfloat16)
    calls = {"ssmc": ssmc.compile(model), "eager": model}
    deviation = Yardstick(model, inputs, autocast).worst(
        observe(calls["ssmc"], model, inputs, autocast)
    )

    def step(call: nn.Module) -> None:
        with autocast():
            y = call(*inputs)
        torch.autograd.grad(y, leaves, y.detach())

    context.take_gpu()
    steps = {name: partial(step, call) for name, call in calls.items()}
    times = timing.medians(steps, "cuda", 1 if context.small else 15)
    finding = f"{times['eager'] / times['ssmc']:.2f}x eager; {deviation}"
    figures = {"milliseconds": {name: time * 1e3 for name, time in times.items()}}
    return judged(deviation.share <= 1, finding, figures)


def items() -> Iterator[Item]:
    return (Item(f"op/{name}", partial(_race, name), seconds=120) for name in _OPS)
