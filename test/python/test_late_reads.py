"""What a custom backward reads, and hooks for saved tensors: eager's gradient, or an error."""

import random
from types import SimpleNamespace

import pytest
import torch
from comparing import leaf
from torch import nn
from torch.autograd.graph import save_on_cpu, saved_tensors_hooks

import ssmc

CHANGED = r"which has since changed\n.*(ctx.factor|lambda)"


class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x * 1

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.factor(), None


class Model(nn.Module):
    def __init__(self, is_buffer=False, before=lambda _: None, after=lambda _: None):
        super().__init__()
        self.before, self.after = before, after
        self.scale = nn.Buffer(torch.tensor(2.0)) if is_buffer else torch.tensor(2.0)

    def forward(self, x):
        self.before(self)
        y = Scaled.apply(x, lambda: self.scale)
        self.after(self)
        return y.sum()


CHANGES = {
    "assigned": lambda model: setattr(model, "scale", model.scale + 1),
    "written": lambda model: model.scale.add_(1),
    "written through data": lambda model: model.scale.data.add_(1),
    "given new data": lambda model: setattr(model.scale, "data", model.scale + 1),
}


@pytest.mark.parametrize("is_buffer", [False, True])
@pytest.mark.parametrize("how", CHANGES)
def test_a_tensor_may_change_only_before_the_function_is_applied(interpreter, how, is_buffer):
    change, x = CHANGES[how], leaf(1)
    model = Model(is_buffer, before=change)
    fast = ssmc.compile(model)
    assert [torch.autograd.grad(fast(x), x)[0].item() for _ in range(2)] == [3, 4]
    loss = fast(x)
    change(model)
    with pytest.raises(ssmc.Error, match=CHANGED):
        loss.backward()
    with pytest.raises(ssmc.Error, match=CHANGED):
        ssmc.compile(Model(is_buffer, after=change))(x)


@pytest.mark.parametrize("read", [lambda box: box.scale, lambda box: box.table.get("scale")])
def test_an_object_of_the_calls_own_may_not_change_either(interpreter, read):
    def model(x):
        box = SimpleNamespace(scale=1.0, table={"scale": 1.0})
        y = Scaled.apply(x, lambda: read(box))
        box.scale = box.table["scale"] = 2.0
        return y

    with pytest.raises(ssmc.Error, match=CHANGED):
        ssmc.compile(model)(leaf(1))


def test_a_result_that_backward_reads(interpreter):
    def model(x):
        scales = x.detach().exp()
        first = scales[0]
        y = Scaled.apply(x, lambda: first)
        scales[1] = 0
        return y.sum(), scales

    fast, x = ssmc.compile(model), leaf(2)
    loss, scales = fast(x)
    (gradient,) = torch.autograd.grad(loss, x, retain_graph=True)
    torch.testing.assert_close(gradient, x[0].exp().expand(2))
    scales.zero_()
    with pytest.raises(ssmc.Error, match=CHANGED):
        loss.backward()


def test_a_backward_may_not_read_the_grad_mode_or_draw_on_the_host(interpreter):
    with pytest.raises(ssmc.Error, match=r"reads the grad mode.*\n.*ctx.factor"):
        ssmc.compile(lambda x: Scaled.apply(x, torch.is_grad_enabled))(leaf(1))
    with pytest.raises(ssmc.Error, match=r"draws from a random.*\n.*ctx.factor"):
        ssmc.compile(lambda x: Scaled.apply(x, random.random))(leaf(1))


def test_hooks_for_saved_tensors_inside_a_model(interpreter):
    def rounded(x):
        with saved_tensors_hooks(torch.round, lambda tensor: tensor):
            return x.tanh()

    def offloaded(x):
        with save_on_cpu():
            return x.tanh().sum()

    x = leaf(3)
    with pytest.raises(ssmc.Error, match=r"own saved_tensors_hooks.*\n.*torch.round"):
        ssmc.compile(rounded)(x)
    torch.testing.assert_close(ssmc.compile(rounded)(x.detach()), x.tanh())
    (gradient,) = torch.autograd.grad(ssmc.compile(offloaded)(x), x)
    torch.testing.assert_close(gradient, 1 - x.tanh().square())


def large_ones_rounded(tensor):
    is_large = tensor.is_floating_point() and tensor.numel() > 1000
    return tensor.bfloat16().to(tensor.dtype) if is_large else tensor


@pytest.mark.parametrize(
    "pack", [torch.clone, torch.Tensor.half, torch.zeros_like, large_ones_rounded]
)
def test_a_hook_around_a_call_must_give_back_what_it_gets(pack):
    def model(x):
        return (x @ x.T).sin().sum()

    x = leaf(32, 3)
    with saved_tensors_hooks(pack, lambda tensor: tensor):
        loss = ssmc.compile(model)(x)
    if pack is torch.clone:
        torch.testing.assert_close(torch.autograd.grad(loss, x), torch.autograd.grad(model(x), x))
    else:
        with pytest.raises(ssmc.Error, match=r"come back changed.*\n.*ssmc.compile"):
            loss.backward()
