"""Trains an S4D classifier on Fashion-MNIST, read one pixel at a time, through ssmc.compile."""

import argparse
import gzip
import math
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.nn.functional as F
from s4d_classifier import Classifier
from torch import Tensor, nn
from tqdm import tqdm

import ssmc

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
ON_GPU = DEVICE.type == "cuda"
BATCH, WIDTH, DEPTH = (100, 128, 4) if ON_GPU else (20, 32, 3)
SMALL = (20, 16, 1)
LEARNING_RATE = 0.01
DATA = Path("/usr/share/datasets/fashion-mnist")


def load(folder: Path, part: str) -> tuple[Tensor, Tensor]:
    """Sequences of 784 pixels with zero mean and unit variance, and their labels."""

    def read(name: str, header: int) -> Tensor:
        data = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(data), dtype=torch.uint8, offset=header).to(DEVICE)

    pixels = read("images-idx3", 16).view(-1, 784).float()
    return pixels.sub_(73).div_(90), read("labels-idx1", 8).long()


def shrunk(pixels: Tensor, labels: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The first `count` images, with each 4 x 4 pixels averaged."""
    return F.avg_pool2d(pixels[:count].view(-1, 1, 28, 28), 4).flatten(1), labels[:count]


def predict(model: nn.Module, pixels: Tensor) -> Tensor:
    with torch.autocast(DEVICE.type, torch.bfloat16, enabled=ON_GPU):
        logits: Tensor = model(pixels)
    return logits.float()


def backpropagate(model: nn.Module, pixels: Tensor, labels: Tensor) -> float:
    model.zero_grad()
    loss = F.cross_entropy(predict(model, pixels), labels)
    loss.backward()
    return loss.item()


def batches(pixels: Tensor, labels: Tensor, size: int = BATCH) -> Iterator[tuple[Tensor, Tensor]]:
    while True:
        for chosen in torch.randperm(len(labels), device=DEVICE).split(size):
            yield pixels[chosen], labels[chosen]


def train(
    model: nn.Module, data: Iterator[tuple[Tensor, Tensor]], seconds: float, steps: int | None
) -> int:
    """Trains for these `steps`, or else for a fixed time, over which the learning rate rises and
    falls. Returns the steps that it made."""
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    start, done, smoothed = time.monotonic(), 0, math.log(10)
    total, unit = (steps, "steps") if steps else (seconds, "s")
    layout = "{l_bar}{bar}| {n:.0f}/{total:.0f} {unit}{postfix}"
    with tqdm(total=total, desc="training", unit=unit, bar_format=layout, mininterval=0.5) as bar:
        while (spent := done if steps else time.monotonic() - start) < total:
            progress = spent / total
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(20 * progress, 1 - progress)
            smoothed += 0.05 * (backpropagate(model, *next(data)) - smoothed)
            optimizer.step()
            done += 1
            bar.set_postfix(step=done, loss=f"{smoothed:.3f}", refresh=False)
            bar.update(spent - bar.n)
        bar.update(total - bar.n)
    return done


@torch.no_grad()
def accuracy(model: nn.Module, pixels: Tensor, labels: Tensor) -> float:
    parts = tqdm(pixels.split(BATCH), desc="testing", unit="batch", leave=False, mininterval=0.5)
    guesses = torch.cat([predict(model, part).argmax(1) for part in parts])
    return (guesses == labels).float().mean().item()


def differences(fast: nn.Module, eager: nn.Module, pixels: Tensor, labels: Tensor) -> list[float]:
    """The relative L2 differences of the logits and of the gradients."""

    def observe(model: nn.Module) -> tuple[Tensor, Tensor]:
        backpropagate(model, pixels, labels)
        gradients = [p.grad.flatten() for p in model.parameters() if p.grad is not None]
        return predict(model, pixels).detach(), torch.cat(gradients)

    pairs = zip(observe(fast), observe(eager), strict=True)
    return [float((ours - theirs).norm() / theirs.norm()) for ours, theirs in pairs]


def step_times(models: list[nn.Module], pixels: Tensor, labels: Tensor) -> list[float]:
    """The median milliseconds that each model takes for forward and backward, timed in turns."""

    def timed(model: nn.Module) -> float:
        start = time.perf_counter()
        backpropagate(model, pixels, labels)  # Reading the loss waits for the device.
        return (time.perf_counter() - start) * 1e3

    rounds = [[timed(model) for model in models] for _ in range(11)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="how long to train (60)")
    parser.add_argument("--steps", type=int, help="train for this many steps instead")
    parser.add_argument(
        "--small", action="store_true", help="a tiny model on images of 7 x 7, for a slow device"
    )
    parser.add_argument(
        "--data",
        type=Path,
        default=DATA,
        help="the folder of the four .gz files (that of Debian's dataset-fashion-mnist)",
    )
    parser.add_argument("--export", type=Path, metavar="FILE", help="write the trained graph here")
    options = parser.parse_args()

    torch.manual_seed(0)
    size, width, depth = SMALL if options.small else (BATCH, WIDTH, DEPTH)
    training, testing = (load(options.data, part) for part in ("train", "t10k"))
    if options.small:
        training, testing = shrunk(*training, 4000), shrunk(*testing, 300)
    data = batches(*training, size)
    batch = next(data)
    model = Classifier(width, depth).to(DEVICE)
    fast = ssmc.compile(model)

    count = sum(parameter.numel() for parameter in model.parameters())
    where = torch.cuda.get_device_name() if ON_GPU else f"{torch.get_num_threads()} CPU threads"
    print(
        f"S4D with {depth} layers of width {width} ({count:,} parameters), on {where}", flush=True
    )
    start = time.monotonic()
    backpropagate(fast, *batch)
    print(f"first call, with compilation: {time.monotonic() - start:.1f} s", flush=True)

    steps = train(fast, data, options.seconds, options.steps)
    score = accuracy(fast, *testing)
    logits, gradients = differences(fast, model, *batch)
    ours, theirs = step_times([fast, model], *batch)
    print(f"test accuracy:         {score:.1%} after {steps} steps of {size} sequences")
    print(f"difference from eager: {logits:.1e} in the logits, {gradients:.1e} in the gradients")
    print(
        f"speed-up over eager:   {theirs / ours:.1f}x ({ours:.1f} ms a step against {theirs:.1f})"
    )

    if options.export:
        with torch.autocast(DEVICE.type, torch.bfloat16):  # As a GPU would train it.
            ssmc.export(model, batch[:1], options.export)


if __name__ == "__main__":
    try:
        main()
    except (ssmc.Error, FileNotFoundError) as error:
        raise SystemExit(str(error)) from None
