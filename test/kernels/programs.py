"""Builds and runs the test programs of the templates."""

import os
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
KERNELS = HERE.parents[1] / "kernels"
#: The programs that both targets share.
SHARED = sorted(HERE.glob("*/*.cpp"))


def run(command, **variables):
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | variables, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result
