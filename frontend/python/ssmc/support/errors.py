"""The errors and warnings of ssmc, and how they find the user's source line."""

import linecache
import sys
import sysconfig
import traceback
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import FrameType

from ssmc.support.walks import stack_from

# Errors skip lines in these packages, which only pass on what the model asked for.
_LIBRARY_PACKAGES = frozenset({"torch", "ssmc", "einops", "opt_einsum", "numpy"})
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
#: The advice for whatever only eager PyTorch can run.
KEEP_IN_EAGER = "mark the function or submodule that does this with ssmc.eager"


class Error(RuntimeError):
    """A model cannot be recorded, compiled or run. The message says where, and what to do."""


class OutOfRange(Error, IndexError):
    """A compiled call met an index out of range, and changed nothing."""


class RecordingWarning(UserWarning):
    """A model keeps being recorded anew."""


@dataclass(frozen=True)
class Source:
    file: str
    line: int

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()


@cache
def is_installed(file: str) -> bool:
    """Whether a file belongs to an installed package, as opposed to the user's own project."""
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)


@cache
def is_standard(file: str) -> bool:
    """Whether a file belongs to Python's standard library."""
    return file.startswith("<frozen ") or (
        Path(file).is_relative_to(_STANDARD_LIBRARY) and not is_installed(file)
    )


def is_user_frame(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package not in _LIBRARY_PACKAGES and not is_standard(frame.f_code.co_filename)


def current_source() -> Source | None:
    """The innermost running line that the user, or the author of their model, wrote."""
    frame = next(filter(is_user_frame, stack_from(sys._getframe(1))), None)
    return Source(frame.f_code.co_filename, frame.f_lineno) if frame else None


def raised_at(error: BaseException) -> Source | None:
    """The innermost of the user's lines that an error has passed through."""
    lines = reversed(list(traceback.walk_tb(error.__traceback__)))
    return next((Source(f.f_code.co_filename, line) for f, line in lines if is_user_frame(f)), None)


def refusal(problem: str, advice: str, source: Source | None = None) -> Error:
    """Returns an error in the compiler's format, by default about the user's running line."""
    source = source or current_source()
    lines = [f"{source.file}:{source.line}: error: {problem}" if source else f"error: {problem}"]
    if source and source.text:
        lines.append(f"    {source.text}")
    return Error("\n".join([*lines, f"note: {advice}"]))
