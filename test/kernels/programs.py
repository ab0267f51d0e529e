"""Builds and runs the test programs of the templates."""

import os
import subprocess
from pathlib import Path

from cli.command import BINARY

HERE = Path(__file__).parent
#: The programs that both targets share.
SHARED = sorted(HERE.glob("*/*.cpp"))


def run(command, **variables):
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | variables, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def product_command(option, arch, **variables):
    """The compiler and the options with which ssmc itself builds kernels."""
    compiler, *flags = run([BINARY, option, arch], **variables).stdout.splitlines()
    return compiler, flags
