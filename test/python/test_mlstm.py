"""ssmc.nn.functional, against recurrences written out step by step."""

import math

import pytest
import torch
import torch.nn.functional as F
from backends import CPU, plans
from mlstm_kernels.torch.backend_module import mLSTMBackend, mLSTMBackendConfig
from models.interpreted import interpreted
from models.precision import relative_error
from torch import nn

import ssmc
from ssmc.nn.functional import diagonal_ssm, long_conv, mlstm


def recurrence(q, k, v, i, f, state, input_gate="exp", normalize=True, eps=1e-6):
    (c, n, m), outputs = state, []
    for t in range(q.shape[2]):
        kept, given = F.logsigmoid(f[..., t, None]) + m, i[..., t, None]
        if input_gate == "sigmoid":
            given, m = F.logsigmoid(given), torch.zeros_like(m)
        else:
            m = torch.maximum(kept, given)
        key, query = (given - m).exp() * k[:, :, t], q[:, :, t] / math.sqrt(q.shape[3])
        c = (kept - m).exp()[..., None] * c + key[..., None] * v[:, :, t, None]
        n = (kept - m).exp() * n + key
        floor = (-m).clamp(max=700).exp()
        divisor = torch.maximum((query * n).sum(-1, keepdim=True).abs(), floor) + eps
        outputs.append((query[..., None] * c).sum(-2) / (divisor if normalize else 1))
    return torch.stack(outputs, 2), (c, n, m)


def operands(length, dk=4, dv=5, batch=2, heads=3, dtype=torch.float64):
    sizes = [(length, dk), (length, dk), (length, dv), (length,), (length,), (dk, dv), (dk,), (1,)]
    made = [torch.randn(batch, heads, *size, dtype=dtype) for size in sizes]
    made[4] += 3
    return made


def flat(function, **options):
    def call(*x):
        h, state = function(*x[:5], x[5:], **options)
        return h, *state

    return call


def observed(call, inputs, order=1):
    inputs = [x.detach().requires_grad_() for x in inputs]
    found = results = call(*inputs)
    for left in reversed(range(order)):
        loss = sum((y * torch.arange(y.numel()).view(y.shape).cos()).sum() for y in results)
        results = torch.autograd.grad(loss, inputs, create_graph=left > 0, materialize_grads=True)
        found = (*found, *results)
    return found


def assert_exact(inputs, order=1, fuse=True, tolerance=1e-9, **options):
    fast = ssmc.compile(flat(mlstm, **options), fuse=fuse)
    expected = observed(flat(recurrence, **options), inputs, order)
    torch.testing.assert_close(
        observed(fast, inputs, order), expected, rtol=tolerance, atol=tolerance
    )
    return fast


def launches(fast, entry="forward"):
    return plans(fast)[-1].description[entry]["launches"]


VARIANTS = [
    {},
    {"eps": 0.3},
    {"input_gate": "sigmoid"},
    {"input_gate": "sigmoid", "normalize": False},
]


@pytest.mark.parametrize("options", VARIANTS, ids=str)
@pytest.mark.parametrize("length", [1, 2, 64, 71])
def test_the_meaning_and_the_plain_form(length, options, interpreter):
    assert_exact(operands(length), order=2 if length < 64 else 1, **options)


@pytest.mark.parametrize("length", [2, 33, 64, 131])
def test_the_chunkwise_kernels(length):
    for options in VARIANTS[1:3] if length == 131 else VARIANTS[:1]:
        fast = assert_exact(operands(length, 20, 70), **options)
    assert [step["algorithm"] for step in launches(fast, "backward")].count("mlstm_read") == 3


@pytest.mark.parametrize("length", [1, 100])
def test_extreme_gates(length):
    inputs = operands(length, 20, 70)
    for gate in inputs[3:5]:
        gate.copy_(torch.tensor([-math.inf, -2000, -90, 0, 90, 2000])[torch.randint(6, gate.shape)])
        gate += torch.randn_like(gate)
    inputs[3][..., 0] = 1  # Something must be left in the state, or the recurrence has no meaning.
    inputs[4].masked_fill_(inputs[3].isinf(), 5)
    inputs[7][0] = -math.inf
    assert_exact(inputs, tolerance=1e-6)


