"""Writes the table of what has run into docs/gpu-check.md, from the kept results."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks.gpu_check import results
from benchmarks.gpu_check.item import ROOT, Verdict
from benchmarks.gpu_check.results import Record

KEPT = Path(__file__).with_name("results.jsonl")
PAGE = ROOT / "docs/gpu-check.md"
_FAULTS = (Verdict.FAILED, Verdict.TIMED_OUT)
_START, _END = "<!-- Written by tools/gpu-check --document -->\n", "<!-- End of the results -->\n"


def _markdown(rows: Iterable[Sequence[str]]) -> str:
    header, *rest = ([cell.replace("|", "\\|") for cell in row] for row in rows)
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rest))


def _setting(record: Record) -> str:
    return f"{record['device']}, PyTorch {record['pytorch']}{', small sizes' * record['small']}"


def _counts(records: Iterable[Record]) -> str:
    counts = Counter(record["verdict"] for record in records)
    return ", ".join(f"{counts[v]} {v}" for v in Verdict if counts[v]) or "none"


def tables(records: Sequence[Record]) -> str:
    """The verdicts by kind of item, then each fault and each speed that was measured."""
    settings = list(dict.fromkeys(map(_setting, records)))
    by_kind: dict[str, list[Record]] = {}
    for record in records:
        by_kind.setdefault(record["item"].partition("/")[0], []).append(record)
    rows = [
        [f"`{kind}`", *(_counts(r for r in some if _setting(r) == s) for s in settings)]
        for kind, some in by_kind.items()
    ]
    notable = [
        [f"`{r['item']}`", r["device"], r["verdict"], r["finding"]]
        for r in records
        if r["verdict"] in _FAULTS or (not r["small"] and "milliseconds" in r["figures"])
    ]
    text = _markdown([["Items", *settings], *rows])
    if notable:
        text += "\n" + _markdown([["Item", "Device", "Verdict", "Finding"], *notable])
    return text


def page_with(records: Sequence[Record]) -> str:
    before, rest = PAGE.read_text(encoding="utf-8").split(_START)
    return before + _START + tables(records) + _END + rest.partition(_END)[2]


def _worth_keeping(record: Record) -> Record:
    """Times at small sizes mean nothing. Logs, and the reasons why an item was not run, hold the
    paths of the machine that wrote them."""
    is_fault = record["verdict"] in _FAULTS
    blank = not is_fault and (record["small"] or record["verdict"] == Verdict.NOT_RUN)
    kept = {key: value for key, value in record.items() if key in results.FIELDS}
    return kept | ({"finding": "", "figures": {}} if blank else {})


def update(new: Iterable[Record], order: Sequence[str]) -> None:
    """Adds `new` to the kept results, and drops those of items that are not in `order`."""
    results.append(KEPT, map(_worth_keeping, new))
    kept = [record for record in results.read(KEPT) if record["item"] in order]
    kept.sort(key=lambda record: order.index(record["item"]))
    KEPT.write_text("", encoding="utf-8")
    results.append(KEPT, kept)
    PAGE.write_text(page_with(kept), encoding="utf-8")
