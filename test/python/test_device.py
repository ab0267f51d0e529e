"""PyTorch's side of the CUDA target, with CUDA tensors: on a GPU, or under test/mock_gpu/run."""

import copy
import gc
import subprocess
import sys
import threading

import pytest
import torch
import torch.nn.functional as F
from backends import GPU, plans
from comparing import assert_same, gradients, leaf
from models import s4d, xlstms
from models.precision import Yardstick, observe
from models.stacks import LongConv
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import ssmc

pytestmark = pytest.mark.gpu


def cuda_leaf(*shape):
    return leaf(*shape, device="cuda")


def with_gradients(make_inputs):
    def scenario(call, model):
        inputs = make_inputs()
        y = call(*inputs)
        y = y[0] if isinstance(y, tuple) else y
        own = model.parameters() if isinstance(model, nn.Module) else ()
        return y, gradients(y, [*(x for x in inputs if x.requires_grad), *own])

    return scenario


def perceptron():
    return nn.Sequential(nn.Linear(16, 24), nn.GELU(), nn.Linear(24, 8)).cuda()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(dtype):
    model, inputs = perceptron(), [cuda_leaf(5, 9, 16)]

    def autocast():
        return torch.autocast("cuda", dtype)

    observed = observe(ssmc.compile(model), model, inputs, autocast)
    assert observed["output 0"].dtype == dtype
    assert Yardstick(model, inputs, autocast).worst(observed).share <= 1


@pytest.mark.parametrize("family", ["diagonal", "long", "mlstm", "search"])
def test_each_family_of_kernels_suits_the_architecture(family):
    """From sm_80 on, each of these has kernels that an older GPU cannot run."""
    model, shape, dtype = {
        "diagonal": lambda: (s4d.S4D(4), (2, 4, 200), torch.bfloat16),
        "long": lambda: (LongConv(1, 5000), (1, 1, 5000), torch.float16),
        "mlstm": lambda: (xlstms.Cell(), (1, 2, 64, 32 + xlstms.GATES), torch.float16),
        "search": lambda: (Nearest(), (40, 16), None),
    }[family]()
    GPU.assert_precise(model, torch.rand(shape), autocast=dtype)


class Nearest(nn.Module):
    def __init__(self):
        super().__init__()
        self.codes = nn.Parameter(torch.rand(70, 16))

    def forward(self, x):
        return torch.cdist(x, self.codes).min(1).values


def test_grad_scaler_skips_overflows_and_then_steps():
    def train(wrap):
        torch.manual_seed(0)
        model, x = perceptron(), torch.randn(32, 16, device="cuda")
        call, optimizer = wrap(model), torch.optim.SGD(model.parameters(), 0.1)
        scaler, scales = torch.amp.GradScaler(init_scale=2.0**30, backoff_factor=2.0**-10), []
        for _ in range(5):
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.float16):
                loss = call(x).float().square().mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            scales.append(scaler.get_scale())
        return scales, model.state_dict()

    (scales, weights), (eager_scales, eager_weights) = train(ssmc.compile), train(lambda m: m)
    assert scales == eager_scales
    assert scales[-1] == scales[-2] < 2.0**30
    torch.testing.assert_close(weights, eager_weights, rtol=0, atol=1e-4)


def test_a_side_stream_and_autograds_thread():
    threads = []

    def scenario(call, model):
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            x = cuda_leaf(7, 16)
            x.register_hook(lambda _: threads.append(threading.current_thread()))
            y = call(x)
            found = gradients(y, [x, *model.parameters()])
        torch.cuda.current_stream().wait_stream(stream)
        return y, found

    assert_same(perceptron(), scenario)
    assert len(threads) == 2
    assert threading.current_thread() not in threads


@pytest.mark.parametrize(("layer", "bias"), [(nn.GRU, True), (nn.LSTM, True), (nn.LSTM, False)])
def test_recurrent_layers(layer, bias):
    torch.backends.cudnn.allow_tf32 = False
    assert_same(layer(4, 6, bias=bias).cuda(), with_gradients(lambda: [cuda_leaf(3, 2, 4)]))


