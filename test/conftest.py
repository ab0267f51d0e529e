"""Settings that every test shares."""

import ctypes
import os
import re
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
    # Each worker has OpenMP threads of its own, which would spin on the others' cores.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")


#: Slow cases, left out to keep the suite short. SSMC_THOROUGH=1 runs these too.
_SLOW = {
    "test_xlstm": "speech.*(inside|emulated)|triton.(emulated-None|cpu-torch)|generation.*emulated",
    "test_s4d": "nvcc.*sm_80",
    "test_manual": "codec",
    "test_library": "nvcc_builds",
    "test_s4": "unfused.emulated|(options|minimal).emulated",
    "test_s4_family": "carried_state.emulated|sashimi.emulated|second_derivative",
    "test_mlstm": "emulated.*264-512",
    "test_streaming": "sashimis_step.emulated",
    "test_higher_order": "raised_ops.emulated",
    "test_memories": "float32.emulated",
    "test_cuda": "spill.*-80",
    "test_opinfo": "(interpreted|differences).[123]",
    "test_programs": "interpreted.[3-9][0-9]|compiled.0",
    "test_random": "launches.*[6-9][0-9]",
    "test_cases": "emulated_cuda.([c-o]|sel)|cpu.(mlstm_ragged|delta|gru|lstm|sel)",
    "test_quantisers": "heads|grouped_lfq|learnable",
}


def _has_gpu():
    """A real one, or that of test/mock_gpu/run."""
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


def pytest_collection_modifyitems(items):
    slow, has_gpu = {} if os.environ.get("SSMC_THOROUGH") else _SLOW, _has_gpu()
    for item in items:
        if item.get_closest_marker("gpu"):
            item.add_marker(pytest.mark.skipif(not has_gpu, reason="there is no GPU"))
        elif item.path.stem in slow and re.search(slow[item.path.stem], item.name):
            item.add_marker(pytest.mark.skip(reason="slow: SSMC_THOROUGH=1 runs it"))
