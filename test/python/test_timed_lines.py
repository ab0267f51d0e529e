"""`explain(time=True)`: each source line's time, and what would make the slowest faster."""

import re

import pytest
import torch
from cli.command import Command
from models import effects
from torch import nn

import ssmc


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.wide, self.norm = nn.Linear(512, 512), nn.BatchNorm1d(4)

    def forward(self, x, few):
        few = self.norm(few)
        return self.wide(x), few


def lines_of(report):
    """Each line's share, by its code, in the table's order."""
    table = report.partition("By line, in ms:")[2].partition("The slowest lines")[0]
    rows = re.findall(r"([\d.]+)% +[\d.]+ +[\d.]+ +\S+ *(.*)", table)
    return {code: float(share) for share, code in rows}


def test_the_slowest_line_comes_first_and_the_model_is_left_alone():
    model, inputs = Mixed(), (torch.randn(2048, 512), torch.randn(3, 4))
    report = ssmc.explain(model, inputs, time=True)
    assert report.startswith(ssmc.explain(model, inputs))
    shares = lines_of(report)
    assert next(iter(shares)) == "return self.wide(x), few"
    assert "few = self.norm(few)" in shares
    assert sum(shares.values()) == pytest.approx(100, abs=0.5)
    assert re.search(r"self.wide\(x\), few\n.* of it is matrix products", report)
    assert model.norm.num_batches_tracked == 0
    assert model.wide.weight.grad is None


def test_a_loop_that_is_no_scan_is_told_how_to_become_one():
    def recur(x):
        h, outputs = torch.zeros_like(x[0]), []
        for step in x:
            h = torch.tanh(h + step)
            outputs.append(h)
        return torch.stack(outputs)

    advice = ssmc.explain(recur, (torch.randn(4000, 64),), time=True).partition("The slowest")[2]
    assert "a loop, one step after another" in advice
    assert "the loop becomes a scan" in advice


def test_an_unrolled_loop_is_given_its_reason():
    def prefixes(x):
        return torch.stack([x[: t + 1].sum(0) for t in range(len(x))])

    report = ssmc.explain(prefixes, (torch.randn(12, 3),), time=True)
    assert re.search(r"stands in the way.*\n.*stays unrolled, because", report)


def test_a_model_with_no_launches_and_one_that_cannot_be_timed():
    assert "By line" in ssmc.explain(lambda x: x[1:], (torch.ones(3),), time=True)
    marked = ssmc.eager(lambda x: x.flip(0))
    with pytest.raises(ssmc.Error, match="stays in eager"):
        ssmc.explain(lambda x: marked(x + 1), (torch.ones(3),), time=True)


def test_stock_modules_are_listed_by_submodule():
    model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8))
    assert {"0", "2"} <= lines_of(ssmc.explain(model, (torch.randn(4, 8),), time=True)).keys()


def test_advice_on_backward_needs_one_and_a_failed_check_is_named():
    table, good = nn.Embedding(10, 8), (torch.tensor([1, 2]),)
    assert "fails its checks" in ssmc.explain(table, (torch.tensor([1, 99]),), time=True)
    with torch.no_grad():
        report = ssmc.explain(table, good, time=True)
    assert not re.search("backward", report.partition("The slowest lines")[2])
    assert "fails its checks" not in report


def test_a_stream_is_timed_at_its_own_block(tmp_path):
    ssmc.export(effects.Tcn(4, 2), (torch.randn(1, 1, 64),), tmp_path / "model.json")
    report = Command(tmp_path)("explain", "model.json", "--time", "--stream", "10")
    assert "hops = 10:" in report
    assert lines_of(report)
