"""The tests in test/python that are marked `gpu`, one function or one case to an item."""

import ast
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pytest

from benchmarks.gpu_check.item import ROOT, Context, Item, Outcome, Verdict, judged

_TESTS = ROOT / "test/python"
_CASES, _DEVICE = _TESTS / "test_cases.py", _TESTS / "test_device.py"


class _Reports:
    """A plugin that keeps what pytest has found."""

    def __init__(self) -> None:
        self.passed = 0
        self.failures: list[str] = []
        self.skipped = ""

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.passed += report.passed and report.when == "call"
        self.pytest_collectreport(report)

    def pytest_collectreport(self, report: pytest.CollectReport | pytest.TestReport) -> None:
        if isinstance(report.longrepr, tuple):
            self.skipped = report.longrepr[2]
        if report.failed:
            errors = (
                line[1:].strip() for line in report.longreprtext.splitlines() if line[:2] == "E "
            )
            self.failures.append(f"{report.nodeid.rpartition('::')[2]}: {next(errors, '')}")


def _missing_package(failures: list[str]) -> str | None:
    """A bundle has the pure-Python peers, but not the compiled packages that some import."""
    pattern = r"No module named '(scipy|sklearn)'"
    found = [re.search(pattern, failure) for failure in failures]
    return found[0][1] if found[0] and all(found) else None


def _pytest(selection: str, _: Context) -> Outcome:
    reports = _Reports()
    options = ["-q", "--tb=short", "-m", "gpu", "-p", "no:cacheprovider"]
    status = pytest.main([*options, selection], plugins=[reports])
    if status == pytest.ExitCode.OK and not reports.passed:
        return Outcome(Verdict.NOT_RUN, reports.skipped)
    if reports.failures and (missing := _missing_package(reports.failures)):
        return Outcome(Verdict.NOT_RUN, f"it needs {missing}")
    finding = f"{reports.passed} passed"
    if reports.failures:
        finding += f", {len(reports.failures)} failed; {reports.failures[0]}"
    return judged(status == pytest.ExitCode.OK, finding)


def _gpu_tests(file: Path) -> list[str]:
    """From its source, since importing every file of tests would hold up the first items."""
    return [
        node.name
        for node in ast.parse(file.read_bytes()).body
        if isinstance(node, ast.FunctionDef)
        and node.name.startswith("test_")
        and (
            file == _DEVICE
            or any(argument.arg == "backend" for argument in node.args.args)
            or "pytest.mark.gpu" in map(ast.unparse, node.decorator_list)
        )
    ]


def _each_function(kind: str, file: Path, seconds: float) -> Iterator[Item]:
    for test in _gpu_tests(file):
        name = f"{kind}/{test.removeprefix('test_')}"
        yield Item(name, partial(_pytest, f"{file}::{test}"), seconds)


def cases() -> Iterator[Item]:
    for case in sorted((_TESTS / "cases").glob("*.py")):
        work = partial(_pytest, f"{_CASES}::test_on_a_gpu[{case.stem}]")
        yield Item(f"case/{case.stem}", work, seconds=240)


def device_tests() -> Iterator[Item]:
    return _each_function("device", _DEVICE, seconds=180)


def model_tests() -> Iterator[Item]:
    for file in sorted(set(_TESTS.glob("test_*.py")) - {_CASES, _DEVICE}):
        yield from _each_function(f"model/{file.stem.removeprefix('test_')}", file, seconds=480)
