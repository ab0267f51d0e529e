"""Settings that every test shares."""

import ctypes
import gc
import os
import tempfile
from pathlib import Path

import pytest


def pytest_configure(config):
    # Workers inherit the environment, so one empty kernel cache serves the whole session.
    if "SSMC_CACHE" not in os.environ:
        cache = tempfile.TemporaryDirectory(prefix="ssmc-test-cache-")
        config.add_cleanup(cache.cleanup)
        os.environ["SSMC_CACHE"] = cache.name
    os.environ.setdefault("SSMC_CXX", str(Path(__file__).with_name("quick-c++")))
    # A trial would hide a faulty kernel from its tests. test_tuning.py turns them on.
    os.environ.setdefault("SSMC_TUNE", "off")
    # Each worker has OpenMP threads of its own, which would spin on the others' cores.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    # The tests start many interpreters, some on a PyTorch that was installed without bytecode.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def pytest_collection_finish():
    # Collection imports every library, whose objects the garbage collector need not visit again.
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()  # Extensions report objects that are never freed as leaks.


def _has_gpu():
    """A real one, or that of test/mock_gpu/run."""
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


def _is_slow(item):
    """`slow(arch=["80"])` marks only the cases in which each named parameter has a listed value."""
    return any(
        all(item.callspec.params[name] in values for name, values in mark.kwargs.items())
        for mark in item.iter_markers("slow")
    )


def pytest_collection_modifyitems(items):
    # The longest tests come first, so that no worker is left running one of them alone.
    items.sort(key=lambda item: item.path.parent.name != "system")
    thorough, has_gpu = os.environ.get("SSMC_THOROUGH"), _has_gpu()
    for item in items:
        if item.get_closest_marker("gpu"):
            item.add_marker(pytest.mark.skipif(not has_gpu, reason="there is no GPU"))
        elif not thorough and _is_slow(item):
            item.add_marker(pytest.mark.skip(reason="slow: SSMC_THOROUGH=1 runs it"))
