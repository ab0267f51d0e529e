"""A bundle, moved elsewhere, runs tools/gpu-check on the mock GPU with nothing but PyTorch 2.11.

SSMC_BUNDLE_PYTHON names another Python for it than the one that runs the tests.
"""

import json
import os
import shutil
import subprocess
import sys

from cli.command import ROOT, tool

#: One of each kind, and all that tests PyTorch's side of the CUDA path.
ITEMS = ["demo", "template/transpose", "precision/gated/bfloat16/L127", "case/", "device/"]
ITEMS += ["row/conv-B64", "row/mlstm-B8-H40", "op/topk-of-words", "model/s4/a_step_replays"]


def test_a_bundle_checks_the_mock_gpu(tmp_path, monkeypatch):
    tool(ROOT / "tools/gpu-bundle", tmp_path / "written")
    tool("tar", "-cf", tmp_path / "bundle.tar", "-C", tmp_path / "written", ".")
    shutil.rmtree(tmp_path / "written")
    (bundle := tmp_path / "else where").mkdir()
    tool("tar", "-xf", tmp_path / "bundle.tar", "-C", bundle)
    files = list(bundle.rglob("*"))
    assert not [file for file in files if file.is_symlink() or ".cpython-" in file.name]
    assert sum(file.stat().st_size for file in files) < 50e6
    assert "LLVM" not in tool("ldd", bundle / "site-packages/ssmc/bin/ssmc")

    uv, python = [sys.executable, "-m", "uv"], tmp_path / "bare/bin/python"
    tool(
        *uv,
        "venv",
        "--python",
        os.environ.get("SSMC_BUNDLE_PYTHON", sys.executable),
        python.parents[1],
    )
    tool(
        *uv,
        "pip",
        "install",
        "--system-certs",
        "--no-cache",
        "--python",
        python,
        "torch==2.11.*",
        "numpy",
    )
    for name in ("PYTHONPATH", "SSMC_CXX", "SSMC_CACHE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PYTHON", str(python))

    def check(*options):
        command = [bundle / "test/mock_gpu/run", bundle / "tools/gpu-check", "--small", *options]
        ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert ended.returncode != 2, ended.stderr
        lines = (bundle / "out/gpu-check.jsonl").read_text().splitlines()
        return ended.returncode, ended.stdout + ended.stderr, list(map(json.loads, lines))

    chosen = [f"--only={pattern}" for pattern in ITEMS]
    status, printed, _ = check(*chosen, "--minutes=0.001")
    assert (status, "--resume goes on" in printed) == (3, True), printed
    status, printed, first = check("--only=device/a_side_stream")
    assert (status, len(first)) == (0, 1), printed

    status, printed, records = check(*chosen, "--resume")
    assert status == 0, printed + "".join(record["log"] for record in records)
    names = [record["item"] for record in records]
    assert sorted(names) == sorted(tool(bundle / "tools/gpu-check", "--list", *chosen).split())
    # Only hand-written kernels and Triton's cannot run here.
    not_run = {r["item"].rpartition("/")[2] for r in records if r["verdict"] != "passed"}
    assert not_run <= {
        "torch.compile",
        "FlashFFTConv",
        "cuDNN",
        "triton_limit_chunk",
        "triton_xl_chunk",
    }
    rows = [record["figures"] for record in records if record["item"].startswith("row/")]
    assert [{"ssmc", "eager"} <= row["milliseconds"].keys() for row in rows] == [True, True]
    shutil.rmtree(python.parents[1])


def test_a_bundle_replaces_nothing(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    command = [sys.executable, "-m", "benchmarks.gpu_bundle", tmp_path]
    ended = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert (ended.returncode, "name a new or empty folder" in ended.stderr) == (1, True)
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]
