"""`generate` gives eager's tokens and logits, and stops recording whatever the prompt."""

import copy
import gc
import threading
import weakref
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn
from torch.testing import assert_close

import ssmc
from ssmc.execution import runner
from ssmc.state.snapshot import Snapshot

pytestmark = pytest.mark.usefixtures("unoptimised")

WORDS, WINDOW = 50, 6
COMMON = {"vocab_size": WORDS, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None}
LAYERS = {"hidden_size": 16, "num_hidden_layers": 1}
ATTENTION = LAYERS | {"intermediate_size": 24, "num_attention_heads": 2, "num_key_value_heads": 1}
HYBRID = ATTENTION | {"num_hidden_layers": 2, "num_experts": 2, "num_experts_per_tok": 1}
CONFIGS = {
    "Llama": ATTENTION,
    "Mistral": ATTENTION | {"sliding_window": WINDOW},
    "GPT2": {"n_embd": 16, "n_layer": 1, "n_head": 2},
    "Mamba": LAYERS | {"state_size": 4},
    "Mamba2": LAYERS | {"num_heads": 2, "head_dim": 16, "n_groups": 1, "state_size": 8},
    "Jamba": HYBRID | {"attn_layer_period": 2, "attn_layer_offset": 1},
    "Qwen3Next": HYBRID
    | {"layer_types": ["linear_attention", "full_attention"], "head_dim": 8}
    | {"linear_key_head_dim": 8, "linear_value_head_dim": 8}
    | {"linear_num_key_heads": 1, "linear_num_value_heads": 2}
    | {"moe_intermediate_size": 8, "shared_expert_intermediate_size": 8},
    "T5": {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2}
    | {"decoder_start_token_id": 0},
    "Whisper": {"d_model": 16, "num_mel_bins": 4, "max_source_positions": 10, "eos_token_id": 2}
    | {f"{side}_layers": 1 for side in ("encoder", "decoder")}
    | {f"{side}_attention_heads": 2 for side in ("encoder", "decoder")}
    | {f"{side}_ffn_dim": 24 for side in ("encoder", "decoder")}
    | {"decoder_start_token_id": 1, "begin_suppress_tokens": None},
}
#: The batch size, the prompt's length and the number of new tokens.
FIRST_PROMPTS = [(2, 16, 4), (3, 19, 5), (4, 21, 4), (5, 18, 3)]
LATER_PROMPTS = [(6, 17, 9), (2, 33, 2), (7, 25, 6)]


def model_of(name):
    config = getattr(transformers, f"{name}Config")(**COMMON | CONFIGS[name])
    auto = {"T5": "Seq2SeqLM", "Whisper": "SpeechSeq2Seq"}.get(name, "CausalLM")
    return getattr(transformers, f"AutoModelFor{auto}").from_config(config).eval()


def prompt_for(model, batch, length):
    """Each row has one more token of padding on the left than the row before."""
    if model.main_input_name == "input_features":
        return {"input_features": torch.randn(batch, 4, 20)}
    mask = torch.ones(batch, length, dtype=torch.long).triu()
    return {"input_ids": torch.randint(3, WORDS, mask.shape) * mask, "attention_mask": mask}


def assert_generates_alike(fast, eager, prompts, **options):
    options |= {"return_dict_in_generate": True, "output_logits": True}
    for batch, length, count in prompts:
        prompt, results = prompt_for(eager, batch, length), []
        for model in (fast, eager):
            torch.manual_seed(length)
            results.append(model.generate(**prompt, max_new_tokens=count, **options))
        assert_close(*((each.sequences, each.logits) for each in results))


def case(name, is_slow=True, **options):
    label = "-".join([name, *options])
    return pytest.param(name, options, id=label, marks=[pytest.mark.slow] * is_slow)


@pytest.mark.filterwarnings("error::ssmc.RecordingWarning")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        case("Llama", is_slow=False, cache_implementation="static"),
        case("Mistral", is_slow=False, do_sample=True),
        *(case(name, do_sample=True) for name in CONFIGS if name != "Mistral"),
        *(case(name, num_beams=2) for name in ("Llama", "Mistral", "Mamba2", "T5")),
        *(case(name, cache_implementation="static") for name in ("Mistral", "Whisper")),
        case("Llama", use_cache=False),
    ],
)
def test_later_prompts_need_no_recording(name, options):
    eager = model_of(name)
    fast = ssmc.compile(copy.deepcopy(eager))
    assert_generates_alike(fast, eager, FIRST_PROMPTS, **options)
    recordings = ssmc.stats(fast).recordings
    assert_generates_alike(fast, eager, LATER_PROMPTS, **options)
    assert 0 < ssmc.stats(fast).recordings == recordings <= 20, str(ssmc.stats(fast))


