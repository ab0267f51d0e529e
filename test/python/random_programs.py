"""Seeded random programs of views, writes, `.data`, complex ops and FFTs, and what they leave."""

import contextlib
import random

import torch
from comparing import reference
from torch import nn
from torch.utils import _pytree as pytree

MOST_ELEMENTS = 200


def _shaped(value, like):
    """Fresh values of another tensor, in the shape and the dtype of `like`."""
    flat = (
        value if like.is_complex() or not value.is_complex() else value.real + value.imag
    ).flatten()
    flat = flat.repeat(-(-like.numel() // flat.numel()))[: like.numel()]
    return flat.reshape(like.shape).to(like.dtype).sin()


def _overlaps_itself(x):
    places = torch.arange(x.untyped_storage().nbytes()).as_strided(x.shape, x.stride())
    return places.unique().numel() < x.numel()


class _Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.cos()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0].conj()


class Draws:
    """Each method gives a step: a function of one tensor and of the list of all so far. It returns
    a new tensor for that list, or None."""

    def __init__(self, rng, values):
        self.rng, self.values = rng, values

    def axis(self, x):
        return self.rng.randrange(x.dim())

    def other(self):
        return self.rng.randrange(len(self.values))

    def view_slice(self, x):
        axis = self.axis(x)
        start, step = self.rng.randrange(x.shape[axis]), self.rng.choice([1, 1, 2])
        stop = self.rng.randint(start + 1, x.shape[axis])
        return lambda x, _: x[(*[slice(None)] * axis, slice(start, stop, step))]

    def view_select(self, x):
        axis = self.axis(x)
        index = self.rng.randrange(x.shape[axis])
        return lambda x, _: x.select(axis, index)

    def view_arrange(self, x):
        order, axis = self.rng.sample(range(x.dim()), x.dim()), self.axis(x)
        return self.rng.choice(
            [
                lambda x, _: x.permute(order),
                lambda x, _: x.reshape(-1),
                lambda x, _: x.unflatten(axis, (2, -1)),
                lambda x, _: x.expand(2, *x.shape),
            ]
        )

    def view_unfold(self, x):
        axis, step = self.axis(x), self.rng.randint(1, 3)
        size = self.rng.randint(1, x.shape[axis])
        return lambda x, _: x.unfold(axis, size, step)

    def view_diagonal(self, x):
        axes, offset = self.rng.sample(range(x.dim()), 2), self.rng.randint(-1, 1)
        return lambda x, _: x.diagonal(offset, *axes)

    def view_strided(self, x):
        sizes, strides = ([self.rng.randint(low, 3) for _ in range(2)] for low in (1, 0))
        if (
            not x.is_contiguous()
            or sum((n - 1) * s for n, s in zip(sizes, strides, strict=True)) >= x.numel()
        ):
            raise ValueError
        return lambda x, _: x.as_strided(sizes, strides)

    def view_complex(self, x):
        if not x.is_complex():
            return lambda x, _: torch.view_as_complex(x.unflatten(-1, (-1, 2)))
        view = self.rng.choice([torch.real, torch.imag, torch.conj, torch.conj, torch.view_as_real])
        return lambda x, _: view(x)

    def view_alias(self, x):
        return self.rng.choice([lambda x, _: x.detach(), lambda x, _: x.data])

    def compute_pointwise(self, x):
        other = self.other()
        return self.rng.choice(
            [
                lambda x, values: x * _shaped(values[other], x),
                lambda x, values: (x + _shaped(values[other], x)).mul(0.5).exp(),
                lambda x, _: x.cos(),
                lambda x, _: x.clone(),
                lambda x, _: x * (0.5 - 0.25j),
                lambda x, _: _Reversed.apply(x * 1),
            ]
        )

    def compute_along(self, x):
        axis = self.axis(x)
        index = [self.rng.randrange(x.shape[axis]) for _ in range(3)]
        return self.rng.choice(
            [
                lambda x, _: x.mean(axis),
                lambda x, _: x.cumsum(axis) / 2,
                lambda x, _: x.index_select(axis, x.new_tensor(index, dtype=torch.int64)),
                lambda x, _: x @ x.mT / 4,
            ]
        )

    def compute_transform(self, x):
        axis, size = self.axis(x), self.rng.choice([None, None, 3, 8])
        transform = self.rng.choice(
            [torch.fft.fft, torch.fft.ifft, torch.fft.rfft, torch.fft.irfft]
        )
        return lambda x, _: transform(x, size, axis, "ortho")

    def write(self, x):
        if _overlaps_itself(x):
            raise ValueError
        other, axis = self.other(), self.axis(x) if x.dim() else 0
        count = x.shape[axis] if x.dim() else 1
        distinct, repeated = (
            self.rng.sample(range(count), -(-count // 2)),
            self.rng.choices(range(count), k=3),
        )
        change = self.rng.choice(
            [
                lambda x, y: x.copy_(y),
                lambda x, y: x.mul_(y),
                lambda x, y: x.add_(y, alpha=0.5),
                lambda x, y: x.zero_(),
                lambda x, y: x.sin_(),
                lambda x, y: torch.sub(y, 0.5, out=x),
                lambda x, y: x.masked_fill_(y.real > 0.123, 0.25),
                lambda x, y: x.index_copy_(
                    axis,
                    x.new_tensor(distinct, dtype=torch.int64),
                    y.narrow(axis, 0, len(distinct)),
                ),
                lambda x, y: x.index_add_(
                    axis,
                    x.new_tensor(repeated, dtype=torch.int64),
                    y.index_select(axis, x.new_tensor(repeated, dtype=torch.int64)),
                ),
            ]
        )
        way = self.rng.choice(["plain"] * 3 + ["data", "no_grad"])

        def step(x, values):
            y = _shaped(values[other], x)
            with torch.no_grad() if way == "no_grad" else contextlib.nullcontext():
                change(x.data if way == "data" else x, y)

        return step


class RandomProgram(nn.Module):
    """A step is kept if eager runs the program with it, under hooks that make eager right."""

    def __init__(self, seed):
        super().__init__()
        self.seed, self.steps, self.results = seed, [], [-1]
        rng = random.Random(seed)
        self.shape = [rng.choice([2, 3, 4, 6]) for _ in range(rng.randint(1, 3))]
        self.order, self.calls = rng.choice([1, 1, 1, 2]), rng.choice([1, 1, 2])
        self.rebinds = rng.random() < 0.2
        kinds = [name for name in dir(Draws) if name.startswith(("view_", "compute_"))]
        kinds += ["write"] * 6 + ["compute_pointwise"] * 2 + ["view_complex"]
        wanted, values = rng.randint(4, 12), self.values_of(*self.reset())
        for _ in range(4 * wanted):
            source = rng.randrange(len(values)) if rng.random() < 0.5 else len(values) - 1
            with contextlib.suppress(RuntimeError, ValueError, IndexError):
                step = getattr(Draws(rng, values), rng.choice(kinds))(values[source])
                values = self._with((source, step)) or values
            if len(self.steps) == wanted:
                break
        self.results = [-1, *rng.choices(range(len(values)), k=2)]

    def _with(self, step):
        self.steps.append(step)
        try:
            with reference():
                self.results = []
                observed = self.observe(self)
                values = self.values_of(*self.reset())
            tensors = [*values, *(t for t in pytree.tree_leaves(observed) if t is not None)]
            if all(0 < t.numel() <= MOST_ELEMENTS and t.abs().max() < 1e3 for t in tensors):
                return values
        except (RuntimeError, ValueError, IndexError, TypeError):
            pass
        self.steps.pop()
        return None

    def reset(self):
        """Gives the model its first state, and returns a leaf and a tensor made from it."""
        generator = torch.Generator().manual_seed(self.seed)

        def draw(*shape, dtype=torch.float64):
            return torch.randn(shape, dtype=dtype, generator=generator) / 2

        line = draw(9)
        self.weight, self.other = (
            nn.Parameter(draw(*self.shape)),
            nn.Parameter(draw(2, 3, dtype=torch.complex128)),
        )
        self.early, self.late = nn.Buffer(line[:6]), nn.Buffer(line[3:].view(3, 2).t())
        x = draw(*self.shape[::-1]).requires_grad_()
        return x, (x * 0.75).permute(*reversed(range(x.dim()))).clone()

    def values_of(self, x, h):
        values = [self.early, self.late, self.weight, self.other, x, h]
        if self.rebinds:
            values.append(self.weight.detach()[0])
            self.weight.data = self.weight.data * 0.5
        for source, step in self.steps:
            if (made := step(values[source], values)) is not None:
                values.append(made)
        return values

    def forward(self, x, h):
        values = self.values_of(x, h)
        # One more result reads every value, as the last write has left it.
        total = sum((v * v.conj().cos()).real.mean() for v in values)
        return total, [values[index] for index in self.results]

    def observe(self, call):
        """All that a caller can see: results, state, inputs and gradients, after some calls."""
        x, h = self.reset()
        results, leaves, loss = [], [x, self.weight, self.other], 0
        for _ in range(self.calls):
            results.append(call(x, h))
            loss = loss + _weighted(pytree.tree_leaves(results[-1]))
        loss = loss + _weighted([h, self.early, self.late, *pytree.tree_leaves(results[0])])
        gradients = torch.autograd.grad(loss, leaves, create_graph=self.order == 2)
        seen = {
            "results": results,
            "state": [*leaves, h, self.early, self.late],
            "first": gradients,
        }
        if self.order == 2:
            seen["second"] = torch.autograd.grad(
                _weighted(gradients), leaves, materialize_grads=True
            )
        return pytree.tree_map(lambda t: t.detach().resolve_conj().resolve_neg().clone(), seen)


def _weighted(tensors):
    """Linear, so that its own backward saves nothing that a later call could overwrite."""
    weights = (
        torch.arange(1.0, t.numel() + 1, dtype=torch.float64).cos().view(t.shape) for t in tensors
    )
    return sum(
        (t * w * (1 + 2j if t.is_complex() else 1)).real.sum()
        for t, w in zip(tensors, weights, strict=True)
    )
