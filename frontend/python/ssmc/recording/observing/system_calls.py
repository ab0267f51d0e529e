"""Native functions that reach beyond the process's objects: clocks, files, sockets and threads."""

import datetime
from collections.abc import Mapping, Sequence
from typing import Any

from ssmc.support.errors import KEEP_IN_EAGER, Error, refusal

_CLOCK = "uses the clock"
#: The functions of `os` that only read, each with the words that describe it in a message.
_READS = {
    **dict.fromkeys(("urandom", "getrandom"), "draws from the system's random source"),
    **dict.fromkeys(("stat", "lstat", "listdir", "scandir", "access", "readlink"), "reads a file"),
}
#: Functions with these prefixes return a fixed answer, or one that follows from their arguments.
_HARMLESS = ("fspath", "get", "cpu_count", "sched_get", "_path", "isatty", "uname")
_MODULES = frozenset(("posix", "_socket", "_posixsubprocess", "_sqlite3"))


def unrepeatable(what: str) -> Error:
    return refusal(
        f"the model {what}, which a compiled call can neither guard nor repeat",
        f"do this outside the compiled model, or {KEEP_IN_EAGER}",
    )


def is_of_this_process(function: Any) -> bool:
    """Whether it may answer differently in another process, as `os.getcwd` and `hash` do."""
    name, module = getattr(function, "__name__", ""), getattr(function, "__module__", None)
    is_hash = function is hash or name == "__hash__"
    return is_hash or (module in _MODULES and not name.startswith(("fspath", "_path")))


def what_it_reads(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
    """Describes any unguardable read, such as of the clock. A write to the system is refused."""
    name, module = getattr(function, "__name__", ""), getattr(function, "__module__", None)
    if function is open:
        if not set(args[1] if len(args) > 1 else kwargs.get("mode", "r")) <= set("rbt"):
            raise unrepeatable("writes to a file")
        return "reads a file"
    if function is input:
        raise unrepeatable("asks for input")
    if module == "_thread" and name.startswith("start_"):
        raise unrepeatable("starts a thread")
    if module == "posix" and name in _READS:
        return _READS[name]
    if module in _MODULES and not name.startswith(_HARMLESS):
        raise unrepeatable(f"calls {name}() of the operating system")
    owner = getattr(function, "__self__", None)
    is_date = isinstance(owner, type) and issubclass(owner, datetime.date)
    return _CLOCK if module == "time" or (is_date and name in ("now", "today", "utcnow")) else None
