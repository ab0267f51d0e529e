"""Tells an earlier export, which a new one may replace, from a file that is the user's.

The weights file's metadata holds the graph's name, and the digests of both files.
"""

import hashlib
import json
from pathlib import Path

import safetensors

from ssmc.support.errors import Error

_KEY = "ssmc.export"
#: Fills the place of a file's own digest while that digest is computed.
_BLANK = "-" * 64


def _digest(path: Path, own: str | None = None) -> str:
    """Returns a file's digest. If its header holds its `own` digest, that is hashed as blank."""
    with path.open("rb") as file:
        digest = hashlib.sha256()
        if own:
            size = file.read(8)
            header = file.read(int.from_bytes(size, "little"))
            digest.update(size + header.replace(own.encode(), _BLANK.encode(), 1))
        return hashlib.file_digest(file, lambda: digest).hexdigest()


def metadata(name: str, graph: Path) -> dict[str, str]:
    """Returns the weights file's metadata for the graph called `name`. `seal` completes it."""
    return {_KEY: json.dumps({"weights": _BLANK, "graph": _digest(graph), "name": name})}


def seal(weights: Path) -> None:
    digest = _digest(weights)
    with weights.open("r+b") as file:
        header = file.read(int.from_bytes(file.read(8), "little"))
        file.seek(8 + header.index(_BLANK.encode()))
        file.write(digest.encode())


def _seal_of(weights: Path) -> dict[str, str]:
    """Returns what `seal` wrote, or nothing if the file has changed since."""
    try:
        with safetensors.safe_open(weights, "numpy") as file:
            found = dict(json.loads((file.metadata() or {})[_KEY]))
        return found if _digest(weights, found["weights"]) == found["weights"] else {}
    except (FileNotFoundError, KeyError, TypeError, ValueError, safetensors.SafetensorError):
        return {}


def _holds_something(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def require_replaceable(graph: Path, weights: Path) -> None:
    found = _seal_of(weights) if _holds_something(weights) else {}
    is_pair = _holds_something(graph) and _digest(graph) == found.get("graph")
    for path, ours in ((weights, found), (graph, is_pair)):
        if _holds_something(path) and not ours:
            raise Error(
                f"error: export would replace {path}, which it did not write as it is now\n"
                "note: export under another name, or move or delete that file"
            )
    if found and not is_pair and found["name"] != graph.name:
        raise Error(
            f"error: export would replace {weights}, which holds the weights of {found['name']}\n"
            "note: give each graph a name of its own that ends in .json"
        )
