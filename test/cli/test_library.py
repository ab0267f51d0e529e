"""What `ssmc compile -o` writes, used from C."""

import ctypes
import shlex

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from cli import graphs
from cli.command import CONSUMER, EMULATOR, script, tool
from cli.graphs import assert_close, gate_results, numbers

X, COTANGENT, OTHER_SHIFT = numbers(3, 5, seed=5), numbers(3, 5, seed=6), numbers(5, seed=7)


def configure_consumer(cli, folder, *options):
    """Two graphs in one library and a third in another, moved after they were written."""
    two_rows = graphs.gate(numbers(2, 5), shift=OTHER_SHIFT, requires_grad=False)
    two_rows.write(folder / "two rows.json")
    cli("compile", "gate.json", "two rows.json", "-o", "out/pair", "--name", "pair", *options)
    cli("compile", "gate.json", "-o", "out/other", "--name", "other", "--no-backward", *options)
    moved, build = (folder / "out").rename(folder / "moved"), folder / "build"
    prefixes = f"-DCMAKE_PREFIX_PATH={moved / 'pair'};{moved / 'other'}"
    tool("cmake", "-G", "Ninja", "-S", CONSUMER, "-B", build, prefixes)
    return build


def check_consumer(program, folder):
    inputs = folder / "in.safetensors"
    save_file({"x": X, "cotangent.output": COTANGENT}, inputs)
    lines = dict(line.split(": ", 1) for line in tool(program, inputs).splitlines())
    assert lines.pop("wrong file").startswith(f"2 {inputs}: error: tensor 'mixer.gain' is missing")
    assert lines.pop("unprepared").startswith("1 ask for the scratch size")
    assert lines.pop("no output") == "1 'output' is null"
    expected = gate_results(X, COTANGENT)
    expected["two rows"] = gate_results(X[:2], shift=OTHER_SHIFT)["output"]
    expected["other"] = gate_results(X, shift=X[0])["output"]
    assert_close(
        {name: np.array(text.split(), float) for name, text in lines.items()},
        {name: tensor.ravel() for name, tensor in expected.items()},
    )


@pytest.mark.parametrize("options", [[], ["--source-only"]], ids=["built", "source-only"])
def test_a_c_program_gets_outputs_and_gradients(cli, folder, options):
    build = configure_consumer(cli, folder, *options)
    tool("cmake", "--build", build)
    check_consumer(build / "static", folder)
    check_consumer(build / "shared", folder)
    weights = load_file(folder / "moved/pair/pair.safetensors")
    assert weights.keys() == {"mixer.gain", "gate/shift", "two_rows/shift"}


@pytest.mark.usefixtures("real_nvcc")
def test_the_cuda_library_runs_under_the_emulator(cli, folder):
    build = configure_consumer(cli.using(SSMC_NVCC=EMULATOR), folder, "--target", "cuda")
    tool("cmake", "--build", build, "--target", "shared")
    check_consumer(build / "shared", folder)


@pytest.mark.slow
@pytest.mark.usefixtures("real_nvcc")
@pytest.mark.parametrize("options", [[], ["--source-only"]], ids=["built", "source-only"])
def test_nvcc_builds_libraries_that_link_without_a_gpu(cli, folder, options):
    build = configure_consumer(cli, folder, "--target", "cuda", "--arch", "sm_90a", *options)
    tool("cmake", "--build", build)
    assert b"sm_90a" in (build / "static").read_bytes()
    assert list((folder / "moved/pair/src/kernels").glob("mixer*.cu"))


@pytest.mark.parametrize(("target", "suffix"), [("cpu", ".cpp"), ("cuda", ".cu")])
def test_source_only_needs_no_tool_and_no_cache(cli, folder, tmp_path, target, suffix):
    absent = tmp_path / "absent"
    bare = cli.using(PATH=absent, SSMC_CXX=absent, SSMC_NVCC=absent, SSMC_CACHE=absent)
    printed = bare("compile", "gate.json", "-o", "out", "--target", target, "--source-only")
    assert "Wrote the source of libgate" in printed
    assert not absent.exists()
    out = folder / "out"
    assert {path.suffix for path in (out / "src/kernels").iterdir()} == {suffix}
    assert {path.name for path in (out / "lib").iterdir()} == {"cmake"}
    assert "Permission is hereby" in (out / "src/third_party/nlohmann/LICENSE").read_text()
    for name in [f"src/gate{suffix}", "include/gate/gate.h", "gate.safetensors"]:
        assert (out / name).is_file()


def test_the_source_builds_on_its_own(cli, folder):
    cli("compile", "gate.json", "-o", "out", "--no-backward")
    out = folder / "out"
    (kernel,) = (out / "src/kernels").iterdir()
    assert kernel.name.startswith("mixer")
    assert "model.py:11" in kernel.read_text().split("#define")[0]
    assert '"x": float32 [3, 5], strides [5, 1]' in (out / "include/gate/gate.h").read_text()
    flags = shlex.split((out / "src/gate.cpp").read_text().splitlines()[1].removeprefix("//"))
    tool("c++", *flags, "-fsyntax-only", "src/gate.cpp", kernel, folder=out)


