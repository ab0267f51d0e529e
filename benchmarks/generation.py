"""`generate` on transformers' Mamba at batch 1, against eager, after checking the tokens."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

import ssmc
from benchmarks import fresh, report, timing
from benchmarks.targets import Outcome

ROW = "generate"
_TARGET = 2
_WIDTH, _DEPTH, _PROMPT, _NEW_TOKENS = 128, 4, 32, 128
#: That of the row `mamba`, and transformers' default, with which the head is 93% of all weights.
_VOCABULARIES = (64, 50280)


def _model(vocabulary: int) -> Any:
    from transformers import MambaConfig, MambaForCausalLM  # Importing these takes seconds.

    sizes: dict[str, Any] = {"hidden_size": _WIDTH, "num_hidden_layers": _DEPTH}
    config = MambaConfig(**sizes, vocab_size=vocabulary, eos_token_id=None)
    return MambaForCausalLM(config)


def _sampled(model: Any, prompt: Tensor) -> Any:
    """Greedy decoding of a random model repeats one token, which would check little."""
    torch.manual_seed(1)
    wanted = {"return_dict_in_generate": True, "output_logits": True}
    return model.generate(prompt, max_new_tokens=_NEW_TOKENS, do_sample=True, **wanted)


def _measured(vocabulary: int, device: str, rounds: int) -> tuple[str, ...]:
    torch.manual_seed(0)
    eager = _model(vocabulary).to(device).eval()
    fast = ssmc.compile(copy.deepcopy(eager))
    prompt = torch.randint(1, vocabulary, (1, _PROMPT), device=device)
    runs = {
        name: lambda model=model: model.generate(prompt, max_new_tokens=_NEW_TOKENS)
        for name, model in (("eager", eager), ("ssmc", fast))
    }
    first_call = timing.seconds(runs["ssmc"], device)
    ours, theirs = _sampled(fast, prompt), _sampled(eager, prompt)
    if not (
        torch.equal(runs["ssmc"](), runs["eager"]())
        and torch.equal(ours.sequences, theirs.sequences)
    ):
        raise SystemExit(f"{ROW}: the tokens differ from eager's")
    torch.testing.assert_close(ours.logits, theirs.logits)
    seconds = timing.medians(runs, device, rounds)
    outcome = Outcome("speed over eager", seconds["eager"] / seconds["ssmc"], _TARGET)
    return (
        f"  vocabulary of {vocabulary:,}",
        *(f"{seconds[name] / _NEW_TOKENS * 1e6:.0f}" for name in runs),
        *(f"{first_call:.1f}", f"{outcome.factor:.2f}x", f"{_TARGET}x", outcome.verdict),
    )


def _rows(device: str, rounds: int) -> Iterator[tuple[str, ...]]:
    title = f"{ROW}: {_NEW_TOKENS} tokens after {_PROMPT}"
    yield title, "eager, us a token", "ssmc", "first call, s", "ratio", "target", ""
    for vocabulary in _VOCABULARIES:
        with fresh.empty_caches():
            yield _measured(vocabulary, device, rounds)


def run(device: str, rounds: int) -> None:
    print(report.table(_rows(device, rounds)), end="\n\n", flush=True)
