"""Every mode and option of an S4 block, and SaShiMi, against the precision rule."""

import copy
import io
from functools import partial

import pytest
import torch
from backends import CPU, plans
from models import upstream
from models.interpreted import interpreted
from models.precision import relative_error
from models.stacks import GatedConv, S4Stack
from torch import nn

import ssmc

WIDTH, STATE, LENGTH = 5, 8, 61


class With(nn.Module):
    """Passes options to a block, and its second argument as the state."""

    def __init__(self, block, **options):
        super().__init__()
        self.block, self.options = block, options

    def forward(self, x, state=None):
        return self.block(x, state=state, **self.options)


@pytest.fixture
def block(s4_block):
    return partial(s4_block, WIDTH, d_state=STATE, transposed=False)


def warmed(model, *inputs):
    with torch.no_grad():
        model(*inputs)
    return model


def algorithms(fast):
    plan = plans(fast)[-1].description
    return [step["algorithm"] for key in ("forward", "backward") for step in plan[key]["launches"]]


CALLS = {
    "plain": ({}, {}),
    "bidirectional": ({"bidirectional": True}, {}),
    "channels": ({"channels": 3}, {}),
    "short kernel": ({"l_max": 20}, {}),
    "lengths": ({}, {"lengths": torch.tensor([LENGTH, 7, 30])}),
    "rate": ({"l_max": 128}, {"rate": 2.0}),
}
MODES = {
    "zoh": {},
    "bilinear": {"disc": "bilinear"},
    "dss": {"disc": "dss"},
    "dplr": {"mode": "dplr"},
    "rank 2": {"mode": "dplr", "rank": 2},
}


def options_of(mode, origin):
    """Upstream has an initialisation of rank 2 under this name alone."""
    return MODES[mode] | ({"init": "legt"} if (mode, origin) == ("rank 2", "upstream") else {})


@pytest.mark.filterwarnings("ignore:Casting complex")
@pytest.mark.parametrize(
    ("mode", "call"),
    [(mode, "plain") for mode in MODES] + [(m, c) for m in ("zoh", "dplr") for c in [*CALLS][1:]],
)
def test_options(block, origin, mode, call):
    """The launches of both targets are simulated, and compared with the interpreter."""
    built, called = CALLS[call]
    x = torch.randn(3, LENGTH, WIDTH)
    model = warmed(With(block(**built, **options_of(mode, origin)), **called), x)
    with interpreted(simulated=True):
        fast = CPU.assert_precise(model, x)
    assert ("cauchy" in algorithms(fast)) == (mode in ("dplr", "rank 2"))
    assert "long_conv" in algorithms(fast) or "diagonal_conv" in algorithms(fast)


