"""What each row aims for."""

from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.contest import Contest
from benchmarks.contestants import CONTESTANTS, OURS
from benchmarks.workloads import RECURRENT

#: Times the speed of the fastest peer.
_SPEED = {
    "cpu": {"s4d": 11, "dplr": 30, "gated": 2, "xlstm": 1.5, "rvq": 4.5, "xbm": 3, "penalty": 6},
    "cuda": {"s4d": 6, "dplr": 8, "gated": 3, "xlstm": 1.3, "rvq": 5, "xbm": 3, "penalty": 1.5}
    | {"conv": 1.5, "mlstm": 1.5},
}
#: On a GPU, a peer with a target of its own. Eager's convolution is cuFFT.
_APART = {"dplr": ("cauchy-extension", 2), "gated": ("FlashFFTConv", 1.5), "conv": ("eager", 4)}
#: For these rows, times the speed of each named peer. On a GPU, eager's LSTM is cuDNN's.
_OVER_EAGER = {"mamba": 700, "mamba_tree": 18, "mamba2": 3.3, "gdn": 2.5, "mingru": 5, "s5": 4}
_OVER_EAGER |= {"loop": 22, "lstm": 1.6, "slstm": 80, "codec": 2.5, "attention": 1.4, "resnet": 1}
_OVER_PEERS: dict[str, dict[str, dict[str, float]]] = {
    "cpu": {row: {"eager": gain, "torch.compile": 1} for row, gain in _OVER_EAGER.items()},
    "cuda": {
        "mamba": {"mamba_ssm": 1.3, "mambapy": 10},
        "mamba_tree": {"eager": 10},
        "mamba2": {"mamba_ssm": 1.2, "eager": 5},
        "gdn": {"fla": 1.2, "eager": 3},
        "mingru": {"eager": 4},
        "s5": {"eager": 5},
        "loop": {"fla": 1},
        "lstm": {"eager": 1},
        "slstm": {"slstm-extension": 1},
        "codec": {"eager": 1.5},
        "attention": {"torch.compile": 1},
        "resnet": {"eager": 1},
        "delta": {"fla": 1.2},
        "gla": {"fla": 1.2},
    },
}
_HALF_THE_MEMORY = {"s4d", "dplr", "rvq", "xbm", *RECURRENT} - {"lstm", "slstm"}
#: How long the first call of a row with targets over named peers may take.
_FIRST_CALL_SECONDS = 30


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


def _speeds(contest: Contest) -> Iterator[Outcome]:
    row = contest.workload
    if named := _OVER_PEERS[row.device].get(row.name):
        for peer, gain in named.items():
            yield Outcome(f"speed over {peer}", contest.gain_over(peer), gain)
        return
    apart = _APART[row.name][0] if row.name in ("dplr", "gated") else None
    peers = (name for name in CONTESTANTS if name not in (*OURS, apart))
    fastest = contest.gain_over(*peers)
    yield Outcome("speed over the fastest peer", fastest, _SPEED[row.device][row.name])
    if row.device == "cuda" and row.name in _APART:
        peer, target = _APART[row.name]
        yield Outcome(f"speed over {peer}", contest.gain_over(peer), target)


def speed(contest: Contest) -> Outcome:
    """The row's main target, or if its peer was not run, the first whose peer was."""
    found = list(_speeds(contest))
    return next((outcome for outcome in found if outcome.factor), found[0])


def outcomes(contest: Contest) -> Iterator[Outcome]:
    row, scores = contest.workload, contest.scores
    yield from _speeds(contest)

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
    if row.name in _OVER_EAGER:
        spare = _FIRST_CALL_SECONDS / scores["ssmc"].first_call.seconds
        yield Outcome(f"{_FIRST_CALL_SECONDS} s over our first call", spare, 1)
