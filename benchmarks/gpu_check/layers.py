"""The precision rule, on each kind of layer, in each dtype and at lengths that pick each kernel."""

from collections.abc import Iterator
from functools import partial

import torch
from models import s4d, upstream, xlstms
from models.precision import Deviation, Yardstick, holds_in_the_median, observe
from models.stacks import GatedConv
from torch import nn

import ssmc
from benchmarks.gpu_check.item import Context, Item, Outcome, judged

WIDTH = 13
#: Each group is an item. Lengths that share kernels are together.
LENGTHS = ((1, 127), (784, 1000), (4096,), (20000,))
SMALL_LENGTHS = ((1, 37), (100, 127), (200,), (300,))
#: The inputs over which a result is judged if it breaks the plain rule on the first.
SAMPLES = 15
KINDS = ("S4Block", "S4D", "DPLR", "bidirectional", "gated", "mLSTM")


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
    with torch.no_grad():  # A first call may set the layer up, with tensors that stay where it ran.
        layer.cuda()(torch.randn(1, length + 1, WIDTH, device="cuda"))
    return layer, (length, WIDTH)


def _at_length(kind: str, dtype: torch.dtype, fuse: bool, length: int) -> tuple[bool, str]:
    torch.manual_seed(0)
    model, shape = _layer(kind, length)
    fast = ssmc.compile(model.cuda(), fuse=fuse)
    autocast = partial(torch.autocast, "cuda", dtype, enabled=dtype != torch.float32)
    # Where an mLSTM's normaliser cancels, a single step's luck decides both errors.
    draw = torch.rand if kind == "mLSTM" else torch.randn

    def sample() -> list[Deviation]:
        inputs = [draw(3, *shape, device="cuda", requires_grad=True)]
        first, second = (observe(fast, model, inputs, autocast) for _ in range(2))
        # The emulator runs one thread at a time, so only a GPU can show a race.
        torch.testing.assert_close(
            first, second, rtol=0, atol=0, msg=f"two runs differ at {length}"
        )
        return Yardstick(model, inputs, autocast).deviations(first)

    deviations = sample()
    worst = max(deviations, key=lambda deviation: deviation.share)
    if worst.share <= 1:
        return True, f"length {length}, {worst}"
    each_result = zip(deviations, *(sample() for _ in range(SAMPLES - 1)), strict=True)
    holds = all(holds_in_the_median(own) for own in each_result if own[0].share > 1)
    return holds, f"length {length}, {worst}; {'within' if holds else 'beyond'} the median's bound"


def _precision(kind: str, dtype: torch.dtype, fuse: bool, group: int, context: Context) -> Outcome:
    # Otherwise eager's convolutions would be less exact than float32, and the bound too wide.
    torch.backends.cudnn.allow_tf32 = False
    lengths = (SMALL_LENGTHS if context.small else LENGTHS)[group]
    found = [_at_length(kind, dtype, fuse, length) for length in lengths]
    return judged(all(holds for holds, _ in found), ". ".join(finding for _, finding in found))


def items() -> Iterator[Item]:
    settings = [(kind, dtype) for kind in KINDS for dtype in (torch.bfloat16, torch.float32)]
    for kind, dtype in (*settings, ("S4Block", torch.float16)):
        for group, lengths in enumerate(LENGTHS):
            name = f"precision/{kind}/{str(dtype).removeprefix('torch.')}/L{lengths[-1]}"
            yield Item(name, partial(_precision, kind, dtype, True, group), seconds=240)
    unfused = partial(_precision, "S4Block", torch.float32, False, 0)
    yield Item("precision/S4Block/unfused", unfused, seconds=240)
