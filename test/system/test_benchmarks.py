"""tools/bench on a tiny row, and the verdicts that it gives."""

import re
import sys
from xml.etree import ElementTree

from cli.command import ROOT, tool


def test_a_row_is_checked_timed_judged_and_drawn(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "test"))
    options = ["--size", "2", "4", "16", "--rounds", "1", "--chart", tmp_path / "chart.svg"]
    options += ["--without", "torch.compile", "--without", "fuse=False", "--device", "cpu"]
    printed = tool(sys.executable, "-m", "benchmarks.bench", "gated", *options, folder=ROOT)
    print(printed)
    assert "gated" in "".join(ElementTree.parse(tmp_path / "chart.svg").getroot().itertext())
