"""The C library of a graph with symbolic sizes."""

import copy
import ctypes
import itertools
import json
import re

import numpy as np
import pytest
import torch
from comparing import reference
from safetensors.numpy import save_file

import ssmc
from cli import graphs, sized_graphs
from cli.applications import REALTIME, build_with_sanitizers
from cli.command import CONSUMER, EMULATOR, ROOT, tool
from cli.graphs import assert_close, gate_results, numbers
from cli.sized_graphs import WIDTH, bounds, edit, make_symbolic

CXX = ["c++", "-std=c++20", "-Iout/include", "-o", "app", CONSUMER / "sizes.cpp"]
#: The example, both alternatives, the bounds, and a length that takes Bluestein's algorithm.
SIZES = [(7, 11), (1, 2), (1, 40), (2, 37), (9, 40)]


def linked(name):
    return [f"out/lib/lib{name}.a", "-lgomp", "-lstdc++", "-lm", "-o", "app"]


def sized_call(sizes, scratch):
    """An `ssmc_call` with no tape."""
    fields = (64, 0, scratch.data_ptr(), 0, 1, ctypes.addressof(sizes), 0, len(scratch))
    return (ctypes.c_size_t * 8)(*fields)


@pytest.fixture
def check_mixer(folder):
    """Exports the model, and gives a check of the program built on it."""
    original = sized_graphs.mixer(folder / "mixer.json")

    def check():
        arguments = [str(size) for pair in SIZES for size in pair]
        printed = tool("./app", "out/mixer.safetensors", *arguments, folder=folder)
        expected = []
        for batch, length in SIZES:
            model, carry = copy.deepcopy(original), torch.ones(batch, WIDTH)
            x = torch.arange(batch * length * WIDTH).sin().view(batch, length, WIDTH)
            for _ in range(2):
                with reference():
                    y = model(x.requires_grad_(), carry, torch.tensor([1]))
                gradients = torch.autograd.grad(y, (x, model.gain), x, materialize_grads=True)
                expected += [tensor.detach().flatten() for tensor in (y, *gradients)]
        np.testing.assert_allclose(
            np.array(printed.split(), float), torch.cat(expected), 1e-4, 1e-4
        )

    return check


def test_calls_at_any_size_neither_allocate_nor_lock(cli, folder, check_mixer):
    cli("compile", "mixer.json", "-o", "out", "--arch", "native")
    header = (folder / "out/include/mixer/mixer.h").read_text()
    assert '"output": float32 [batch, length, 4], strides [4 * length, 4, 1]' in header
    tool(*CXX, *REALTIME, "out/lib/libmixer.a", "-lgomp", folder=folder)
    check_mixer()


def test_on_an_emulated_gpu(cli, folder, check_mixer):
    cli.using(SSMC_NVCC=EMULATOR)("compile", "mixer.json", "-o", "out", "--target", "cuda")
    tool(*CXX, "-DON_GPU", "-Lout/lib", "-lmixer", "-Wl,-rpath,out/lib", folder=folder)
    check_mixer()


def test_under_sanitizers(cli, folder, check_mixer):
    build_with_sanitizers(cli, "mixer", CONSUMER / "sizes.cpp", "address,undefined")
    check_mixer()


