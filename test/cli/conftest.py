import shutil

import pytest

from cli import graphs
from cli.command import Command


@pytest.fixture(scope="session")
def cli_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cli") / "kernel cache"


@pytest.fixture
def folder(tmp_path):
    """The working folder, which holds gate.json."""
    folder = tmp_path / "my modèles"
    folder.mkdir()
    graphs.gate().write(folder / "gate.json")
    return folder


@pytest.fixture
def cli(folder, cli_cache):
    return Command(folder, SSMC_CACHE=cli_cache)


@pytest.fixture
def cache(cli, tmp_path):
    """Gives `cli` an empty cache."""
    cli.variables["SSMC_CACHE"] = tmp_path / "cache"
    return tmp_path / "cache"


@pytest.fixture
def real_nvcc(monkeypatch):
    monkeypatch.delenv("SSMC_NVCC", raising=False)
    if not shutil.which("nvcc"):
        pytest.skip("needs the CUDA toolkit")
