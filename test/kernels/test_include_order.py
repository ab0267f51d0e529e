"""The folders of kernels/, runtime/ and tools/driver/ include only those that come before them."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FAMILIES = """pointwise shape reduction index product control loop fourier recurrence scan conv
    modal attention search"""
KERNELS = ["common", "support", *FAMILIES.split(), "tiled"]
RUNTIME = ["runtime/include/ssmc", "runtime/core", "runtime/files", "runtime/platform"]
DRIVER = ["support", "toolchain", "cache", "report", "package", "execution", "tune"]
ORDERS = {
    "kernels": [f"kernels/{name}" for name in KERNELS],
    "runtime": ["kernels/common", *RUNTIME],
    "tools/driver": [f"tools/driver/{name}" for name in DRIVER],
}
#: cuda_device.h is compiled by the user's nvcc, with the kernels. Compiler.* joins the passes.
EXEMPT = {"cuda_device.h", "Compiler.h", "Compiler.cpp"}


def violations(root, tree):
    """Each include in `tree` of a later folder, of the other target, or of no listed folder."""

    def rank(path):
        folders = enumerate(ORDERS[tree])
        return next((i for i, folder in folders if path.is_relative_to(root / folder)), None)

    found = []
    for file in sorted([*(root / tree).rglob("*.h"), *(root / tree).rglob("*.cpp")]):
        for name in re.findall(r'^#include "(.*)"', file.read_text(), re.MULTILINE):
            # The driver may use the rest of the project.
            if EXEMPT & {file.name, Path(name).name} or (
                tree == "tools/driver" and not name.startswith(tree)
            ):
                continue
            paths = (root / start / name for start in ("kernels", "runtime/include", ""))
            header = next(path for path in paths if path.exists())
            own, used = rank(file), rank(header)
            target = header.parent.name
            mixes_targets = target in ("cpu", "cuda") and target != file.parent.name
            if own is None or used is None or used > own or mixes_targets:
                found.append((file.name, name))
    return found


@pytest.mark.parametrize("tree", ORDERS)
def test_includes_run_one_way(tree):
    assert violations(ROOT, tree) == []


@pytest.mark.parametrize(
    ("user", "header", "allowed"),
    [
        ("kernels/conv/cpu/a.h", "product/cpu/b.h", True),
        ("kernels/product/cpu/a.h", "conv/cpu/b.h", False),
        ("kernels/conv/cpu/a.h", "product/cuda/b.h", False),
        ("kernels/unlisted/cpu/a.h", "common/b.h", False),
        ("runtime/core/a.h", "support/cpu/b.h", False),
    ],
)
def test_a_wrong_include_is_found(tmp_path, user, header, allowed):
    for path, text in ((user, f'#include "{header}"\n'), (f"kernels/{header}", "")):
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).write_text(text)
    assert violations(tmp_path, user.split("/")[0]) == ([] if allowed else [("a.h", header)])
