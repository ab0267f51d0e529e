"""Writes a picture with a digest of itself, so that only an unchanged one is ever replaced."""

import hashlib
import tempfile
from pathlib import Path

import ssmc


def _sealed(picture: bytes) -> bytes:
    """Readers of SVG, PNG and PDF ignore this after the end of the picture."""
    digest = hashlib.sha256(picture).hexdigest()
    return picture + f"<!-- ssmc-chart-digest:{digest} -->\n".encode()


def require_replaceable(path: Path) -> None:
    content = path.read_bytes() if path.is_file() else b""
    if content and _sealed(content[: -len(_sealed(b""))]) != content:
        raise ssmc.Error(
            f"{path}: error: this file is not an earlier chart, or has changed since\n"
            "note: name another file, or move or delete this one"
        )


def write(path: Path, picture: bytes) -> None:
    require_replaceable(path)
    with tempfile.TemporaryDirectory(dir=path.resolve().parent, prefix=".ssmc-") as folder:
        Path(folder, "chart").write_bytes(_sealed(picture))
        Path(folder, "chart").replace(path.resolve())
