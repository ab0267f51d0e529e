"""The linear scan's kernels in compiled code, against a loop in float64."""

import torch
from comparing import gradients
from models.precision import relative_error

from ssmc.nn.functional import linear_scan


def loop(a, b, dim, h, reverse=False):
    steps = list(zip(a.expand_as(b).unbind(dim), b.unbind(dim), strict=True))
    states = [h := a * h + b for a, b in steps[:: -1 if reverse else 1]]
    return torch.stack(states[:: -1 if reverse else 1], dim)


def test_both_layouts_with_their_gradients(backend):
    def model(scan, x, angles, h):
        """A real scan with time innermost, and a complex one with channels innermost."""
        turn = torch.polar(torch.full_like(angles, 0.99), angles)
        along = scan(x.sigmoid(), x, 2, h[:, :1], reverse=True)
        across = scan(turn, x.to(turn.dtype), 1, h.to(turn.dtype))
        return along + across.imag

    def run(function, inputs):
        y = function(*inputs)
        return y.detach(), *gradients(y, inputs)

    shapes = (2, 19, 150), (150,), (2, 150)
    inputs = [torch.randn(shape, device=backend.device, requires_grad=True) for shape in shapes]
    found = run(backend.compile(lambda *x: model(linear_scan, *x)), inputs)
    wanted = run(lambda *x: model(loop, *x), [x.double() for x in inputs])
    assert max(map(relative_error, found, wanted)) < 1e-5
