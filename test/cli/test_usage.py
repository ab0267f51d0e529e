"""Help, explain, bench, and graphs that every command must refuse."""

import json
import re
from xml.etree import ElementTree

import pytest

from cli import graphs

COMMANDS = ["compile", "run", "check", "bench", "explain", "tune"]


def invocation(command, graph):
    return [command, graph, *(["-o", "out"] if command in ("compile", "run") else [])]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples(cli, command):
    assert command in cli("--help")
    assert f"Examples:\n  ssmc {command} model.json" in cli(command, "--help")


def test_version_and_ops(cli):
    assert re.fullmatch(r"ssmc \d+\.\d+\.\d+\n", cli("--version"))
    assert {"aten.add", "aten.tanh"} <= set(cli("--list-ops").splitlines())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Usage"),
        (["run"], "graph is required"),
        (["run", "gate.json", "other.json"], "other.json"),
        (["run", "gate.json", "--target", "tpu"], "tpu"),
        (["run", "gate.json", "--threads", "0"], "--threads"),
        (["compile", "gate.json", "-o", "out", "--plan", "plan.json"], "excludes"),
    ],
)
def test_wrong_usage(cli, arguments, message):
    assert message in cli.finish(2, *arguments)[1]


def test_compile_needs_an_output(cli):
    assert "add -o DIR" in cli.error("compile", "gate.json", "--source-only")


def test_explain_lists_launches_and_needs_no_compiler(cli, tmp_path):
    cli = cli.using(SSMC_CXX="absent", SSMC_NVCC="absent", SSMC_CACHE=tmp_path / "cache")
    report = cli("explain", "gate.json")
    assert "Forward: 1 launch," in report
    assert re.search(r"mixer: map.*\n +ops +.*tanh.*\n +from +.*model\.py:11", report)
    assert re.search(r"Backward: \d+ launch", report)
    assert "Memory: tape" in report
    assert "Forward: 3 launches," in cli("explain", "gate.json", "--no-fuse")
    assert "for CUDA" in cli("explain", "gate.json", "--target", "cuda")
    assert not (tmp_path / "cache").exists()


def test_explain_reports_hazards_even_if_the_graph_cannot_be_compiled(cli, folder):
    graph = graphs.stateful()
    saved, write = (node["source"] for node in graph.json["nodes"])
    hazard = {"tensor": "level", "eager_raises": True, "next_call": False}
    graph.json["hazards"] = [hazard | {"write": write, "saved": saved}]
    graph.write(folder / "state.json")
    report = cli("explain", "state.json").partition("Checked")[0]
    assert "overwrites 'level', which backward needs; eager would raise" in report
    assert "writes  model.py:11: aten.add_.Tensor\n         saved   model.py:10: " in report
    graph.json["nodes"][0]["op"] = "aten.mystery.default"
    graph.write(folder / "state.json")
    assert cli.finish(1, "explain", "state.json")[0] == report


def test_bench_times_each_launch(cli, folder):
    cli("compile", "gate.json", "--plan", "plan.json")
    plan = json.loads((folder / "plan.json").read_text())
    report = cli("bench", "gate.json", "--seconds", "0", "--threads", "1")
    rows = re.findall(r"^ +\d+ +\d+\.\d{3} .* mixer ", report, re.MULTILINE)
    assert len(rows) == len(plan["forward"]["launches"]) + len(plan["backward"]["launches"])
    assert re.search(r"5 runs on 1 thread:\nforward +[\d.]+ ms\nbackward +[\d.]+ ms", report)


def test_bench_adds_up_the_time_of_each_source_line(cli):
    report = cli("bench", "gate.json", "--seconds", "0", "--no-fuse")
    rows = re.findall(r"^ *([\d.]+)% +[\d.]+ +[\d.]+ +(\S+) +(\S+)$", report, re.MULTILINE)
    shares = [float(row[0]) for row in rows]
    assert shares == sorted(shares, reverse=True)
    assert sum(shares) == pytest.approx(100, abs=0.3)
    assert {row[1:] for row in rows} == {
        ("model.py:10", "aten.mul.Tensor"),
        ("model.py:11", "aten.tanh.default"),
        ("model.py:12", "aten.add.Tensor"),
    }


def test_explain_draws_both_graphs(cli, folder):
    graph = graphs.gate()
    for node in graph.json["nodes"]:
        node["module"] = 'a"b<i>\\N&é'
    graph.write(folder / "odd.json")
    assert cli("explain", "odd.json", "--draw", "odd.svg") == cli("explain", "odd.json")
    groups = ElementTree.parse(folder / "odd.svg").iterfind(".//{*}g[{*}title]")
    drawn = {g.find("{*}title").text: [t.text for t in g.iterfind("{*}text")] for g in groups}
    assert drawn["cluster_before_forward"] == ["forward: 3 launches"]
    assert drawn["cluster_after_forward"] == ["forward: 1 launch"]
    assert {"before_forward1->before_forward2", "before_forward2->before_forward3"} <= drawn.keys()
    assert "before_forward1->before_forward3" not in drawn
    assert drawn["before_forward2"][0].startswith('2. a"b<i>\\x5cN&é: ')
    assert drawn["before_forward2"][-1] == "model.py:11"


def test_only_pictures_need_graphviz(cli, folder):
    without = cli.using(SSMC_DOT=folder / "absent")
    without("explain", "gate.json", "--draw", "gate.dot")
    assert (folder / "gate.dot").read_text().startswith("digraph")
    assert "install graphviz" in without.error("explain", "gate.json", "--draw", "gate.png")
    assert "picture's format" in cli.error("explain", "gate.json", "--draw", "gate.jpeg")


@pytest.mark.parametrize("command", COMMANDS)
def test_unknown_op_names_its_line(cli, folder, command):
    graph = graphs.gate()
    graph.json["nodes"][1]["op"] = "aten.frobnicate.default"
    graph.write(folder / "odd.json")
    message = cli.error(*invocation(command, "odd.json"))
    assert "model.py:11" in message
    assert "aten.frobnicate" in message


@pytest.mark.parametrize("command", COMMANDS)
def test_unreadable_graphs_are_named(cli, folder, command):
    (folder / "cut.json").write_text((folder / "gate.json").read_text()[:200])
    for graph in ["cut.json", "absent.json", "gate.safetensors"]:
        assert cli.error(*invocation(command, graph)).startswith(graph)


def test_malformed_graph_names_the_place(cli, folder):
    graph = graphs.gate()
    graph.json["nodes"][1]["args"]["self"] = {"tensor": "nowhere"}
    graph.write(folder / "bad.json")
    message = cli.error("compile", "bad.json", "-o", "out")
    assert "nowhere" in message
    assert re.search(r"nodes\W1|model\.py:11", message)


def test_bom_crlf_and_key_order_do_not_matter(cli, folder):
    text = json.dumps(graphs.gate().json, indent=1, sort_keys=True)
    (folder / "windows.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert cli("explain", "windows.json") == cli("explain", "gate.json")