def test_a_program_for_fixed_sizes_runs_at_the_example(cli, folder):
    edit(folder / "gate.json", {3: "int"}, sizes=bounds(int=(2, 3, 50)))
    cli("compile", "gate.json", "-o", "out", "--name", "model", "--add-double-backward")
    x, cotangent = numbers(3, 5, seed=3), numbers(3, 5, seed=4)
    save_file({"x": x, "cotangent.output": cotangent}, folder / "in.safetensors")
    flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", "-Iout/include"]
    tool("cc", *flags, CONSUMER / "generic.c", *linked("model"), folder=folder)
    tool("./app", "out/model.safetensors", "in.safetensors", folder=folder)
    expected = {name: tensor.ravel() for name, tensor in gate_results(x, cotangent).items()}
    assert_close({name: np.fromfile(folder / name, np.float32) for name in expected}, expected)

    # An older `ssmc_call` ends before the sizes, so what follows it is not read.
    library, output = ctypes.CDLL(folder / "out/lib/libmodel.so"), np.zeros_like(x)
    memory = torch.empty(2, 1 << 16, dtype=torch.uint8)
    call = (ctypes.c_size_t * 8)(40, memory[0].data_ptr(), memory[1].data_ptr(), 0, 1, 1, 1, 1)
    weights = (ctypes.c_void_p * 2)(graphs.GAIN.ctypes.data, graphs.SHIFT.ctypes.data)
    arguments = (ctypes.c_void_p * 2)(x.ctypes.data, output.ctypes.data)
    assert library.model_forward_scratch_bytes(1, ctypes.byref(ctypes.c_size_t())) == 0
    assert library.model_forward(weights, arguments, call) == 0
    assert_close({"output": output.ravel()}, {"output": expected["output"]})


def test_the_manuals_program(cli, folder):
    graph = graphs.Graph()
    graph.output(graph.op("aten.mul.Tensor", self_=graph.input("x", numbers(3, 5)), other=2.0))
    sizes = bounds(batch=(2, 3, 8), length=(2, 5, 4096))
    edit(graph.write(folder / "model.json"), {3: "batch", 5: "length"}, sizes=sizes)
    cli("compile", "model.json", "-o", "out", "--arch", "native")
    manual = (ROOT / "docs/library.md").read_text(encoding="utf-8")
    (body,) = re.findall(r"```c\n(ssmc_call call[^`]*model_sizes [^`]*)```", manual, re.DOTALL)
    (folder / "main.c").write_text(
        "#include <model/model.h>\n#include <stdlib.h>\nint main(void) {\n"
        "model_weights weights = {0};\nssmc_status status;\nfloat x[3000] = {[2999] = 4};\n"
        f"{body}return status.code || arguments.output[2999] != 8;\n}}\n"
    )
    tool("cc", "main.c", "-Iout/include", *linked("model"), folder=folder)
    tool("./app", folder=folder)


