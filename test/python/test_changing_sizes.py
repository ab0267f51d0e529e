"""Batch sizes and lengths that change: which need no new recording, and that all are right."""

import gc
import itertools
import math
import os
import random

import einops
import numpy as np
import pytest
import torch
from comparing import assert_same, gradients, leaf, to_second_order
from models import s4d
from models.interpreted import interpreted
from torch import nn
from torch.nn import functional as F

import ssmc
from ssmc.execution.native import compiler
from ssmc.execution.native.sized_plan import SizedPlan
from ssmc.execution.runner import MAX_VARIANTS

pytestmark = pytest.mark.filterwarnings("ignore::ssmc.RecordingWarning")

#: The third is the one with symbols, and has two equal sizes, which equal the width too.
SIZES = [(2, 5), (3, 7), (4, 4), (5, 9), (2, 12), (7, 2)]
AWKWARD = [*SIZES, (1, 6), (3, 1), (6, 6), (2, 16), (3, 17)]


@pytest.fixture(autouse=True)
def _recorded_here(monkeypatch):
    monkeypatch.setenv("SSMC_CACHE_RECORDINGS", "0")


def over(sizes, make=lambda batch, length: leaf(batch, length, 4)):
    def scenario(call, _):
        seen = []
        for size in sizes:
            y, *rest = result if isinstance(result := call(x := make(*size)), tuple) else [result]
            seen.append((y, gradients(y, x), rest))
        return seen

    return scenario


def resized(fast):
    return ssmc.stats(fast).resizes


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, batch_first=True)

    def forward(self, x):
        return self.layer(x, torch.ones(x.size(1), x.size(1), dtype=torch.bool).triu(1))


CAUSAL_MASKS = {
    "stock": nn.Transformer.generate_square_subsequent_mask,
    "booleans": lambda n: torch.ones(n, n, dtype=torch.bool).triu_(1),
    "transposed": lambda n: torch.ones(n, n).triu().T.log(),
}


@pytest.mark.usefixtures("interpreter")
@pytest.mark.parametrize("kind", CAUSAL_MASKS)
def test_an_encoder_finds_its_mask_causal_at_every_length(kind):
    encoder = nn.TransformerEncoder(Attention().layer, 1)
    fast = ssmc.compile(lambda x: encoder(x, CAUSAL_MASKS[kind](x.shape[1])))
    with torch.no_grad():
        for length in (3, 5, 6, 9, 2):
            x = torch.randn(2, length, 4)
            torch.testing.assert_close(fast(x), encoder(x, CAUSAL_MASKS[kind](length)))
    assert resized(fast) == 2


@pytest.mark.usefixtures("interpreter")
@pytest.mark.parametrize(
    "read",
    [
        lambda ones: ones.triu(5).any(),
        lambda ones: ones.triu(1)[4:].any(),
        lambda ones: ones.triu(1).sum() > 12,
        lambda ones: ones[4:].clone().tril(-1).any(),
    ],
)
def test_a_triangle_whose_answer_depends_on_its_size(read):
    def model(x):
        return x + 1 if read(torch.ones(len(x), len(x))) else x - 1

    fast = ssmc.compile(model)
    for x in map(torch.zeros, (7, 8, 9, 5)):
        torch.testing.assert_close(fast(x), model(x))


@pytest.mark.usefixtures("interpreter")
def test_frequencies_of_every_length():
    def model(x):
        return x * torch.fft.fftfreq(len(x), 0.1), torch.fft.rfftfreq(len(x), d=2)

    fast = ssmc.compile(model)
    for x in map(torch.randn, (4, 6, 7, 8, 9)):
        torch.testing.assert_close(fast(x), model(x))
    assert resized(fast) == 2


class Convolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.norm = nn.Conv1d(4, 4, 3, padding=2), nn.BatchNorm1d(4)

    def forward(self, x):
        return self.norm(self.convolution(x.mT)[..., : x.shape[1]]), self.norm.running_var.clone()


