"""Python loops become `ssmc.loop` nodes, and still give eager's values and gradients."""

import os
from functools import partial

import pytest
import torch
from comparing import assert_same, gradients, leaf
from loop_spellings import DECEPTIVE, PEELED, SKIPPED, TRAPS, WHOLE
from models.interpreted import interpreted
from random_recurrences import generate
from torch import nn
from torch._higher_order_ops import scan
from torch.nn.utils import rnn
from torch.testing import assert_close
from torch.utils import _pytree as pytree

import ssmc
from ssmc.execution.recorders import recorder_for
from ssmc.recording.call import Call
from ssmc.recording.graph import Graph, with_nested

pytestmark = pytest.mark.usefixtures("float64")
#: The longer of these is enough for steps to be skipped.
STEPS, LONG = 11, 66


@pytest.fixture(autouse=True)
def _interpreted():
    with interpreted():
        yield


def operands(steps=STEPS):
    return leaf(2, steps, 3), leaf(2, 3), (torch.randn(3, 3) / 2).requires_grad_()


def record(model, *args):
    return recorder_for(Call(model, args, {})).record()


def loops_in(nodes):
    return [node for node in nodes if node["op"] == "ssmc.loop"]


def steps_of(model, *args):
    return [loop["args"]["steps"] for loop in loops_in(record(model, *args).graph["nodes"])]


def size_of(model, *args):
    return len(record(model, *args).graph["values"])


def derivatives(results, inputs, second=False):
    loss = sum((y * torch.arange(y.numel()).view(y.shape).cos()).real.sin().sum() for y in results)
    first = torch.autograd.grad(loss, inputs, create_graph=second, materialize_grads=True)
    if not second:
        return first
    total = sum(g.square().sum() for g in first)
    return *first, *torch.autograd.grad(total, inputs, materialize_grads=True)


def assert_like_eager(model, *args, second=False):
    inputs = [x for x in args if isinstance(x, torch.Tensor) and x.requires_grad]
    inputs += model.parameters() if isinstance(model, nn.Module) else ()
    actual, expected = (pytree.tree_leaves(f(*args)) for f in (ssmc.compile(model), model))
    assert_close(actual, expected)
    assert_close(derivatives(actual, inputs, second), derivatives(expected, inputs, second))


def all_but(names, *quick):
    return pytest.mark.slow(name=set(names) - set(quick))


@all_but(
    WHOLE | PEELED,
    *("indexed", "while_with_slices", "split_backwards", "read_from_the_output", "in_place"),
    *("changing_numbers", "two_outputs_a_step", "strides_change", "first_step_differs"),
)
@pytest.mark.parametrize("name", [*WHOLE, *PEELED])
def test_spellings(name):
    model = (WHOLE | PEELED)[name]
    (steps,) = steps_of(model, *operands())
    assert steps == STEPS if name in WHOLE else steps >= STEPS - 2
    assert size_of(model, *operands()) == size_of(model, *operands(STEPS + 2))
    assert_like_eager(model, *operands())


@pytest.mark.parametrize(
    ("start", "turns"),
    [(torch.Tensor.float, 0), (lambda h: h[0], 0), (lambda h: h[0, 0], 0), (torch.clone, 1j)],
    ids=["narrower", "broadcast", "number", "real"],
)
def test_a_first_state_that_the_first_step_promotes_needs_no_step_of_its_own(start, turns):
    def model(x, h, w):
        decay = torch.exp(turns * w[1] - w[0].square())
        h, ys = start(h), []
        for t in range(x.shape[1]):
            h = torch.addcmul(x[:, t], decay, h)
            ys.append(h)
        return torch.stack(ys)

    assert steps_of(model, *operands()) == [STEPS]
    x, h, w = operands()
    assert_like_eager(model, x, h.detach() if start is torch.Tensor.float else h, w)


@pytest.mark.slow(name=["indexed", "written_out", "two_steps_back"])
@pytest.mark.parametrize("name", ["indexed", "written_out", "two_steps_back", "custom_function"])
def test_second_derivatives(name):
    assert_like_eager(WHOLE[name], *operands(), second=True)


