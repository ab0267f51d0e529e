"""Seeded random models that mix layouts, views, reductions, products and convolutions."""

import random

import torch
import torch.nn.functional as F
from torch import nn

# Sides of 16 and more, with 4096 elements in all, make the fuser stage transposes.
SMALL, LARGE = [1, 2, 3, 4, 6, 8], [16, 18]
MOST_ELEMENTS = 8000


def scrambled(shape, rng, dtype):
    """Random values with a random layout, sometimes with gaps."""
    order = rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.4 else range(len(shape))
    stored = torch.randn([*(shape[axis] for axis in order), rng.choice([1, 1, 1, 2])], dtype=dtype)
    return stored[..., 0].permute([list(order).index(axis) for axis in range(len(shape))])


def convolve(u, k, begin=0):
    length = u.shape[-1]
    spectrum = torch.fft.rfft(u, 2 * length) * torch.fft.rfft(k, 2 * length)
    return torch.fft.irfft(spectrum, 2 * length)[..., begin : begin + length]


class RandomModel(nn.Module):
    """Each step is a function of earlier values, drawn while running it on an example."""

    def __init__(self, seed, dtype=torch.float64):
        super().__init__()
        self.rng, self.dtype = random.Random(seed), dtype
        torch.manual_seed(seed)
        self.weights = nn.ParameterList()
        large = self.rng.random() < 0.25
        rank = 3 if large else self.rng.randint(1, 4)
        shape = [self.rng.choice(LARGE if large else SMALL) for _ in range(rank)]
        self.example = scrambled(shape, self.rng, dtype).requires_grad_()
        self.values, self.steps = [self.example], []
        makers = [getattr(self, name) for name in sorted(dir(self)) if name.startswith("draw_")]
        makers += [self.draw_binary] * 3 + [self.draw_permute]
        for _ in range(self.rng.randint(3, 14)):
            source = -1 if self.rng.random() < 0.7 else self.rng.randrange(len(self.values))
            x = self.values[source]
            step = self.rng.choice(makers)(x) if x.dim() else self.draw_unary(x)
            if (y := step(x, self.values)).numel() <= MOST_ELEMENTS:
                self.steps.append((source, step))
                self.values.append(y)
        self.results = [-1, *self.rng.choices(range(len(self.values)), k=self.rng.randint(0, 2))]
        del self.values, self.rng

    def values_of(self, x):
        values = [x]
        for source, step in self.steps:
            values.append(step(values[source], values))
        return values

    def forward(self, x):
        values = self.values_of(x)
        return [
            values[index] * 1 if values[index] is x else values[index] for index in self.results
        ]

    def weight(self, *shape):
        self.weights.append(nn.Parameter(scrambled(shape, self.rng, self.dtype) * 0.5))
        index = len(self.weights) - 1
        return lambda: self.weights[index]

    def axis(self, x):
        return self.rng.randrange(x.dim())

    def partner(self, x):
        """An earlier value, permuted to x's shape, or a weight that broadcasts to it."""
        like = [i for i, y in enumerate(self.values) if sorted(y.shape) == sorted(x.shape)]
        if self.rng.random() < 0.3:
            weight = self.weight(*(self.rng.choice([1, size]) for size in x.shape))
            return lambda values: weight()
        index = self.rng.choice(like)
        left = self.rng.sample(range(x.dim()), x.dim())
        order = []
        for size in x.shape:
            order.append(next(axis for axis in left if self.values[index].shape[axis] == size))
            left.remove(order[-1])
        return lambda values: values[index].permute(order)

    def draw_unary(self, x):
        function = self.rng.choice([torch.tanh, torch.sin, F.gelu, F.silu, torch.neg, torch.clone])
        return lambda x, _: function(x)

    def draw_binary(self, x):
        function = self.rng.choice([torch.add, torch.mul, lambda a, b: a * b.sigmoid() - b])
        other = self.partner(x)
        return lambda x, values: function(x, other(values))

    def draw_permute(self, x):
        order = self.rng.sample(range(x.dim()), x.dim())
        return lambda x, _: x.permute(order)

    def draw_slice(self, x):
        axis = self.axis(x)
        part = slice(self.rng.randrange(x.shape[axis]) // 2, None, self.rng.choice([1, 1, 2]))
        flips = [axis] if self.rng.random() < 0.3 else []
        return lambda x, _: x[(*[slice(None)] * axis, part)].flip(flips)

    def draw_reshape(self, x):
        axis = self.axis(x)
        if x.shape[axis] % 2 == 0 and x.dim() < 5 and self.rng.random() < 0.5:
            return lambda x, _: x.unflatten(axis, (2, -1))
        return lambda x, _: x.flatten(max(axis - 1, 0), axis)

    def draw_concat(self, x):
        axis, other = self.axis(x), self.partner(x)
        join = self.rng.choice([torch.cat, torch.cat, torch.stack])
        return lambda x, values: join([x, other(values).expand_as(x)], axis)

    def draw_write(self, x):
        axis, other = self.axis(x), self.partner(x)

        def step(x, values):
            y = x.clone()
            y.select(axis, -1).mul_(2).add_(other(values).select(axis, 0))
            return y

        return step

    def draw_reduce(self, x):
        axes = self.rng.sample(range(x.dim()), self.rng.randint(1, min(2, x.dim())))
        function = self.rng.choice([torch.mean, torch.mean, torch.logsumexp])
        if self.rng.random() < 0.6:
            return lambda x, _: x * function(x, axes, keepdim=True).cos()
        return lambda x, _: function(x, axes)

    def draw_normalise(self, x):
        axis, gain = self.axis(x), self.weight(x.shape[-1])
        if self.rng.random() < 0.5:
            return lambda x, _: x.softmax(axis)
        return lambda x, _: F.layer_norm(x, x.shape[-1:], gain(), eps=0.1)

    def draw_linear(self, x):
        chunks, width = self.rng.choice([1, 1, 2, 3]), self.rng.choice([x.shape[-1], 1, 5])
        weight, bias = self.weight(chunks * width, x.shape[-1]), self.weight(chunks * width)

        def step(x, _):
            first, *rest = F.linear(x / x.shape[-1], weight(), bias()).chunk(chunks, -1)
            return first * sum(part.sigmoid() for part in rest) if rest else first

        return step

    def draw_einsum(self, x):
        own = "abcdefghijklmnop"[: x.dim()]
        kept = self.rng.sample(own, self.rng.randrange(x.dim()))
        other = [label for label in own if label not in kept or self.rng.random() < 0.3]
        other = self.rng.sample([*other, "z"], len(other) + 1)
        result = self.rng.sample([*kept, "z"], len(kept) + 1)
        sizes = {"z": self.rng.choice([1, 4, 16]), **dict(zip(own, x.shape, strict=True))}
        weight = self.weight(*(sizes[label] for label in other))
        formula = f"{own},{''.join(other)}->{''.join(result)}"
        return lambda x, _: torch.einsum(formula, x, weight()).div(8).tanh()

    def draw_convolution(self, x):
        if x.shape[-1] > 40:
            return self.draw_unary(x)
        rows = [self.rng.choice([1, size, size]) for size in x.shape[:-1]]
        taps = self.weight(*rows, self.rng.randint(1, x.shape[-1]))
        skip, begin = self.weight(*rows, 1), self.rng.choice([0, 0, x.shape[-1] // 2])
        return lambda x, _: convolve(x, taps() / x.shape[-1], begin) + skip() * x

    def draw_state_space(self, x):
        if x.dim() < 2 or x.shape[-1] > 40:
            return self.draw_unary(x)
        weights, rates = self.weight(x.shape[-2], 3, 2), self.weight(x.shape[-2], 3)

        def step(x, _):
            steps = torch.arange(x.shape[-1], dtype=x.dtype, device=x.device)
            powers = torch.exp((1j * rates() - rates().exp())[..., None] * steps)
            v = torch.complex(weights()[..., 0], weights()[..., 1])
            return convolve(x, torch.einsum("hn,hnl->hl", v, powers).real)

        return step

    def draw_spectrum(self, x):
        axis = self.axis(x)
        if x.shape[axis] > 40:
            return self.draw_unary(x)
        transform = self.rng.choice([torch.fft.rfft, torch.fft.fft, torch.fft.ifft])

        def step(x, _):
            z = transform(x, dim=axis, norm="ortho") * (0.5 + 0.25j)
            return (z * z.conj().sin()).imag.tanh()

        return step


class RandomComparisons(nn.Module):
    """Compares values of a float32 model with their own maxima, and uses their parts again.

    Each value is made from a probe of zeros, whose gradient shows where backward finds the maximum.
    """

    def __init__(self, seed):
        super().__init__()
        self.model, rng = RandomModel(seed, torch.float32), random.Random(seed)
        values = self.model.values_of(self.model.example)
        functions = [torch.positive, torch.sin, torch.tanh, torch.expm1, F.softplus, F.gelu]
        self.probes, self.picks = nn.ParameterList(), []
        for index in rng.choices([i for i, y in enumerate(values) if y.dim()], k=3):
            self.probes.append(torch.zeros(values[index].shape))
            axis = rng.randrange(values[index].dim())
            self.picks.append((index, axis, rng.choice(functions), rng.random() < 0.5))

    def forward(self, x):
        values, found, others = self.model.values_of(x), [], []
        for (index, axis, function, shows_product), probe in zip(
            self.picks, self.probes, strict=True
        ):
            product = values[index].tanh() * values[index].cos()
            y = function(product + values[index].sigmoid()) + probe
            largest = y.amax(axis, keepdim=True)
            at_index = y.max(axis, keepdim=True).values
            found.append((largest, at_index, torch.where(y == largest, y, -torch.inf)))
            others.append(product if shows_product else product.square().mean())
        return found, others
