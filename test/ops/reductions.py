"""Samples of the reductions, norms and losses."""

import math

import torch
import torch.nn.functional as F

aten = torch.ops.aten

SUMS = [
    lambda x: x.sum(),
    lambda x: x.sum(-1, keepdim=True),
    lambda cube: cube.sum((2, 0)),
    lambda scalar, column: (scalar.sum(0), scalar.mean(), column.sum(1)),
    lambda b, u8, i, huge: (
        b.sum(1),
        u8.sum(1),
        i.sum(1, dtype=torch.int8),
        huge.div(8, rounding_mode="trunc").sum(1),
    ),
    lambda bf16: bf16.sum(1),
    lambda x: x.sum(1, dtype=torch.float64),
    lambda z: z.mean(0),
    lambda x: x.mean(-1),
    lambda x: x.var(1),
    lambda x: x.std(1, correction=0, keepdim=True),
    lambda z: torch.var_mean(z, 1),
    lambda x: torch.std_mean(x, 1, correction=1.5),
    lambda x: x.norm(dim=1),
    lambda corner: (corner.norm(dim=1), corner.norm(1, dim=1), corner.norm(0, dim=1)),
    lambda x: x.norm(3, dim=1),
    lambda x: (x.norm(math.inf, dim=1), x.norm(-math.inf, dim=1)),
    lambda z: z.norm(dim=1),
    lambda x, y: F.mse_loss(x, y),
    lambda x, y: (F.mse_loss(x, y, reduction="sum"), F.mse_loss(x, y, reduction="none")),
]

EXTREMES = [
    lambda corner: corner.amax(1),
    lambda corner: corner.amin((0, 1), keepdim=True),
    lambda corner: corner.max(),
    lambda corner: corner.max(1),
    lambda x: x.min(0, keepdim=True),
    lambda corner, scalar: (corner.argmax(1), corner.argmin(), scalar.argmax()),
    lambda odd: (odd.amax(1), odd.min(1), odd.argmax(1)),
    lambda huge, i8, b: (huge.amax(1), i8.min(1), b.amax(1)),
    lambda b, u8, corner: (b.any(1), b.all(), u8.all(1), corner.any(-1, keepdim=True)),
    lambda wide: wide.softmax(-1),
    lambda x, row: x.masked_fill(row > 0, -math.inf).softmax(1),
    lambda wide: wide.log_softmax(0),
    lambda bf16: bf16.softmax(1, dtype=torch.float32),
    lambda wide: wide.logsumexp(1, keepdim=True),
    lambda odd: odd.logsumexp(0),
]

NORMS = [
    lambda x, row, row2: F.layer_norm(x, (5,), row, row2, eps=0.1),
    lambda cube: F.layer_norm(cube, (4, 6)),
    lambda bf16: F.layer_norm(bf16, (5,)),
    lambda x, row: F.rms_norm(x, (5,), row),
    lambda cube, gain, bias: F.group_norm(cube, 2, gain, bias),
    lambda cube, mean, variance, gain, bias: F.batch_norm(
        cube, mean, variance, gain, bias, training=True, momentum=0.3
    ),
    lambda cube, mean, variance, gain, bias: F.batch_norm(cube, mean, variance, gain, bias),
    lambda cube, gain, bias: aten._native_batch_norm_legit(cube, gain, bias, True, 0.1, 1e-5)[0],
    lambda cube, mean, variance: aten._native_batch_norm_legit_no_training(
        cube, None, None, mean, variance, 0.1, 1e-5
    )[0],
    lambda cube, mean, variance: F.instance_norm(cube, mean, variance),
]
