"""Fine-tuning steps of pretrained speech models, against eager, after checking the gradients.

Run it as `python -m benchmarks.finetuning [whisper|wav2vec2]`. It downloads the models.
"""

import argparse
import copy
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor

import ssmc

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


def _batch(task: Task, options: argparse.Namespace, number: int) -> Batch:
    """The first is the longest, and the others are up to a quarter shorter."""
    torch.manual_seed(number)
    seconds = options.seconds * (1 - 0.25 * (number * 0.382 % 1))
    return {key: x.to(options.device) for key, x in task.batch(options.batch, seconds).items()}


def _seconds(training: Training, batch: Batch, seed: int) -> float:
    wait = torch.get_device_module(batch["labels"].device).synchronize
    wait()
    start = time.perf_counter()
    training.step(batch, seed)
    wait()
    return time.perf_counter() - start


def _peak_bytes(name: str, options: argparse.Namespace, is_compiled: bool) -> int:
    """For a new process, since both allocators keep what they have had."""
    training = Training(TASKS[name].model(is_random=True).to(options.device), is_compiled)
    for seed in range(2):  # The second has the optimiser's state.
        training.step(_batch(TASKS[name], options, 0), seed)
    if options.device != "cpu":
        return torch.cuda.max_memory_allocated()
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM"))


def _timed(task: Task, options: argparse.Namespace) -> Iterator[tuple[str, str]]:
    model = task.model(is_random=True).to(options.device)
    eager, ours = Training(copy.deepcopy(model), False), Training(model, True)
    pairs = []
    for number in range(_WARM_UP + options.steps):
        pairs.append([_seconds(t, _batch(task, options, number), number) for t in (eager, ours)])
        if eager.skipped != ours.skipped:
            raise AssertionError("the two have dropped different layers")
    timed, stats = pairs[_WARM_UP:], ssmc.stats(ours.call)
    ratios = [a / b for a, b in timed]
    yield "eager's step, s", f"{statistics.median(a for a, _ in timed):.2f}"
    yield "ssmc's step, s", f"{statistics.median(b for _, b in timed):.2f}"
    yield f"speed over eager, median of {len(timed)} steps", f"{statistics.median(ratios):.2f}x"
    yield "its least and greatest", f"{min(ratios):.2f}x to {max(ratios):.2f}x"
    yield f"ssmc's first {_WARM_UP} steps, s", f"{sum(b for _, b in pairs[:_WARM_UP]):.0f}"
    yield "recordings, made or loaded", str(stats.recordings + stats.loads)
    yield "compilations", str(stats.compilations)


def _rows(name: str, options: argparse.Namespace) -> Iterator[tuple[str, str]]:
    task = TASKS[name]
    error = gradient_error(task, _batch(task, options, 0))
    yield "error of the gradients, with nothing random", f"{error:.1e}"
    yield from _timed(task, options)
    for who in ("eager", "ssmc") if options.memory else ():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            peak = pool.submit(_peak_bytes, name, options, who == "ssmc").result()
        yield f"{who}'s peak memory, MiB", f"{peak / 2**20:,.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", choices=TASKS, help="by default, both")
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=6, help="of the longest utterance")
    parser.add_argument("--steps", type=int, default=8, help="how many are timed")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--memory", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    for name in [options.model] if options.model else TASKS:
        print(f"{TASKS[name].checkpoint}, batch {options.batch}, up to {options.seconds:g} s")
        for label, value in _rows(name, options):
            print(f"  {label:46}{value}", flush=True)


if __name__ == "__main__":
    main()
