"""Samples of the products, convolutions and Fourier transforms."""

import torch
import torch.nn.functional as F

PRODUCTS = [
    lambda x, y: x @ y.T,
    lambda x, row: x @ row,
    lambda row, row2: row @ row2,
    lambda column, row: column @ row[None],
    lambda cube, cube2: cube @ cube2.mT,
    lambda z, w: z @ w.mH,
    lambda bf16: bf16 @ bf16.T,
    lambda i, j: i @ j.T,
    lambda x, y, column: F.linear(x, y, column[:, 0]),
    lambda odd, x, y: torch.addmm(odd[:, :3], x, y.T, beta=0, alpha=2),
    lambda column, x, row: torch.addmv(column[:, 0], x, row, beta=0.5),
    lambda gain, cube, cube2: torch.baddbmm(gain, cube, cube2.mT, beta=-1, alpha=0.5),
]

CONVOLUTIONS = [
    lambda cube, filters, bias: F.conv1d(cube, filters, bias, stride=2, padding=3, dilation=2),
    lambda cube, filters: F.conv1d(cube, filters[:, :1], padding=2, groups=4),
    lambda cube, filters: F.conv1d(cube[0], filters[:, :2], groups=2),
    lambda image, filters: F.conv2d(
        image, filters.reshape(2, 4, 2, 3), stride=(2, 1), padding=(0, 1)
    ),
]

FOURIER = [
    lambda x: torch.fft.rfft(x),
    lambda x: torch.fft.rfft(x, n=8, dim=0, norm="ortho"),
    lambda z: torch.fft.irfft(z),
    lambda z: torch.fft.irfft(z, n=7, norm="forward"),
    lambda x: torch.fft.fft(x),
    lambda z: torch.fft.ifft(z, dim=0),
    lambda x, z: torch.fft.irfft2(torch.fft.rfft2(x) * z[:, :3], s=(3, 5)),
    lambda c128: torch.fft.hfft(c128),
]
