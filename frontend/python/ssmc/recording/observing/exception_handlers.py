"""Whether the model's running code is inside a `try` that has an `except`."""

import dis
import sys
from itertools import takewhile
from types import FrameType
from typing import Any

from ssmc.support.errors import is_user_frame
from ssmc.support.walks import stack_from


def model_may_catch() -> bool:
    name = "ssmc.recording.observing.observer"
    inside = takewhile(lambda f: f.f_globals.get("__name__") != name, stack_from(sys._getframe(1)))
    return any(is_user_frame(frame) and _has_except(frame) for frame in inside)


def _has_except(frame: FrameType) -> bool:
    """Tells an `except` handler from those of `with` and `finally` by its first instructions."""
    code: Any = dis.Bytecode(frame.f_code)
    offset = frame.f_lasti
    for _ in code.exception_entries:
        entry = next((e for e in code.exception_entries if e.start <= offset < e.end), None)
        if entry is None:
            break
        offset = entry.target
        names = (each.opname for each in code if each.offset >= offset)
        if next(names) == "PUSH_EXC_INFO":
            loading = ("LOAD_", "BUILD_TUPLE", "EXTENDED_ARG")
            first = next(name for name in names if not name.startswith(loading))
            if first in ("CHECK_EXC_MATCH", "POP_TOP"):
                return True
    return False
