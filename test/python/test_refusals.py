"""What cannot be compiled is refused at the user's line, with advice, and changes nothing."""

import functools
import inspect

import pytest
import torch
from torch import nn

import ssmc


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
        ("memory directly", lambda x: x * x.data_ptr()),
        ("shape of linalg_lstsq.*(?s:.*)ssmc.eager", lambda x: torch.linalg.lstsq(x[None], x[:1])),
        ("cannot compile aten.special_zeta(?s:.*)ssmc.eager", lambda x: torch.special.zeta(2, x)),
        ("elements that share memory", lambda x: (x * 2).unfold(0, 2, 1).add_(1)),
        ("no gradient", lambda x: torch.linalg.eig(x.outer(x))),
        ("no dtype torch.float8_e5m2", lambda x: x.to(torch.float8_e5m2)),
        ("assign to .data", lambda x: torch.zeros(1).set_(x.detach())),
        ("backward", lambda x: x.sum().backward()),
        (r"\.grad", lambda x: x.grad),
        ("strides of 'x'", lambda x: x.requires_grad and torch.no_grad()(x.unsqueeze_)(0)),
        ("view of 'x' with another dtype", lambda x: x.detach().view(torch.int32)),
    ],
)
def test_refused_at_its_line(says, model):
    line = inspect.getsource(model).strip()
    assert_refused(model, torch.randn(3, requires_grad=True), line=line, says=says)


def test_a_caught_refusal_still_refuses():
    def model(x):
        try:
            return x * x.data_ptr()
        except RuntimeError:
            return x

    assert_refused(model, torch.zeros(3), line=".data_ptr()", says="memory directly")


def test_a_parameter_that_is_made_in_forward():
    class Late(nn.Module):
        def forward(self, x):
            self.gain = nn.Parameter(torch.ones_like(x))
            return x * self.gain

    model = Late()
    with pytest.raises(ssmc.Error, match="call the model once before"):
        ssmc.compile(model)(torch.ones(3))
    assert not hasattr(model, "gain")


def test_a_write_that_autograd_forbids_changes_nothing():
    def model(state, part):
        state.add_(1)
        part.mul_(2)

    state, leaf = torch.zeros(2), torch.ones(3, requires_grad=True)
    assert_refused(model, state, leaf[1:], line="part.mul_(2)", says="view of a leaf")
    assert state.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("model", "args", "says"),
    [
        (torch.sin, [torch.zeros(2, device="meta")], "is on meta"),
        (torch.sin, [torch.zeros(2).to_sparse()], "not a dense"),
        (lambda x: (x * 2).to("meta"), [torch.zeros(2)], "'output' is on meta"),
        (lambda x: (x * 2).mul, [torch.zeros(2)], "'output' is a builtin"),
        (lambda x: functools.partial(torch.mul, x * 2), [torch.zeros(2)], "'output' is a partial"),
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


@pytest.mark.gpu
@pytest.mark.parametrize("layer", [nn.Linear(2, 2), nn.Conv1d(2, 2, 1)], ids=["linear", "conv"])
def test_mixed_devices(layer):
    with pytest.raises(ssmc.Error, match="one device"):
        ssmc.compile(layer)(torch.zeros(2, 2, device="cuda"))


def test_storage_offset_into_a_slice():
    def model(x):
        return x.as_strided((4,), (1,), 0) * 2

    assert_refused(model, torch.arange(8.0)[3:7], line="as_strided", says="storage offset")


def test_forward_mode_is_not_dropped_silently():
    fast, x = ssmc.compile(torch.sin), torch.ones(3)
    fast(x)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(ssmc.Error, match="forward-mode"):
        fast(torch.autograd.forward_ad.make_dual(x, x))


def test_an_unknown_op_is_named():
    def model(x):
        return torch.linalg.svdvals(x)

    assert_refused(model, torch.eye(3), line="svdvals(x)", says="aten._linalg_svd")
