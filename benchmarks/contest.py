"""One row of the benchmark: check every contestant, and only then time them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from models.precision import Deviation, Yardstick, holds_in_the_median, observe
from models.quantisers import Quantiser
from torch import Tensor, nn

from benchmarks import fresh, timing
from benchmarks.contestants import CONTESTANTS, OURS
from benchmarks.workloads import STACKS, Workload

#: Eager's timed turns take about this many seconds at most, unless a single one takes longer.
_EAGER_SECONDS = 30
#: The inputs over which a result is judged if it breaks the plain rule on the first.
_SAMPLES = 15


@dataclass(frozen=True)
class Score:
    seconds: float
    first_call: fresh.FirstCall
    deviation: Deviation
    turns: int


@dataclass(frozen=True)
class Contest:
    workload: Workload
    scores: dict[str, Score]
    #: Why each peer that has no score has none.
    absent: dict[str, str]
    floor: float
    #: Whether ssmc's results beyond their bound are ill-conditioned, and meet the rule for those.
    holds_in_the_median: bool = False

    @property
    def breach(self) -> str | None:
        """How ssmc broke the precision rule, if it did."""
        deviation = self.scores["ssmc"].deviation
        return (
            f"{self.workload} breaks the precision rule: {deviation}"
            if deviation.share > 1 and not self.holds_in_the_median
            else None
        )

    def gain_over(self, *names: str) -> float | None:
        """How many times faster ssmc is than the fastest of these."""
        times = [self.scores[name].seconds for name in names if name in self.scores]
        return min(times) / self.scores["ssmc"].seconds if times else None


@contextmanager
def _excusing_peers(name: str, absent: dict[str, str]) -> Iterator[None]:
    """A peer that raises is noted as absent, and does not cost the row its figures."""
    try:
        yield
    except Exception as error:
        if name in OURS:
            raise
        reason = f"{type(error).__name__}: {error}".splitlines()[0]
        absent[name] = f"not run ({reason})"


def _yardstick(workload: Workload, model: nn.Module, inputs: Sequence[Tensor]) -> Yardstick:
    widens = workload.name in STACKS
    return Yardstick(model, inputs, workload.autocast, workload.exact_pieces, widens)


def _holds_in_the_median(
    workload: Workload, model: nn.Module, first: Sequence[Tensor], call: Callable[..., Any]
) -> bool:
    """Judges each result that is beyond its bound on the first inputs, on further ones too."""

    def sample(inputs: Sequence[Tensor]) -> list[Deviation]:
        yardstick = _yardstick(workload, model, inputs)
        return yardstick.deviations(observe(call, model, inputs, workload.autocast))

    samples = [sample(first), *(sample(workload.inputs()) for _ in range(_SAMPLES - 1))]
    beyond = [own for own in zip(*samples, strict=True) if own[0].share > 1]
    return bool(beyond) and all(map(holds_in_the_median, beyond))


def _deviations(
    workload: Workload,
    model: nn.Module,
    inputs: Sequence[Tensor],
    calls: Mapping[str, Callable[..., Any]],
    absent: dict[str, str],
) -> dict[str, Deviation]:
    if isinstance(model, Quantiser):
        judge = partial(model.deviation, inputs=inputs, context=workload.autocast)
    else:
        yardstick = _yardstick(workload, model, inputs)

        def judge(call: Callable[..., Any]) -> Deviation:  # type: ignore[misc]
            if call is model:  # The yardstick has run it already, and that may take minutes.
                return yardstick.eagers_worst()
            return yardstick.worst(observe(call, model, inputs, workload.autocast))

    deviations = {}
    for name, call in calls.items():
        with _excusing_peers(name, absent):
            deviations[name] = judge(call)
    return deviations


def hold(workload: Workload, names: Sequence[str], rounds: int, patience: float) -> Contest:
    """Call this with empty caches: the first calls fill them for the timed ones. A peer other than
    eager, which the check needs anyway, gets `patience` seconds for its first call."""
    first_calls, absent = {}, dict[str, str]()
    for name in (name for name in names if CONTESTANTS[name].enters(workload)):
        run = fresh.in_new_process if name in (*OURS, "eager") else partial(fresh.within, patience)
        with _excusing_peers(name, absent):
            try:
                first_calls[name] = run(fresh.first_call, workload, name)
            except TimeoutError:
                absent[name] = f"not finished (its first call took over {patience:g} s)"
    return finish(workload, first_calls, absent, rounds)


def finish(
    workload: Workload,
    first_calls: Mapping[str, fresh.FirstCall],
    absent: dict[str, str],
    rounds: int,
    take_device: Callable[[], None] = lambda: None,
) -> Contest:
    """Checks and times the contestants that have made a first call. `take_device` is called once
    they are loaded: from then on the work needs the whole device."""
    torch.compiler.reset()
    model, inputs = workload.model(), workload.inputs()
    calls = {name: CONTESTANTS[name].make(model) for name in first_calls}
    steps = {name: partial(workload.step, call, model, inputs) for name, call in calls.items()}
    for name in steps.keys() - {"eager"}:
        steps[name]()
    torch.cuda.empty_cache()
    take_device()
    deviations = _deviations(workload, model, inputs, calls, absent)
    is_in_doubt = deviations["ssmc"].share > 1 and not isinstance(model, Quantiser)
    holds = is_in_doubt and _holds_in_the_median(workload, model, inputs, calls["ssmc"])
    fewer = {}
    if "eager" in steps and (turns := _EAGER_SECONDS // first_calls["eager"].seconds) < rounds:
        fewer["eager"] = max(1, int(turns))
    checked = {name: steps[name] for name in deviations}
    times = timing.medians(checked, workload.device, rounds, fewer)
    floor = timing.peak_for(workload).floor(workload.operations, workload.bytes)
    torch.cuda.empty_cache()  # The next row's processes need the memory.
    scores = {
        name: Score(times[name], first_calls[name], deviations[name], fewer.get(name, rounds))
        for name in times
    }
    return Contest(workload, scores, absent, floor, holds)