class Tempered(nn.Module):
    """Its scalars stay on the CPU, as plain attributes do."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(1.5))
        self.calls = torch.tensor(0.0)

    def forward(self, x, temperature):
        self.calls += 1
        return x * self.gain / temperature + self.calls, self.calls * 2


def test_cpu_scalars_are_read_written_and_differentiated():
    def scenario(call, model):
        seen = []
        for value in (2.0, 3.0):
            x, temperature = cuda_leaf(5), torch.tensor(value, requires_grad=True)
            y, twice = call(x, temperature)
            seen += [y, twice, gradients(y, [x, temperature, model.gain]), model.calls.clone()]
        return seen

    assert_same(Tempered(), scenario)


def test_cpu_indices_and_masks():
    def model(x, index, mask):
        y = x[index] * x[:, torch.arange(2, -1, -1)][index]
        y[mask] = 0
        y[index[:1], 1] = x[0, 0]
        return y + x[mask].sum()

    def inputs():
        return cuda_leaf(4, 3), torch.tensor([3, 9, 0, 9, 0, 9, 1])[::2], torch.arange(4) == 2

    assert_same(model, with_gradients(inputs))


def test_cpu_lengths_for_ctc():
    def model(x, targets, frames, sizes):
        return F.ctc_loss(x.log_softmax(2), targets, frames, sizes)

    def inputs():
        targets = torch.tensor([[1, 2], [3, 0]], device="cuda")
        return cuda_leaf(4, 2, 4), targets, torch.tensor([4, 3]), torch.tensor([2, 1])

    assert_same(model, with_gradients(inputs))


def test_a_model_that_moves_its_own_tensors_and_reads_them():
    def model(x, lengths):
        steps = torch.arange(int(lengths.max()), device="cuda") + torch.tensor([1.0], device="cuda")
        steps = steps + torch.ones(1).pin_memory().to("cuda", non_blocking=True)
        steps.record_stream(torch.cuda.current_stream())
        y = x.cuda()[: len(steps)] * steps
        return y.cpu() if y.sum() > -100 else y

    for longest in (3, 4):
        assert_same(model, with_gradients(lambda n=longest: (leaf(5), torch.tensor([n, 1]))))


def test_the_default_device_is_guarded():
    fast, x = ssmc.compile(lambda x: (x * 2, torch.ones(3))), torch.ones(3, device="cuda")
    assert fast(x)[1].is_cpu
    with torch.device("cuda"):
        assert fast(x)[1].is_cuda


class Settling(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("gain", torch.arange(3.0))

    def forward(self, x):
        self.gain.data = self.gain.data.to(x.device) + 1
        return x * self.gain


def test_assigning_data_moves_a_buffer():
    def scenario(call, model):
        return [(call(torch.ones(3, device="cuda")), model.gain.clone()) for _ in range(2)]

    assert_same(Settling(), scenario)


@pytest.mark.parametrize("backend_chosen", [SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION])
def test_a_models_own_choice_of_attention(backend_chosen):
    def attend(x):
        return F.scaled_dot_product_attention(x, x.flip(3), x * 2, is_causal=True)

    def model(x):
        with sdpa_kernel(backend_chosen), torch.backends.cudnn.flags(enabled=True):
            return attend(x)

    x = cuda_leaf(1, 2, 5, 8)
    torch.testing.assert_close(ssmc.compile(model)(x), attend(x))


def embedder():
    return nn.Sequential(nn.Embedding(11, 16), perceptron()).cuda()


def tokens(last=3):
    return torch.tensor([1, 10, 1, last] * 5, device="cuda")


def test_a_bad_index_raises_in_backward_and_leaves_no_gradient():
    model = embedder()
    fast = ssmc.compile(model)
    loss = fast(tokens(11)).sum()
    with pytest.raises(IndexError, match="out of range"):
        loss.backward()
    assert all(parameter.grad is None for parameter in model.parameters())
    torch.testing.assert_close(fast(tokens()), model(tokens()))


@torch.no_grad()
def test_a_bad_index_raises_in_the_next_call_and_reaches_no_state():
    fast, norm = ssmc.compile(embedder()), nn.BatchNorm1d(8).cuda()
    fast(tokens(-1))
    with pytest.raises(IndexError, match="out of range"):
        fast(tokens())
    invalid = fast(tokens(11))
    with pytest.raises(IndexError, match="out of range"):
        ssmc.compile(norm)(invalid)
    assert norm.num_batches_tracked == 0


@torch.no_grad()
def test_a_bad_index_raises_at_once_if_state_depends_on_it():
    model = nn.Sequential(embedder(), nn.BatchNorm1d(8).cuda())
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(IndexError, match="out of range"):
        ssmc.compile(model)(tokens(11))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("wrap", [ssmc.compile, lambda head: head], ids=["compiled", "eager"])
def test_a_bad_index_in_a_frozen_module_stops_the_training_of_the_next(wrap):
    frozen, head = ssmc.compile(embedder().requires_grad_(False)), nn.Linear(8, 2).cuda()
    before, optimizer = head.weight.clone(), torch.optim.SGD(head.parameters(), 1)

    def step():
        wrap(head)(frozen(tokens(11))).sum().backward()
        optimizer.step()

    with pytest.raises(IndexError, match="out of range"):
        step()
    assert torch.equal(head.weight, before)


def test_a_bad_index_outlives_its_thread():
    fast = ssmc.compile(embedder())
    worker = threading.Thread(target=fast, args=(tokens(11),))
    worker.start()
    worker.join()
    with pytest.raises(IndexError, match="out of range"):
        fast(tokens())


def test_a_bad_index_in_the_last_call_fails_the_program():
    program = "import ssmc, torch; i = torch.arange(3).cuda(); ssmc.compile(lambda i: i[i])(i + 1)"
    ended = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=False
    )
    assert (ended.returncode, "out of range" in ended.stderr) == (1, True), ended.stderr


def test_an_embedding_replays_in_a_cuda_graph():
    model, x = embedder(), tokens()
    fast = ssmc.compile(model)

    def step(call):
        y = call(x)
        return y.detach(), gradients(y, list(model.parameters()))

    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        step(fast)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = step(fast)
    del fast
    gc.collect()
    x.copy_(tokens(7))
    graph.replay()
    torch.testing.assert_close(replayed, step(model), rtol=1e-4, atol=1e-5)


def test_repeated_calls_report_a_bad_index_and_can_be_captured():
    model, x = embedder(), tokens()
    fast = ssmc.compile(model)

    def repeat():
        for _ in range(4):
            fast(x)
        assert fast._ssmc_runner._repeat

    for later in (lambda y: y.sum().backward(), lambda _: fast(x)):
        repeat()
        invalid = fast(tokens(11))
        with pytest.raises(IndexError, match="out of range"):
            later(invalid)
    repeat()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = fast(x)
    x.copy_(tokens(7))
    graph.replay()
    torch.testing.assert_close(replayed, model(x), rtol=1e-4, atol=1e-5)


def trained(call, model, steps=24):
    """Each step has new data and a new Python float. The allocator takes about ten to settle."""
    optimiser, losses = torch.optim.SGD(model.parameters(), 0.1), []
    for step in range(steps):
        x = torch.arange(7 * 16.0, device="cuda").add(step).sin().view(7, 16)
        optimiser.zero_grad()
        loss = call(x, 1 / (step + 1)).square().mean()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses, list(model.parameters())


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = perceptron().append(nn.Linear(8, 8).cuda())

    def forward(self, x, scale):
        return self.layers(x) * scale


def test_a_small_model_trains_by_replaying_its_own_graphs():
    model = Scaled()
    twin, fast = copy.deepcopy(model), ssmc.compile(model)
    torch.testing.assert_close(trained(fast, model), trained(twin, twin), rtol=1e-4, atol=1e-5)
    replays = plans(fast)[-1]._replays
    assert [bool(each._graphs) for each in replays.values()] == [True, True]


def test_what_a_cuda_graph_cannot_capture_is_refused():
    fast, x = ssmc.compile(lambda x: x * 2 if x.sum() > 0 else x), torch.ones(3, device="cuda")
    counting, temperature = ssmc.compile(Tempered()), torch.tensor(1.0)
    fast(x), counting(x, temperature)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        with pytest.raises(ssmc.Error, match="uses 'calls' on the CPU"):
            counting(x, temperature)
        with pytest.raises(ssmc.Error, match="reads a tensor's value on the host"):
            fast(x + 1)
        with pytest.raises(ssmc.Error, match="once before the capture"):
            fast(x[1:])


# The rest looks at what only the mock and the emulator can tell.


@pytest.fixture
def mock():
    return pytest.importorskip("mock_device", reason="needs the mock GPU")


@pytest.fixture
def launches(mock, tmp_path, monkeypatch):
    monkeypatch.setenv("SSMC_EMULATOR_LOG", str(tmp_path / "log"))
    return lambda: (tmp_path / "log").read_text().splitlines()


def test_a_training_step_never_drains_the_stream(mock):
    fast, x, scale = ssmc.compile(embedder()), tokens(), torch.tensor(2.0)
    scaled, index = ssmc.compile(lambda y, scale, index: y[index] * scale), torch.arange(3)
    scaled(fast(x), scale, index).sum().backward()
    with mock.counting_waits() as forward:
        loss = scaled(fast(x), scale, index).sum()
    with mock.counting_waits() as backward:
        loss.backward()
    assert (forward.stream, forward.event, backward.stream) == (0, 0, 0)


def test_launches_go_on_the_current_stream(launches):
    fast, stream = ssmc.compile(perceptron()), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        fast(cuda_leaf(7, 16)).sum().backward()
    work = [line for line in launches() if line.startswith(("kernel", "cublasLtMatmul"))]
    assert len(work) > 6
    assert all(line.endswith(f" on {stream.cuda_stream}") for line in work)


def test_graphs_are_bounded_and_are_freed_with_the_module(mock, monkeypatch):
    import mock_graphs

    gc.collect()
    graphs, replays = len(mock_graphs.driver_graphs), len(mock_graphs.replays)
    model, inputs = Scaled(), [torch.randn(3, 16, device="cuda") for _ in range(20)]
    fast = ssmc.compile(model)
    with torch.no_grad():
        for x in inputs * 3:
            torch.testing.assert_close(fast(x, 2), model(x, 2))
    assert len(mock_graphs.driver_graphs) - graphs == 8
    assert len(mock_graphs.replays) - replays >= 8
    del fast
    gc.collect()
    assert len(mock_graphs.driver_graphs) == graphs

    monkeypatch.setenv("SSMC_CUDA_GRAPHS", "0")
    fast = ssmc.compile(model)
    trained(fast, model, steps=6)
    assert len(mock_graphs.driver_graphs) == graphs


def test_a_linear_layers_bias_is_cublaslts_epilogue(launches):
    with torch.autocast("cuda", torch.bfloat16):
        ssmc.compile(perceptron())(cuda_leaf(5, 9, 16))
    products = [line for line in launches() if "Matmul" in line or "Gemm" in line]
    assert products == ["cublasLtMatmul 24 45 16 1 bias", "cublasLtMatmul 8 45 24 1 bias"]


def test_handles_and_plans_are_freed_with_the_module(mock, request):
    gc.collect()  # Earlier tests' modules.
    launches = request.getfixturevalue("launches")
    fast = ssmc.compile(lambda x: torch.fft.rfft(x @ x).abs())
    fast(cuda_leaf(6, 6)).sum().backward()
    assert not any("Destroy" in line for line in launches())
    del fast
    gc.collect()
    count = launches().count
    assert count("cublasLtDestroy") == count("cublasLtCreate") > 0
    assert count("cufftDestroy") == count("cufftMakePlan") > 0


def test_the_devices_own_architecture_is_asked_for(mock):
    assert ssmc.execution.native.compiler.architecture(torch.device("cuda")) == "9.0"


def test_the_gradient_at_a_clamps_bound():
    """PyTorch 2.11, which the mock GPU has, differs here from later releases."""

    def clamps(x, low, high):
        return x.clamp(-1, 1) + 2 * x.clamp_min(0) + 4 * x.clamp(low, high) + 8 * x.clamp_max(high)

    levels = torch.tensor([-1.0, 0, 1], device="cuda")
    inputs = [t.clone().requires_grad_() for t in torch.cartesian_prod(*[levels] * 3).unbind(1)]
    results = [call(*inputs).sum() for call in (ssmc.compile(clamps), clamps)]
    torch.testing.assert_close(*(torch.autograd.grad(y, inputs) for y in results))
