"""The quantisers of vector-quantize-pytorch, as they are installed."""

from functools import partial

import pytest
import torch
from backends import plans
from stepping import assert_follows
from torch import nn
from vector_quantize_pytorch import (
    FSQ,
    LFQ,
    GroupedResidualLFQ,
    GroupedResidualVQ,
    ResidualFSQ,
    ResidualVQ,
    VectorQuantize,
)

pytestmark = pytest.mark.usefixtures("unoptimised")

WIDTH, CODES = 8, 24
LIVELY = {"kmeans_init": True, "kmeans_iters": 2, "dead_code_threshold_ratio": 0.6, "decay": 0.5}
#: A cluster of one row leaves a residual of pure rounding, whose direction a rotation would follow.
LIVELY_STAGES = {"quantize_dropout": True, "rotation_trick": False, **LIVELY}

vq = partial(VectorQuantize, dim=WIDTH, codebook_size=CODES)
rvq = partial(ResidualVQ, dim=WIDTH, codebook_size=CODES, num_quantizers=3)


class Given(nn.Module):
    """Passes its second input as a keyword."""

    def __init__(self, quantiser, keyword):
        super().__init__()
        self.quantiser, self.keyword = quantiser, keyword

    def forward(self, x, value):
        return self.quantiser(x, **{self.keyword: value})


def tokens(length=20):
    return [torch.randn(3, length, WIDTH)]


def masked(length=20):
    """Now and then there are fewer rows than codes."""
    return [*tokens(length), torch.rand(3, length) < 0.2 + 0.8 * torch.rand(())]


def labelled():
    return [*tokens(), torch.randint(CODES, (3, 20))]


CASES = {
    "rotation": (vq, tokens),
    "straight_through": (partial(vq, rotation_trick=False, **LIVELY), tokens),
    "cosine": (partial(vq, use_cosine_sim=True, **LIVELY), tokens),
    "crowded": (partial(vq, dead_code_distance_ratio=1.0, **LIVELY), tokens),
    "few_rows": (partial(vq, **LIVELY), partial(tokens, 3)),
    "heads": (
        partial(vq, heads=2, codebook_dim=4, separate_codebook_per_head=True, **LIVELY),
        tokens,
    ),
    "mask": (lambda: Given(vq(**LIVELY), "mask"), masked),
    "cross_entropy": (partial(vq, commitment_use_cross_entropy_loss=True), tokens),
    "diversity": (
        partial(vq, codebook_diversity_loss_weight=1, codebook_diversity_temperature=3),
        tokens,
    ),
    "indices": (lambda: Given(vq(), "indices"), labelled),
    "learnable": (partial(vq, learnable_codebook=True, ema_update=False), tokens),
    "evaluation": (lambda: rvq().eval(), tokens),
    "dropout": (partial(rvq, quantize_dropout=True, quantize_dropout_multiple_of=2), tokens),
    "shared": (partial(rvq, shared_codebook=True, **LIVELY_STAGES), tokens),
    "fsq": (partial(FSQ, [8, 5, 5], dim=WIDTH), tokens),
    "lfq": (partial(LFQ, dim=WIDTH, codebook_size=16, commitment_loss_weight=0.25), tokens),
    "residual_fsq": (
        partial(ResidualFSQ, levels=[5, 4], dim=WIDTH, num_quantizers=2, quantize_dropout=True),
        tokens,
    ),
    "grouped_lfq": (
        partial(
            GroupedResidualLFQ,
            dim=WIDTH,
            groups=2,
            codebook_size=4,
            num_quantizers=2,
            quantize_dropout=True,
        ),
        tokens,
    ),
}
#: These take a recording for each depth.
BY_DEPTH = {"shared": 3, "residual_fsq": 2, "grouped_lfq": 2}


@pytest.mark.slow(name=["heads", "learnable", "grouped_lfq"])
@pytest.mark.parametrize("name", CASES)
def test_steps_follow_the_reference(name):
    make, batch = CASES[name]
    fast = assert_follows(make(), batch)
    assert len(set(plans(fast))) <= BY_DEPTH.get(name, 1)


def test_everything_at_once_is_compiled_once(backend):
    options = {"quantize_dropout_cutoff_index": 1, **LIVELY_STAGES}
    grouped = GroupedResidualVQ(
        dim=WIDTH, groups=2, codebook_size=CODES, num_quantizers=3, **options
    )
    steps = 50 if backend.emulated else 200
    fast = assert_follows(
        Given(grouped, "mask"),
        masked,
        backend.compile,
        steps,
        backend.device,
        lambda outputs: outputs[1].movedim(-1, 1).flatten(0, 1),
    )
    # The first call makes a buffer of each stage require a gradient.
    assert len(plans(fast)) == 2
    assert len(set(plans(fast))) == 1
