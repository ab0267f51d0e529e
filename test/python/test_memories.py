"""The cross-batch memories of Quaterion and pytorch-metric-learning, as they are installed."""

import pytest
import torch
from backends import plans
from bare_import import module_alone
from comparing import leaf
from pytorch_metric_learning import losses, miners
from stepping import assert_follows
from torch import nn

import ssmc

pytestmark = pytest.mark.usefixtures("unoptimised")

xbm = module_alone("quaterion.train.xbm.xbm_buffer")
TripletLoss = module_alone("quaterion.loss").TripletLoss

WIDTH, BATCH = 6, 7


class WithMemory(nn.Module):
    """What Quaterion's TrainableModel does in a training step."""

    def __init__(self, size=30, width=WIDTH, device="cpu", **options):
        super().__init__()
        self.loss = TripletLoss(margin=0.2, **options)
        self.buffer = xbm.XbmBuffer(xbm.XbmConfig(buffer_size=size, device=device), width)

    def forward(self, embeddings, groups):
        remembered = self.loss.xbm_loss(embeddings, groups, *self.buffer.get())
        self.buffer.queue(embeddings.detach(), groups)
        return self.loss(embeddings, groups), remembered


def batch(groups=3):
    return [
        torch.randn(BATCH, WIDTH, dtype=torch.get_default_dtype()),
        torch.randint(groups, (BATCH,)),
    ]


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("mining", ["hard", "semi_hard"])
def test_triplet_loss_follows_the_reference(mining, metric):
    model = WithMemory(mining=mining, distance_metric_name=metric)
    assert len(plans(assert_follows(model, batch, rtol=1e-7, atol=1e-8))) == 1


@pytest.mark.slow(backend=["emulated"])
def test_hard_mining_in_float32(backend):
    model = WithMemory(size=4 * BATCH, device=backend.device, soft=True)
    assert len(plans(assert_follows(model, batch, backend.compile, device=backend.device))) == 1


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("mining", ["hard", "semi_hard"])
@pytest.mark.parametrize("groups", [1, 10**6], ids=["no_negative", "no_positive"])
def test_batches_of_one_kind_of_pair(mining, groups):
    model = WithMemory(mining=mining, distance_metric_name="cosine")
    assert_follows(model, lambda: batch(groups), steps=6)


@pytest.mark.usefixtures("float64")
def test_a_memory_with_the_labels_of_the_batch():
    groups = torch.arange(BATCH) % 2
    model = WithMemory(distance_metric_name="cosine")
    assert_follows(model, lambda: [batch()[0], groups], steps=3)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("mining", ["hard", "semi_hard"])
def test_duplicates_give_finite_gradients(mining):
    fast = ssmc.compile(WithMemory(mining=mining, distance_metric_name="euclidean"))
    x = torch.randn(5, WIDTH)[[0, 0, 1, 1, 2, 3, 4]].requires_grad_()
    for _ in range(6):
        (gradient,) = torch.autograd.grad(sum(fast(x, torch.tensor([0, 0, 0, 1, 1, 0, 1]))), x)
        assert gradient.isfinite().all()


@pytest.mark.usefixtures("float64")
def test_eager_and_compiled_steps_take_turns():
    ours, theirs = (WithMemory(distance_metric_name="cosine") for _ in range(2))
    fast = ssmc.compile(ours)
    for step in range(12):
        x, groups = leaf(BATCH, WIDTH), batch()[1]
        torch.testing.assert_close((fast if step % 3 else ours)(x, groups)[0], theirs(x, groups)[0])
        state = [(m.buffer._pointer, m.buffer.is_full) for m in (ours, theirs)]
        assert repr(state[0]) == repr(state[1])
    torch.testing.assert_close(ours.buffer.get(), theirs.buffer.get())


@pytest.mark.usefixtures("interpreter")
def test_other_code_sees_the_rows_and_the_cursor():
    def step(buffer, x):
        rows, _ = buffer.get()
        total = x.sum() + rows.square().sum(0) + (100 if buffer.is_full else len(rows))
        buffer.queue(x, torch.arange(len(x)))
        return total

    ours, theirs = (WithMemory(size=5).buffer for _ in range(2))
    fast = ssmc.compile(step)
    for x in torch.randn(4, 2, WIDTH):
        torch.testing.assert_close(fast(ours, x), step(theirs, x))


MEMORY_LOSSES = {
    "contrastive": losses.ContrastiveLoss,
    "triplet": losses.TripletMarginLoss,
    "ntxent": losses.NTXentLoss,
    "multi_similarity": losses.MultiSimilarityLoss,
}


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("name", MEMORY_LOSSES)
def test_cross_batch_memory_follows_the_reference(name):
    memory = losses.CrossBatchMemory(MEMORY_LOSSES[name](), WIDTH, 30)
    kinds = iter([10**6, 1, *[3] * 48])
    fast = assert_follows(memory, lambda: batch(next(kinds)), rtol=1e-6, atol=1e-7)
    assert len(plans(fast)) == 1


@pytest.mark.usefixtures("float64", "interpreter")
def test_a_miner_runs_its_own_code():
    memory = losses.CrossBatchMemory(losses.ContrastiveLoss(), WIDTH, 10, miners.PairMarginMiner())
    assert_follows(memory, batch, steps=2)
