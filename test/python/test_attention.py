"""scaled_dot_product_attention: its forms, its kernels on each target, and its memory."""

import re

import pytest
import torch
from backends import CPU
from comparing import assert_same, gradients, leaf, to_second_order
from torch import nn
from torch.nn.functional import scaled_dot_product_attention as attend

import ssmc


def window(length, reach, device=None):
    places = torch.arange(length, device=device)
    distance = places[:, None] - places
    return (distance >= 0) & (distance < reach)


def padding(q):
    """The first sequence has no key at all."""
    return torch.arange(7) < 4 * torch.arange(len(q)).view(-1, 1, 1, 1)


FORMS = {
    "plain": lambda q, k, v: attend(q, k, v, scale=0.3),
    "causal": lambda q, k, v: attend(q, k, v, is_causal=True),
    "causal, more keys": lambda q, k, v: attend(q[:, :, :4], k, v, is_causal=True),
    "causal, fewer keys": lambda q, k, v: attend(q, k[:, :, :3], v[:, :, :3], is_causal=True),
    "one query": lambda q, k, v: attend(q[:, :, :1], k[:, :2], v[:, :2], enable_gqa=True),
    "one key": lambda q, k, v: attend(q, k[:, :, :1], v[:, :, :1]),
    "window": lambda q, k, v: attend(q, k, v, window(7, 3)),
    "padding": lambda q, k, v: attend(q, k, v, padding(q)),
    "masked queries": lambda q, k, v: attend(q, k, v, padding(q).mT),
    "lowest float": lambda q, k, v: attend(q, k, v, ~window(7, 3) * torch.finfo().min),
    "learned bias": lambda q, k, v: attend(q, k, v, (q[0, :, :, :1] * k[1, :, None, :, 0])[None]),
    "grouped": lambda q, k, v: attend(q, k[:, :2], v[:, 2:], is_causal=True, enable_gqa=True),
    "unequal groups": lambda q, k, v: attend(q, k[:, :1], v[:, 2:], enable_gqa=True),
    "shared keys": lambda q, k, v: attend(q, k[0, 0], v[:1]),
    "shared queries": lambda q, k, v: attend(q[:1], k, v),
    "narrow values": lambda q, k, v: attend(q, k, v[..., :2]),
    "no heads": lambda q, k, v: attend(q[0, 0], k[0, 0], v[0, 0], window(7, 2)),
    "five axes": lambda q, k, v: attend(
        *(x.unflatten(1, (2, 2)) for x in (q, k, v)), padding(q)[:, None]
    ),
    "transposed keys": lambda q, k, v: attend(q, k.mT.contiguous().mT, v),
    "under vmap": lambda q, k, v: torch.vmap(lambda x: attend(x, k, v, padding(q)))(
        torch.stack([q, -q])
    ),
    "in a loop": lambda q, k, v: torch.stack(
        [q := attend(q, k, v, is_causal=True) + q for _ in range(40)]
    ).tanh(),
}


def operands(**options):
    return [leaf(2, 7, 4, 5, **options).transpose(1, 2) for _ in range(3)]


@pytest.mark.parametrize("name", FORMS)
def test_forms(interpreter, name):
    def scenario(call, _):
        inputs = operands(dtype=torch.float32 if name == "lowest float" else torch.float64)
        y = call(*inputs)
        return y, y.squeeze().stride(), gradients(y, inputs)

    assert_same(FORMS[name], scenario)


@pytest.mark.parametrize("name", ["causal, fewer keys", "padding", "grouped"])
def test_second_derivative(interpreter, name):
    """Of eager's kernels, only the math backend has one."""

    def scenario(call, _):
        inputs = operands(dtype=torch.float64)
        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
            return to_second_order(call(*inputs), inputs)

    assert_same(FORMS[name], scenario)


class Layers(nn.Module):
    def __init__(self, reach=20, depth=2):
        super().__init__()
        self.reach, self.projections = reach, nn.ModuleList(nn.Linear(32, 64) for _ in range(depth))

    def forward(self, x):
        mask = window(x.shape[1], self.reach, x.device)
        for number, project in enumerate(self.projections):
            q, k, v = project(x).unflatten(2, (4, 16)).transpose(1, 2).split([2, 1, 1], 1)
            options = {"attn_mask": mask} if number % 2 else {"is_causal": True}
            x = x + attend(q, k, v, enable_gqa=True, **options).transpose(1, 2).flatten(2)
        return x


@pytest.mark.slow(autocast=[torch.bfloat16])
@pytest.mark.parametrize("autocast", [None, torch.bfloat16])
def test_compiled(backend, autocast):
    backend.assert_precise(Layers(), torch.randn(2, 70, 32), autocast=autocast)


def test_backward_repeats_the_mask_of_dropout(backend):
    """With the identity for values, the result is the weights that were kept."""
    q, k = (leaf(1, 2, 40, 8, device=backend.device) for _ in range(2))
    v = torch.eye(40, device=backend.device).expand(1, 2, 40, 40).clone().requires_grad_()
    fast = backend.compile(lambda q, k, v: attend(q, k, v, dropout_p=0.25))
    y = fast(q, k, v)
    kept = y.detach() != 0
    assert 0.7 < kept.float().mean() < 0.8
    assert not torch.equal(kept[0, 0], kept[0, 1])
    assert not torch.equal(kept, fast(q, k, v) != 0)
    expected = ((q @ k.mT / 8**0.5).softmax(-1) * kept / 0.75) @ v
    torch.testing.assert_close(
        (y, gradients(y, [q, k, v])), (expected, gradients(expected, [q, k, v]))
    )


def memory(model, length):
    report = ssmc.explain(model, (torch.randn(1, length, 32),))
    units = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
    sizes = re.findall(r"([\d.]+) (B|KiB|MiB|GiB)", report[report.index("Memory") :])
    return sum(float(number) * units[unit] for number, unit in sizes)


def mistral():
    from models.recurrent import Hidden

    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "attention_dropout": 0.1}
    return Hidden("Mistral", 32, 2, intermediate_size=32, sliding_window=64, **heads)


@pytest.mark.parametrize("make", [lambda: Layers(depth=4), mistral], ids=["window", "mistral"])
def test_memory_is_linear_in_the_length(make):
    model = make()
    assert memory(model, 16384) < 16.5 * memory(model, 1024)


def test_one_plan_serves_every_size(unoptimised):
    model = Layers(reach=5)
    fast = CPU.compile(model)
    for batch, length in [(2, 10), (3, 13), (4, 11), (5, 7), (2, 20), (6, 9)]:
        x = leaf(batch, length, 32)
        ours, theirs = fast(x), model(x)
        torch.testing.assert_close((ours, gradients(ours, x)), (theirs, gradients(theirs, x)))
    assert ssmc.stats(fast).compilations == 3
