"""Finds the binaries and libraries that the build puts in this package."""

import importlib.util
import os
from pathlib import Path

from ssmc.support.errors import Error


def installed(name: str) -> Path:
    """A file that the build puts in the package, such as "bin/ssmc"."""
    path = Path(__file__).parents[1] / name
    if not path.exists():
        raise Error(
            f"error: {path} is missing\n"
            "note: reinstall ssm-compiler or, in a checkout, run tools/setup"
        )
    return path


def environment() -> dict[str, str]:
    """Returns the binaries' environment, which says where pip has put NVIDIA's packages."""
    packages = importlib.util.find_spec("nvidia")
    folders = packages.submodule_search_locations if packages else None
    return {"SSMC_NVIDIA": os.pathsep.join(folders or ()), **os.environ}
