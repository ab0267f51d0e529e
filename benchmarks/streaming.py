"""Derived streams at batch 1, from C on one core, against their peers, after checking outputs."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from models import effects
from torch import Tensor, nn

from benchmarks import report, streamers
from benchmarks.streamers import Streamer
from benchmarks.targets import Outcome
from benchmarks.workloads import standard

ROW = "stream"
_EXAMPLE_STEPS = 4096
_PEERS: dict[str, Callable[[nn.Module, Tensor], Streamer | None]] = {
    "eager": streamers.eager,
    "ONNX Runtime": streamers.onnx_runtime,
}


@dataclass(frozen=True)
class Stream:
    name: str
    model: Callable[[], nn.Module]
    #: The input's shape, with -1 for time.
    shape: tuple[int, ...]
    peer: str
    target: float
    #: The steps of a block. One library serves them all.
    lengths: tuple[int, ...] = (64, 511, 512)
    blocks: int = 64

    @property
    def time(self) -> int:
        return self.shape.index(-1)

    def noise(self, steps: int) -> Tensor:
        return torch.randn([steps if size < 0 else size for size in self.shape])


_S4D = standard("s4d", "cpu")[0]
STREAMS = (
    # Upstream's block cuts its filter at the length that it is made for, and a stream ends there.
    Stream("s4d", replace(_S4D, length=2**24).model, (1, -1, _S4D.width), "eager", 25, (1,), 128),
    Stream("lstm", effects.Lstm, (1, -1, 1), "ONNX Runtime", 2),
    Stream("tcn", effects.Tcn, (1, 1, -1), "ONNX Runtime", 2),
)


def timed(
    runs: Mapping[str, Streamer], blocks: Tensor, expected: Tensor, rounds: int
) -> dict[str, tuple[float, float]]:
    """The seconds of each streamer's median block and of its worst.

    A block's time is its median over the rounds. So the worst is one that is slow each time, and
    not one that the operating system happened to interrupt.
    """
    seconds: dict[str, list[list[float]]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            outputs, each = run(blocks)
            if not torch.allclose(outputs, expected, rtol=1e-4, atol=2e-5):
                error = (outputs - expected).abs().max()
                raise SystemExit(f"{ROW}: {name} differs from the whole sequence by {error:.1e}")
            seconds[name].append(list(each))
    typical = {name: np.median(each, axis=0) for name, each in seconds.items()}
    return {name: (float(np.median(each)), float(each.max())) for name, each in typical.items()}


def _measured(stream: Stream, rounds: int, folder: Path) -> Iterator[tuple[str, ...]]:
    torch.manual_seed(0)
    model = stream.model().eval()
    library = streamers.Library(model, stream.noise(_EXAMPLE_STEPS), max(stream.lengths), folder)
    for steps in stream.lengths:
        # The last quarter is silent, so that a state which decays to subnormal numbers shows.
        signal, silent = stream.noise(stream.blocks * steps), stream.blocks // 4 * steps
        signal.narrow(stream.time, stream.blocks * steps - silent, silent).zero_()
        blocks, expected = (
            torch.stack(x.split(steps, stream.time)) for x in (signal, model(signal))
        )
        runs = {"ssmc": library.streamer(steps, expected.shape[1:])}
        if peer := _PEERS[stream.peer](model, blocks[0]):
            runs[stream.peer] = peer
        seconds = timed(runs, blocks, expected, rounds)
        ours, theirs = seconds["ssmc"], seconds.get(stream.peer)
        outcome = Outcome(stream.peer, theirs[0] / ours[0] if theirs else None, stream.target)
        yield (
            f"  {stream.name}, blocks of {steps}",
            *(f"{each * 1e6:.1f}" for each in ours),
            stream.peer,
            *([f"{each * 1e6:.1f}" for each in theirs] if theirs else ["", ""]),
            f"{outcome.factor:.2f}x" if outcome.factor else "",
            *(f"{stream.target:g}x", outcome.verdict, f"{library.bytes / 1e6:.2f}"),
        )


@torch.no_grad()
def run(rounds: int, streams: Iterable[Stream] = STREAMS) -> None:
    times = "median, us", "worst"
    title = f"{ROW}: from C on one core"
    rows: list[tuple[str, ...]] = [
        (title, *times, "peer", *times, "ratio", "target", "", "library, MB")
    ]
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        for stream in streams:
            with tempfile.TemporaryDirectory() as folder:
                rows += _measured(stream, rounds, Path(folder))
    finally:
        torch.set_num_threads(threads)
    print(report.table(rows), end="\n\n", flush=True)
