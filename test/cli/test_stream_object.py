"""A library's stream object, through its C++ header."""

import re

import numpy as np
import pytest
import torch
from models import causal

from cli.applications import REALTIME, build_with_sanitizers
from cli.command import CONSUMER, tool

LENGTH = 400


@pytest.fixture
def check_program(folder):
    model, x = causal.export_voice(folder / "voice.json"), torch.randn(1, causal.WIDTH, LENGTH)
    x.numpy().tofile(folder / "input")

    def read(name):
        return torch.from_numpy(np.fromfile(folder / name, np.float32))

    def assert_late(name, whole, delay):
        expected = torch.nn.functional.pad(whole[0], (delay, -delay)).T.flatten()
        torch.testing.assert_close(read(name), expected, rtol=1e-4, atol=1e-5)

    def check():
        delays = [int(number) for number in tool("./app", folder=folder).split()]
        assert delays == [7, 1]
        gain = torch.tensor([0.5])
        audio, frames, last = model(x, gain)
        assert_late("audio", audio, delays[0])
        assert_late("frames", frames, delays[1])
        torch.testing.assert_close(read("last"), last.flatten())
        norm = model.down.parametrizations.weight.original0
        for weight in (norm, model.wide[2].weight, model.mix[0].weight, model.up.weight):
            weight.view(-1)[0] *= 2
        assert_late("changed", model(x, gain)[0], delays[0])
        torch.testing.assert_close(read("whole"), model(x[..., :48], gain)[0].flatten())

    return check


def test_random_blocks_without_allocating(cli, folder, check_program):
    cli("compile", "voice.json", "-o", "out", "--add-stream", "50", "--arch", "native")
    program = [CONSUMER / "stream.cpp", *REALTIME, "out/lib/libvoice.a", "-lgomp"]
    tool("c++", "-std=c++20", "-Iout/include", "-o", "app", *program, folder=folder)
    check_program()


@pytest.mark.slow
def test_under_sanitizers(cli, check_program):
    program = CONSUMER / "stream.cpp"
    build_with_sanitizers(cli, "voice", program, "address,undefined", "--add-stream", "50")
    check_program()


def test_explain_tells_the_timing_and_what_is_done_once(cli, folder):
    causal.export_voice(folder / "voice.json")
    report = cli("explain", "voice.json", "--stream", "64")
    assert "x: time is axis 2, with 4 steps in a hop" in report
    assert "time is axis 2, with 1 step in a hop, and a delay of 1" in report
    once = " ".join(re.findall(r"only when the weights change\n +ops +(.*)", report))
    assert "norm" in once
    assert "long_conv" in once
