"""Tells whether a library's code is the code that an adapter was written to equal.

Where it is not, the adapter leaves it alone: another version is then slower, but never wrong.
"""

import functools
import hashlib
import inspect
from typing import Any


@functools.lru_cache(maxsize=256)
def _text(code: Any) -> str:
    try:
        return inspect.getsource(code)
    except (OSError, TypeError):  # It was patched with something that has no source.
        return ""


def digest(*code: Any) -> str:
    """Of the source of some functions, methods and classes."""
    texts = (_text(inspect.unwrap(getattr(each, "__func__", each))) for each in code)
    return hashlib.sha256("".join(texts).encode()).hexdigest()[:12]
