"""Large blocks of host memory, kept from one call to the next as PyTorch keeps a GPU's.

The C library gives such blocks back to the system at once, and touching fresh pages can take as
long as the kernels do.
"""

import contextlib
import mmap
import weakref

import numpy as np
import torch

#: The C library itself reuses blocks that are smaller than this.
SMALLEST = 1 << 20

# This has no lock, since a finaliser may return a block at any moment and would deadlock.
_FREE: list[mmap.mmap] = []


def take(size: int) -> torch.Tensor:
    """Returns `size` page-aligned bytes, which are reused once no tensor refers to them."""
    block = _smallest_that_holds(size)
    if block is None:
        release()
        try:
            block = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        except OSError:
            raise torch.OutOfMemoryError(
                f"out of memory: the compiled model needs {size / 2**20:,.0f} MiB more for saved "
                "values or scratch; ssmc.explain gives both sizes"
            ) from None
        with contextlib.suppress(OSError):  # Not every kernel has huge pages.
            block.madvise(mmap.MADV_HUGEPAGE)
    array = np.frombuffer(block, np.uint8, size)
    weakref.finalize(array, _FREE.append, block).atexit = False
    return torch.from_numpy(array)


def release() -> None:
    _FREE.clear()


def _smallest_that_holds(size: int) -> mmap.mmap | None:
    for block in sorted(_FREE, key=len):
        if len(block) >= size:
            with contextlib.suppress(ValueError):  # Another thread took it first.
                _FREE.remove(block)
                return block
    return None
