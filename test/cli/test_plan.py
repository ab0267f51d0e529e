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
        runtime.ssmc_plan_resize,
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


def with_symbolic_rows(path):
    """Edits the plan of gate.json, whose one launch has three rows, to take 2 to 50 even rows."""
    plan = json.loads(path.read_text())
    rows = {"formula": 0}
    forward = plan["forward"]
    for numbers in [a["shape"] for a in forward["arguments"]] + [forward["launches"][0]["ints"]]:
        numbers[:] = [rows if number == 3 else number for number in numbers]
    formulas = [["Size", 0, 0], ["Constant", 2, 0], ["FloorDivide", 0, 1], ["Multiply", 2, 1]]
    plan |= {"sizes": ["rows"], "bounds": [[2, 50]], "compiled_sizes": [4], "fixed_by": ""}
    plan |= {"formulas": [*formulas, ["Equal", 3, 0]], "conditions": [4]}
    path.write_text(json.dumps(plan))
    return plan


def test_a_resized_plan_outlives_the_original(cli, folder, runtime):
    cli("compile", "gate.json", "--plan", "plan.json", "--no-backward")
    assert "sizes" not in json.loads((folder / "plan.json").read_text())
    arguments = with_symbolic_rows(folder / "plan.json")["forward"]["arguments"]
    plan, values = ctypes.c_void_p(), np.zeros(5, np.int64)
    assert runtime.ssmc_plan_open(bytes(folder / "plan.json"), ctypes.byref(plan)) is None

    def resize(rows):
        resized, sizes = ctypes.c_void_p(1), (ctypes.c_int64 * 1)(rows)
        assert runtime.ssmc_plan_resize(plan, sizes, address(values), ctypes.byref(resized)) is None
        return resized

    assert not any(resize(rows) for rows in (0, 7, 52))
    for rows in (50, 2, 18):
        resized, size = resize(rows), ctypes.c_size_t()
        assert values.tolist() == [rows, 2, rows // 2, rows, 1]
        runtime.ssmc_plan_close(plan)
        plan = resized
        tensors = graphs.gate(graphs.numbers(rows, 5)).tensors
        tensors["output"] = np.zeros((rows + 1, 5), np.float32)
        pointers = (ctypes.c_void_p * len(arguments))(
            *(address(tensors[a["name"]]) for a in arguments)
        )
        assert runtime.ssmc_plan_scratch_bytes(plan, 0, 1, ctypes.byref(size)) is None
        scratch = aligned(size.value)
        assert runtime.ssmc_plan_run(plan, 0, pointers, None, address(scratch), 1, None) is None
        expected = graphs.gate_results(tensors["x"])["output"]
        np.testing.assert_allclose(tensors["output"], [*expected, [0] * 5], atol=1e-6)
    runtime.ssmc_plan_close(plan)


@pytest.mark.parametrize(
    "change",
    [
        {"formulas": [["Size", 1, 0]], "conditions": []},
        {"formulas": [["Add", 0, 0]], "conditions": []},
        {"formulas": [["Sine", 0, 0]], "conditions": []},
        {"formulas": [], "conditions": []},
        {"conditions": [5]},
        {"compiled_sizes": [3]},
        {"bounds": []},
    ],
    ids=str,
)
def test_broken_formulas_are_an_error(cli, folder, runtime, change):
    path, plan = folder / "plan.json", ctypes.c_void_p()
    cli("compile", "gate.json", "--plan", "plan.json", "--no-backward")
    path.write_text(json.dumps(with_symbolic_rows(path) | change))
    assert b"not a valid plan" in runtime.ssmc_plan_open(bytes(path), ctypes.byref(plan))
