"""Compiled blocks inside an eager model."""

import copy
import inspect
import pickle

import pytest
import torch
import transformers
from backends import plans
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import ssmc


class Block(nn.Module):
    def __init__(self, gain=1.0):
        super().__init__()
        self.inner, self.gain = nn.ModuleList([nn.Linear(4, 4), nn.Linear(4, 4)]), gain

    def forward(self, x):
        return x + self.inner[1](self.inner[0](x).tanh()) * self.gain


def gradients(model, loss):
    return loss, torch.autograd.grad(loss, list(model.parameters()))


def test_which_modules_are_blocks():
    a, b, c, d, e = (Block() for _ in range(5))
    pairs = nn.ModuleList([nn.ModuleList([c, nn.ReLU()]), nn.ModuleList([d, c])])
    model = nn.ModuleDict({"stack": nn.Sequential(nn.Linear(4, 4), a, b), "pairs": pairs})
    assert ssmc.compile_blocks(model) == [a, b, c, d]
    forward = a.forward
    assert ssmc.compile_blocks(model, Block) == [a, b, c, d]
    assert a.forward is forward
    assert ssmc.compile_blocks(e, nn.Linear) == list(e.inner)
    with pytest.raises(ssmc.Error, match="Sequential has no repeated blocks"):
        ssmc.compile_blocks(nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)))


def test_equal_blocks_share_a_recording_and_a_plan(unoptimised):
    model, x = nn.Sequential(Block(), Block(), Block(), Block(0.5)), torch.randn(3, 4)
    twin = copy.deepcopy(model)
    blocks, seen = ssmc.compile_blocks(model), []
    for block in blocks:
        block.register_forward_hook(lambda block, *_: seen.append(block))
    assert list(model.state_dict()) == list(twin.state_dict())
    assert list(map(type, model.modules())) == list(map(type, twin.modules()))
    assert inspect.signature(model[0].forward) == inspect.signature(twin[0].forward)
    x.requires_grad_()
    assert_close(gradients(model, model(x + 0).sum()), gradients(twin, twin(x + 0).sum()))
    assert seen == blocks
    assert [ssmc.stats(block).loads for block in blocks[1:3]] == [1, 1]
    assert len({plan for block in blocks for plan in plans(block.forward)}) == 2


@pytest.mark.usefixtures("interpreter")
def test_a_block_that_calls_itself_runs_its_present_hooks():
    class Twice(nn.Linear):
        def forward(self, x, again=True):
            return self(x.sin(), again=False) if again else super().forward(x)

    model, x = nn.ModuleList([Twice(4, 4)]), torch.randn(3, 4)
    blocks = [copy.deepcopy(model)[0], *ssmc.compile_blocks(model)]
    for _ in range(3):
        assert_close(*(block(x) for block in blocks))
        for block in blocks:
            block.register_forward_hook(lambda block, args, y: y + 1)


@pytest.mark.usefixtures("interpreter")
def test_copies_checkpoints_and_a_compiled_whole():
    model, x = nn.Sequential(Block(), Block()), torch.randn(3, 4)
    expected = gradients(model, model(x).sum())
    ssmc.compile_blocks(model)
    copies = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    assert_close(gradients(model, ssmc.compile(model)(x).sum()), expected)
    assert not ssmc.stats(model[0]).events
    nn.init.zeros_(model[0].inner[0].weight)
    for other in copies:
        loss = checkpoint(other, x, use_reentrant=False).sum()
        assert_close(gradients(other, loss), expected)
        assert ssmc.stats(other[0]).events


@pytest.mark.usefixtures("interpreter")
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_pytorchs_encoder_with_padding():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 4, batch_first=True), 2).eval()
    x, padding = torch.randn(2, 3, 4), torch.tensor([[0, 0, 0], [0, 0, 1]]).bool()
    with torch.no_grad():
        expected = model(x, src_key_padding_mask=padding)
        ssmc.compile_blocks(model)
        assert_close(model(x, src_key_padding_mask=padding)[~padding], expected[~padding])


SIZES = {"vocab_size": 16, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2}
CONFIGS = {
    "llama": {"num_attention_heads": 2, "eos_token_id": None},
    "mamba": {"state_size": 2, "eos_token_id": None},
}


@pytest.mark.usefixtures("interpreter")
@pytest.mark.parametrize("name", CONFIGS)
def test_checkpointing_and_caches_of_transformers(name):
    config = transformers.AutoConfig.for_model(name, **SIZES, **CONFIGS[name])
    model = transformers.AutoModelForCausalLM.from_config(config)
    twin, tokens = copy.deepcopy(model), torch.randint(3, 16, (2, 5))
    blocks = ssmc.compile_blocks(model)
    assert len(blocks) == 2

    def observe(model):
        model.train().gradient_checkpointing_enable()
        trained = gradients(model, model(tokens, labels=tokens).loss)
        hidden = model.eval()(tokens, output_hidden_states=True, use_cache=False).hidden_states
        options = {"output_logits": True, "return_dict_in_generate": True}
        return trained, hidden, model.generate(tokens, max_new_tokens=3, **options).logits

    assert_close(observe(model), observe(twin))
    assert all(ssmc.stats(block).events for block in blocks)