@pytest.mark.parametrize("size", [1e7, 1e30])
@pytest.mark.parametrize("shut", [-math.inf, -3e38])
def test_a_shut_forget_gate_resets_any_state(size, shut):
    inputs = operands(100, 20, 70)
    inputs[3][..., 5], inputs[4][..., 40] = size, shut
    results = [call(*inputs) for call in (ssmc.compile(flat(mlstm)), flat(recurrence))]
    torch.testing.assert_close(*results)


def test_a_gate_that_is_nearly_shut_keeps_a_state_that_is_larger_still(backend):
    inputs = [x.to(backend.device) for x in operands(600, batch=1)]
    inputs[3][..., 5], inputs[4][..., 40], inputs[4][..., 300] = 1e7, -2e6, -math.inf
    results = [call(*inputs) for call in (backend.compile(flat(mlstm)), flat(recurrence))]
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("size", [30, 1e3])
def test_the_gradient_of_large_forget_gates(size):
    inputs = operands(200, 20, 40, dtype=torch.float32)
    inputs[:2] = (x * 0.5 + 0.5 for x in inputs[:2])
    inputs[4] = (inputs[4] - 3) * size
    exact = observed(flat(recurrence), [x.double() for x in inputs])[8]
    assert relative_error(observed(flat(mlstm), inputs)[8], exact) < 1e-5


@pytest.mark.parametrize("dtype", [None, torch.bfloat16], ids=str)
def test_what_is_not_finite_reaches_no_earlier_step(backend, dtype):
    clean = operands(150, 20, 40, batch=10, heads=2, dtype=torch.float32)
    clean = [x.to(backend.device) for x in clean]
    spoilt = [x.clone() for x in clean]
    for row in range(10):
        spoilt[row % 5][row, :, 103] = math.nan if row < 5 else math.inf
    fast = backend.compile(flat(mlstm))
    with backend.autocast(dtype), torch.no_grad():
        actual, expected = fast(*spoilt)[0], fast(*clean)[0]
    tolerance = 2e-2 if dtype else 1e-4
    torch.testing.assert_close(
        actual[:, :, :103], expected[:, :, :103], rtol=tolerance, atol=tolerance
    )
    assert actual[1:5, :, 103:].isnan().all()


@pytest.mark.parametrize(("batch", "length"), [(0, 5), (2, 0)])
def test_nothing_to_do(batch, length, interpreter):
    inputs = operands(length, batch=batch)
    results = ssmc.compile(flat(mlstm))(*inputs)
    torch.testing.assert_close(results, (inputs[2], *inputs[5:]))


def test_a_gradient_penalty_inside_the_model(interpreter):
    def penalty(function):
        def call(*x):
            (slope,) = torch.autograd.grad(flat(function)(*x)[0].sum(), x[1], create_graph=True)
            return (slope.square(),)

        return call

    inputs = operands(5)
    torch.testing.assert_close(
        observed(ssmc.compile(penalty(mlstm)), inputs), observed(penalty(recurrence), inputs)
    )


def test_a_host_read_of_its_result(interpreter):
    def model(*x):
        return x[0] * int(flat(mlstm)(*x)[0].abs().sum().long())

    inputs = operands(7)
    fast, total = ssmc.compile(model), flat(recurrence)(*inputs)[0].abs().sum()
    torch.testing.assert_close(fast(*inputs), inputs[0] * int(total))
    assert len(plans(fast)) == 1, "the first guess was right"


class Upstream(nn.Module):
    """The authors' own autograd form, which ssmc replaces."""

    def __init__(self, chunk):
        super().__init__()
        self.backend = mLSTMBackend(mLSTMBackendConfig(chunk_size=chunk))

    def forward(self, *x):
        return self.backend(*x)


