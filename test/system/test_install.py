"""What pip installs, used in new environments outside the checkout."""

import os
import re
import shutil
import sys
import sysconfig
import tomllib
import zipfile

from cli.command import ROOT, tool


def environment(folder):
    tool(sys.executable, "-m", "venv", "--without-pip", folder)
    return folder / "bin/python"


def assert_agrees_with_eager(printed):
    errors = re.search(r"eager: (\S+) in the logits, (\S+) in the gradients", printed).groups()
    assert max(map(float, errors)) < 1e-4


def run_the_main_job(python, folder):
    printed = tool(python, "fashion_mnist.py", "--seconds=0.5", "--export=s4d.json", folder=folder)
    assert_agrees_with_eager(printed)
    location = tool(python, "-c", "import ssmc; print(ssmc.__file__)", folder=folder)
    assert location.startswith(str(python.parents[1]))


def manylinux_wheel(built, folder):
    """Runs the manual's command, which fails if a binary needs more than its tag allows."""
    manual = (ROOT / "docs/python.md").read_text()
    (command,) = re.findall(r"^auditwheel .*", manual, re.MULTILINE)
    (folder / "out").mkdir()
    shutil.copy(built, folder / "out")
    tool("bash", "-c", f'PATH="{sysconfig.get_path("scripts")}:$PATH" {command}', folder=folder)
    (wheel,) = (folder / "dist").iterdir()
    assert wheel.name.endswith("-cp311-abi3-manylinux_2_35_x86_64.whl")
    assert not any(".libs/" in name for name in zipfile.ZipFile(wheel).namelist())
    return wheel


def test_from_a_git_url_and_from_the_wheel(tmp_path, monkeypatch):
    for name in ("PYTHONPATH", "SSMC_CXX", "SSMC_NVCC"):
        monkeypatch.delenv(name, raising=False)
    source, work = tmp_path / "source", shutil.copytree(ROOT / "examples", tmp_path / "work")
    for name in tool("git", "ls-files", "-co", "--exclude-standard", folder=ROOT).splitlines():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*author, "commit", "--message=all"]):
        tool("git", *command, folder=source)
    url = f"git+{source.as_uri()}@" + tool("git", "rev-parse", "HEAD", folder=source).strip()

    # This environment borrows the latest PyTorch from the one that runs the tests.
    latest = environment(tmp_path / "latest")
    (packages,) = latest.parents[1].glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    quickly = "--config-settings=cmake.define.CMAKE_CXX_FLAGS_RELEASE=-O0"
    tool(latest, "-m", "pip", "install", url, "--cache-dir", tmp_path / "cache", quickly)
    run_the_main_job(latest, work)

    (built,) = (tmp_path / "cache/wheels").rglob("*.whl")
    wheel = manylinux_wheel(built, tmp_path)
    shipped = {"ssmc/py.typed", "ssmc/lib/cmake/ssmc/ssmcConfig.cmake"}
    assert shipped <= set(zipfile.ZipFile(wheel).namelist())
    assert not re.search("LLVM|MLIR", tool("ldd", packages / "ssmc/bin/ssmc"))

    oldest = environment(tmp_path / "oldest")
    uv = [sys.executable, "-m", "uv", "pip", "install", "--system-certs", "--python", oldest]
    tool(*uv, f"{wheel}[cuda]", "torch==2.11.*", "--cache-dir", tmp_path / "downloads")
    run_the_main_job(oldest, work)

    monkeypatch.setenv("PATH", os.defpath)
    monkeypatch.setenv("CUDA_HOME", os.devnull)
    graph = ROOT / "test/formats/1/model.json"
    tool(oldest.with_name("ssmc"), "compile", graph, "--source-only", "-o", work / "source")
    tool("cmake", "-G", "Ninja", "-S", work / "source", "-B", work / "built")
    tool("cmake", "--build", work / "built")
    assert (work / "built/libmodel.so").exists()

    options = ["--target=cuda", "--no-backward", "-o", work / "out"]
    tool(oldest.with_name("ssmc"), "compile", graph, *options)
    assert str(oldest.parents[1]) in tool("ldd", work / "out/lib/libmodel.so")
    for large in ("oldest", "downloads"):
        shutil.rmtree(tmp_path / large)


def test_the_cuda_extra_installs_beside_pytorchs_wheels_for_cuda_12(tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    theirs = "cuda-toolkit[cublas,cudart,cufft,nvjitlink,nvrtc]==12.8.1"
    (tmp_path / "wanted").write_text("\n".join([*project["optional-dependencies"]["cuda"], theirs]))
    resolved = tool(
        sys.executable, "-m", "uv", "pip", "compile", "--system-certs", tmp_path / "wanted"
    )
    assert "nvidia-cuda-nvcc==13" in resolved
    assert "nvidia-cublas-cu12==12.8" in resolved
