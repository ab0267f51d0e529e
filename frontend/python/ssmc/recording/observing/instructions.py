"""Has Python report each instruction of chosen frames of this thread."""

import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from ssmc.support.errors import Error

#: Python 3.12 and later need this, since there any other frame of the same code, in any thread, can
#: switch a frame's `f_trace_opcodes` off.
_MONITORING: Any = getattr(sys, "monitoring", None)
#: The tool ids of `sys.monitoring`, starting with those that no debugger or profiler reserves.
_TOOLS = (3, 4, 5, 2, 1, 0)


class Instructions:
    def __init__(self, report: Callable[[FrameType, int], None]) -> None:
        """`report` gets the frame and the offset of the instruction that is about to run."""
        self._report = report
        self._thread = threading.get_ident()
        self._codes: dict[int, CodeType] = {}
        #: The trace function of each chosen frame.
        self._mark = self._on_event

    def __enter__(self) -> None:
        if _MONITORING:
            free = [tool for tool in _TOOLS if _MONITORING.get_tool(tool) is None]
            if not free:
                raise Error("error: ssmc needs a tool id of sys.monitoring, but all six are in use")
            self._tool = free[0]
            _MONITORING.use_tool_id(self._tool, "ssmc")
            _MONITORING.register_callback(self._tool, _MONITORING.events.INSTRUCTION, self._on_code)

    def __exit__(self, *_: object) -> None:
        if _MONITORING:
            for code in self._codes.values():
                _MONITORING.set_local_events(self._tool, code, 0)
            _MONITORING.register_callback(self._tool, _MONITORING.events.INSTRUCTION, None)
            _MONITORING.free_tool_id(self._tool)

    def choose(self, frame: FrameType) -> Any:
        """Call this as the frame starts, and return its result from the trace function."""
        frame.f_trace_lines = False
        if not _MONITORING:
            frame.f_trace_opcodes = True
        elif id(frame.f_code) not in self._codes:
            self._codes[id(frame.f_code)] = frame.f_code
            _MONITORING.set_local_events(self._tool, frame.f_code, _MONITORING.events.INSTRUCTION)
        return self._mark

    def is_chosen(self, frame: FrameType | None) -> bool:
        return frame is not None and frame.f_trace is self._mark

    def _on_event(self, frame: FrameType, event: str, _: object) -> Any:
        if event == "opcode":
            self._report(frame, frame.f_lasti)
        return self._mark

    def _on_code(self, code: CodeType, offset: int) -> None:
        if threading.get_ident() == self._thread and self.is_chosen(frame := sys._getframe(1)):
            self._report(frame, offset)
