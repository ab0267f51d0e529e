"""Fine-tuning steps of pretrained speech models, against eager, after checking the gradients.

Run it as `python -m benchmarks.finetuning [whisper|wav2vec2]`. It downloads the models.
"""

import argparse
import copy
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor

import ssmc
from benchmarks import report, timing

#: A gradient may differ from eager's by the first share of its own norm, plus the second share of
#: the norm of all. Some, such as that of the keys' bias, are zero but for rounding.
_TOLERANCE, _NOISE = 1e-3, 1e-6
_SAMPLE_RATE = 16_000
#: The steps before the timed ones. Each has another size, and the third gets symbolic sizes.
_WARM_UP = 4

Batch = dict[str, Tensor]


def _labels(batch: int, width: int, low: int, high: int) -> Tensor:
    lengths = torch.randint(width // 2, width + 1, (batch, 1))
    return torch.randint(low, high, (batch, width)).masked_fill(
        torch.arange(width) >= lengths, -100
    )


def _whisper_batch(batch: int, seconds: float) -> Batch:
    """Whisper pads all audio to 30 seconds, so only the labels grow."""
    labels = _labels(batch, round(4 * seconds) + 4, 0, 50_000)
    return {"input_features": torch.randn(batch, 80, 3000) / 2, "labels": labels}


def _wav2vec2_batch(batch: int, seconds: float) -> Batch:
    audio = torch.randn(batch, round(seconds * _SAMPLE_RATE))
    return {"input_values": audio, "labels": _labels(batch, round(14 * seconds), 4, 32)}


@dataclass(frozen=True)
class Task:
    checkpoint: str
    architecture: str
    #: The rates of dropout, layer drop and masking in the model's config.
    rates: dict[str, float]
    #: Makes a batch of this size, with this many seconds of speech.
    batch: Callable[[int, float], Batch]

    def model(self, is_random: bool) -> Any:
        import transformers  # Importing it takes seconds.

        rates = self.rates if is_random else dict.fromkeys(self.rates, 0.0)
        kind = getattr(transformers, self.architecture)
        model = kind.from_pretrained(self.checkpoint, apply_spec_augment=True, **rates).train()
        if hasattr(model, "freeze_feature_encoder"):
            model.freeze_feature_encoder()
        for name, parameter in model.named_parameters():
            if name.endswith("masked_spec_embed"):  # The checkpoint lacks it.
                torch.nn.init.uniform_(parameter)
        return model


_DROPOUTS = ("attention_dropout", "activation_dropout")
_MASKING = {"mask_time_prob": 0.05, "mask_feature_prob": 0.05}
TASKS = {
    "whisper": Task(
        "openai/whisper-tiny",
        "WhisperForConditionalGeneration",
        dict.fromkeys(("dropout", *_DROPOUTS, "encoder_layerdrop", "decoder_layerdrop"), 0.1)
        | _MASKING,
        _whisper_batch,
    ),
    "wav2vec2": Task(
        "facebook/wav2vec2-base-960h",
        "Wav2Vec2ForCTC",
        dict.fromkeys(("hidden_dropout", "feat_proj_dropout", "final_dropout", *_DROPOUTS), 0.1)
        | {"layerdrop": 0.1, **_MASKING},
        _wav2vec2_batch,
    ),
}


def _gradients(call: Any, model: Any, batch: Batch) -> dict[str, Tensor]:
    model.zero_grad()
    call(**copy.deepcopy(batch)).loss.backward()
    return {name: p.grad for name, p in model.named_parameters() if p.grad is not None}


def gradient_error(task: Task, batch: Batch) -> float:
    """The relative L2 error of all gradients together, with nothing random. Raises if the gradient
    of any parameter is off."""
    model = task.model(is_random=False).to(batch["labels"].device)
    ours, theirs = _gradients(ssmc.compile(model), model, batch), _gradients(model, model, batch)
    if ours.keys() != theirs.keys():
        raise AssertionError(f"only one has gradients for {sorted(ours.keys() ^ theirs.keys())}")
    errors = {name: (ours[name] - theirs[name]).norm().item() for name in theirs}
    norms = {name: gradient.norm().item() for name, gradient in theirs.items()}
    total = float(np.linalg.norm([*norms.values()]))
    for name, error in errors.items():
        if not error <= _TOLERANCE * norms[name] + _NOISE * total:
            raise AssertionError(f"the gradient of {name} is off by {error / norms[name]:.1e}")
    return float(np.linalg.norm([*errors.values()])) / total


class Training:
    """One contestant, with a model and an optimiser of its own."""

    def __init__(self, model: Any, is_compiled: bool) -> None:
        self.model, self._is_compiled = model, is_compiled
        self.call = ssmc.compile(model) if is_compiled else model
        self._optimiser = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
        #: The parameters that had no gradient in the latest step.
        self.skipped: set[str] = set()

    def step(self, batch: Batch, seed: int) -> None:
        """Equal seeds give equal masks, and drop the same layers. A compiled call draws for those
        first, so eager's draws for them come from a generator that its dropout leaves alone."""
        np.random.seed(seed)
        torch.manual_seed(seed)
        if self._is_compiled:
            loss = self.call(**batch).loss
        else:
            rand = partial(torch.rand, generator=torch.Generator().manual_seed(seed))
            with mock.patch.object(torch, "rand", rand):
                loss = self.call(**batch).loss
        loss.backward()
        self.skipped = {name for name, p in self.model.named_parameters() if p.grad is None}
        self._optimiser.step()
        self._optimiser.zero_grad()
        if not loss.isfinite():
            raise AssertionError(f"the loss is {loss.item()}")


def _rows(
    name: str, size: int, seconds: float, steps: int, device: str
) -> Iterator[tuple[str, ...]]:
    task = TASKS[name]

    def batch(number: int) -> Batch:
        torch.manual_seed(number)
        length = seconds * (1 - 0.25 * (number * 0.382 % 1))
        return {key: tensor.to(device) for key, tensor in task.batch(size, length).items()}

    error = gradient_error(task, batch(0))
    model = task.model(is_random=True).to(device)
    contestants = {"eager": Training(copy.deepcopy(model), False), "ssmc": Training(model, True)}
    times: dict[str, list[float]] = {key: [] for key in contestants}
    for number in range(_WARM_UP + steps):
        for key, training in contestants.items():
            times[key].append(timing.seconds(partial(training.step, batch(number), number), device))
        if contestants["eager"].skipped != contestants["ssmc"].skipped:
            raise AssertionError("the two have dropped different layers")
    eager, ours = (times[key][_WARM_UP:] for key in contestants)
    ratios = [a / b for a, b in zip(eager, ours, strict=True)]
    stats = ssmc.stats(contestants["ssmc"].call)
    yield f"{task.checkpoint}, batch {size}, up to {seconds:g} s", ""
    yield "  error of the gradients, with nothing random", f"{error:.1e}"
    yield "  eager's step, s", f"{statistics.median(eager):.2f}"
    yield "  ssmc's step, s", f"{statistics.median(ours):.2f}"
    yield f"  speed over eager, median of {steps} steps", f"{statistics.median(ratios):.2f}x"
    yield "  its least and greatest", f"{min(ratios):.2f}x to {max(ratios):.2f}x"
    yield f"  ssmc's first {_WARM_UP} steps, s", f"{sum(times['ssmc'][:_WARM_UP]):.0f}"
    yield "  recordings, made or loaded", str(stats.recordings + stats.loads)
    yield "  compilations", str(stats.compilations)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", choices=TASKS, help="by default, both")
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=6, help="of the longest utterance")
    parser.add_argument("--steps", type=int, default=8, help="how many are timed")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    for name in [args.model] if args.model else TASKS:
        rows = _rows(name, args.batch, args.seconds, args.steps, args.device)
        print(report.table(rows), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
