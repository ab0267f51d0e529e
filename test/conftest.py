"""Settings that every test shares."""

import os
import tempfile


def pytest_configure(config):
    # Workers inherit the environment, so one empty kernel cache serves the whole session.
    if "SSMC_CACHE" not in os.environ:
        cache = tempfile.TemporaryDirectory(prefix="ssmc-test-cache-")
        config.add_cleanup(cache.cleanup)
        os.environ["SSMC_CACHE"] = cache.name
    # Each worker has OpenMP threads of its own, which would spin on the others' cores.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