class Member(ctypes.Structure):
    """An `ssmc_sized_tensor`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("layout", ctypes.c_size_t * 4),
        ("bytes", ctypes.c_size_t),
        ("axes", ctypes.c_int64 * 66),
    )


def test_a_write_is_an_update_or_a_patch_by_size(cli, folder):
    def put(cache, at, x):
        cache[at] = x
        return x * 2

    at, x, path = torch.tensor([4]), torch.randn(1, 4), folder / "put.json"
    ssmc.export(put, (torch.zeros(11, 4), at, x), path)
    large = make_symbolic(json.loads(path.read_text()), {11: "rows"}, [["<=", 100, "rows"]])
    sizes = bounds(rows=(5, 11, 10000))
    edit(path, {11: "rows"}, [["<", "rows", 100]], sizes=sizes, alternatives=[large])
    cli("compile", "put.json", "-o", "out", "--arch", "native")
    library, needed = ctypes.CDLL(folder / "out/lib/libput.so"), ctypes.c_size_t()
    assert library.put_forward_scratch_bytes_max(1, ctypes.byref(needed)) == 0
    scratch, output = torch.empty(needed.value, dtype=torch.uint8), torch.empty_like(x)
    arguments = (ctypes.c_void_p * 8)(None, at.data_ptr(), x.data_ptr(), output.data_ptr())
    for rows, unused in [(50, {b"patch.cache", b"positions.cache"}), (9000, {b"update.cache"})]:
        given, members = (ctypes.c_int64 * 1)(rows), [Member() for _ in arguments]
        for index, member in enumerate(members):
            assert library.put_forward_describe_for(given, index, ctypes.byref(member)) == 0
        assert {member.name for member in members if not member.bytes} == unused

        call = sized_call(given, scratch)
        assert library.put_state_create(arguments) == 0
        assert library.put_forward(arguments, arguments, call) == 0
        assert library.put_commit(arguments, arguments, call) == 0
        cache = np.frombuffer(ctypes.string_at(arguments[0], rows * 16), np.float32)
        assert cache.tolist() == [0] * 16 + x[0].tolist() + [0] * (rows - 5) * 4
        library.put_state_free(arguments)
        assert [bool(pointer) for pointer in arguments] == [False, True, True, True] + [False] * 4


def test_backward_needs_only_the_members_that_its_sizes_use(cli, folder):
    class Strided(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.short, self.long = (torch.nn.Parameter(torch.tensor(n)) for n in (2.0, 3.0))

        def forward(self, x):
            return x[::2] * self.long if len(x) > 32 else x + self.short

    shapes = [{0: torch.export.Dim("n", min=2, max=40)}]
    ssmc.export(Strided(), (torch.ones(20),), folder / "model.json", dynamic_shapes=shapes)
    cli("compile", "model.json", "-o", "out", "--arch", "native")
    library, needed = ctypes.CDLL(folder / "out/lib/libmodel.so"), ctypes.c_size_t()
    assert library.model_forward_member_bytes_max(1, ctypes.byref(needed)) == 0
    assert needed.value == 32 * 4
    assert library.model_backward_scratch_bytes_max(1, ctypes.byref(needed)) == 0
    scratch, ones, gradient = (
        torch.empty(needed.value).view(torch.uint8),
        torch.ones(40),
        torch.zeros(()),
    )
    weights, arguments = (ctypes.c_void_p * 2)(*[ones.data_ptr()] * 2), (ctypes.c_void_p * 4)()
    given = {b"cotangent.output": ones.data_ptr(), b"gradient.short": gradient.data_ptr()}
    for index in range(4):
        member = Member()
        assert library.model_backward_describe_for(None, index, ctypes.byref(member)) == 0
        arguments[index] = given.get(member.name)
    short, long = ((ctypes.c_int64 * 1)(n) for n in (20, 40))
    assert library.model_backward(weights, arguments, sized_call(short, scratch)) == 0
    assert gradient == 20
    assert library.model_backward(weights, arguments, sized_call(long, scratch)) != 0


def write_cases(path, conditions, **sizes):
    """A graph of three sizes that multiplies by the number of the first condition that holds."""

    def case(number):
        graph = graphs.Graph()
        x = graph.input("x", numbers(3, 5, 7))
        graph.output(graph.op("aten.mul.Tensor", self_=x, other=float(number + 2)))
        graph.write(path)
        # An equation excludes the other cases by itself.
        earlier = [["not", other] for other in conditions[: number * (conditions[0][0] != "==")]]
        return make_symbolic(graph.json, {3: "a", 5: "b", 7: "c"}, [*earlier, conditions[number]])

    first, *others = map(case, range(len(conditions)))
    path.write_text(json.dumps(first | {"sizes": bounds(**sizes), "alternatives": others}))


CASES = [
    ["<", 1, ["%", "c", 4]],
    ["<", ["*", "a", "b", "c"], 200],
    ["<", ["sqrt", ["/", "c", "a"]], 1.5],
    ["==", "a", "b"],
    ["<", 0, "a"],
]


def test_each_size_finds_its_alternative(cli, folder):
    write_cases(folder / "cases.json", CASES, a=(2, 3, 6), b=(2, 5, 8), c=(2, 7, 30))
    cli("compile", "cases.json", "-o", "out", "--arch", "native")
    library, bytes_needed = ctypes.CDLL(folder / "out/lib/libcases.so"), ctypes.c_size_t()
    assert library.cases_forward_scratch_bytes_max(1, ctypes.byref(bytes_needed)) == 0
    scratch, x = torch.empty(bytes_needed.value, dtype=torch.uint8), torch.ones(6 * 8 * 30 + 1)
    for a, b, c in itertools.product(range(2, 7), range(2, 9), range(2, 31)):
        sizes, y = (ctypes.c_int64 * 3)(a, b, c), torch.zeros_like(x)
        arguments = (ctypes.c_void_p * 2)(x.data_ptr(), y.data_ptr())
        assert library.cases_forward(arguments, arguments, sized_call(sizes, scratch)) == 0
        number = [c % 4 > 1, a * b * c < 200, (c / a) ** 0.5 < 1.5, a == b, True].index(True)
        assert y[: a * b * c + 1].tolist() == [number + 2] * (a * b * c) + [0]


def test_wide_bounds_are_covered(cli, folder):
    write_cases(folder / "cases.json", CASES, a=(2, 3, 64), b=(2, 5, 64), c=(2, 7, 100_000))
    printed = cli("compile", "cases.json", "-o", "out", "--source-only")
    assert re.search(r"at a = 3, b = 5, c = 7; [5-9] programs for all sizes", printed)


@pytest.mark.parametrize(
    ("conditions", "most", "messages"),
    [
        ([["<", 0, "a"]], None, ["a greatest value for the size 'c'", "--sizes c=7"]),
        ([["<", "c", 20]], 30, ["does not hold for a = 6, b = 8, c = 30", "must serve all sizes"]),
        pytest.param(
            [["==", "c", c] for c in range(7, 265)],
            264,
            ["more than 256 programs", "narrower bounds on 'c' (now from 7 to 264)"],
            marks=pytest.mark.slow,
        ),
    ],
    ids=["unbounded", "gap", "too many"],
)
def test_bounds_that_no_library_can_serve(cli, folder, conditions, most, messages):
    write_cases(folder / "cases.json", conditions, a=(2, 3, 6), b=(2, 5, 8), c=(7, 7, most))
    complaint = cli.error("compile", "cases.json", "-o", "out", "--source-only")
    assert all(message in complaint for message in messages), complaint


def test_an_op_that_needs_a_value_takes_a_program_for_each(cli, folder):
    def write(most):
        ssmc.export(lambda x: x.round(decimals=11), (torch.randn(11),), folder / f"to{most}.json")
        edit(folder / f"to{most}.json", {11: "n"}, sizes=bounds(n=(8, 11, most)))
        return f"to{most}.json"

    narrow, wide = write(13), write(1000)
    assert "; 6 programs" in cli("compile", narrow, "-o", "out", "--source-only")
    assert '"output": float32 [n], strides [1]' in (folder / "out/include/to13/to13.h").read_text()
    assert re.search(r"A size is fixed, because:\n.*aten.round", cli("explain", wide))
    complaint = cli.error("compile", wide, "-o", "out", "--source-only")
    assert re.search(r"more than 256 programs .* because .*aten.round", complaint)


def test_given_sizes_are_the_only_ones(cli, folder):
    write_cases(folder / "cases.json", CASES, a=(2, 3, 6), b=(2, 5, 8), c=(2, 7, None))

    def header(sizes):
        options = ("--name", "both", "--source-only", "--sizes", sizes)
        cli("compile", "cases.json", "gate.json", "-o", "out", *options)
        return (folder / "out/include/both/both.h").read_text()

    assert "#define cases_MIN_c INT64_C(9)\n#define cases_MAX_c INT64_C(9)" in header("c=9")
    fixed = header("a=4,b=6,c=9")
    assert "float32 [4, 6, 9]" in fixed
    assert "sizes" not in fixed


def test_weights_must_have_fixed_shapes(cli, folder):
    edit(folder / "gate.json", {5: "width"}, sizes=bounds(width=(2, 5, 9)))
    complaint = cli.error("compile", "gate.json", "-o", "out", "--source-only")
    assert "the shape of the parameter 'mixer.gain' depends on the sizes" in complaint