def written(x):
    y = torch.zeros_like(x)
    y[:, 1:] = x[:, :-1]
    y[:, -1] += 1
    return y


def written_by_index(x):
    y = x.sin()
    y[:, torch.tensor([-1])] = x[:, :1]
    return y * y


SYMBOLIC = {
    "layers": lambda: nn.Sequential(nn.Linear(4, 6), nn.LayerNorm(6), nn.GLU()),
    "attention": Attention,
    "convolution": Convolution,
    "causal": lambda: lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
    "sizes as numbers": lambda: lambda x: x.sum(1) / x.size(1) * x.shape[0] ** -0.5,
    "positions": lambda: lambda x: x * torch.arange(x.shape[1])[:, None].cos(),
    "einops": lambda: lambda x: einops.rearrange(x.sin(), "b t (h d) -> (b h) d t", h=2) * 2,
    "writes": lambda: written,
    "views and sizes as results": lambda: lambda x: (x.sin()[:, -1], x[1:], x.shape, x.numel()),
    "host read": lambda: lambda x: x.sin() if x.isfinite().all() else x,
    "built-in functions": lambda: lambda x: x * len(x) / math.sqrt(int(x.size(1))) * float(len(x)),
    "type test": lambda: lambda x: x * 2 if isinstance(x.shape[1], int) else x,
    "fixed pieces": lambda: (
        lambda x: x.chunk(2, -1)[0] * x.split([1, 3], 2)[0] * x.unbind(2)[3][0, 0]
    ),
    "read of zeros": lambda: lambda x: x.sin() if torch.all(torch.zeros(len(x)) == 0) else x,
    "write by index": lambda: written_by_index,
    "empty part": lambda: lambda x: torch.cat([torch.tensor([]), x.sin()], -2),
}


@pytest.mark.parametrize("name", SYMBOLIC)
def test_later_sizes_need_no_recording(name):
    with interpreted():
        fast = assert_same(SYMBOLIC[name](), over([*SIZES[:-1], (7, 3)]))
    assert (ssmc.stats(fast).recordings, resized(fast)) == (4, 3), str(ssmc.stats(fast))


def chunked(x):
    padded = F.pad(x, (0, 0, 0, -x.shape[1] % 4))
    return padded.unflatten(1, (-1, 4)).cumsum(2).flatten(1, 2)[:, : x.shape[1]]


def looped(x):
    state = x.new_zeros(x.shape[0], 4)
    for step in range(x.shape[1]):
        state = state * 0.5 + x[:, step]
    return state


def caught(x):
    try:
        return x.view(-1, 3, 4).sin()
    except RuntimeError:
        return x.cos()


def caught_division(x):
    try:
        return x / (1 / (x.shape[1] - 4))
    except ZeroDivisionError:
        return x


