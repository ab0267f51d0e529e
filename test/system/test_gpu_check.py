"""How tools/gpu-check runs its items and keeps their results. test_gpu_bundle.py runs real ones."""

import itertools
import math
import os
import signal
import subprocess
import sys
import time
from functools import partial

import pytest
from cli.command import ROOT, tool

from benchmarks.gpu_check import catalogue, document, results, schedule, suites
from benchmarks.gpu_check.item import Item, Outcome, Verdict


def succeed(context):
    return Outcome(Verdict.PASSED, " ".join(o.verdict for o in context.earlier.values()))


def crash(_):
    print("last words", flush=True)
    os.kill(os.getpid(), signal.SIGSEGV)


def throw(_):
    raise ValueError("wrong\nand more")


def hang(pid_file, _):
    child = subprocess.Popen(["sleep", "600"])
    pid_file.write_text(str(child.pid))
    child.wait()


def tick(context):
    """Runs until the other item has had its turn, and gives the longest gap in its own work."""
    (context.folder / "ticking").touch()
    times = [time.monotonic()]
    while not (context.folder / "timed").exists():
        time.sleep(0.01)
        times.append(time.monotonic())
    return Outcome(
        Verdict.PASSED, figures={"gap": max(b - a for a, b in itertools.pairwise(times))}
    )


def time_alone(context):
    while not (context.folder / "ticking").exists():
        time.sleep(0.01)
    context.take_gpu()
    time.sleep(4)
    (context.folder / "timed").touch()
    return Outcome(Verdict.PASSED)


def run(*items, seconds=math.inf):
    return {r.item: r for r in schedule.run(items, 2, time.monotonic() + seconds, small=True)}


def is_running(pid):
    time.sleep(0.5)  # A kill is not waited for.
    state = subprocess.run(["ps", "-o", "stat=", pid], capture_output=True, text=True, check=False)
    return state.stdout[:1] not in ("", "Z")


def test_a_crash_an_error_or_a_hang_costs_only_its_item(tmp_path):
    ended = run(
        Item("hang", partial(hang, tmp_path / "pid"), 4),
        Item("crash", crash, 60),
        Item("throw", throw, 60),
        Item("peer", crash, 60, is_peer=True),
        Item("after", succeed, 60, needs=("hang", "crash", "throw", "peer")),
    )
    assert ended["after"].outcome == Outcome(Verdict.PASSED, "timed out failed failed not run")
    assert "Segmentation fault" in ended["crash"].outcome.finding
    assert "last words" in ended["crash"].log
    assert ended["throw"].outcome.finding == "ValueError: wrong"
    assert not is_running((tmp_path / "pid").read_text())


def test_others_are_paused_while_one_is_timed_and_are_not_charged_for_it():
    ended = run(Item("tick", tick, 60), Item("time", time_alone, 60))
    assert ended["tick"].outcome.figures["gap"] > 3.9
    assert ended["tick"].seconds < ended["time"].seconds - 1


def test_what_the_deadline_cuts_off_has_no_result(tmp_path):
    run(Item("start the server", succeed, 60))
    ended = run(
        Item("slow", partial(hang, tmp_path / "pid"), 60), Item("quick", succeed, 60), seconds=5
    )
    assert list(ended) == ["quick"]
    assert not is_running((tmp_path / "pid").read_text())


def test_results_as_an_editor_saves_them(tmp_path):
    path, setting = tmp_path / "résultats.jsonl", {"device": "d", "pytorch": "2", "small": False}
    failed, passed = (
        results.Result("a", Outcome(verdict), 1, 1).record(setting)
        for verdict in (Verdict.FAILED, Verdict.PASSED)
    )
    results.append(path, [failed, failed])
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n").rstrip())
    path.write_bytes(path.read_bytes()[:-9])
    results.append(path, [passed])
    assert results.read(path) == [passed]
    path.write_text("notes\n")
    with pytest.raises(ValueError, match=r"jsonl:1: this is not a result"):
        results.read(path)


def test_every_gpu_test_is_in_an_item():
    listed = tool(
        sys.executable, "-m", "pytest", "-q", "--co", "-m", "gpu", "test/python", folder=ROOT
    )
    collected = {f"{ROOT}/{line}" for line in listed.splitlines() if "::" in line}
    items = [*suites.cases(), *suites.device_tests(), *suites.model_tests()]
    selections = {item.work.args[0] for item in items}
    assert {t if t in selections else t.partition("[")[0] for t in collected} == selections


def test_the_manuals_table_is_that_of_the_kept_results():
    kept = results.read(document.KEPT)
    assert {record["item"] for record in kept} <= {item.name for item in catalogue.items()}
    assert document.page_with(kept) == document.PAGE.read_text(encoding="utf-8")