@pytest.mark.slow(backend=["emulated"], dk=[264])
@pytest.mark.parametrize(
    ("dtype", "dk", "dv"),
    [
        (None, 20, 40),
        (torch.float16, 20, 40),
        (torch.bfloat16, 73, 135),
        (torch.bfloat16, 264, 512),
    ],
    ids=str,
)
def test_precision(backend, dtype, dk, dv):
    inputs = operands(350, dk, dv, heads=3 if dk < 100 else 2, dtype=torch.float32)
    # With these means q . n does not cancel, which would leave every error to a single step.
    for index in (0, 1, 6):
        inputs[index] = inputs[index] * 0.5 + 0.5
    if dtype:
        inputs[:5] = (x.to(dtype) for x in inputs[:5])
    fast = backend.assert_precise(Upstream(50), *inputs, autocast=dtype)
    chunkwise = any(step["algorithm"] == "mlstm_read" for step in launches(fast))
    assert chunkwise == (backend is CPU or dtype is not None)


def test_the_forget_gates_gradient_does_not_drift_on_a_long_sequence():
    inputs = operands(4096, 20, 40, dtype=torch.float32)
    inputs[4] -= 3
    with torch.no_grad():
        inputs[:2] = (x * 0.5 + 0.5 for x in inputs[:2])
    ours, exact = (observed(flat(mlstm), x)[8] for x in (inputs, [x.double() for x in inputs]))
    assert (ours.sum(-1) - exact.sum(-1)).norm() < 1e-5 * exact.sum(-1).norm()


def test_a_step_goes_over_the_state_once(backend):
    inputs = [x.to(backend.device) for x in operands(1, 20, 40, dtype=torch.float32)]
    fast = backend.compile(flat(mlstm))
    torch.testing.assert_close(fast(*inputs), flat(recurrence)(*inputs))
    assert sum(step["bytes_moved"] > inputs[5].nbytes for step in launches(fast)) == 1


def test_wrong_arguments_are_named():
    q, k, v, i, f, c, n, m = operands(3)
    with pytest.raises(ValueError, match=r"m must be \[2, 3, 1\], not \[2, 3\]"):
        mlstm(q, k, v, i, f, (c, n, m[..., 0]))
    with pytest.raises(ValueError, match="input_gate"):
        mlstm(q, k, v, i, f, input_gate="tanh")
    with pytest.raises(ValueError, match="offset"):
        long_conv(q, k, 4)


@pytest.mark.parametrize("offset", [0, 4])
def test_long_conv(offset):
    def direct(u, k):
        return (F.conv1d(F.pad(u, (6 - offset, offset)), k.flip(-1)[:, None], groups=3),)

    inputs = torch.randn(2, 3, 13, dtype=torch.float64), torch.randn(3, 7, dtype=torch.float64)
    ours = observed(lambda u, k: (long_conv(u, k, offset),), inputs)
    torch.testing.assert_close(ours, observed(direct, inputs))


def test_diagonal_ssm_trains_and_streams():
    def stepped(u, weights, rates, skip):
        state, outputs = 0, []
        for x in u.unbind(-1):
            state = rates.exp() * state + x[..., None]
            outputs.append((weights * state).sum(-1).real + skip * x)
        return (torch.stack(outputs, -1),)

    u, skip = torch.randn(2, 3, 13, dtype=torch.float64), torch.randn(3, dtype=torch.float64)
    inputs = u, *(torch.randn(2, 3, 4, dtype=torch.cdouble) * 0.2), skip
    with interpreted():
        fast = ssmc.compile(lambda *x: (diagonal_ssm(*x),))
        torch.testing.assert_close(observed(fast, inputs), observed(stepped, inputs))
    stream = ssmc.stream(diagonal_ssm, inputs)
    torch.testing.assert_close(stream(u[..., :1], *inputs[1:])[0], stepped(*inputs)[0][..., :1])
