"""Runs the ssmc binary as a user would."""

import os
import subprocess
from pathlib import Path

from safetensors.numpy import load_file

ROOT = Path(__file__).parents[2]
BINARY = ROOT / "build/bin/ssmc"
CONSUMER = ROOT / "test/cli/consumer"
EMULATOR = ROOT / "test/emulator/nvcc"


class Command:
    def __init__(self, folder, **variables):
        self.folder = folder
        self.variables = variables

    def using(self, **variables):
        return Command(self.folder, **(self.variables | variables))

    def environment(self):
        return os.environ | {name: str(value) for name, value in self.variables.items()}

    def start(self, *arguments, **streams):
        return subprocess.Popen(
            [BINARY, *arguments],
            cwd=self.folder,
            env=self.environment(),
            encoding="utf-8",
            **({"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams),
        )

    def finish(self, status, *arguments):
        process = self.start(*arguments)
        printed, complaint = process.communicate(timeout=600)
        assert process.returncode == status, printed + complaint
        return printed, complaint

    def __call__(self, *arguments):
        """What a command that succeeds prints."""
        printed, complaint = self.finish(0, *arguments)
        assert complaint == ""
        return printed

    def error(self, *arguments):
        """The message of a command that fails, without crashing or changing any file."""
        before = self.files()
        _, complaint = self.finish(1, *arguments)
        assert self.files() == before
        assert "error: " in complaint
        return complaint

    def results(self, *arguments):
        self("run", *arguments, "-o", "results.safetensors")
        return load_file(self.folder / "results.safetensors")

    def compiled(self, *arguments):
        """Writes plan.json, and gives the number of kernels that had to be compiled."""
        lines = self("compile", *arguments, "--plan", "plan.json", "--progress").splitlines()
        total = max(len(lines) - 1, 0)
        assert lines in ([], [f"{done} {total}" for done in range(total + 1)])
        return total

    def files(self):
        return {path: path.is_file() and path.read_bytes() for path in self.folder.rglob("*")}


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def tool(*command, folder=None):
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
