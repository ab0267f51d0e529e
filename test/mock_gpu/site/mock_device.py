"""What device.c tells about the mock GPU."""

import ctypes
from contextlib import contextmanager
from types import SimpleNamespace

_LIBRARY = ctypes.CDLL("libcuda.so.1")
_DEVICE_MEMORY = 2


def is_device_memory(address):
    return _LIBRARY.mock_space_of(ctypes.c_void_p(address)) == _DEVICE_MEMORY


def _count(kind):
    return ctypes.c_long.in_dll(_LIBRARY, f"mock_{kind}_waits").value


@contextmanager
def counting_waits():
    """Afterwards, how often the host has waited for a whole `stream`, and for an `event`."""
    waits, before = SimpleNamespace(), {kind: _count(kind) for kind in ("stream", "event")}
    yield waits
    vars(waits).update({kind: _count(kind) - count for kind, count in before.items()})
