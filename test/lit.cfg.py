"""Runs every .mlir file under test/: `lit-22 test`, or `lit-22 test -D build=FOLDER`."""

# lit defines `config` and `lit_config`.
# ruff: noqa: F821

import os
from pathlib import Path

import lit.formats

TESTS = Path(__file__).resolve().parent
BUILD = Path(lit_config.params.get("build", TESTS.parent / "build")).resolve()

config.name = "ssmc"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.test_source_root = str(TESTS)
config.test_exec_root = str(BUILD / "lit")
config.environment["PATH"] = os.pathsep.join(
    [str(BUILD / "bin"), "/usr/lib/llvm-22/bin", os.environ["PATH"]]
)
