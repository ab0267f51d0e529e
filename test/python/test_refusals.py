"""What cannot be compiled is refused at the user's line, with advice, and changes nothing."""

import dataclasses
import inspect
import random

import numpy as np
import pytest
import torch
from torch import nn

import ssmc


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


class Round(Reverse):
    @staticmethod
    def forward(ctx, x):
        return x.round()


reverse = Reverse.apply


def assert_refused(model, *args, line, says):
    with pytest.raises(ssmc.Error, match=says) as caught:
        ssmc.compile(model)(*args)
    assert_names_line(caught.value, line)


def assert_names_line(error, line):
    place, text, *_, note = str(error).splitlines()
    assert place.startswith(f"{__file__}:")
    assert line in text
    assert note.startswith("note: ")


@pytest.mark.parametrize(
    ("says", "model"),
    [
        ("on the host", lambda x: x * x.sum().item()),
        ("on the host", lambda x: x if x.sum() > 0 else -x),
        ("on the host", lambda x: x * x.tolist()[0]),
        ("on the host", lambda x: x * x.detach().numpy()[0]),
        ("on the host", lambda x: x * np.asarray(x.detach())[0]),
        ("on the host", lambda x: x * float(x[0])),
        ("on the host", lambda x: x[: x.argmax()]),
        ("on the host", lambda x: x * torch.equal(x, x + 1)),
        ("on the host", lambda x: x * torch.tensor([x[0], x[1], x[2]])),
        ("shape of masked_select", lambda x: x.masked_select(x > 0)),
        ("shape of index", lambda x: x[x > 0]),
        ("shape of nonzero", lambda x: x.nonzero()),
        ("autograd.Function", lambda x: Reverse.apply(x) * 2),
        ("autograd.Function", lambda x: reverse(x * 2)),
        ("autograd.grad", lambda x: torch.autograd.grad(x.sin().sum(), x, create_graph=True)),
        ("backward", lambda x: x.sum().backward()),
        ("register_hook", lambda x: (x * 2).register_hook(print)),
        (r"\.grad", lambda x: x.grad),
        ("detach_", lambda x: (x * 2).detach_()),
        ("requires_grad", lambda x: x.detach().requires_grad_()),
        ("random generator", lambda x: x * random.random()),
        ("random generator", lambda x: x * np.random.rand()),
        ("random generator", lambda x: (torch.manual_seed(5), x)[1]),
        ("torch.Generator", lambda x: x * torch.rand(3, generator=torch.Generator())),
        ("strides of 'x'", lambda x: x.requires_grad and torch.no_grad()(x.unsqueeze_)(0)),
        ("view of 'x'", lambda x: x.detach().view(torch.int32)),
    ],
)
def test_refused_at_its_line(says, model):
    line = inspect.getsource(model).strip()
    assert_refused(model, torch.randn(3, requires_grad=True), line=line, says=says)


def test_custom_function_with_ops():
    x = torch.randn(3, requires_grad=True)
    assert_refused(lambda x: Round.apply(x), x, line="x.round()", says="autograd.Function")


def test_a_caught_refusal_still_refuses():
    def model(x):
        try:
            return x * x.sum().item()
        except RuntimeError:
            return x

    assert_refused(model, torch.zeros(3), line=".item()", says="on the host")


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(3))
        self.register_buffer("state", torch.zeros(3))
        self.cursor, self.queue, self.cache, self.generator = 0, [], None, random.Random(1)

    def count(self, x):
        y = x * 2
        self.cursor += 1
        return y + self.cursor

    def enqueue(self, x):
        self.queue.append(x * 2)
        return x + 1

    def remember(self, x):
        self.cache = x * 2
        return x + 1

    def draw(self, x):
        return x * self.generator.random()

    def carry(self, x):
        self.state = self.state + x * self.gain
        return x + 1


@pytest.mark.parametrize(
    ("method", "line", "says"),
    [
        ("count", "self.cursor += 1", "changes 'cursor'"),
        ("enqueue", "self.queue.append", "changes 'queue'"),
        ("remember", "self.cache = x * 2", "changes 'cache'"),
        ("draw", "self.generator.random()", "random generator"),
        ("carry", "self.state = ", "'state' is assigned a tensor that requires a gradient"),
    ],
)
def test_python_state(method, line, says):
    model = Stateful()
    state = model.state
    assert_refused(getattr(model, method), torch.ones(3), line=line, says=says)
    assert (model.cursor, model.queue, model.cache) == (0, [], None)
    assert model.state is state
    assert model.generator.random() == random.Random(1).random()


def test_changed_argument_and_closure():
    calls = 0

    def counts(x):
        nonlocal calls
        calls += 1
        return x * calls

    def stores(x, state):
        state["h"] = x * 2
        return x

    x = torch.zeros(3)
    state = {"h": x}
    assert_refused(counts, x, line="calls += 1", says="changes 'calls'")
    assert_refused(stores, x, state, line='state["h"] = ', says="changes 'state.h'")
    assert calls == 0
    assert state["h"] is x


@dataclasses.dataclass
class Box:
    value: torch.Tensor


@pytest.mark.parametrize(
    ("model", "args", "says"),
    [
        (torch.sin, [torch.zeros(2, dtype=torch.complex64).conj()], "lazily conjugated"),
        (torch.sin, [torch.zeros(2, device="meta")], "is on meta"),
        (torch.sin, [torch.zeros(2).to_sparse()], "not a dense"),
        (lambda x: (x * 2).to("meta"), [torch.zeros(2)], "'output' is on meta"),
        (lambda x: Box(x * 2), [torch.zeros(2)], "'output' is a Box"),
    ],
)
def test_inputs_and_results(model, args, says):
    with pytest.raises(ssmc.Error, match=says):
        ssmc.compile(model)(*args)


def test_a_lazy_module_is_left_lazy():
    model = nn.LazyLinear(2)
    with pytest.raises(ssmc.Error, match="run a lazy module once"):
        ssmc.compile(model)(torch.zeros(2))
    assert model(torch.zeros(3)).shape == (2,)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_mixed_devices():
    with pytest.raises(ssmc.Error, match="one device"):
        ssmc.compile(nn.Linear(2, 2))(torch.zeros(2, device="cuda"))


def test_storage_offset_into_a_slice():
    def model(x):
        return x.as_strided((4,), (1,), 0) * 2

    assert_refused(model, torch.arange(8.0)[3:7], line="as_strided", says="storage offset")


def test_create_graph():
    x = torch.randn(3, requires_grad=True)
    y = ssmc.compile(torch.sin)(x).sum()
    with pytest.raises(ssmc.Error, match="create_graph") as caught:
        torch.autograd.grad(y, x, create_graph=True)
    assert_names_line(caught.value, "torch.autograd.grad(y, x")


def test_an_unknown_op_is_named():
    def model(x):
        return torch.linalg.matrix_exp(x)

    assert_refused(model, torch.eye(3), line="matrix_exp(x)", says="aten.linalg_matrix_exp")
