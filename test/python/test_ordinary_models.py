"""Common code that eager runs through fused kernels, custom ops or its own exceptions."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from comparing import assert_same, gradients, leaf, to_second_order
from torch import nn
from torch.nn import functional
from torch.nn.attention import bias
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import ssmc
from ssmc.recording.graph import Graph

pytestmark = pytest.mark.usefixtures("interpreter")

AT_THE_ENDS = torch.tensor([[0, 0, 0, 0], [0, 0, 1, 1]]).bool()
IN_THE_MIDDLE = torch.tensor([[0, 0, 0, 1], [0, 1, 0, 1]]).bool()


def encoder_layer():
    return nn.TransformerEncoderLayer(4, 2, 6, batch_first=True)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize(
    "options", [{}, {"norm": nn.Linear(4, 4), "mask_check": False}, {"enable_nested_tensor": False}]
)
def test_an_encoder_gives_eagers_values_at_padded_steps_too(options):
    @torch.no_grad()
    def scenario(call, _):
        x = torch.randn(2, 4, 4)
        return [call(x, src_key_padding_mask=mask) for mask in (AT_THE_ENDS, IN_THE_MIDDLE)]

    assert_same(nn.TransformerEncoder(encoder_layer(), 1, **options).eval(), scenario)


def test_the_fast_paths_of_a_layer_and_of_attention():
    class Both(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = encoder_layer()

        def forward(self, x, mask):
            attended = self.layer.self_attn(x, x, x, mask)
            return self.layer(x, src_key_padding_mask=mask), attended

    with torch.no_grad():
        assert_same(Both().eval(), lambda call, _: call(torch.randn(2, 4, 4), AT_THE_ENDS))


def test_attention_and_layers_as_atens_own_ops():
    aten, weights = torch.ops.aten, [leaf(8, 2), leaf(8, 2)]

    def model(x):
        y, total = aten._scaled_dot_product_flash_attention_for_cpu(x, x.cos(), x, is_causal=True)
        y = aten.scaled_dot_product_attention.default(x, x, y * total[..., None])[0]
        first = [y.new_zeros(1, 3, 2)] * 2
        return aten.lstm.input(y, first, weights, False, 1, 0.0, True, False, False)[0]

    assert_same(model, lambda call, _: (y := call(x := leaf(1, 2, 3, 2)), gradients(y, x)))


class Packed(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, lengths):
        self.layer.flatten_parameters()
        packed, last = self.layer.to(x.device)(pack_padded_sequence(x, lengths, False, False))
        return *pad_packed_sequence(packed, True, -1.0, 4), last, self.layer(x)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    "layer",
    [
        nn.LSTM(2, 3, 2, bias=False, bidirectional=True, proj_size=2),
        nn.RNN(2, 3, nonlinearity="relu", batch_first=True),
    ],
    ids=["lstm", "rnn"],
)
def test_recurrent_layers_on_packed_and_whole_sequences(layer):
    def scenario(call, model):
        x = leaf(3, 2, 2)
        results = call(x, torch.tensor([1, 3]))
        return results, gradients(results[0], [x, *model.parameters()])

    assert_same(Packed(layer), scenario)


def test_ops_for_which_a_gpu_would_choose_cudnn(emulated):
    def model(x):
        y = functional.instance_norm(x, weight=x[0, :, 0, 0], bias=x[0, :, 0, 1])
        return functional.grid_sample(y, x.tanh(), align_corners=True)

    assert_same(model, lambda call, _: call(torch.randn(1, 2, 2, 2)), emulated.compile)


def test_recording_leaves_other_threads_their_kernels(monkeypatch):
    def eager():
        q = torch.ones(1, 1, 2, 8, requires_grad=True)
        attended, (y, _) = functional.scaled_dot_product_attention(q, q, q), layer(q[0])
        return torch.backends.cudnn.enabled, attended.grad_fn.name(), y.grad_fn.name()

    def add_node(*args):
        with ThreadPoolExecutor(1) as other:
            seen.add(other.submit(eager).result())
        return original(*args)

    layer, seen, original = nn.LSTM(8, 2), set(), Graph.add_node
    monkeypatch.setattr(Graph, "add_node", add_node)
    ssmc.compile(lambda q: functional.scaled_dot_product_attention(q, q, q))(torch.ones(1, 1, 2, 8))
    assert seen == {eager()}


@torch.library.custom_op("ssmc_test::scaled", mutates_args=())
def scaled(x: torch.Tensor, others: list[torch.Tensor], *, gain: float = 2) -> torch.Tensor:
    return x.sin() * others[0] * gain


def keep_operands(ctx, inputs, keyword_only_inputs, output):
    ctx.save_for_backward(inputs[0])
    ctx.gain = keyword_only_inputs["gain"]


scaled.register_autograd(
    lambda ctx, g: (g * ctx.saved_tensors[0] * ctx.gain, [-g]), setup_context=keep_operands
)


@torch.library.custom_op("ssmc_test::accumulate", mutates_args=["total"])
def accumulate(total: torch.Tensor, x: torch.Tensor) -> None:
    total.add_(x)


@torch.library.custom_op("ssmc_test::on_the_host", mutates_args=())
def on_the_host(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(np.sort(x.numpy(force=True)))


def test_a_custom_op_keeps_its_backward():
    def scenario(call, _):
        x, y = leaf(3), leaf(3)
        return to_second_order(call(x, y), [x, y])

    assert_same(lambda x, y: scaled(x, [y]) * torch.ops.ssmc_test.scaled(y, [x], gain=3), scenario)


def test_custom_ops_without_a_backward():
    def model(total, x):
        accumulate(total, x)
        return on_the_host(x) * total

    def scenario(call, _):
        total = torch.zeros(3)
        return [call(total, torch.randn(3)) for _ in range(2)], total

    assert_same(model, scenario)
    with pytest.raises(ssmc.Error, match="register_autograd"):
        ssmc.compile(lambda x: on_the_host(x))(leaf(3))


class Moving(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(3)

    def forward(self, x):
        return self.norm.to(x.device).to(x).float()(x)


def test_moving_a_module_to_where_it_is():
    def scenario(call, model):
        for _ in range(2):
            call(torch.randn(4, 3)).square().sum().backward()
        return model.state_dict(), model.norm.weight.grad

    assert_same(Moving(), scenario)


def test_converting_a_module_is_refused():
    layer = nn.Linear(2, 2)
    with pytest.raises(ssmc.Error, match=r"converts.*\n.*layer\.double"):
        ssmc.compile(lambda x: layer.double()(x))(torch.ones(2).double())
    assert layer.weight.dtype == torch.float32


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x.softmax(2),
        lambda x: x.log_softmax(-3),
        lambda x: x.sum((0, 0)),
        lambda x: x.cumsum(2),
        lambda x: x.sort(2),
        lambda x: x.flip(2),
        lambda x: x.topk(9),
        lambda x: x.view(4, -1),
        lambda x: x @ x,
        lambda x: x @ x.T.double(),
        lambda x: x + x.T,
        lambda x: x[0].clone().add_(x),
        lambda x: x[0].clone().copy_(x),
        lambda x: x[:, :0].amax(1),
        lambda x: torch.cat([x, x[0, 0]]),
        lambda x: torch.stack([x, x], 3),
        lambda x: x.index_select(0, x.long()),
        lambda x: x.index_add(0, x[0].long(), x),
        lambda x: x.index_put((x[0].long(),), x),
        lambda x: functional.conv1d(x, x[None, :1]),
        lambda x: functional.linear(x, x, x[0]),
        lambda x: functional.embedding(x.long(), x[0]),
        lambda x: functional.layer_norm(x, (2,)),
    ],
)
def test_a_model_catches_what_eager_raises(mistake, capfd):
    def model(x):
        try:
            mistake(x)
        except Exception as error:
            return x, type(error).__name__
        raise AssertionError("nothing was raised")

    x = torch.zeros(2, 3)
    assert ssmc.compile(model)(x)[1] == model(x)[1]
    assert not capfd.readouterr().err


@pytest.mark.parametrize("make", ["causal_upper_left", "causal_lower_right"])
def test_a_causal_bias(make, interpreter):
    held, q, k = getattr(bias, make)(2, 3), torch.randn(1, 1, 2, 4), torch.randn(1, 1, 3, 4)

    def model(q, k):
        attend, made = nn.functional.scaled_dot_product_attention, getattr(bias, make)(2, 3)
        return attend(q, k, k, made), attend(q, k, k, attn_mask=held, scale=2.0)

    torch.testing.assert_close(ssmc.compile(model)(q, k), model(q, k))
    with pytest.raises(ssmc.Error, match=r"subclass of Tensor\n.*CausalBias"):
        ssmc.compile(lambda _: bias.CausalBias(held.variant, 2, 3))(q)


@pytest.mark.parametrize("fullgraph", [True, False])
def test_parts_that_torch_compile_has_wrapped(fullgraph, interpreter):
    def backend(*_):
        raise AssertionError("Dynamo has traced the recording")

    layer, x = nn.Linear(2, 2), torch.randn(2)
    parts = [
        torch.compile(part, fullgraph=fullgraph, backend=backend)
        for part in (layer, lambda x: x.sin())
    ]
    fast = ssmc.compile(lambda x: parts[1](parts[0](x)))
    torch.testing.assert_close(fast(x), layer(x).sin())
