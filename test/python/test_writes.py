"""Writes through aliases, and what live tapes keep when compiled calls overwrite it."""

import weakref

import pytest
import torch
import torch.nn.functional as F
from backends import plans
from comparing import assert_same, gradients, leaf, to_second_order
from models.interpreted import interpreted
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import ssmc

pytestmark = pytest.mark.usefixtures("interpreter")

WRITES = {
    "one overlapping window": lambda y, x: y.unfold(1, 3, 1)[:, 1].mul_(x[:, :3]),
    "separate windows": lambda y, x: y.unfold(1, 2, 2).sin_(),
    "as_strided": lambda y, x: y.as_strided((2, 2), (5, 2), 1).copy_(x[:2, :2]),
    "as_strided past a slice": lambda y, x: y[1].as_strided((3,), (2,)).data.add_(1),
    "diagonal": lambda y, x: y.diagonal(1).mul_(x[0, :3]),
    "a row of an expansion": lambda y, x: y.expand(2, 3, 4)[1].add_(x),
    "imag of a conjugate": lambda y, x: torch.view_as_complex(y.view(6, 2)).conj().imag.exp_(),
    "index_put": lambda y, x: y.index_put_((torch.tensor([2, 0]), torch.tensor([1, -1])), x[0, :2]),
    "fill_diagonal": lambda y, x: y.fill_diagonal_(2.0),
    "masked_scatter": lambda y, x: y.masked_scatter_(x > 0, x.cos()),
    "transpose_": lambda y, x: y.t_().mul_(x.t()).t_().unsqueeze_(0).squeeze_(),
    "foreach": lambda y, x: torch._foreach_lerp_(
        [y.data[0], y.data[1]], [x.data[1], x.data[2]], 0.25
    ),
    "complex dtype": lambda y, x: y.data.view(torch.complex64).mul_(1j),
    "out": lambda y, x: torch.cumsum(x.detach(), 0, out=y.data),
    "out that starts empty": lambda y, x: y.mul_(torch.exp(x.detach(), out=x.new_empty(0))),
}


@pytest.mark.parametrize("write", WRITES)
def test_a_write_through_a_view(write):
    def model(y, x):
        before = y.sin()
        WRITES[write](y, x)
        return before * y

    def scenario(call, _):
        x = leaf(3, 4)
        y = x * 2
        return to_second_order(call(y, x) + y, [x])

    assert_same(model, scenario)


@pytest.mark.parametrize(
    "views",
    [
        lambda h: (h, h[1:].t()),
        lambda h: (h[:2], h[1:]),
        lambda h: (h[:, ::2], h.detach()[0]),
        lambda h: (h[0], h[0].expand(2, 4)),
        lambda h: (torch.view_as_complex(h.view(6, 2)).conj(), h.detach()),
    ],
)
def test_a_write_to_one_of_two_overlapping_arguments(views):
    def model(a, b, x):
        before = b.sin()
        a.mul_(x[0, 0])
        return before * b

    def scenario(call, _):
        x = leaf(3, 4)
        h = x * 2
        y = call(*views(h), x)
        return h, y, gradients(y.sum() + h, x)

    assert_same(model, scenario)


@pytest.mark.parametrize("view", [torch.conj, lambda z: z.conj().imag])
def test_a_lazily_conjugated_or_negated_argument(view):
    def scenario(call, _):
        z = leaf(3, dtype=torch.complex64)
        h = z * 2
        y, part = call(view(h))
        return y, part, h, gradients(y + h, z)

    assert_same(lambda v: (v.mul_(v.cos()).exp(), v[1:]), scenario)


def test_an_argument_whose_shape_changes_in_place():
    def scenario(call, _):
        x = leaf(3, 4)
        h = x * 2
        y = call(h)
        return y, h, gradients(y * h, x)

    assert_same(lambda h: h.sin().t() + h.t_().unsqueeze_(0), scenario)


def test_results_that_are_views_of_each_other_stay_so():
    def model(x):
        y = x.sin()
        return y[1:], y[:2], y.detach().t()

    def scenario(call, _):
        x = leaf(3, 4)
        low, high, alias = call(x)
        low.mul_(2)
        return high, alias, gradients(high, x)

    assert_same(model, scenario)


