"""Writes the graphs for the C++ examples in cpp/, and a noisy recording for the second."""

import argparse
from pathlib import Path

import torch
import torch.nn.functional as F
import waves
from s4d_classifier import Block, Classifier
from torch import Tensor, nn
from tqdm import trange

import ssmc

WIDTH, DEPTH = 32, 3
NOISE, LENGTH = 0.03, 2048


class WithLoss(Classifier):
    def step(self, pixels: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        logits = self(pixels)
        return F.cross_entropy(logits, labels), (logits.argmax(1) == labels).float().mean()


class Denoiser(nn.Module):
    """Causal, on [batch, length] samples."""

    def __init__(self) -> None:
        super().__init__()
        blocks = (Block(WIDTH, modes=16) for _ in range(DEPTH))
        self.layers = nn.Sequential(nn.Linear(1, WIDTH), *blocks, nn.Linear(WIDTH, 1))

    def forward(self, audio: Tensor) -> Tensor:
        correction: Tensor = self.layers(audio[..., None] / NOISE)[..., 0]
        return audio - NOISE * correction


def train(denoiser: nn.Module, speech: Tensor, steps: int) -> None:
    fast, optimizer = ssmc.compile(denoiser), torch.optim.Adam(denoiser.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for _ in trange(steps, desc="training the denoiser", mininterval=5):
        clean = speech.unfold(0, LENGTH, 1)[torch.randint(len(speech) - LENGTH, (8,))]
        optimizer.zero_grad()
        (F.mse_loss(fast(clean + NOISE * torch.randn_like(clean)), clean) / NOISE**2).backward()
        optimizer.step()
        schedule.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=400, help="of training for the denoiser")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    batch = torch.rand(20, 28 * 28), torch.randint(10, (20,))
    ssmc.export(WithLoss(WIDTH, DEPTH), batch, options.folder / "classifier.json", method="step")

    *heard, unheard = map(waves.read, sorted(waves.DATA.glob("librivox/*.wav")))
    denoiser = Denoiser()
    train(denoiser, torch.cat(heard), options.steps)
    ssmc.export(denoiser.eval(), (unheard[None, :LENGTH],), options.folder / "denoiser.json")
    waves.write(options.folder / "noisy.wav", unheard + NOISE * torch.randn_like(unheard))


if __name__ == "__main__":
    main()