@pytest.mark.usefixtures("interpreter")
def test_marking_a_new_cache_costs_no_recording_while_another_thread_lives():
    def prompt(x, cache):
        torch._dynamo.mark_static_address(cache)
        return cache.add_(x)

    fast, done = ssmc.compile(prompt), threading.Event()
    threading.Thread(target=done.wait).start()  # As a progress bar or a notebook has.
    try:
        for x in torch.randn(3, 4):
            assert_close(fast(x, cache := torch.zeros(4)), x)
            assert cache._dynamo_static_input_type
    finally:
        done.set()
    assert ssmc.stats(fast).recordings + ssmc.stats(fast).loads == 1


def walks_in(function):
    with mock.patch.object(Snapshot, "_seal", autospec=True, side_effect=Snapshot._seal) as seal:
        function()
    return seal.call_count


@pytest.mark.parametrize("name", ["Mamba", "Llama"])
def test_a_step_walks_nothing_and_no_cache_is_kept(name, monkeypatch):
    monkeypatch.setattr(runner, "MAX_VARIANTS", 12)
    eager = model_of(name)
    fast = ssmc.compile(copy.deepcopy(eager))
    assert_generates_alike(fast, eager, [(1, 4, 6)] * 4, do_sample=True)
    recordings = ssmc.stats(fast).recordings
    assert walks_in(lambda: assert_generates_alike(fast, eager, [(1, 4, 30)] * 2)) == 0
    assert ssmc.stats(fast).recordings == recordings, "new sizes have pushed out the prompt's"
    options = {"max_new_tokens": 5, "return_dict_in_generate": True}
    cache = transformers.DynamicCache(config=eager.config)
    fast.generate(**prompt_for(eager, 1, 4), **options, cache=cache)
    alive = weakref.ref(cache.layers[0])
    del cache
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("in_config", [False, True])
def test_no_step_is_handed_to_torch_compile(in_config):
    """This setting makes transformers do on the CPU what it does on a GPU."""
    settings = transformers.CompileConfig()
    settings._compile_all_devices = True
    options = {"compile_config": settings, "cache_implementation": "static", "max_new_tokens": 3}
    if in_config:
        options = {"generation_config": transformers.GenerationConfig(**options)}
    model = model_of("GPT2")
    with (
        mock.patch.object(torch, "compile", side_effect=AssertionError),
        mock.patch.object(runner.Runner, "__call__", autospec=True) as call,
    ):
        call.side_effect = lambda self, args, kwargs: self.model(*args, **kwargs)
        ssmc.compile(model).generate(**prompt_for(model, 1, 4), **options)
    assert call.call_count == 3


class OwnCache(nn.Module):
    """Keeps its place in a Python int, and writes to memory that it holds."""

    def __init__(self):
        super().__init__()
        self.register_buffer("keys", torch.zeros(40, 4))
        self.length = 0

    def forward(self, x, _):
        self.keys[self.length : self.length + 1] = x.detach()
        self.length += 1
        keys = self.keys[: self.length].clone()
        return (x @ keys.T).softmax(-1) @ keys


TABLE = torch.linspace(-1, 1, 160).view(40, 4)
#: Each takes a tensor and a growing number.
NUMBERS_IN_SHAPES = {
    "attribute": OwnCache,
    "slice": lambda: lambda x, n: TABLE[n - 2 : 2 * n] * x,
    "from the end": lambda: lambda x, n: TABLE[-n:] * x + TABLE[-n],
    "index": lambda: lambda x, n: TABLE[n] * x * n + TABLE.select(0, n // 2),
    "factories": lambda: lambda x, n: x.new_ones(n, 1) * x + torch.full((n, 4), n),
    "positions": lambda: lambda x, n: torch.arange(n, 2 * n)[:, None] * x.expand(n, -1),
    "unpacked": lambda: lambda x, n: x.repeat(*[n, 1]).view(size=(n, -1)).tril(n - 4),
    "padding": lambda: lambda x, n: F.pad(x, (n, 1)).narrow(1, 2, length=n),
}


@pytest.mark.usefixtures("interpreter")
@pytest.mark.parametrize("name", NUMBERS_IN_SHAPES)
def test_a_changing_number_becomes_a_size(name):
    eager, fast = NUMBERS_IN_SHAPES[name](), ssmc.compile(NUMBERS_IN_SHAPES[name]())
    for number in (5, 6, 7, 8, 17, 9, 12):
        x = torch.randn(1, 4, requires_grad=True)
        results = fast(x, number), eager(x, number)
        assert_close(*((y, torch.autograd.grad(y.square().sum(), x)) for y in results))
    assert ssmc.stats(fast).resizes >= 3, str(ssmc.stats(fast))


@pytest.mark.usefixtures("interpreter")
def test_a_number_beyond_the_range_of_its_size_is_recorded_again():
    def model(x, n):
        return x[:n].sin(), x[n].cos()

    fast, x = ssmc.compile(model), torch.randn(10, 2)
    for number in (3, 4, 5, 6, 1, 0, -2, 9):
        assert_close(fast(x, number), model(x, number))
    with pytest.raises(IndexError):
        fast(x, 10)
