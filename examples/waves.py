"""The speech of Debian's pocketsphinx-testdata, as 16-bit WAV files."""

import wave
from pathlib import Path

import torch
from torch import Tensor

DATA = Path("/usr/share/pocketsphinx/test/data")
RATE = 16000


def read(path: Path) -> Tensor:
    with wave.open(str(path)) as file:
        return torch.frombuffer(bytearray(file.readframes(-1)), dtype=torch.int16) / 2**15


def write(path: Path, audio: Tensor) -> None:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes((audio.clamp(-1, 1) * 32767).short().cpu().numpy().tobytes())
