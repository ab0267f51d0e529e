"""The kernel cache and the toolchain, seen through `compile --plan`."""

import json
import os
import pty
import re
import shutil
from pathlib import Path

import pytest

from cli import graphs
from cli.command import BINARY, EMULATOR, ROOT, script, tool

pytestmark = pytest.mark.usefixtures("cache")


def test_kernels_are_compiled_once(cli, folder, cache):
    count = cli.compiled("gate.json")
    kernels = json.loads((folder / "plan.json").read_text())["kernels"]
    assert 0 < count == len(kernels) == len(list(cache.glob("*.cpp")))
    assert all("model.py:" in Path(kernel["source"]).read_text() for kernel in kernels)
    assert cache.stat().st_mode & 0o777 == 0o700
    assert cli.compiled("gate.json") == 0

    renamed = graphs.gate()
    for node in renamed.json["nodes"]:
        node |= {"module": "other", "source": {"file": "other.py", "line": 1, "text": "pass"}}
    assert cli.compiled(renamed.write(folder / "renamed.json")) == 0

    Path(lost := kernels[0]["library"]).unlink()
    assert cli.compiled("gate.json") == sum(kernel["library"] == lost for kernel in kernels)


def test_the_key_holds_the_compiler_and_its_flags(cli, tmp_path):
    body = '[ "$1" = --version ] && exec echo "$VERSION"\nexec c++ "$@"'
    cli = cli.using(SSMC_CXX=script(tmp_path / "c++", body), VERSION=1)
    forward = ["gate.json", "--no-backward"]
    assert cli.compiled(*forward) == 1
    assert cli.compiled(*forward) == 0
    assert cli.using(VERSION=2).compiled(*forward) == 1
    assert cli.compiled(*forward, "--arch", "x86-64-v2") == 1


@pytest.mark.parametrize(("target", "other"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_the_key_holds_the_headers_of_every_folder_of_its_target(folder, tmp_path, target, other):
    installed = tmp_path / "installed"
    for name in ("include", "lib"):
        shutil.copytree(ROOT / "build" / name, installed / name)
    (installed / "bin").mkdir()
    binary = shutil.copy(BINARY, installed / "bin")

    def symbols():
        options = ["--source-only", "--target", target, "-o", "out"]
        tool(binary, "compile", "gate.json", *options, folder=folder)
        (host,) = (folder / "out/src").glob("gate.*")
        return set(re.findall(r"ssmc_[0-9a-f]{24}", host.read_text()))

    one_of_each_folder = {path.parent: path for path in installed.glob("include/**/*.h")}
    assert installed / "include/conv" / target in one_of_each_folder
    before = symbols()
    for header in one_of_each_folder.values():
        header.write_text(header.read_text() + "\n")
        after = symbols()
        assert (after == before) == (header.parent.name == other), header
        before = after


def test_a_cache_whose_path_is_not_utf8_is_refused(cli, tmp_path):
    cli = cli.using(SSMC_CACHE=tmp_path / os.fsdecode(b"\xff"))
    error = cli.error("compile", "gate.json", "--no-backward", "--plan", "plan.json")
    assert "\N{REPLACEMENT CHARACTER}" in error
    assert "path is not UTF-8" in error


def test_a_terminal_gets_a_progress_line(cli):
    screen, terminal = pty.openpty()
    cli.start("run", "gate.json", stderr=terminal).communicate()
    os.close(terminal)
    assert b"\rssmc: compiling kernels 0/1" in os.read(screen, 4096)
    os.close(screen)


def test_the_default_place(cli, tmp_path):
    cli.using(SSMC_CACHE="", XDG_CACHE_HOME=tmp_path).compiled("gate.json", "--no-backward")
    assert list((tmp_path / "ssmc").glob("*.so"))


def test_an_unsafe_or_unusable_cache_is_refused(cli, cache):
    cache.mkdir()
    cache.chmod(0o770)
    assert "other users can write" in cli.error("run", "gate.json")
    assert "set SSMC_CACHE" in cli.using(SSMC_CACHE="gate.json").error("run", "gate.json")


def test_nvcc_is_given_no_path_that_a_shell_would_expand(cli, tmp_path):
    cli = cli.using(SSMC_CACHE=tmp_path / "$HOME", SSMC_NVCC=EMULATOR)
    assert "through a shell" in cli.error("compile", "gate.json", "-o", "out", "--target", "cuda")


def test_a_missing_compiler_says_what_to_install(cli):
    bare = cli.using(PATH="/nonexistent", SSMC_CXX="")
    assert "install g++" in bare.error("compile", "gate.json", "-o", "out")


@pytest.mark.parametrize("nvcc", ["", "/nonexistent/nvcc"])
def test_without_the_cuda_toolkit_only_its_target_fails(cli, tmp_path, nvcc):
    # The C++ compiler still gets the real PATH, for its assembler and linker.
    compiler = script(tmp_path / "c++", 'PATH="$REAL_PATH" exec c++ "$@"')
    bare = cli.using(PATH="/nonexistent", CUDA_HOME="/nonexistent", SSMC_NVCC=nvcc)
    bare = bare.using(SSMC_CXX=compiler, REAL_PATH=os.environ["PATH"])
    for command in [["compile", "-o", "out"], ["run", "-o", "out"], ["check"], ["bench"]]:
        error = bare.error(*command, "gate.json", "--target", "cuda")
        assert "note: install NVIDIA's CUDA toolkit" in error
    assert ": ok" in bare("check", "gate.json", "--no-backward")


@pytest.mark.parametrize(
    ("target", "arch"), [("cpu", "sm_90"), ("cpu", "a b"), ("cuda", "sm_70"), ("cuda", "native")]
)
def test_wrong_architectures(cli, target, arch):
    error = cli.error("compile", "gate.json", "-o", "out", "--target", target, "--arch", arch)
    assert f"'{arch}' is not a" in error
