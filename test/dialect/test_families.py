"""The core, the passes and the op families use only the families that they may."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
OPS = ROOT / "dialect/ops"
REGISTRY = (ROOT / "dialect/CMakeLists.txt").read_text()
FAMILIES = re.findall(r"set\(families ([^)]*)\)", REGISTRY)[0].split()
BASIC = FAMILIES[:7]


def code_of(path):
    return re.sub(r"//.*", "", path.read_text())


def sources_in(folder, pattern="**/*"):
    return [path for path in folder.glob(pattern) if path.suffix in (".h", ".cpp", ".td")]


FAMILY_OF_OP = {
    op: family
    for family in FAMILIES
    for path in (OPS / family).glob("*.td")
    for op in re.findall(r"^def (\w+(?:Op|Launch))\b", code_of(path), re.MULTILINE)
}


def uses_beyond(allowed, sources):
    """Each op and header of another family that one of `sources` names."""
    found = []
    for path in sources:
        code = code_of(path)
        uses = [(word, FAMILY_OF_OP.get(word)) for word in set(re.findall(r"\w+", code))]
        uses += re.findall(r'include "(dialect/ops/(\w+)/[^"]*)"', code)
        found += [f"{path}: {name}" for name, family in uses if family and family not in allowed]
    return sorted(found)


def test_every_folder_is_registered():
    assert sorted(FAMILIES) == sorted(path.name for path in OPS.iterdir() if path.is_dir())


def test_a_use_of_a_later_family_is_found(tmp_path):
    path = tmp_path / "Pass.cpp"
    path.write_text('#include "dialect/ops/conv/Costs.h"\nisa<AddOp, MlstmOp>(op); // CauchyOp\n')
    assert uses_beyond(BASIC, [path]) == [f"{path}: MlstmOp", f"{path}: dialect/ops/conv/Costs.h"]


def test_the_core_uses_no_family():
    assert uses_beyond([], sources_in(ROOT / "dialect/core")) == []


def test_passes_and_shared_code_use_only_the_basic_families():
    shared = sources_in(ROOT / "dialect/launch") + sources_in(OPS, "*")
    assert uses_beyond(BASIC, sources_in(ROOT / "passes") + shared) == []


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_uses_no_later_one(family):
    allowed = BASIC + FAMILIES[: FAMILIES.index(family) + 1]
    assert uses_beyond(allowed, sources_in(OPS / family)) == []


def test_the_dialect_uses_nothing_above_it():
    above = r'include "(?:passes|frontend|tools)/'
    assert [path for path in sources_in(ROOT / "dialect") if re.search(above, code_of(path))] == []
