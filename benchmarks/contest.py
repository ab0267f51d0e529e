"""One row of the benchmark: check every contestant, and only then time them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from models.precision import Deviation, Yardstick, observe
from models.quantisers import Quantiser
from torch import Tensor, nn

from benchmarks import fresh, timing
from benchmarks.contestants import CONTESTANTS, OURS
from benchmarks.workloads import Workload


@dataclass(frozen=True)
class Score:
    seconds: float
    first_call: fresh.FirstCall
    deviation: Deviation


@dataclass(frozen=True)
class Contest:
    workload: Workload
    scores: dict[str, Score]
    #: Why each peer that has no score has none.
    absent: dict[str, str]
    floor: float

    @property
    def breach(self) -> str | None:
        """How ssmc broke the precision rule, if it did."""
        deviation = self.scores["ssmc"].deviation
        return (
            f"{self.workload} breaks the precision rule: {deviation}"
            if deviation.share > 1
            else None
        )

    def gain_over(self, *names: str) -> float | None:
        """How many times faster ssmc is than the fastest of these."""
        times = [self.scores[name].seconds for name in names if name in self.scores]
        return min(times) / self.scores["ssmc"].seconds if times else None


def _deviations(
    workload: Workload,
    model: nn.Module,
    inputs: Sequence[Tensor],
    calls: Mapping[str, Callable[..., Any]],
) -> dict[str, Deviation]:
    if isinstance(model, Quantiser):
        return {
            name: model.deviation(call, inputs, workload.autocast) for name, call in calls.items()
        }
    yardstick = Yardstick(model, inputs, workload.autocast)
    return {
        name: yardstick.worst(observe(call, model, inputs, workload.autocast))
        for name, call in calls.items()
    }


def hold(workload: Workload, names: Sequence[str], rounds: int) -> Contest:
    """Call this with empty caches: the first calls fill them for the timed ones."""
    first_calls, absent = {}, {}
    for name in (name for name in names if CONTESTANTS[name].enters(workload)):
        try:
            first_calls[name] = fresh.in_new_process(fresh.first_call, workload, name)
        except Exception as error:
            if name in OURS:
                raise
            absent[name] = f"{type(error).__name__}: {error}".splitlines()[0]

    torch.compiler.reset()
    model, inputs = workload.model(), workload.inputs()
    calls = {name: CONTESTANTS[name].make(model) for name in first_calls}
    deviations = _deviations(workload, model, inputs, calls)
    steps = {name: partial(workload.step, call, model, inputs) for name, call in calls.items()}
    times = timing.medians(steps, workload.device, rounds)
    floor = timing.peak(workload.device, workload.dtype).floor(workload.operations, workload.bytes)
    torch.cuda.empty_cache()  # The next row's processes need the memory.
    scores = {name: Score(times[name], first_calls[name], deviations[name]) for name in calls}
    return Contest(workload, scores, absent, floor)
