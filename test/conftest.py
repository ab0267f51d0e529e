"""Settings that every test shares."""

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
    # Each worker has OpenMP threads of its own, which would spin on the others' cores.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")


#: Slow cases of tests whose other cases run. SSMC_THOROUGH=1 runs these too.
_SLOW = (
    "test_speech_with_carried_state[emulated-inside]",
    "test_nvcc_compiles_a_block_under_autocast[sm_80]",
    "test_nvcc_builds_libraries_that_link_without_a_gpu[source-only]",
    "test_carried_state[emulated-ours-dplr]",
    "test_a_model_configured_for_triton[emulated-None]",
)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.name in _SLOW and not os.environ.get("SSMC_THOROUGH"):
            item.add_marker(pytest.mark.skip(reason="slow: SSMC_THOROUGH=1 runs it"))