@pytest.mark.slow(backend=["emulated"])
@pytest.mark.parametrize("mode", ["zoh", "dplr"])
def test_carried_state(backend, block, mode):
    x, state = torch.randn(2, LENGTH, WIDTH), torch.randn(2, WIDTH, STATE // 2, dtype=torch.cfloat)
    backend.assert_precise(warmed(With(block(**MODES[mode])), x), x, state)


def test_low_rank(backend, block):
    x = torch.randn(3, 1000, WIDTH)
    model = warmed(block(mode="dplr"), x)
    for dtype in (None, torch.bfloat16):
        fast = backend.assert_precise(model, x, autocast=dtype)
    (cauchy,) = (
        step
        for step in plans(fast)[-1].description["forward"]["launches"]
        if step["algorithm"] == "cauchy"
    )
    assert {"mul", "div", "sub"} <= set(cauchy["fused"]), "the Woodbury step has joined it"


@pytest.mark.slow
def test_low_rank_to_the_second_derivative(block):
    x = torch.randn(2, 17, WIDTH, dtype=torch.float64)
    model = warmed(block(mode="dplr").double(), x)

    def penalty(call):
        first = torch.autograd.grad(call(x)[0].sum(), [*model.parameters()], create_graph=True)
        total = sum(gradient.square().sum() for gradient in first)
        return torch.autograd.grad(total, [*model.parameters()])

    torch.testing.assert_close(penalty(ssmc.compile(model)), penalty(model))


def test_the_lazy_first_call_and_the_doubling_leave_what_eager_does(block):
    model = block(mode="dplr")
    eager, exact, fast = copy.deepcopy(model), copy.deepcopy(model).double(), ssmc.compile(model)
    for length in (24, 24, 48):
        x = torch.randn(2, length, WIDTH)
        with torch.no_grad():
            wanted, theirs, ours = exact(x.double())[0], eager(x)[0], fast(x)[0]
        assert relative_error(ours, wanted) <= max(2 * relative_error(theirs, wanted), 1e-5)
        torch.testing.assert_close(fast.state_dict(), eager.state_dict(), rtol=1e-4, atol=1e-4)

    # A checkpoint goes from compiled to eager, and back.
    for source, wrap in ((fast, lambda fresh: fresh), (eager, ssmc.compile)):
        torch.save(source.state_dict(), file := io.BytesIO())
        loaded = wrap(block(mode="dplr"))
        loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
        with torch.no_grad():
            torch.testing.assert_close(loaded(x)[0], theirs, rtol=1e-4, atol=1e-4)


def test_dropout_drops_in_training_alone(block):
    x = torch.randn(3, LENGTH, WIDTH)
    model = warmed(block(mode="dplr", dropout=0.3), x)
    with interpreted():
        fast = ssmc.compile(model)
        assert not torch.equal(fast(x)[0], fast(x)[0])
        CPU.assert_precise(model.eval(), x)


@pytest.mark.slow(backend=["emulated"])
def test_sashimi(backend, make_sashimi):
    x = torch.randn(2, 64, 4)
    backend.assert_precise(warmed(make_sashimi(d_model=4, pool=[2], mode="dplr"), x), x)


@pytest.mark.parametrize("algorithm", ["fft", "tensor-fft", "chunked"])
def test_each_algorithm(backend, block, algorithm, monkeypatch):
    monkeypatch.setenv("SSMC_CONVOLUTION", algorithm)
    on_cpu = backend is CPU
    fast = backend.assert_precise(
        block(), torch.randn(3, 1009, WIDTH), autocast=None if on_cpu else torch.bfloat16
    )
    kernels = {"fft": "long_conv", "tensor-fft": "tensor_conv", "chunked": "diagonal_conv"}
    assert kernels[algorithm] in algorithms(fast) or (on_cpu and algorithm == "tensor-fft")


@pytest.mark.parametrize("transposed", [False, True])
def test_a_block_runs_tile_by_tile(s4_block, transposed, monkeypatch):
    """A tile has 2048 steps. Two threads share out four sequences, and work together on three."""
    monkeypatch.setenv("SSMC_CONVOLUTION", "chunked")
    model = (
        s4_block(128, d_state=4, transposed=True)
        if transposed
        else S4Stack(
            lambda width, **options: s4_block(width, **options | {"d_state": 4}), 128, 4500, depth=1
        )
    )
    for batch in (4, 3):
        x = torch.randn(batch, 128, 4500) if transposed else torch.randn(batch, 4500, 128)
        fast = CPU.assert_precise(model, x)
    assert algorithms(fast).count("in_tiles") == 1
    with torch.no_grad():
        torch.testing.assert_close(fast(x), model(x), rtol=1e-4, atol=1e-4)
    if not transposed:
        assert plans(fast)[-1].description["forward"]["scratch_bytes"] < x.nbytes / 100


@pytest.mark.parametrize("length", [61, 1009])
def test_gates_join_the_tensor_core_convolution(emulated, length, monkeypatch):
    monkeypatch.setenv("SSMC_CONVOLUTION", "tensor-fft")
    model, x = GatedConv(WIDTH, length), torch.randn(2, length, WIDTH)
    fast = emulated.assert_precise(model, x, autocast=torch.bfloat16)
    launches = plans(fast)[-1].description["forward"]["launches"]
    assert any(step["algorithm"] == "tensor_conv" and "mul" in step["fused"] for step in launches)


def test_explain_gives_the_algorithm_and_the_reason(block):
    report = ssmc.explain(block(), (torch.randn(1, 30000, WIDTH),))
    assert "diagonal SSM of length 30000 runs as chunked (fitted cost in ps an element" in report


@pytest.mark.skipif(not upstream.CHECKOUT, reason="SSMC_S4 names no checkout")
def test_the_extension_and_keops_are_replaced(interpreter):
    module = upstream.with_absent_kernels()
    names = ["cauchy_cuda", "cauchy_keops", "log_vandermonde_cuda", "log_vandermonde_keops"]

    def model(u, v, z, w):
        sums = [getattr(module, name)(v, z, w) for name in names[:2]]
        kernels = [getattr(module, name)(v, w, L=9) for name in names[2:]]
        return *sums, *kernels, module.log_vandermonde_transpose_keops(u, v, w, 9)

    u, (v, w) = torch.randn(3, 9), torch.randn(2, 3, 4, dtype=torch.cfloat) * 0.2
    z = torch.randn(7, dtype=torch.cfloat, requires_grad=True)
    sums, kernel = module.cauchy_naive(v, z, w), module.log_vandermonde_naive(v, w, 9)
    actual = ssmc.compile(model)(u, v, z, w)
    torch.testing.assert_close(
        actual, (sums, sums, kernel, kernel, module.log_vandermonde_transpose_naive(u, v, w, 9))
    )
    assert not actual[0].requires_grad, "the extension gives z no gradient"


@pytest.mark.parametrize("mode", ["zoh", "dplr"])
def test_a_long_sequence_trains_in_linear_memory(block, mode):
    def memory(length):
        model = block(d_state=64, l_max=length, **MODES[mode])
        model = warmed(model, torch.randn(1, 64, WIDTH))
        fast, x = ssmc.compile(model), torch.randn(1, length, WIDTH)
        with torch.no_grad():
            fast(x)
        optimiser, losses = torch.optim.Adam(model.parameters(), 1e-3), []
        for _ in range(3):
            optimiser.zero_grad()
            losses.append(fast(x)[0].square().mean())
            losses[-1].backward()
            optimiser.step()
        assert losses[2] < losses[1] < losses[0]
        plan = plans(fast)[-1]
        return plan.tape_bytes + plan.description["backward"]["scratch_bytes"]

    # One complex value for each mode and step would be 256 bytes an element, or twice that.
    assert memory(65536) < 128 * 65536 * WIDTH
