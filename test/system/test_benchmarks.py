"""tools/bench on a tiny row, and the verdicts that it gives."""

import re
import sys
import time
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
import torch
from cli.command import ROOT, tool
from models import effects, recurrent
from models.interpreted import interpreted
from models.precision import Deviation, holds_in_the_median

import ssmc
from benchmarks import contest, fresh, output_file, streaming, timing
from benchmarks.workloads import Workload
from ssmc.nn.functional import chunk_gated_delta_rule, chunk_gla


def test_a_row_is_checked_timed_judged_and_drawn(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "test"))
    options = ["--size", "2", "4", "16", "--rounds", "1", "--chart", tmp_path / "chart.svg"]
    options += ["--without", "torch.compile", "--without", "fuse=False", "--device", "cpu"]
    printed = tool(sys.executable, "-m", "benchmarks.bench", "gated", *options, folder=ROOT)
    ours, eager = (
        float(re.search(rf"^  {name} +(\S+)", printed, re.MULTILINE)[1])
        for name in ("ssmc", "eager")
    )
    ratio, verdict = re.search(r"fastest peer +(\S+)x +2x +(\w+)", printed).groups()
    assert float(ratio) == pytest.approx(eager / ours, rel=0.1)
    assert verdict == ("met" if float(ratio) > 2 else "MISSED") or float(ratio) == 2
    assert re.search(r"first call over ours +2x +not run", printed)
    assert "gated" in "".join(ElementTree.parse(tmp_path / "chart.svg").getroot().itertext())


@pytest.mark.parametrize(
    ("ours", "eagers", "holds"),
    [
        ([5, 1, 2], [1, 4, 2], True),
        ([5, 3, 3], [1, 4, 2], False),
        ([50, 1, 2], [1, 4, 2], False),
        ([5, 2, 2], [2, 2, 3], False),
    ],
    ids=["ill-conditioned", "worse median", "one far off", "well-conditioned"],
)
def test_the_median_excuses_only_what_eager_does_too(ours, eagers, holds):
    samples = [Deviation("y", a / 1000, b / 1000) for a, b in zip(ours, eagers, strict=True)]
    assert holds_in_the_median(samples * 3) == holds


@pytest.mark.parametrize("factor", [1, 1.001])
def test_a_wrong_contestant_breaks_the_precision_rule(factor, monkeypatch):
    planted = SimpleNamespace(make=lambda model: lambda x: model(x) * factor)
    monkeypatch.setitem(contest.CONTESTANTS, "ssmc", planted)
    monkeypatch.setattr(timing, "peak_for", lambda _: SimpleNamespace(floor=lambda *_: 1))
    held = contest.finish(Workload("gated", "cpu", 2, 4, 16), {"ssmc": None}, {}, rounds=1)
    assert bool(held.breach) == (factor != 1)


def test_a_stream_is_timed_beside_its_peer_if_that_is_installed(capsys, monkeypatch):
    tiny = streaming.Stream("tcn", lambda: effects.Tcn(4, 2), (1, 1, -1), "ONNX Runtime", 2, (3, 8))
    streaming.run(1, [tiny])
    row = r"blocks of (\d) +(\S+) +(\S+) +ONNX Runtime +(\S+) +\S+ +(\S+)x +2x +(?:met|MISSED)"
    rows = [list(map(float, found)) for found in re.findall(row, capsys.readouterr().out)]
    assert [found[0] for found in rows] == [3, 8]
    for _, ours, worst, theirs, ratio in rows:
        assert worst >= ours
        assert theirs / (ours + 0.06) < ratio < theirs / (ours - 0.06)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    streaming.run(1, [tiny])
    assert len(re.findall("ONNX Runtime +2x +not run", capsys.readouterr().out)) == 2


def test_the_worst_block_is_slow_in_most_rounds_and_outputs_are_checked():
    x, rounds = torch.ones(3, 1), iter([[1, 90, 5], [1, 2, 6], [70, 2, 7]])
    assert streaming.timed({"a": lambda x: (x, next(rounds))}, x, x, 3) == {"a": (2, 6)}
    with pytest.raises(SystemExit, match="b differs from the whole sequence"):
        streaming.timed({"b": lambda x: (x * 1.001, [1, 1, 1])}, x, x, 1)


def test_a_slow_peer_gets_fewer_turns_and_a_slower_one_is_given_up():
    calls = []
    runs = {name: lambda name=name: calls.append(name) for name in ("quick", "slow")}
    assert timing.medians(runs, "cpu", 3, {"slow": 1}).keys() == runs.keys()
    assert calls == ["quick", "quick", "quick", "slow", "quick", "quick"]
    with pytest.raises(TimeoutError):
        fresh.within(0.1, time.sleep, 600)


@pytest.mark.parametrize("row", ["delta", "gla"])
def test_a_single_scan_has_one_meaning(row):
    workload = Workload(row, "cpu", 1, 4, 70, heads=2)
    inputs = workload.inputs()
    with interpreted():
        ours = recurrent.by_functions(chunk_gla, chunk_gated_delta_rule, *inputs)
    torch.testing.assert_close(ours, workload.model()(*inputs))


def test_a_chart_replaces_only_an_unchanged_chart(tmp_path):
    path = tmp_path / "chart.svg"
    for picture in (b"<svg>first</svg>", b"<svg>second</svg>"):
        output_file.write(path, picture)
    assert ElementTree.parse(path).getroot().text == "second"
    for content in (path.read_bytes().replace(b"second", b"edited"), b"mine"):
        path.write_bytes(content)
        with pytest.raises(ssmc.Error, match="not an earlier chart, or has changed"):
            output_file.write(path, b"<svg/>")
        assert path.read_bytes() == content
    output_file.require_replaceable(ROOT / "docs/performance.svg")
