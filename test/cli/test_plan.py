"""The plan interface of libssmc_runtime.so, as Python binds it."""

import ctypes
import json

import numpy as np
import pytest

from cli import graphs
from cli.command import BINARY


@pytest.fixture
def runtime():
    runtime = ctypes.CDLL(str(BINARY.parents[1] / "lib/libssmc_runtime.so"))
    for function in (
        runtime.ssmc_plan_open,
        runtime.ssmc_plan_scratch_bytes,
        runtime.ssmc_plan_run,
    ):
        function.restype = ctypes.c_char_p
    return runtime


def address(array):
    return ctypes.c_void_p(array.ctypes.data)


def aligned(size):
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :]


def test_a_plan_runs_again_after_closing_and_refuses_wrong_calls(cli, folder, runtime):
    cli("compile", "gate.json", "--plan", "plan.json", "--no-backward")
    arguments = json.loads((folder / "plan.json").read_text())["forward"]["arguments"]
    for _ in range(2):
        tensors = graphs.gate().tensors | {"output": np.zeros((3, 5), np.float32)}
        pointers = (ctypes.c_void_p * len(arguments))(
            *(address(tensors[a["name"]]) for a in arguments)
        )
        plan, size = ctypes.c_void_p(), ctypes.c_size_t()
        assert runtime.ssmc_plan_open(bytes(folder / "plan.json"), ctypes.byref(plan)) is None
        assert runtime.ssmc_plan_scratch_bytes(plan, 0, 2, ctypes.byref(size)) is None
        scratch = aligned(size.value)
        for entry, given, memory, threads, message in [
            (1, pointers, scratch, 2, b"the plan has no such entry"),
            (0, pointers, scratch, 3, b"ask for the scratch size with this many threads first"),
            (0, pointers, scratch[4:], 2, b"'scratch' is not aligned to 64 bytes"),
            (0, None, scratch, 2, b"'x' is null"),
            (0, pointers, scratch, 2, None),
        ]:
            status = runtime.ssmc_plan_run(plan, entry, given, None, address(memory), threads, None)
            assert status == message
        runtime.ssmc_plan_close(plan)
        expected = graphs.gate_results(tensors["x"])["output"]
        np.testing.assert_allclose(tensors["output"], expected, atol=1e-6)


@pytest.mark.parametrize("text", ["", "{}", '{"kernels": [1]}', '{"kernels": [], "forward": 1}'])
def test_a_broken_plan_is_an_error(folder, runtime, text):
    (folder / "plan.json").write_text(text)
    plan = ctypes.c_void_p()
    message = runtime.ssmc_plan_open(bytes(folder / "plan.json"), ctypes.byref(plan))
    assert b"plan.json: error: not a valid plan" in message
    assert not plan