@all_but(
    TRAPS,
    *("detached_now_and_then", "view_of_a_written_carry", "last_state_is_written_later"),
    *("added_by_index", "nan_in_an_unread_step", "custom_backward_of_unread_values"),
)
@pytest.mark.parametrize("name", TRAPS)
def test_steps_that_share_memory_or_differ(name):
    assert_like_eager(TRAPS[name], *operands(18))


@pytest.fixture
def ops_run(monkeypatch):
    """Counts the nodes that are recorded, before they are folded."""
    counts, to_json = [], Graph.to_json

    def counted(graph, *args):
        counts.append(len(graph.nodes))
        return to_json(graph, *args)

    def count(model, *args):
        record(model, *args)
        return counts[-1]

    monkeypatch.setattr(Graph, "to_json", counted)
    return count


@all_but(SKIPPED, "zipped", "written_out", "two_steps_back", "masks_and_resets", "comprehension")
@pytest.mark.parametrize("name", SKIPPED)
def test_skipped_steps(name, ops_run):
    model = (WHOLE | PEELED)[name]
    assert ops_run(model, *operands(300)) < 300
    assert_like_eager(model, *operands(LONG))


@all_but(DECEPTIVE, "remainder", "comparison", "length", "counted", "drawn", "swapped_items")
@pytest.mark.parametrize("name", DECEPTIVE)
def test_steps_that_must_not_be_skipped(name):
    args = operands(LONG)
    assert_close(ssmc.compile(DECEPTIVE[name])(*args), DECEPTIVE[name](*args))


@pytest.mark.slow
def test_an_error_in_a_late_step_is_eagers():
    def model(x):
        return torch.stack([x[2 * t] * 2 for t in range(len(x))])

    with pytest.raises(IndexError, match="index 70 "):
        ssmc.compile(model)(torch.randn(70, 2))


def test_what_is_no_loop():
    layers = nn.Sequential(*(nn.Linear(3, 3) for _ in range(40)))
    assert not steps_of(layers, leaf(2, 3))
    assert not steps_of(WHOLE["indexed"], *operands(7))


def test_nested_loops():
    def model(x, h, w):
        ys = []
        for chunk in x.split(8, 1):
            for t in range(8):
                h = torch.tanh(h @ w + chunk[:, t])
            h = h.flip(1)
            ys.append(h)
        return torch.stack(ys)

    (outer,) = loops_in(record(model, *operands(72)).graph["nodes"])
    (inner,) = loops_in(outer["body"]["nodes"])
    assert (outer["args"]["steps"], inner["args"]["steps"]) == (9, 8)
    assert_like_eager(model, *operands(72))


@pytest.mark.slow
def test_the_longer_of_nested_loops_is_skipped(ops_run):
    def model(x, h):
        for row in x:
            for step in row:
                h = h / 2 + step
            h = h.tanh()
        return h

    for shape in ((3, 300, 2), (300, 3, 2)):
        assert ops_run(model, leaf(*shape), leaf(2)) < 1500
        assert_like_eager(model, leaf(*shape), leaf(2))


def test_layers_that_each_hold_a_loop():
    def model(x, h, *weights):
        for weight in weights:
            x = WHOLE["indexed"](x, h, weight)[0]
        return x

    assert steps_of(model, *operands(), *(leaf(3, 3) for _ in range(9))) == [STEPS] * 10


def test_a_list_feeds_the_next_loop():
    def model(x, h, w):
        steps = x.unbind(1)
        for weight in (w, w.T):
            steps = [h := torch.tanh(h @ weight + step) for step in steps]
        return torch.stack(steps)

    assert steps_of(model, *operands()) == [STEPS] * 2
    assert_like_eager(model, *operands())


