"""Writes one self-contained folder for a machine with a GPU, in which DIR/tools/gpu-check runs.

That machine needs Python 3.11 or later with PyTorch and NumPy, and nvcc: no MLIR and no network.
"""

import argparse
import gzip
import importlib.metadata
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
LARGEST_BYTES = 50_000_000
SOURCES = (
    *(
        "LICENSE",
        "pyproject.toml",
        "docs/gpu-check.md",
        "tools/gpu-check",
        "benchmarks",
        "examples",
    ),
    *("test/conftest.py", "test/quick-c++", "test/emulator", "test/kernels", "test/mock_gpu"),
    *("test/models", "test/python", "kernels/support/cpu/numbers.h"),
)
#: What the check imports that PyTorch does not bring. Each works with any version of Python.
PACKAGES = (
    *("safetensors", "tqdm", "pytest", "iniconfig", "packaging", "pluggy", "pygments"),
    *("xlstm", "mlstm_kernels", "cached-conv", "pytorch-metric-learning", "quaterion", "loguru"),
    *("vector-quantize-pytorch", "einops", "einx", "frozendict", "torch-einops-utils"),
    *("mambapy", "minGRU-pytorch", "s5-pytorch"),
)
DATA = Path("/usr/share/datasets/fashion-mnist")
DATA_LICENCE = Path("/usr/share/doc/dataset-fashion-mnist/copyright")
#: All of the data set would take 30 MB.
IMAGES = {"train": 15000, "t10k": 2000}


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def _add_sources(bundle: Path) -> None:
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", *SOURCES]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            _copy(ROOT / name, bundle / name)


def _add_packages(folder: Path) -> None:
    # The links into build/ are followed. The check uses neither ssmc-opt nor the fuzzer.
    left_out = shutil.ignore_patterns("__pycache__", "ssmc-opt", "ssmc-fuzz")
    shutil.copytree(ROOT / "frontend/python/ssmc", folder / "ssmc", ignore=left_out)
    for name in PACKAGES:
        for file in importlib.metadata.files(name) or ():
            # A module for one version of Python is only the faster twin of a plain one.
            if file.parts[0] != ".." and ".cpython-" not in file.name:
                _copy(Path(file.locate()), folder / file)


def _add_data(folder: Path) -> None:
    _copy(DATA_LICENCE, folder / "copyright")
    for part, count in IMAGES.items():
        for kind, header, size in (("images-idx3", 16, 784), ("labels-idx1", 8, 1)):
            name = f"{part}-{kind}-ubyte.gz"
            with gzip.open(DATA / name) as file:
                content = bytearray(file.read(header + count * size))
            struct.pack_into(">I", content, 4, count)
            (folder / name).write_bytes(gzip.compress(content, 6, mtime=0))


def write(target: Path) -> int:
    """Returns its size in bytes. The folder appears whole or not at all."""
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise FileExistsError(f"{target} exists; name a new or empty folder")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".ssmc-") as staging:
        bundle = Path(staging, "bundle")
        _add_sources(bundle)
        # By this name ssmc knows them as installed, and does not guard their globals on each call.
        _add_packages(bundle / "site-packages")
        _add_data(bundle / "data/fashion-mnist")
        size = sum(file.stat().st_size for file in bundle.rglob("*") if file.is_file())
        if size > LARGEST_BYTES:
            raise ValueError(f"it would take {size / 1e6:.0f} MB; is build/ a debug build?")
        bundle.replace(target)
    return size


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/gpu-bundle", description=__doc__)
    parser.add_argument("folder", metavar="DIR", type=Path, help="a new or empty folder")
    folder = parser.parse_args().folder
    try:
        size = write(folder.resolve())
    except (OSError, ValueError) as error:
        raise SystemExit(f"gpu-bundle: {error}") from None
    print(f"Wrote {size / 1e6:.0f} MB. On the machine with the GPU, run {folder}/tools/gpu-check")


if __name__ == "__main__":
    main()
