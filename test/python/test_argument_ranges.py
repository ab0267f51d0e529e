"""Numbers at and beyond the ends of what an op takes give eager's result, or an error as there."""

import pytest
import torch
import torch.nn.functional as F

import ssmc

pytestmark = pytest.mark.usefixtures("interpreter")

BYTES, FLOATS = torch.tensor([1, 200, 2], dtype=torch.uint8), torch.tensor([0.5, 1.5, -2])
ENDS_IN_NANS = torch.tensor([-torch.inf, -1, 0, 0, 0, 1, 1, torch.inf, *[torch.nan] * 3])


def outcome(call):
    try:
        return call(BYTES, FLOATS)
    except RuntimeError:
        return None


@pytest.mark.parametrize(
    "model",
    [
        lambda u, x: (u.clamp(0, 256), u.clamp(min=-1), u.int().clamp_max_(2**40)),
        lambda u, x: torch.searchsorted(ENDS_IN_NANS, x / (x > 1), right=True),
        lambda u, x: torch.searchsorted(ENDS_IN_NANS, x.round()),
        lambda u, x: (F.hardtanh(u, 0, 256), torch.fmin(x, x.log()), torch.fmax(x.log(), x)),
        lambda u, x: (u + 300, x.half() * 1e5),
    ],
)
def test_as_in_eager(model):
    torch.testing.assert_close(outcome(ssmc.compile(model)), outcome(model))


@pytest.mark.parametrize(
    "model",
    [
        lambda u, x: x.half().masked_fill(u > 1, -1e9),
        lambda u, x: torch.where(u > 1, u, 300),
        lambda u, x: F.pad(u, (1, 1), value=300),
        lambda u, x: x.clone().uniform_(2, 1),
        lambda u, x: torch.normal(x, x),
        lambda u, x: F.embedding_bag(u.long() % 3, x[:, None], u.long() % 3),
    ],
)
def test_raises_as_eager_does(model):
    assert outcome(model) is None
    assert outcome(ssmc.compile(model)) is None
