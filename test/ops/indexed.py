"""Samples of the ops that index, sort, scan and slide windows."""

import torch
import torch.nn.functional as F

aten = torch.ops.aten

GATHERS = [
    lambda x, places: x.gather(1, places).sin() + x.gather(0, places),
    lambda z, slots: z.index_select(1, slots),
    lambda bf16, places: F.embedding(places, bf16, padding_idx=1),
    lambda x, places: F.embedding(places, x, scale_grad_by_freq=True),
    lambda image, slots: image[:, slots, :, -1 - slots],
    lambda b, slots: aten._unsafe_index(b, [slots]),
    lambda x: x.exp()[x.argmax(0)].sum(1),
    lambda b: torch.nonzero_static(b, size=9),
    lambda x: x.unfold(1, 3, 1) * x.as_strided((3, 3), (4, 3)),
    lambda cube: cube.diagonal(-1, 2, 1) * 2,
]

SCATTERS = [
    lambda x, y, slots: x.index_put((slots,), y[:2]),
    lambda z, w, places: z.index_put((places[:, 0],), w, accumulate=True),
    lambda x, y, places: x.scatter_add(1, places, y),
    lambda x, y, slots: x.scatter(0, slots[:, None].expand(2, 4), y[:2, :4]),
    lambda x, y, places: x.scatter_reduce(0, places, y, "amax"),
    lambda i, j, places: i.scatter_reduce(1, places, j, "mean", include_self=False),
    lambda x, corner, places: x.index_reduce(1, places[0], corner, "prod"),
    lambda x, y, slots: x.index_add(1, slots, y[:, :2], alpha=2).index_copy(0, slots, y[1:]),
    lambda x, slots: x.index_fill(1, -slots, 3.0),
]

ORDERS = [
    lambda x, z, b: (x.cumsum(0), z.cumsum(1), b.cumsum(1)),
    lambda corner: (corner.cumprod(1), corner.prod(0)),
    lambda x: x.logcumsumexp(1),
    lambda corner: (corner.cummax(1), corner.cummin(0)),
    lambda corner, odd: (corner.sort(stable=True), odd.sort(dim=0, stable=True, descending=True)),
    lambda x: x.topk(2, largest=False),
]

WINDOWS = [
    lambda cube, filters: F.conv_transpose1d(cube, filters, None, 3, 1, 2, groups=2),
    lambda image, filters: F.conv_transpose2d(image, filters[:, None], stride=(2, 1), dilation=2),
    lambda cube, image: F.conv1d(cube, image[0].flatten(1)[:, None, :11], padding=5, groups=4),
    # Windows that overlap much are added up phase by phase.
    lambda wave, filters: F.conv1d(wave, filters.view(2, 2, 12)[..., :11], stride=2, padding=1),
    lambda wave, filters: F.conv_transpose1d(wave, filters.view(2, 1, 24), None, 5, 3, 4, groups=2),
    lambda wave: (
        wave.unfold(2, 14, 3),
        wave.mT.unfold(1, 5, 1),
        wave.as_strided((9, 8), (1, 2), 7),
    ),
    lambda image: F.avg_pool2d(image, 3, 2, 1, ceil_mode=True),
    lambda image: F.avg_pool2d(image, (3, 2), 2, 1),
    lambda image: F.fold(
        F.unfold(image, (2, 3), 1, 1, (2, 1)).sin(), image.shape[2:], (2, 3), 1, 1, (2, 1)
    ),
    lambda wave: torch.ops.aten.unfold_backward(
        wave.unfold(-1, 4, 3).sin(), wave.shape, wave.dim() - 1, 4, 3
    ),
    lambda volume: F.avg_pool3d(volume, 2, padding=1, count_include_pad=False),
    lambda image, volume: (F.adaptive_avg_pool2d(image, (3, 2)), F.adaptive_avg_pool3d(volume, 2)),
    lambda image: F.max_pool2d(image, 2, 1, 1, 2, return_indices=True),
    lambda volume: (F.max_pool3d(volume, 2), F.adaptive_max_pool3d(volume, 2)),
    lambda image: F.adaptive_max_pool2d(image, (2, 4), return_indices=True),
    lambda volume: (F.pad(volume, [1] * 6, "reflect"), F.pad(volume, [1] * 6, "replicate")),
]


class _Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x + 1

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2


def _slope(x):
    leaf = x.detach().requires_grad_()
    return torch.autograd.grad((leaf.sin() * x).sum(), leaf, create_graph=True)[0]


STEERING = [
    lambda x: _Doubled.apply(x).sin(),
    _slope,
    lambda x: x[x > 0],
    lambda places: F.one_hot(places, 3),
    lambda x, odd: (x.copysign(odd), odd.signbit(), x.round(decimals=1)),
    lambda x: torch.empty_permuted((3, 5), (1, 0)).copy_(x),
]
