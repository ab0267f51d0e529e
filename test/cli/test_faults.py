"""Kills, full disks, damage, exhausted memory and files past the limits."""

import json
import os
import signal
import struct
import subprocess
import sys
import time

import pytest

from cli import graphs
from cli.command import BINARY, script

FORWARD = ["gate.json", "--no-backward"]

pytestmark = pytest.mark.usefixtures("cache")


def limited(cli, limit, *arguments):
    """What a command says that fails under a limit, and changes none of the user's files."""
    before = cli.files()
    done = subprocess.run(
        ["env", "--block-signal=XFSZ", "prlimit", limit, BINARY, *arguments],
        cwd=cli.folder,
        env=cli.environment(),
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )
    assert done.returncode == 1, done.stderr
    assert cli.files() == before
    return done.stderr


def test_a_killed_compile_leaves_the_old_output_and_a_usable_cache(cli, tmp_path):
    kill = 'for last; do :; done; echo half > "$last"; kill -9 $PPID; exit 1'
    body = f'[ -n "$KILL" ] && [ "$1" != --version ] && {{ {kill}; }}\nexec c++ "$@"'
    cli = cli.using(SSMC_CXX=script(tmp_path / "c++", body))
    cli("compile", *FORWARD, "-o", "out", "--source-only")
    before = cli.files()
    cli.using(KILL=1).finish(-signal.SIGKILL, "compile", *FORWARD, "-o", "out")
    assert cli.files() == before
    assert ": ok" in cli("check", *FORWARD)


@pytest.mark.parametrize("options", [[], ["--source-only"]], ids=["in the cache", "in the output"])
def test_a_full_disk(cli, options):
    cli("compile", "gate.json", "-o", "out", "--source-only", "--name", "old")
    error = limited(cli, "--fsize=3000", "compile", *FORWARD, "-o", "out", *options)
    assert "File too large" in error
    assert ": ok" in cli("check", *FORWARD)


def test_damaged_entries_are_compiled_again(cli, cache):
    printed = cli("run", "gate.json")
    (library,), (pointer,) = cache.glob("*.so"), cache.glob("*.in")
    whole = library.read_bytes()
    flipped = whole[:5000] + bytes([whole[5000] ^ 1]) + whole[5001:]
    for path, content in [(library, flipped), (library, whole[:3000]), (pointer, b"")]:
        path.write_bytes(content)
        assert cli.compiled(*FORWARD) == 1
    assert cli("run", "gate.json") == printed


def test_eight_processes_compile_each_kernel_once(cli, cache, tmp_path):
    log = tmp_path / "log"
    compiler = script(tmp_path / "c++", 'echo "$@" >> "$LOG"; exec c++ "$@"')
    cli = cli.using(SSMC_CXX=compiler, LOG=log)
    processes = [cli.start("run", "gate.json", "--backward") for _ in range(8)]
    printed = {process.communicate() for process in processes}
    assert printed == {(cli("run", "gate.json", "--backward"), "")}
    assert log.read_text().count(" -c ") == len(list(cache.glob("*.so")))
    assert not list(cache.glob(".ssmc-*"))
    assert {path.stat().st_mode & 0o077 for path in cache.iterdir()} == {0}


def test_the_cache_is_bounded(cli, cache):
    cli.compiled(*FORWARD)
    (used,) = cache.glob("*.so")
    old, older, mine, left = (
        cache / n for n in ("a" * 24 + ".o", "b" * 24 + ".so", "my.o", ".ssmc-1")
    )
    for days, path in enumerate([cache / ".trimmed", old, older, mine, left, used], 1):
        if not path.exists():
            path.write_bytes(bytes(600_000))
        os.utime(path, (0, time.time() - days * 86400))
    cli.compiled(*FORWARD)
    cli.using(SSMC_CACHE_MB=1).compiled(*FORWARD, "--arch", "x86-64-v2")
    assert [path.exists() for path in (used, old, older, mine, left)] == [1, 1, 0, 1, 0]
    assert "SSMC_CACHE_MB" in cli.using(SSMC_CACHE_MB="1G").error("run", "gate.json")


def test_exhausted_memory_in_a_command(cli, folder):
    graph = graphs.gate()
    for name, value in graph.json["values"].items():
        if name == "x" or name.startswith("%"):
            value["shape"][0] = 1 << 32
    graph.json["values"]["x"]["shape"][0] = 1
    graph.tensors["x"] = graph.tensors["x"][:1]
    graph.write(folder / "large.json")
    assert "out of memory" in limited(cli, "--as=2000000000", "run", "large.json")


_TOO_LARGE = """
import resource, torch, ssmc
calls = torch.zeros(())
def model(x):
    calls.add_(1)
    return (x[:, None] * x).cumsum(1).cumsum(0).sum()
fast = ssmc.compile(model)
fast(torch.ones(4))
resource.setrlimit(resource.RLIMIT_AS, (64 << 30, -1))
try:
    fast(torch.ones(1 << 18))
except torch.OutOfMemoryError as error:
    print(error)
print(fast(torch.ones(4)).item(), calls.item())
"""


def test_exhausted_memory_in_python_leaves_the_state():
    message, after = subprocess.check_output(
        [sys.executable, "-c", _TOO_LARGE], text=True
    ).splitlines()
    assert message.startswith("out of memory: the compiled model needs")
    assert after == "100.0 2.0"


PAST_THE_LIMITS = {
    "at $.a[0][0]": lambda: b'{"a":' + b"[" * 10**6,
    "at $.a.b: this key is given twice": lambda: b'{"a": {"b": 1, "b": 2}}',
    "more than 2^23 values": lambda: b"[" + b"{}," * (1 << 23) + b"0]",
}


@pytest.mark.parametrize("message", PAST_THE_LIMITS)
def test_json_past_the_limits(cli, tmp_path, message):
    text, path = PAST_THE_LIMITS[message](), tmp_path / "large"
    path.write_bytes(text)
    assert message in limited(cli, "--as=2000000000", "compile", path, "-o", "out")
    path.write_bytes(struct.pack("<Q", len(text)) + text)
    assert message in limited(cli, "--as=2000000000", "run", "gate.json", "--inputs", path)


def test_long_files_are_refused_unread(cli, tmp_path):
    path = tmp_path / "long"
    path.write_bytes(struct.pack("<Q", 3 << 30))
    os.truncate(path, 8 << 30)
    for arguments in (["explain", path], ["run", "gate.json", "--inputs", path]):
        assert "longer than 256 MiB" in limited(cli, "--as=2000000000", *arguments)


def test_a_cycle_names_its_node(cli, folder):
    graph = graphs.gate().json
    graph["nodes"][0]["args"]["self"]["tensor"] = "%2"
    (folder / "cycle.json").write_text(json.dumps(graph))
    assert 'at $.nodes[0].args.self: "%2" is not an input' in cli.error("explain", "cycle.json")
