"""The results file: a line of JSON for each item that has ended. An item's last line counts."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.gpu_check.item import Outcome

Record = dict[str, Any]
FIELDS = {"item", "verdict", "finding", "figures", "device", "pytorch", "small"}


@dataclass(frozen=True)
class Result:
    item: str
    outcome: Outcome
    seconds: float
    cpu_seconds: float
    #: The end of what it printed, unless it passed.
    log: str = ""

    def record(self, setting: Mapping[str, Any]) -> Record:
        times = {"seconds": round(self.seconds, 1), "cpu_seconds": round(self.cpu_seconds, 1)}
        return {"item": self.item, **vars(self.outcome), **times, **setting, "log": self.log}


def read(path: Path) -> list[Record]:
    """The latest record of each item, on each device and at each size."""
    records = {}
    lines = path.read_text(encoding="utf-8-sig").split("\n") if path.exists() else []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except json.JSONDecodeError:
            if line.startswith('{"item": '):  # A run was cut off while it wrote this.
                continue
            record = None
        if not isinstance(record, dict) or not record.keys() >= FIELDS:
            raise ValueError(
                f"{path}:{number}: this is not a result; delete the line, or name another file"
            )
        records[record["device"], record["small"], record["item"]] = record
    return list(records.values())


def append(path: Path, records: Iterable[Record]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    unended = path.exists() and path.read_bytes()[-1:] not in (b"", b"\n")
    with path.open("a", encoding="utf-8") as file:
        file.write("\n" * unended + "".join(json.dumps(record) + "\n" for record in records))
