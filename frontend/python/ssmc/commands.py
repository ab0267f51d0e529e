"""The console scripts, which hand their process over to the binaries in this package."""

import os
import signal
import sys
from functools import partial
from typing import NoReturn

from ssmc.support.errors import Error
from ssmc.support.installation import environment, installed


def _exec_binary(name: str) -> NoReturn:
    try:
        binary = installed(f"bin/{name}")
    except Error as error:
        sys.exit(str(error))
    # Python ignores this signal, and the binary would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execve(binary, [str(binary), *sys.argv[1:]], environment())


ssmc = partial(_exec_binary, "ssmc")
ssmc_opt = partial(_exec_binary, "ssmc-opt")