def caught_later(x):
    try:
        return x * (12 // (x.shape[1] - 9))
    except ZeroDivisionError:
        return x


GUARDED = {
    "caught division": caught_division,
    "division that fails later": caught_later,
    "types": lambda x: (x * 2, isinstance(x.shape[0], int), (x.shape[0] > 3) is True),
    "numpy": lambda x: x * float(np.float16(0.1) * x.shape[1]) * np.array(x.shape).itemsize,
    "branch": lambda x: x.sin() if x.shape[1] > 5 else x.cos(),
    "equal sizes": lambda x: x.transpose(0, 1) + x if x.shape[0] == x.shape[1] else x * 2,
    "remainder": lambda x: x[:, x.shape[1] % 3 :: 2] * 2,
    "clamped slice": lambda x: x[:, -6:8] * 2,
    "chunks": chunked,
    "pieces": lambda x: sum(piece.sin().sum(1) * i for i, piece in enumerate(x.split(3, 1), 1)),
    "squeeze": lambda x: x[:, ::4].squeeze().sum(0),
    "length": lambda x: x * len(x) * math.sqrt(x.shape[1]),
    "loop": looped,
    "type test": lambda x: x.sin() if isinstance(x.shape[1], int) and x.shape[1] > 8 else x * 2,
    "text": lambda x: x * ("9" in str(x.shape[1])) * 2 + x * ("12" in f"{x.shape}"),
    "key": lambda x: x * {9: 2, 12: 3}.get(x.shape[1], 5),
    "constant": lambda x: x * sum(torch.arange(x.shape[1]).tolist()) + torch.tensor(x.shape[0]),
    "caught error": caught,
    "read of positions": lambda x: x.sin() if (torch.arange(x.shape[1]) < 8).all() else x.cos(),
    "empty at some sizes": lambda x: (x[:, 5:].sin(), x[:0] * 2),
    "mask": lambda x: x[x > 0].sin(),
    "transform": lambda x: torch.fft.irfft(torch.fft.rfft(x, dim=1) ** 2, x.shape[1], dim=1),
}


@pytest.mark.parametrize("name", GUARDED)
def test_what_depends_on_a_size_is_guarded(name):
    with interpreted():
        assert_same(GUARDED[name], over(AWKWARD))


@pytest.mark.parametrize(
    "count",
    [
        lambda n: int(n - n * 0.9),
        lambda n: math.floor(n * 0.7 * 10) % 7,
        lambda n: math.floor(n // 1.6),
        lambda n: int(n * (1 / 3)),
        lambda n: math.ceil(n / 4),
    ],
)
def test_floats_of_sizes_round_as_in_python(count):
    lengths = [13, 14, 17, 30, 40, 12, 8, 16]
    with interpreted():
        assert_same(lambda x: x[:, : count(x.shape[1])] * 2, over([(2, n) for n in lengths]))


class Counting(nn.Module):
    seen, last = 0, None

    def forward(self, x):
        self.seen += x.shape[0]
        self.last = x.shape[2:]
        return x * (x.shape[1] / self.seen), self.seen


def test_a_counter_of_sizes_and_a_kept_shape():
    def scenario(call, model):
        seen = over([*SIZES, (3, 3), (6, 8)])(call, model)
        return seen, model.last.numel()

    with interpreted():
        assert resized(assert_same(Counting(), scenario)) >= 2


def test_a_loop_over_time_keeps_its_batch_symbolic():
    with interpreted():
        fast = assert_same(looped, over([(batch, 70) for batch in (2, 3, 4, 5, 9)]))
    assert resized(fast) == 2
    assert all(len(v.recording.graph["nodes"]) < 30 for v in fast._ssmc_runner.variants)


def test_slices_of_a_padded_batch_and_empty_ones():
    def make(batch, length):
        return leaf(batch, length + batch, 4)[:, :length]

    with interpreted():
        fast = assert_same(nn.Linear(4, 2), over([*SIZES, (0, 3), (1, 1), (3, 3)], make))
    assert resized(fast) >= 3


def test_a_batch_of_one_has_a_symbolic_length_too():
    sizes = [*SIZES[:3], *((1, length) for length in (3, 4, 5, 6, 7))]
    with interpreted():
        stats = ssmc.stats(assert_same(nn.Linear(4, 2), over(sizes)))
    assert (stats.recordings, stats.resizes) == (8, 2), str(stats)


def test_a_size_that_once_equals_another_does_not_stay_fixed():
    def model(x):
        return x.sin() if x.shape[1] == x.shape[2] else x.cos()

    with interpreted():
        stats = ssmc.stats(assert_same(model, over([(2, n) for n in (2, 3, 4, 5, 6, 7)])))
    assert (stats.recordings, stats.resizes) == (6, 2), str(stats)


def test_a_symbolic_recording_is_stored(monkeypatch, tmp_path):
    monkeypatch.setenv("SSMC_CACHE", str(tmp_path))
    monkeypatch.delenv("SSMC_CACHE_RECORDINGS")
    with interpreted():
        assert_same(Convolution(), over(SIZES[:3]))
        stats = ssmc.stats(assert_same(Convolution(), over([*SIZES[3:5], (1, 9)])))
    assert (stats.loads, stats.resizes, stats.recordings) == (1, 1, 1), str(stats)


@pytest.mark.usefixtures("unoptimised")
def test_one_plan_serves_many_sizes_and_few_are_kept():
    fast = ssmc.compile(lambda x: x.sin() / len(x))
    for batch, length in itertools.product(range(8, 20), range(20, 40)):
        x = torch.randn(batch, length)
        torch.testing.assert_close(fast(x), x.sin() / batch)
    stats = ssmc.stats(fast)
    assert (stats.recordings, stats.resizes, stats.compilations) == (6, 236, 4), str(stats)
    gc.collect()
    alive = [x for x in gc.get_objects() if type(x) is SizedPlan]
    assert MAX_VARIANTS <= len(alive) <= MAX_VARIANTS + 8
    fast(torch.ones(400, 400))
    assert ssmc.stats(fast).compilations == 5, "a far larger call gets a plan of its own"


def test_a_graph_whose_symbols_the_compiler_refuses_is_compiled_for_each_size(monkeypatch):
    def refuse(*_):
        raise ssmc.Error("error: too hard")

    with interpreted(), monkeypatch.context() as patch:
        patch.setattr(compiler, "compile_sized", refuse)
        stats = ssmc.stats(assert_same(SYMBOLIC["sizes as numbers"](), over(SIZES)))
    assert (stats.recordings, stats.compilations) == (4, 6)
    assert "for these sizes only: error: too hard" in stats.events[-1].note


@pytest.mark.usefixtures("interpreter")
def test_sizes_that_do_not_fit_raise_as_in_eager():
    fast = ssmc.compile(lambda a, b: a * b)
    for size in (2, 3, 4, 5):
        fast(torch.ones(size), torch.ones(size))
    assert resized(fast) == 1
    with pytest.raises(RuntimeError, match="must match the size"):
        fast(torch.ones(6), torch.ones(7))


class Carried(nn.Module):
    def __init__(self):
        super().__init__()
        self.block, self.last = s4d.S4Block(4), 0

    def forward(self, x, temperature):
        self.last = x.shape[0]
        return (self.block(x.mT)[0] / temperature).softmax(1)


@pytest.mark.usefixtures("unoptimised")
def test_compiled_code_with_sizes_and_numbers_that_both_change():
    def scenario(call, model):
        seen = []
        for step, size in enumerate([(2, 20), (3, 21), (4, 22), (5, 19), (2, 23)]):
            y = call(x := leaf(*size, 4), 1 + step / 3)
            seen.append((y, gradients(y, [x, *model.parameters()]), model.last))
        return seen

    assert resized(assert_same(Carried(), scenario)) == 2


def test_on_a_gpu(backend):
    def scenario(call, _):
        inputs = [leaf(*size, device=backend.device) for size in SIZES[:4]]
        return [(y := call(x), gradients(y, x)) for x in inputs]

    fast = assert_same(lambda x: x.softmax(1) / x.shape[0], scenario, backend.compile)
    assert resized(fast) == 1


def test_sparse_gradients():
    def scenario(call, model):
        ys = [call(torch.randint(9, size)) for size in SIZES[:4]]
        return [(y, gradients(y, model.weight)[0].to_dense()) for y in ys]

    with interpreted():
        assert resized(assert_same(nn.Embedding(9, 4, sparse=True), scenario)) == 1


@pytest.mark.usefixtures("unoptimised")
def test_hooks_and_second_derivatives():
    def model(x):
        y = x.sin()
        y.register_hook(lambda gradient: gradient * x.shape[1])
        return y, y.cos().sum(1)

    def scenario(call, _):
        inputs = [leaf(*size) for size in SIZES[:5]]
        return [to_second_order(call(x)[1], [x]) for x in inputs]

    stats = ssmc.stats(assert_same(model, scenario))
    assert (stats.resizes, stats.events[-1].kind, stats.events[-2].kind) == (2, *["resized"] * 2)


STEPS = [
    *("x.sin() + x.mean(1, keepdim=True)", "x.flip(1) * x.size(0)", "x.cumsum(1) / x.shape[1]"),
    *("x[:, 1:] if x.shape[1] > 3 else x", "torch.cat([x, x[:, :2]], 1)", "x[:, ::2]"),
    *("x.transpose(0, 1)", "x.reshape(x.shape[1], -1, 4)", "x.softmax(1)", "x[:3]"),
    *("(x @ x.mT).softmax(-1) @ x", "F.pad(x, (0, 0, x.shape[1] % 2, 1))", "x.roll(x.size(0), 1)"),
    *("x.clone().mul_(x.shape[1] // 2 + 1)", "x.repeat(1, 2, 1)", "x[:, -3:]", "x.contiguous()"),
    *("F.avg_pool1d(x.mT, 3, 2, 1).mT", "F.interpolate(x.mT, scale_factor=2).mT", "x.sort(1)[0]"),
    *("x + x[:, -1:].expand_as(x)", "x * (x.shape[0] < x.shape[1])", "x.tril() + x.chunk(2)[0][0]"),
    *("torch.fft.irfft(torch.fft.rfft(x, 2 * x.size(1), 1), dim=1)[:, : x.size(1)]", "x * t"),
]


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    "seed", range(*map(int, os.environ.get("SSMC_SIZE_PROGRAMS", "0:8").split(":")))
)
def test_random_programs_agree_with_eager(seed):
    draw, scope = random.Random(seed), {"__name__": __name__, "torch": torch, "F": F}
    lines = [f"x = {step}" for step in draw.choices(STEPS, k=draw.randint(2, 5))]
    exec("\n    ".join(["def model(x, t):", *lines, "return x * 1"]), scope)
    calls = [(draw.randint(1, 6), draw.randint(1, 12), draw.random()) for _ in range(12)]

    def scenario(call, _):
        return [(y := call(x := leaf(*size, 4), t), gradients(y, x)) for *size, t in calls]

    with interpreted():
        stats = ssmc.stats(assert_same(scope["model"], scenario))
    symbolic = [event for event in stats.events if event.cause == "the sizes keep changing"]
    assert symbolic, str(stats)
    assert stats.compilations <= stats.recordings - len(symbolic), "no resized call is compiled"


def random_formula(draw, depth):
    if not depth:
        return draw.choice(["b", "n", "n", *map(str, (1, 2, 3, 4, 6, -1, -2, -4, 7))])
    left, right = (f"({random_formula(draw, draw.randrange(depth))})" for _ in range(2))
    if draw.random() < 0.5:
        divisor = draw.choice(["2", "3", "4", "8", "-2", "-3", "-4", "b", "-b", "(b + 1)"])
        return f"{left} {draw.choice(['//', '%'])} {divisor}"
    forms = ["{} + {}", "{} - {}", "{} * {}", "-{}", "max({}, {})", "min({}, {})", "abs({})"]
    return draw.choice(forms).format(left, right)


@pytest.mark.parametrize(
    "seed", range(*map(int, os.environ.get("SSMC_SIZE_ARITHMETIC", "0:4").split(":")))
)
def test_arithmetic_on_sizes_is_pythons(seed):
    draw = random.Random(seed)
    formulas = ["-(n // 2 // -4)", "(-2 - b) % -2", *(random_formula(draw, 4) for _ in range(3))]
    numbers = eval(f"lambda b, n: [{', '.join(formulas)}]")
    fast = ssmc.compile(lambda x: (x * 2, numbers(*x.shape)))
    for _ in range(24):
        batch, length = draw.randint(2, 6), draw.randint(2, 40)
        assert fast(torch.ones(batch, length))[1] == numbers(batch, length), formulas
    # A few random formulas have a new path at every size, or fix one.
    assert resized(fast) or seed >= 4
