"""Metric learning on Fashion-MNIST: a ResNet, with Quaterion's triplet loss and cross-batch memory.

The encoder, both losses and the memory's update are one compiled call.
"""

import argparse
from itertools import islice
from typing import Any

import fashion_mnist
import torch
import torch.nn.functional as F
from bare_import import module_alone
from torch import Tensor, nn
from tqdm import tqdm

import ssmc

BATCH, EMBEDDING, BUFFER, MARGIN = 48, 32, 256, 0.2


def _convolution(before: int, after: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(before, after, size, stride, size // 2, bias=False), nn.BatchNorm2d(after)
    )


class Block(nn.Module):
    """A basic block that halves the picture."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.path = nn.Sequential(
            _convolution(before, after, 3, 2), nn.ReLU(inplace=True), _convolution(after, after, 3)
        )
        self.shortcut = _convolution(before, after, 1, 2)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.path(x)
        y += self.shortcut(x)
        return y.relu_()


def resnet(width: int) -> nn.Module:
    return nn.Sequential(
        nn.Unflatten(1, (1, 28, 28)),
        _convolution(1, width, 3),
        nn.ReLU(inplace=True),
        Block(width, 2 * width),
        Block(2 * width, 4 * width),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(4 * width, EMBEDDING),
    )


class Learner(nn.Module):
    """The training step of Quaterion's TrainableModel."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        xbm = module_alone("quaterion.train.xbm.xbm_buffer")
        self.encoder = resnet(width)
        self.loss = module_alone("quaterion.loss").TripletLoss(margin=MARGIN, mining="semi_hard")
        config = xbm.XbmConfig(buffer_size=BUFFER, device=fashion_mnist.DEVICE.type)
        self.memory = xbm.XbmBuffer(config, EMBEDDING)

    def forward(self, pixels: Tensor, labels: Tensor) -> Any:
        embeddings = self.encoder(pixels)
        remembered = self.loss.xbm_loss(embeddings, labels, *self.memory.get())
        self.memory.queue(embeddings.detach(), labels)
        return self.loss(embeddings, labels) + remembered


@ssmc.compile
def nearest_other(embeddings: Tensor) -> Tensor:
    """This is one search: the similarities are never in memory."""
    unit, numbers = F.normalize(embeddings), torch.arange(len(embeddings), device=embeddings.device)
    return (unit @ unit.T).masked_fill(numbers[:, None] == numbers, -2).argmax(1)


@torch.no_grad()
def precision(encoder: nn.Module, pixels: Tensor, labels: Tensor) -> float:
    """The share of pictures whose nearest neighbour is of their own class."""
    embeddings = torch.cat([*map(encoder.eval(), pixels.split(100))])
    encoder.train()
    return float((labels[nearest_other(embeddings)] == labels).float().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1250, help="1250 are one epoch")
    steps = parser.parse_args().steps
    torch.manual_seed(0)
    train, test = (fashion_mnist.load(fashion_mnist.DATA, part) for part in ("train", "t10k"))
    model = Learner().to(fashion_mnist.DEVICE)
    step, encoder = ssmc.compile(model), ssmc.compile(model.encoder)
    print(f"precision at 1, untrained: {precision(encoder, *test):.1%}")

    optimizer = torch.optim.Adam(model.parameters(), 3e-3, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    data = islice(fashion_mnist.batches(*train, BATCH), steps)
    for batch in (bar := tqdm(data, desc="training", total=steps, mininterval=5)):
        optimizer.zero_grad()
        loss = step(*batch)
        loss.backward()
        optimizer.step()
        schedule.step()
        bar.set_postfix(loss=loss.item(), refresh=False)
    print(f"precision at 1, trained:   {precision(encoder, *test):.1%}")


if __name__ == "__main__":
    main()
