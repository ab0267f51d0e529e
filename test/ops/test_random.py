"""Random ops draw other numbers than eager's, so these tests compare distributions."""

import math

import pytest
import torch
from scipy import stats

import ssmc

COUNT = 20_000
# The Kolmogorov-Smirnov distance that a true sample exceeds once in a million times.
DISTANCE = math.sqrt(math.log(2e6) / (2 * COUNT))


def draws():
    like = torch.zeros(COUNT)
    pair = torch.randn(COUNT, dtype=torch.complex64)
    dropped, kept = torch.native_dropout(like + 3, 0.25, True)
    return {
        "rand": torch.rand(COUNT),
        "rand_like": torch.rand_like(like, dtype=torch.bfloat16),
        "uniform": like.clone().uniform_(-2, 3),
        "randn": torch.randn(COUNT),
        "randn_like": torch.randn_like(like, dtype=torch.float64),
        "normal": like.clone().normal_(5, 2),
        "normal_of_tensors": torch.normal(like - 1, like + 3),
        "real": pair.real * 1,
        "imaginary": pair.imag * 1,
        "bernoulli": like.clone().bernoulli_(0.3),
        "bernoulli_of_tensor": torch.bernoulli(like + 0.9),
        "randint": torch.randint(-2, 3, (COUNT,)),
        "randint_like": torch.randint_like(like, 5),
        "randperm": torch.randperm(COUNT),
        "multinomial": torch.multinomial(torch.tensor([1.0, 0.0, 3.0]), COUNT, replacement=True),
        "first of two": torch.multinomial(torch.tensor([1.0, 0.0, 3.0]).expand(COUNT, 3), 2)[:, 0],
        "kept": kept,
        "dropped": dropped,
    }


@pytest.fixture(scope="module")
def drawn():
    torch.manual_seed(0)
    return {name: tensor.double() for name, tensor in ssmc.compile(draws)().items()}


@pytest.mark.parametrize(
    ("name", "distribution"),
    [
        ("rand", stats.uniform()),
        ("rand_like", stats.uniform()),
        ("uniform", stats.uniform(-2, 5)),
        ("randn", stats.norm()),
        ("randn_like", stats.norm()),
        ("normal", stats.norm(5, 2)),
        ("normal_of_tensors", stats.norm(-1, 3)),
        ("real", stats.norm(0, 0.5**0.5)),
        ("imaginary", stats.norm(0, 0.5**0.5)),
    ],
)
def test_distribution(drawn, name, distribution):
    assert stats.kstest(drawn[name], distribution.cdf).statistic < DISTANCE


@pytest.mark.parametrize(
    ("name", "rate"), [("bernoulli", 0.3), ("bernoulli_of_tensor", 0.9), ("kept", 0.75)]
)
def test_rate(drawn, name, rate):
    assert drawn[name].unique().tolist() == [0, 1]
    assert abs(drawn[name].mean() - rate) < DISTANCE


def test_half_precision_draws_stay_below_one(drawn):
    assert drawn["rand_like"].max() < 1


def test_dropout_scales_what_it_keeps(drawn):
    assert torch.equal(drawn["dropped"], drawn["kept"] * 4)


def test_ops_draw_independently(drawn):
    rows = torch.stack([tensor for name, tensor in drawn.items() if name != "dropped"])
    assert (rows.corrcoef() - torch.eye(len(rows))).abs().max() < 5 / math.sqrt(COUNT)


@pytest.mark.parametrize(
    ("name", "chances"),
    [
        ("randint", dict.fromkeys(range(-2, 3), 0.2)),
        ("randint_like", dict.fromkeys(range(5), 0.2)),
        ("multinomial", {0: 0.25, 2: 0.75}),
        ("first of two", {0: 0.25, 2: 0.75}),
    ],
)
def test_whole_numbers(drawn, name, chances):
    numbers, counts = drawn[name].unique(return_counts=True)
    found = dict(zip(numbers.tolist(), (counts / COUNT).tolist(), strict=True))
    assert found == pytest.approx(chances, abs=DISTANCE)


def test_a_permutation(drawn):
    assert drawn["randperm"].sort().values.tolist() == list(range(COUNT))
    assert stats.spearmanr(drawn["randperm"], range(COUNT)).pvalue > 1e-6
