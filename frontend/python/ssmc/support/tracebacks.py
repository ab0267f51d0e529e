"""Shortens the traceback of a model's own error to what eager's would show."""

from types import TracebackType

#: The modules that stand between a call and the model's code, and between that and an op.
_MACHINERY = ("ssmc.", "torch._", "torch.utils._", "torch.fx.", "contextlib.")
#: What PyTorch raises for a wrong operand, and ssmc for what it refuses.
_MISTAKES = (RuntimeError, ValueError, IndexError)


def _module_of(entry: TracebackType) -> str:
    return f"{entry.tb_frame.f_globals.get('__name__')}."


def shorten(error: BaseException) -> None:
    """Any other exception that ssmc's own code raises keeps every frame, since it may be a bug."""
    entries, entry = [], error.__traceback__
    while entry:
        entries.append(entry)
        entry = entry.tb_next
    last = _module_of(entries[-1]) if entries else ""
    if last.startswith("ssmc.") and not isinstance(error, _MISTAKES):
        return
    short = None
    for entry in reversed(entries):
        if not _module_of(entry).startswith(_MACHINERY):
            short = TracebackType(short, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    error.__traceback__ = short
