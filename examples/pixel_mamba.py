"""Trains a small Mamba, written as a plain loop, to predict each pixel of Fashion-MNIST from those
before it. Then it completes the lower half of an image."""

import argparse
import math
import time

import torch
import torch.nn.functional as F
from fashion_mnist import DATA, DEVICE, load
from torch import Tensor, nn

import ssmc

#: A pixel is one of these shades, from black to white.
SHADES = " .:+#"
TAPS = 4


class Mamba(nn.Module):
    """The block of Gu and Dao, "Mamba: Linear-Time Sequence Modeling with Selective State Spaces"
    (2023), on [batch, length, width]."""

    def __init__(self, width: int, states: int = 16) -> None:
        super().__init__()
        channels = 2 * width
        self.norm, self.expand = nn.RMSNorm(width), nn.Linear(width, 2 * channels)
        self.conv = nn.Conv1d(channels, channels, TAPS, padding=TAPS - 1, groups=channels)
        self.select, self.step = nn.Linear(channels, 2 * states), nn.Linear(channels, channels)
        self.log_rates = nn.Parameter(torch.arange(1.0, states + 1).log().repeat(channels, 1))
        self.skip, self.out = nn.Parameter(torch.ones(channels)), nn.Linear(channels, width)
        nn.init.uniform_(self.step.bias, -6, -2)

    def forward(self, x: Tensor) -> Tensor:
        u, gate = self.expand(self.norm(x)).chunk(2, -1)
        u = F.silu(self.conv(u.mT)[..., : x.shape[1]].mT)
        A, delta = -self.log_rates.exp(), F.softplus(self.step(u))
        B, C = self.select(u).chunk(2, -1)

        h, outputs = u.new_zeros(len(u), *A.shape), []
        for t in range(u.shape[1]):
            step = delta[:, t, :, None]
            h = torch.exp(step * A) * h + step * u[:, t, :, None] * B[:, t, None, :]
            outputs.append((h * C[:, t, None, :]).sum(-1))

        y: Tensor = self.out((torch.stack(outputs, 1) + self.skip * u) * F.silu(gate))
        return x + y


class PixelModel(nn.Module):
    def __init__(self, width: int = 32, depth: int = 2, length: int = 784) -> None:
        super().__init__()
        self.embed = nn.Embedding(len(SHADES), width)
        self.positions = nn.Parameter(torch.zeros(length, width))
        blocks = (Mamba(width) for _ in range(depth))
        self.layers = nn.Sequential(*blocks, nn.RMSNorm(width), nn.Linear(width, len(SHADES)))

    def forward(self, pixels: Tensor) -> Tensor:
        """The logits of each pixel's shade, given the earlier pixels."""
        logits: Tensor = self.layers(self.embed(F.pad(pixels[:, :-1], (1, 0))) + self.positions)
        return logits


def shades(part: str) -> Tensor:
    pixels, _ = load(DATA, part)
    return (
        ((pixels - pixels.min()) / (pixels.max() - pixels.min()) * (len(SHADES) - 1)).round().long()
    )


def bits_per_pixel(model: nn.Module, pixels: Tensor) -> Tensor:
    return F.cross_entropy(model(pixels).flatten(0, 1), pixels.flatten()) / math.log(2)


def train(model: nn.Module, images: Tensor, steps: int, batch: int = 8) -> None:
    optimizer, start = torch.optim.Adam(model.parameters(), 1e-2), time.monotonic()
    for step in range(steps):
        optimizer.zero_grad()
        loss = bits_per_pixel(model, images[torch.randint(len(images), (batch,))])
        loss.backward()
        optimizer.step()
        if step % 50 == 0:
            print(f"step {step}: {loss:.3f} bits a pixel, after {time.monotonic() - start:.0f} s")


def completed(model: nn.Module, image: Tensor) -> Tensor:
    """The model is causal, so the pixels that are still to be drawn change no earlier logit."""
    image = image.clone()
    for t in range(len(image) // 2, len(image)):
        image[t] = torch.multinomial(model(image[None])[0, t].softmax(0), 1)[0]
    return image


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=500)
    options = parser.parse_args()
    torch.manual_seed(0)
    fast, unseen = ssmc.compile(PixelModel().to(DEVICE)), shades("t10k")[:64]
    train(fast, shades("train"), options.steps)
    with torch.no_grad():
        print(f"on images that it has not seen: {bits_per_pixel(fast, unseen):.3f} bits a pixel")
        pair = [image.view(28, 28) for image in (unseen[1], completed(fast, unseen[1]))]
    for row in torch.cat(pair, 1).tolist():
        print("".join(SHADES[shade] for shade in row))


if __name__ == "__main__":
    main()
