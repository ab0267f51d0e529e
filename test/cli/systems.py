"""Builds a source package with a user's compiler for some system, and runs its programs."""

import re
from dataclasses import dataclass

from cli.command import CONSUMER, tool


@dataclass(frozen=True)
class System:
    c: str
    cxx: str
    options: tuple = ()
    emulator: tuple = ()
    suffix: str = ""

    def build(self, folder, *options, project="ported"):
        """Builds the package in `folder`/out, and warnings are errors."""
        compilers = f"-DCMAKE_C_COMPILER={self.c}", f"-DCMAKE_CXX_COMPILER={self.cxx}"
        # As one file, the kernels share their templates, and compile several times sooner.
        options += ("-DCMAKE_UNITY_BUILD=ON", "-DCMAKE_UNITY_BUILD_BATCH_SIZE=0")
        options += (f"-DMODEL={folder / 'out'}", "-DCMAKE_COMPILE_WARNING_AS_ERROR=ON")
        places = "-S", CONSUMER / project, "-B", folder / "build"
        tool("cmake", "-G", "Ninja", *places, *compilers, *self.options, *options)
        tool("cmake", "--build", folder / "build")

    def run(self, folder, program, *arguments):
        return tool(*self.emulator, f"build/{program}{self.suffix}", *arguments, folder=folder)


_ARM = ("-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64")
_CLANG_TARGET = tuple(f"-DCMAKE_{name}_COMPILER_TARGET=aarch64-linux-gnu" for name in ("C", "CXX"))
# This core has only the first version of the architecture.
_QEMU = ("qemu-aarch64", "-cpu", "cortex-a53", "-L", "/usr/aarch64-linux-gnu")
_MINGW = "x86_64-w64-mingw32"

CLANG = System("clang-22", "clang++-22")
ARM_GCC = System("aarch64-linux-gnu-gcc", "aarch64-linux-gnu-g++", _ARM, _QEMU)
ARM_CLANG = System("clang-22", "clang++-22", _ARM + _CLANG_TARGET, _QEMU)
WINDOWS = System(
    f"{_MINGW}-gcc-posix",
    f"{_MINGW}-g++-posix",
    ("-DCMAKE_SYSTEM_NAME=Windows",),
    ("wine",),
    ".exe",
)


def arm_blocks(library):
    """Each function's name, with each of its runs of instructions that no branch enters or ends."""
    text = tool("aarch64-linux-gnu-objdump", "-dC", "--no-show-raw-insn", library)
    for name, body in re.findall(r"^\w+ <(.*)>:\n((?:.+\n)+)", text, re.MULTILINE):
        targets, block = set(re.findall(r"\s(\w+) <", body)), []
        for address, instruction in re.findall(r"^ *(\w+):\t(.*)", body, re.MULTILINE):
            if address in targets or "<" in instruction:
                yield name, block
                block = []
            block.append(instruction)
