"""Samples of the views, copies and fills, and of writes."""

import math

import torch
import torch.nn.functional as F

aten = torch.ops.aten


def _write_through_views(x, y):
    x = x.clone()
    older = x[1]
    x.T[1::2].mul_(y.T[:2])
    x.view(-1)[3:7] = 2
    return x, older


def _write_to_pieces(x, row):
    x = x.clone()
    last = x[-1]
    x[:2].copy_(row)
    x[:, -1].zero_()
    return x + last.detach()


def _write_to_an_input(state, x):
    state[:, 1:3] += x.detach()[:, :2]
    state[-1].fill_(7)
    return state * x


def _write_to_parts(zstate, state):
    zstate.conj()[0].add_(1j)
    zstate.imag[1].copy_(state[1])
    zstate.conj().imag[2].sub_(state[2])
    return zstate.real + 1


def _write_unseen_by_autograd(x, y):
    x, y = x * 2, y * 3
    x.data.add_(1)
    with torch.no_grad():
        y[0].mul_(x[0])
    return x * y


def _rebind(state, x):
    older = state[0]
    state.data = x.detach() * 2
    return older + state


def _change_the_geometry(x):
    x = x.clone()
    return x.t_().unsqueeze_(0).transpose_(0, 2).squeeze_(-1) * 2


def _write_several_results(state, odd):
    indices = torch.zeros(3, dtype=torch.int64)
    torch.max(odd, 1, out=(state[:, 0], indices))
    return indices


def _overwrite_uninitialised(x):
    made = [
        torch.empty(3, 5),
        torch.empty_like(x),
        torch.empty_strided((3, 5), (1, 3)),
        x.new_empty(3, 5),
        x.new_empty_strided((3, 5), (5, 1)),
    ]
    return sum(tensor.copy_(x) for tensor in made)


VIEWS = [
    lambda x: x.view(5, 3) * 2,
    lambda x: x.T.reshape(3, 5) * 2,
    lambda x: aten._reshape_alias(x, (5, 3), (3, 1)) * 2,
    lambda cube: cube.permute(-1, 0, 1).flatten(1) * 2,
    lambda cube: cube.transpose(0, -1) * 2,
    lambda x, scalar: x.t() * scalar.t(),
    lambda x: x[None, :, None].squeeze() * 2,
    lambda column: column.expand(2, -1, 5) * 2,
    lambda x: x[-2:99, ::2] * 2,
    lambda x: x[-1, 2] * x[...],
    lambda x: x.detach() * x,
    lambda x: x.as_strided((5, 2, 3), (1, 0, 5)) * 2,
    lambda x: [piece * 2 for piece in x.split(2, -1)],
    lambda x: [piece * 2 for piece in x.split([1, 0, 2])[::2]],
    lambda x: x.unsafe_split_with_sizes([1, 2])[1] * 2,
    lambda x: x.unsafe_split(2)[1] * 2,
    lambda x: math.prod(x.unbind()),
]

COPIES = [
    lambda x, i, column: torch.cat([x, x[:, :0], i, column], -1),
    lambda z, x: torch.cat([z, x]),
    lambda x: torch.cat([x, x.new_zeros(3, 0).T.exp_().T], 1),
    lambda x, y: torch.stack([x, y], -1),
    lambda x: x.repeat(2, 1, 2),
    lambda x: x.roll((1, -7), (0, 1)),
    lambda x: x.roll(4),
    lambda x: x.flip(0, -1),
    lambda x: F.pad(x, (2, -1, 0, 1), value=1.5),
    lambda cube: F.pad(cube, (2, 3), mode="reflect"),
    lambda cube: F.pad(cube, (1, -2, 2, 0), mode="reflect"),
    lambda cube: F.pad(cube, (3, -1), mode="replicate"),
    lambda cube: F.pad(cube, (0, 1, 2, 1), mode="replicate"),
    lambda x: x.T.contiguous(),
    lambda x: x * torch.tensor([1.0, 2, 3, 4, 5]),
]

FILLS = [
    lambda: (torch.zeros(3, 5), torch.ones(3, 5, dtype=torch.bool), torch.full((3, 5), 1 - 2j)),
    lambda i, z, bf16: (torch.zeros_like(i), torch.ones_like(z), torch.full_like(bf16, 0.1)),
    lambda x, u8, i: (x.new_zeros(3, 5), u8.new_ones(3, 5), i.new_full((3, 5), 2.7)),
    lambda x, scalar: torch.fill(x, scalar),
    lambda: torch.eye(3, 5),
    lambda: (torch.arange(5), torch.arange(7, -3, -2), torch.arange(0.5, 1, 0.1)),
    lambda: (torch.linspace(-1, 2, 5), torch.linspace(0, 1j, 5), torch.linspace(3, 4, 1)),
    lambda: (torch.hann_window(5), torch.hann_window(5, periodic=False), torch.hann_window(1)),
    _overwrite_uninitialised,
]

WRITES = [
    lambda x, y: x.clone().add_(y).mul_(2).sigmoid_(),
    lambda x: x.clone().relu_(),
    lambda x: x.clone().clamp_(min=0).neg_(),
    lambda x, b: x.clone().masked_fill_(b, 0),
    lambda x, row: x.clone().copy_(row),
    lambda state, f64: state.mul_(f64.detach()).lt_(0.5) + 1,
    lambda i32, i: i32.add_(i).bitwise_and_(6) + 1,
    lambda state, i: state.copy_(i).tril_() + 1,
    lambda i, j, state: torch.add(i, j, out=state) + 1,
    lambda i, divisor, state: torch.div(i, divisor, out=state) + 1,
    lambda i8, i16: i8.remainder_(i16.abs() + 1) + 1,
    lambda u8, i32: torch.mul(u8, u8, out=i32) + 1,
    lambda odd, state: torch.sum(odd, 0, out=state[1]) + 1,
    lambda i, j, b: torch.gt(i, j, out=b) + 1,
    lambda x: F.dropout(x, 0.5, training=False) + 1,
    _write_through_views,
    _write_to_pieces,
    _write_to_an_input,
    _write_to_parts,
    _write_unseen_by_autograd,
    _rebind,
    _change_the_geometry,
    _write_several_results,
]
