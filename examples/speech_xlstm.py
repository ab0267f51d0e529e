"""Trains an xLSTM to transcribe speech, carrying its state from one utterance to the next.

The recordings are those of Debian's pocketsphinx-testdata: LibriVox readings, which are in the
public domain, and CMU Sphinx's playing cards. They are far too few to generalise from.
"""

import argparse
import re
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
import waves
from torch import Tensor, nn
from xlstm.xlstm_large.model import xLSTMLargeBlockStack, xLSTMLargeConfig

import ssmc

TRANSCRIPTS = (waves.DATA / "cards/cards.transcription", waves.DATA / "librivox/transcription")
ALPHABET = "_ abcdefghijklmnopqrstuvwxyz"
BANDS, HOP = 40, 640

State = dict[int, tuple[Tensor, ...]]


class Segment(NamedTuple):
    features: Tensor
    letters: Tensor
    frame_counts: Tensor
    letter_counts: Tensor


def utterances(transcript: Path) -> list[tuple[Tensor, Tensor]]:
    """Log spectra, one for each 40 ms, and the letters that were spoken."""
    found = []
    for text, name in re.findall(r"<s> (.*?) +</s> \((.*)\)", transcript.read_text()):
        audio = waves.read(transcript.with_name(f"{name}.wav"))
        spectrum = torch.stft(audio, HOP, HOP, window=torch.hann_window(HOP), return_complex=True)
        bands = F.adaptive_avg_pool1d(spectrum.abs().T, BANDS).add(1e-3).log()
        letters = torch.tensor([*map(ALPHABET.index, text)])
        found.append(((bands - bands.mean()) / bands.std(), letters))
    return found


def segments(
    transcripts: Sequence[Path], device: str, noise: Sequence[float] = (0.0, 0.2)
) -> list[Segment]:
    """A batch is one utterance, with a row for each level of noise. So nothing is padded, and each
    batch has its own length."""
    made = []
    for features, letters in chain(*map(utterances, transcripts)):
        rows = [
            features + level * torch.randn_like(features) if level else features for level in noise
        ]
        counts = (torch.full((len(rows),), len(part)) for part in (features, letters))
        parts = torch.stack(rows), letters.repeat(len(rows), 1), *counts
        made.append(Segment(*(part.to(device) for part in parts)))
    return made


def ctc(logits: Tensor, segment: Segment) -> Tensor:
    precise = logits.to(torch.promote_types(logits.dtype, torch.float32))
    return F.ctc_loss(precise.log_softmax(-1).transpose(0, 1), *segment[1:])


class Recogniser(nn.Module):
    def __init__(self, width: int = 80, depth: int = 2, **kernels: Any) -> None:
        super().__init__()
        options = {"return_last_states": True, "autocast_kernel_dtype": "float16", **kernels}
        config = xLSTMLargeConfig(width, 2, depth, len(ALPHABET), **options)
        self.listen = nn.Linear(BANDS, width)
        self.blocks = xLSTMLargeBlockStack(config)
        self.spell = nn.Linear(width, len(ALPHABET))
        for block in self.blocks.blocks:
            nn.init.constant_(block.mlstm_layer.fgate_preact.bias, 4.0)

    def forward(self, features: Tensor, state: State | None) -> tuple[Tensor, State]:
        x, after = self.blocks(self.listen(features), state)
        return self.spell(x), after

    def loss(self, segment: Segment, state: State | None) -> tuple[Tensor, State]:
        logits, after = self(segment.features, state)
        return ctc(logits, segment), after


Loss = Callable[[Segment, State | None], tuple[Tensor, State]]


def outside(model: Callable[..., tuple[Tensor, State]]) -> Loss:
    """The loss in eager PyTorch, around a model that may be compiled."""

    def loss(segment: Segment, state: State | None) -> tuple[Tensor, State]:
        logits, after = model(segment.features, state)
        return ctc(logits, segment), after

    return loss


def accumulate(
    loss_of: Loss, data: Sequence[Segment], scaler: torch.GradScaler, autocast: Callable[[], Any]
) -> float:
    """Adds up the gradients of all segments, and gives their mean loss."""
    state, total = None, 0.0
    for segment in data:
        with autocast():
            loss, state = loss_of(segment, state)
        scaler.scale(loss / len(data)).backward()
        state = {block: tuple(part.detach() for part in parts) for block, parts in state.items()}
        total += loss.item() / len(data)
    return total


def transcribe(model: nn.Module, data: Sequence[Segment]) -> None:
    state = None
    for segment in data:
        logits, state = model(segment.features, state)
        print(" ", "".join(ALPHABET[i] for i in logits[0].argmax(-1).unique_consecutive() if i))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--ctc", choices=["inside", "outside"], default="outside")
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    model, data = Recogniser().to(device), segments(TRANSCRIPTS, device)
    fast = ssmc.compile(model)
    loss_of = ssmc.compile(model.loss) if options.ctc == "inside" else outside(fast)
    optimizer, scaler = torch.optim.Adam(model.parameters(), 3e-3), torch.GradScaler(device)
    for step in range(options.steps):
        optimizer.zero_grad()
        loss = accumulate(loss_of, data, scaler, lambda: torch.autocast(device, torch.float16))
        scaler.step(optimizer)
        scaler.update()
        if step % 20 == 0:
            print(f"step {step}: loss {loss:.3f}, scale {scaler.get_scale():.0f}")
    with torch.no_grad():
        transcribe(fast, data)


if __name__ == "__main__":
    main()