class Cells(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.norm, self.gru = nn.LSTMCell(3, 3), nn.BatchNorm1d(3), nn.GRUCell(3, 3)

    def forward(self, x):
        state, h, ys = (x.new_zeros(4, 3),) * 2, x.new_zeros(4, 3), []
        for step in x:
            state = self.lstm(step, state)
            h = self.gru(self.norm(state[0]), h)
            ys.append(h)
        return torch.stack(ys)


@pytest.mark.slow
def test_cells_and_running_statistics(ops_run):
    def scenario(call, model):
        x = leaf(LONG, 4, 3)
        return gradients(call(x), [x, *model.parameters()]), list(model.buffers())

    assert steps_of(Cells(), leaf(STEPS, 4, 3)) == [STEPS]
    assert ops_run(Cells(), leaf(1000, 4, 3)) < 1000
    assert_same(Cells(), scenario)


def test_dropout_differs_by_step():
    def model(x, h):
        ys = []
        for step in x:
            h = h * 0 + nn.functional.dropout(step)
            ys.append(h)
        return torch.stack(ys), h

    x, h = torch.ones(STEPS, 64, requires_grad=True), leaf(64)
    y, last = ssmc.compile(model)(x, h)
    last.retain_grad()  # Backward then runs another form of the graph, which must draw the same.
    y.sum().backward()
    assert steps_of(model, x, h)
    assert len(y.unique(dim=0)) == STEPS
    assert torch.equal(x.grad, y)
    assert torch.equal(last.grad, torch.ones(64))


@pytest.mark.slow(steps=[STEPS])
@pytest.mark.parametrize("steps", [STEPS, LONG])
def test_gradients_at_the_last_state_and_within(steps):
    def hooked(x, h, w):
        hs = []
        for step in x.unbind(1):
            h = torch.tanh(h @ w + step)
            hs.append(h)
        hs[1].register_hook(torch.neg)
        return torch.stack(hs), h

    def scenario(call, _):
        inputs = operands(steps)
        y, last = call(*inputs)
        last.retain_grad()
        y.square().sum().backward()
        return last.grad, [x.grad for x in inputs]

    assert_same(WHOLE["indexed"], scenario)
    assert_same(hooked, scenario)


def test_a_loop_in_a_custom_backward():
    class Decay(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            y = x.clone()
            for t in range(1, len(x)):
                y[t] += y[t - 1] / 2
            return y

        @staticmethod
        def backward(ctx, g):
            for t in reversed(range(len(g) - 1)):
                g[t] += g[t + 1] / 2
            return g

    nodes = record(Decay.apply, leaf(STEPS, 2)).graph["nodes"]
    assert len(loops_in(with_nested(nodes))) == 2
    assert_like_eager(lambda x: Decay.apply(x), leaf(STEPS, 2))


def clipped(x, h, w):
    ys = []
    for t in range(x.shape[1]):
        h = torch.tanh(h @ w) + x[:, t]
        if h.max() > 50:
            h = h / 100
        if torch.all(h == 0):
            h = h + 1
        ys.append(h)
    return torch.stack(ys)


@pytest.mark.slow(steps=[STEPS])
@pytest.mark.parametrize("steps", [STEPS, LONG])
def test_one_guard_for_all_steps(steps):
    x, h, w = operands(steps)
    (guard,) = record(clipped, x, h, w).guards
    assert guard.reads == 2 * steps
    spiked, fast = x.detach().clone(), ssmc.compile(clipped)
    spiked[0, steps // 2, 0] = 80
    for given in (x, spiked.requires_grad_(), x):
        assert_close(fast(given, h, w), clipped(given, h, w))


@pytest.mark.slow
def test_a_failed_guard_comes_before_a_later_steps_check():
    def model(indices, table):
        h = table[0]
        for index in indices:
            if index < len(table):
                h = h / 2 + table.index_select(0, index)[0]
        return h

    fast, indices, table = ssmc.compile(model), torch.arange(STEPS), torch.randn(STEPS, 2)
    for given in (indices, indices.index_fill(0, torch.tensor(9), 99)):
        assert_close(fast(given[:, None], table), model(given[:, None], table))


@pytest.mark.parametrize(
    "layer",
    [
        partial(nn.LSTM, num_layers=2, bidirectional=True, proj_size=2),
        partial(nn.GRU, batch_first=True, bias=False),
        partial(nn.RNN, nonlinearity="relu"),
    ],
    ids=["lstm", "gru", "rnn"],
)
def test_recurrent_layers(layer, ops_run):
    layer = layer(3, 3)
    x, longer = (leaf(2, n, 3) if layer.batch_first else leaf(n, 2, 3) for n in (30, 5000))
    assert steps_of(layer, x) == [30] * layer.num_layers * (1 + layer.bidirectional)
    assert ops_run(layer, longer) == ops_run(layer, x)
    assert_like_eager(layer, x)


class Packed(nn.GRU):
    def forward(self, x, lengths):
        y, h = super().forward(rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))
        return rnn.pad_packed_sequence(y, padding_value=2.0)[0], h


def test_an_lstm_gives_the_dtype_of_autocast():
    layer, x = nn.LSTM(3, 4).float(), torch.randn(STEPS, 2, 3).float()
    expected = layer(x)
    with torch.autocast("cpu", torch.bfloat16):
        actual = ssmc.compile(layer)(x)
    assert_close(actual, pytree.tree_map(torch.Tensor.bfloat16, expected), rtol=0, atol=2e-2)


def test_packed_sequences(ops_run):
    model, lengths = Packed(3, 2, bidirectional=True), torch.tensor([7, 30, 1])
    assert steps_of(model, leaf(32, 3, 3), lengths) == [30, 30]
    assert ops_run(model, leaf(3000, 3, 3), lengths * 100) < 1000
    assert_like_eager(model, leaf(32, 3, 3), lengths)


def test_ctc(ops_run):
    def model(x, targets, frames, sizes):
        return nn.functional.ctc_loss(x.log_softmax(2), targets, frames, sizes)

    others = torch.tensor([[1, 1, 2], [3, 2, 0]]), torch.tensor([30, 17]), torch.tensor([3, 2])
    assert steps_of(model, leaf(30, 2, 4), *others) == [30]
    assert ops_run(model, leaf(5000, 2, 4), *others) == ops_run(model, leaf(30, 2, 4), *others)
    assert_like_eager(model, leaf(30, 2, 4), *others)


def test_scan(ops_run):
    def step(carries, x):
        return (carries[1], torch.tanh(carries[0] + x)), {"before": carries[0], "x": x}

    def model(x):
        last, ys = scan(step, (x[0] * 1, x[1] * 1), x, reverse=True)
        return *last, ys["before"] * ys["x"]

    def plain(x):
        last, ys = (x[0], x[1]), []
        for row in x.flip(0):
            last, y = step(last, row)
            ys.insert(0, y["before"] * y["x"])
        return *last, torch.stack(ys)

    x = leaf(30, 2)
    assert steps_of(model, x) == [30]
    assert ops_run(model, leaf(5000, 2)) == ops_run(model, x)
    actual, expected = ssmc.compile(model)(x), plain(x)
    assert_close((actual, derivatives(actual, [x])), (expected, derivatives(expected, [x])))


@pytest.mark.slow
def test_under_transforms():
    layer, x = nn.RNN(3, 2), torch.randn(2, 30, 3)

    def loss(x):
        return layer(x)[0].square().sum()

    expected = torch.stack([torch.func.grad(loss)(row) for row in x])
    assert_close(ssmc.compile(torch.vmap(torch.func.grad(loss)))(x), expected)
    assert_close(torch.vmap(torch.func.grad(ssmc.compile(loss)))(x), expected)


@pytest.mark.slow(seed=[0, 1, 4, 5, 6, 7])
@pytest.mark.parametrize(
    "seed", range(*map(int, os.environ.get("SSMC_RECURRENCES", "0:8").split(":")))
)
def test_random_recurrences(seed):
    source, model, steps = generate(seed)
    print(source)
    assert steps_of(model, *operands(steps))
    assert_like_eager(model, *operands(steps), second=seed % 4 == 0)
