"""Every item of the check, the most valuable first."""

from benchmarks.gpu_check import demo, layers, ops, rows, suites, templates
from benchmarks.gpu_check.item import Item


def first_pass() -> list[Item]:
    """A verdict on every kernel, and a figure for every row."""
    return [
        demo.ITEM,
        *templates.runs(),
        *layers.items(),
        *suites.cases(),
        *suites.device_tests(),
        *rows.items(),
    ]


def items() -> list[Item]:
    return [
        *first_pass(),
        *templates.sanitizers("memcheck"),
        *ops.items(),
        *suites.model_tests(),
        *templates.sanitizers("racecheck"),
        *rows.further_tables(),
    ]
