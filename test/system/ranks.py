"""What each of two ranks runs under torchrun. A failed assertion fails the job."""

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard, register_fsdp_forward_method
from torch.distributed.nn import functional as differentiable
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close
from vector_quantize_pytorch import ResidualVQ

import ssmc

WIDTH = 8


class Codec(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.encoder = nn.Linear(WIDTH, WIDTH)
        self.vq = ResidualVQ(dim=WIDTH, codebook_size=16, num_quantizers=2, **options)

    def forward(self, x, loud):
        x = x / 2 if loud[0] else x
        y, _, losses = self.vq(self.encoder(x))
        return (y.square().mean() if loud[1] else (y * y).mean()) + losses.sum()


def assert_same_on_both(module):
    for name, tensor in module.state_dict().items():
        both = [torch.empty_like(tensor), torch.empty_like(tensor)]
        dist.all_gather(both, tensor)
        assert torch.equal(*both), name


def parallel(model):
    # By default rank 0's buffers would overwrite any difference.
    return DistributedDataParallel(ssmc.compile(model), broadcast_buffers=False)


def two_ranks_are_one_process_with_the_joint_batch(rank):
    ours, joint = Codec(), Codec(sync_codebook=False)
    joint.load_state_dict(ours.state_dict())
    fast = parallel(ours)
    for step in range(6):
        # Rank 1 alone meets a failed guard: before the collectives, and then after them.
        loud = torch.tensor([rank == 1 and step == 2, rank == 1 and step == 4])
        x = torch.randn(2, 3, 20, WIDTH)
        ours.zero_grad(), joint.zero_grad()
        fast(x[rank] * (2 if loud[0] else 1), loud).backward()
        joint(x.flatten(0, 1), [False, False]).backward()
        assert_close(ours.state_dict(), joint.state_dict())
        assert_close(ours.encoder.weight.grad, joint.encoder.weight.grad)
        assert_same_on_both(ours)
    assert len(fast.module._ssmc_runner.variants) > 2 * rank


def k_means_expiry_and_dropout_keep_codebooks_equal(rank):
    lively = {"kmeans_init": True, "kmeans_iters": 2, "dead_code_threshold_ratio": 0.6}
    model = Codec(quantize_dropout=True, decay=0.5, **lively)
    model.encoder = nn.Identity()
    fast = ssmc.compile(model)
    torch.manual_seed(rank)
    for step in range(12):
        # The ranks' rows lie far apart, and move. One of them changes its batch size.
        x = torch.randn(2 + rank * (step == 5), 20, WIDTH) + (20 * rank - 10) * (1 + step // 6)
        fast(x, [False, False])
        assert_same_on_both(model)
    codes = model.vq.layers[0].codebook.mean(1)
    assert min((codes < -15).sum(), (codes > 15).sum()) >= 3
    assert len(fast._ssmc_runner.variants) <= 3


def collectives_happen_once_and_match_eager(rank):
    def model(x):
        parts = [torch.empty(3), torch.empty(3)]
        dist.all_gather(parts, x.detach())
        peak = x.detach().max()
        dist.all_reduce(peak, dist.ReduceOp.MAX, async_op=True).wait()
        dist.all_reduce(torch.ones(2))
        return differentiable.all_reduce(x.exp() * parts[1 - rank]) * (x if peak > 2 else -x)

    def run(call):
        x = (torch.arange(3.0) + rank).requires_grad_()
        before = counted()
        (slope,) = torch.autograd.grad(call(x).sum(), x)
        return slope, counted() - before

    counted = dist.group.WORLD._get_sequence_number_for_group
    assert_close(run(ssmc.compile(model)), run(model))
    assert run(model)[1] == 5
    with pytest.raises(ssmc.Error, match="a graph cannot hold a collective"):
        ssmc.export(model, (torch.ones(3),), "unwritten.json")
    with pytest.raises(ssmc.Error, match=r"(?s)the collective c10d\.reduce.*use all_reduce"):
        ssmc.compile(lambda x: dist.reduce(x, 0))(torch.ones(3))


class Block(nn.Linear):
    def forward(self, x):
        return x + super().forward(x).tanh()


class Stack(nn.Sequential):
    def __init__(self):
        torch.manual_seed(0)
        super().__init__(*(Block(WIDTH, WIDTH) for _ in range(3)))

    def first(self, x):
        return self[0](x)


def fsdp_shards_compiled_code(rank):
    mesh = init_device_mesh("cpu", (2,))

    def sharded(model, blocks):
        for module in (*blocks, model):
            fully_shard(module, mesh=mesh)
        register_fsdp_forward_method(model, "first")
        return model

    def train(model):
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        torch.manual_seed(rank)
        for step in range(4):
            model.set_requires_gradient_sync(step % 2 == 1)
            model(torch.randn(3, WIDTH)).square().mean().backward()
            if step % 2:
                optimizer.step(), optimizer.zero_grad()
        state = {name: shard.full_tensor() for name, shard in model.state_dict().items()}
        return state, model.first(torch.randn(3, WIDTH))

    plain, model = Stack(), Stack()
    expected, blocks = train(sharded(plain, plain)), ssmc.compile_blocks(model)
    assert_close(train(sharded(model, blocks)), expected)
    assert blocks[1].weight.to_local().shape == (WIDTH // 2, WIDTH)
    stats = ssmc.stats(blocks[2])
    assert (stats.recordings, stats.loads) == (0, 1), stats
    fast = ssmc.compile(Stack())
    assert_close(train(sharded(fast, ())), expected)
    assert ssmc.stats(fast).compilations
    with pytest.raises(ssmc.Error, match=r"(?s)FSDPStack is sharded.*compile_blocks"):
        ssmc.compile(plain)(torch.randn(3, WIDTH))


if __name__ == "__main__":
    dist.init_process_group("gloo")
    for check in (
        two_ranks_are_one_process_with_the_joint_batch,
        k_means_expiry_and_dropout_keep_codebooks_equal,
        collectives_happen_once_and_match_eager,
        fsdp_shards_compiled_code,
    ):
        torch.manual_seed(0)
        check(dist.get_rank())
    dist.destroy_process_group()