def test_names_and_source_lines_stay_text(cli, folder):
    breakout = '*/ "\\\n#error escaped\r#error escaped\n??/'
    names = ["int", "I", "NULL", "2nd", "größe", "gr.e", "重み", "{0}", breakout, "end\\"]
    source = {"file": f"$(false){breakout}", "line": 1, "text": breakout + "\\"}
    graph = graphs.Graph()
    total = graph.input("errno", numbers(5))
    for seed, name in enumerate(names):
        weight = graph.input(name, numbers(5, seed=seed), "parameter")
        total = graph.op(
            "aten.add.Tensor", f"../{name}", source, self_=total, other=weight, alpha=1
        )
    graph.output(total, breakout)
    path = graph.write(folder / "3 $(false) `false`; 'é'.json")

    assert_close(cli.results(path), {breakout: sum(graph.tensors.values())})
    assert "\r" not in cli("explain", path)
    cli("compile", path, "-o", "$(false) out")
    out, name = folder / "$(false) out", "model_3_false_false"
    strict = ["-std=c11", "-Wall", "-Wpedantic", "-Werror", "-include", "complex.h"]
    tool("cc", *strict, "-fsyntax-only", "-Iinclude", f"include/{name}/{name}.h", folder=out)

    describe = ctypes.CDLL(str(out / f"lib/lib{name}.so"))[f"{name}_weights_describe"]
    describe.restype = ctypes.POINTER(ctypes.c_char_p)
    assert [describe(i)[0].decode() for i in range(len(names))] == names
    assert not describe(len(names))


def test_graphs_that_cannot_share_a_library(cli, folder):
    for name, graph, message in [
        ("gate!", graphs.gate(), "would both define gate_forward"),
        ("wide", graphs.gate(gain=numbers(1, 5)), "'mixer.gain' is float32 [1, 5]"),
        ("retrained", graphs.gate(gain=graphs.SHIFT), "parameter 'mixer.gain' differs"),
    ]:
        path = graph.write(folder / f"{name}.json")
        assert message in cli.error("compile", "gate.json", path, "-o", "out")
    assert "try --name a_b" in cli.error("compile", "gate.json", "-o", "out", "--name", "a-b")


def test_an_earlier_output_is_replaced_whole_or_not_at_all(cli, folder, tmp_path):
    cli("compile", "gate.json", "-o", "out/", "--no-backward", "--name", "other")
    body = '[ "$1" = --version ] || { echo "no space left"; exit 1; }'
    failing = cli.using(SSMC_CXX=script(tmp_path / "c++", body))
    assert "no space left" in failing.error("compile", "gate.json", "-o", "out")

    cli("compile", "gate.json", "-o", "out/", "--no-backward")
    assert [path.name for path in (folder / "out/lib").glob("*.so")] == ["libgate.so"]
    assert {path.name for path in folder.iterdir()} == {"gate.json", "gate.safetensors", "out"}

    (folder / "out/src/notes.txt").write_text("mine")
    assert "'src/notes.txt', which ssmc did not" in cli.error("compile", "gate.json", "-o", "out")


@pytest.mark.parametrize("output", [".", "..", "gate.json", "gate.json/out", "mine"])
def test_the_users_files_are_never_replaced(cli, folder, output):
    (folder / "mine/empty").mkdir(parents=True)
    error = cli.error("compile", "gate.json", "-o", output, "--no-backward")
    assert error.startswith(f"{output}: error: ")


def test_the_status_function_words_a_failed_check(cli, folder):
    graph = graphs.Graph()
    x, index = graph.input("x", numbers(3)), graph.input("index", np.array([0, 2, 1]))
    graph.output(graph.op("aten.gather.default", self_=x, dim=0, index=index))
    graph.write(folder / "pick.json")
    assert cli.results("pick.json")["status"] == 0
    save_file({"index": np.array([0, 3, 1])}, folder / "far.safetensors")
    message = "model.py:10: error: an index of gather is out of range for an axis of size 3"
    for command in (["run"], ["run", "--interpret"], ["check"]):
        assert cli.error(*command, "pick.json", "--inputs", "far.safetensors").startswith(message)

    class Status(ctypes.Structure):
        _fields_ = (("code", ctypes.c_int), ("message", ctypes.c_char_p))

    cli("compile", "pick.json", "-o", "out")
    word = ctypes.CDLL(folder / "out/lib/libpick.so").pick_status
    word.restype, word.argtypes = Status, [ctypes.c_int64]
    assert [word(status).code for status in (0, 1, 2, -1)] == [0, 5, 1, 1]
    assert word(1).message.decode().startswith(message)
