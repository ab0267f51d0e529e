"""The console scripts, which hand their process over to the binaries in this package."""

import importlib.util
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from ssmc.support.errors import Error


def installed(name: str) -> Path:
    """A file that the build puts in the package, such as "bin/ssmc"."""
    path = Path(__file__).parent / name
    if not path.exists():
        raise Error(
            f"error: {path} is missing\n"
            "note: reinstall ssm-compiler or, in a checkout, run tools/setup"
        )
    return path


def environment() -> dict[str, str]:
    """For the binaries, which cannot ask Python where NVIDIA's packages are installed."""
    packages = importlib.util.find_spec("nvidia")
    folders = packages.submodule_search_locations if packages else None
    return {"SSMC_NVIDIA": os.pathsep.join(folders or ()), **os.environ}


def _become(name: str) -> NoReturn:
    try:
        binary = installed(f"bin/{name}")
    except Error as error:
        sys.exit(str(error))
    # Python ignores this signal, and the binary would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execve(binary, [str(binary), *sys.argv[1:]], environment())


def ssmc() -> NoReturn:
    _become("ssmc")


def ssmc_opt() -> NoReturn:
    _become("ssmc-opt")