class Bank(nn.Module):
    def __init__(self, rows):
        super().__init__()
        self.register_buffer("bank", torch.randn(rows, 16) / 4)
        self.register_buffer("cursor", torch.tensor(rows - 3))

    def forward(self, x, how="put"):
        scores = (x @ self.bank.t()).tanh().sum(1)
        slots = (self.cursor + torch.arange(len(x))) % len(self.bank)
        if how == "put":
            self.bank[slots] = x.detach()
        elif how == "add":
            self.bank.index_add_(0, slots // 2, x.detach())
        elif how == "slices":
            self.bank[:2] = x.detach()
            self.bank.data[1:4:2].mul_(2)
        elif how == "whole":
            self.bank.mul_(0.5)
        self.cursor += len(x)
        return scores


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(
    "calls", [["none", "whole"], ["put", "put", "add"], ["slices", "whole", "put"]], ids="-".join
)
def test_later_calls_keep_what_earlier_tapes_need(calls, order):
    def scenario(call, model):
        x = leaf(2, 16, dtype=torch.float64)
        y = torch.cat([call(x * (1 + i), how) for i, how in enumerate(calls)])
        found = to_second_order(y, [x]) if order == 2 else gradients(y, x)
        return found, model.state_dict()

    assert_same(Bank(1024).double(), scenario)


@pytest.mark.parametrize("how", ["put", "add", "slices"])
def test_a_few_rows_cost_no_copy_of_a_large_buffer(how):
    model = Bank(1024)
    fast = ssmc.compile(model)
    y = fast(leaf(2, 16), how)
    (plan,) = plans(fast)
    assert [a.role for a in plan.forward if a.name == "bank"] == ["input", "patch", "positions"]
    assert (
        plan.description["tape_bytes"] + plan.description["forward"]["scratch_bytes"]
        < 1024 * 16 * 2
    )
    kept = y.grad_fn.call.inputs._kept["bank"]
    assert kept.copy is None
    patches, latest = kept.later_patches()
    assert latest.copy is None
    assert 0 < sum(values.numel() for _, _, values in patches) <= 4 * 16


def test_filling_a_tensor_slice_by_slice_moves_it_once():
    def model(x):
        y = torch.zeros_like(x)
        for step in range(len(x)):
            y[step] = x[step].sin()
        return y

    fast, x = ssmc.compile(model), torch.randn(30, 100)
    assert_close(fast(x), x.sin())
    launches = plans(fast)[0].description["forward"]["launches"]
    assert sum(launch["bytes_moved"] for launch in launches) == 2 * x.nbytes


def test_nothing_is_kept_after_backward_or_for_a_dropped_result():
    fast, x = ssmc.compile(Bank(8)), leaf(2, 16)
    y = fast(x)
    y.sum().backward()
    assert not y.grad_fn.call.inputs._kept
    dropped = fast(x)
    keeper = weakref.ref(dropped.grad_fn.call.inputs)
    del dropped
    assert keeper() is None


def test_a_write_from_outside_raises_even_before_a_compiled_one():
    model, x = Bank(8), leaf(2, 16)
    fast = ssmc.compile(model)
    y = fast(x, "none")
    model.bank.add_(1)
    fast(x, "whole")
    with pytest.raises(RuntimeError, match=r"'bank'.*modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize("how", ["put", "whole"])
def test_a_checkpoint_around_a_model_with_state(how):
    model, x = Bank(1024), leaf(2, 16)
    expected = gradients((x @ model.bank.clone().t()).tanh().sum(1), x)
    y = checkpoint(ssmc.compile(model), x, how, use_reentrant=False)
    assert_close(gradients(y, x), expected)


def test_ops_that_write_on_the_side():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.rows, self.norm = (
                nn.Embedding(5, 4, max_norm=1.0),
                nn.BatchNorm1d(4, momentum=None),
            )
            self.linear = nn.utils.spectral_norm(nn.Linear(4, 4))

        def forward(self, index):
            return self.linear(
                self.norm(
                    self.rows(index) * F.linear(self.rows.weight, self.linear.weight_orig)[:4]
                )
            )

    def scenario(call, model):
        y = call(torch.tensor([0, 3, 3, 1])) * call(torch.tensor([2, 3, 0, 0]))
        return y, gradients(y, list(model.parameters())), model.state_dict()

    assert_same(Model(), scenario)


@pytest.mark.parametrize("part", [slice(0, 4), slice(1, 5)], ids=["whole", "part"])
def test_a_result_shares_the_new_memory_of_rebound_state(part):
    state = torch.nn.Parameter(torch.zeros(4))

    def model(x):
        fresh = x[: part.stop] * 2
        state.data = fresh[part]
        return state[1:3], fresh.detach()[2]

    with interpreted():
        view, element = ssmc.compile(model)(torch.ones(5))
    state.data.fill_(7)
    assert (view.tolist(), element.item()) == ([7, 7], 7)
