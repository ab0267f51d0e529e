"""What each row aims for."""

from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.contest import Contest
from benchmarks.contestants import CONTESTANTS, OURS

#: Times the speed of the fastest peer.
_SPEED = {
    "cpu": {"s4d": 8, "dplr": 15, "gated": 2, "xlstm": 2, "rvq": 5, "xbm": 3, "penalty": 1.2},
    "cuda": {"s4d": 6, "dplr": 8, "gated": 3, "xlstm": 1.3, "rvq": 5, "xbm": 3, "penalty": 1.2}
    | {"conv": 1.5, "mlstm": 1.5},
}
#: On a GPU, a peer with a target of its own. Eager's convolution is cuFFT.
_APART = {"dplr": ("cauchy-extension", 2), "gated": ("FlashFFTConv", 1.5), "conv": ("eager", 4)}
_HALF_THE_MEMORY = ("s4d", "dplr", "rvq", "xbm")


@dataclass(frozen=True)
class Outcome:
    """ssmc's advantage over a peer, as a factor. It is None if the peer was not run."""

    measure: str
    factor: float | None
    target: float

    @property
    def verdict(self) -> str:
        if self.factor is None:
            return "not run"
        return "met" if self.factor >= self.target else "MISSED"


def speed(contest: Contest) -> Outcome:
    row = contest.workload
    apart = _APART[row.name][0] if row.name in ("dplr", "gated") else None
    peers = (name for name in CONTESTANTS if name not in (*OURS, apart))
    gain = contest.gain_over(*peers)
    return Outcome("speed over the fastest peer", gain, _SPEED[row.device][row.name])


def outcomes(contest: Contest) -> Iterator[Outcome]:
    row, scores = contest.workload, contest.scores
    yield speed(contest)
    if row.device == "cuda" and row.name in _APART:
        peer, target = _APART[row.name]
        yield Outcome(f"speed over {peer}", contest.gain_over(peer), target)

    def first_call(peer: str, field: str) -> float | None:
        if peer not in scores:
            return None
        theirs, ours = (getattr(scores[name].first_call, field) for name in (peer, "ssmc"))
        return float(theirs / ours)

    less = 2 if row.name in _HALF_THE_MEMORY else 1
    yield Outcome("eager's peak memory over ours", first_call("eager", "peak_bytes"), less)
    sooner = 2 if row.device == "cpu" else 1
    waited = first_call("torch.compile", "seconds")
    yield Outcome("torch.compile's first call over ours", waited, sooner)
