"""Walks over graphs, call stacks and nested code."""

from collections.abc import Callable, Iterable, Iterator, Set
from types import CodeType, FrameType
from typing import TypeVar

_Node = TypeVar("_Node")


def reachable(start: Iterable[_Node], following: Callable[[_Node], Iterable[_Node]]) -> Set[_Node]:
    """Returns `start` and all that `following` leads to from there, in depth-first order."""
    found: dict[_Node, None] = {}
    waiting = list(start)
    while waiting:
        if (node := waiting.pop()) not in found:
            found[node] = None
            waiting += following(node)
    return found.keys()


def stack_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)
