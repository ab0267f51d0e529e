"""Two real processes over gloo, which share one kernel cache."""

import sys
from pathlib import Path

from cli.command import tool


def test_two_ranks(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    local = ["--standalone", "--local-addr=127.0.0.1"]
    tool("timeout", "400", *torchrun, *local, Path(__file__).with_name("ranks.py"), folder=tmp_path)
