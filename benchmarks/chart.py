"""Draws each contestant's time, with the floor."""

import io
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from benchmarks import output_file, targets
from benchmarks.contest import Contest
from benchmarks.contestants import CONTESTANTS

_COLOURS = {"ssmc": "#0b5cad", "fuse=False": "#9cc3e8", "eager": "#aaaaaa"}


def draw(contests: Sequence[Contest], title: str, path: Path) -> None:
    """Each row has a panel of its own, with a bar for the time of each contestant that ran."""
    heights = [len(contest.scores) + 1 for contest in contests]
    figure = Figure(figsize=(8, 1 + 0.24 * sum(heights)), layout="constrained")
    panels = figure.subplots(len(contests), squeeze=False, height_ratios=heights)[:, 0]
    for panel, contest in zip(panels, contests, strict=True):
        names = [name for name in CONTESTANTS if name in contest.scores]
        times = [contest.scores[name].seconds * 1e3 for name in names]
        bars = panel.barh(names, times, color=[_COLOURS.get(name, "#e08e45") for name in names])
        labels = [f"{time:.1f} ms" for time in times]
        outcome = targets.speed(contest)
        panel.axvline(contest.floor * 1e3, color="black", lw=1, ls=":", label="floor")
        if outcome.factor:
            labels[0] += f": {outcome.factor:.1f}x {outcome.measure.removeprefix('speed ')}"
        for label in panel.bar_label(bars, labels, padding=4, fontsize=8):
            label.set(weight="bold" if label.get_text() == labels[0] else "normal")
            label.set_bbox({"facecolor": "white", "linewidth": 0, "pad": 0.5})
        panel.set_title(str(contest.workload), loc="left", fontsize=9, weight="bold", pad=2)
        panel.set_xlim(0, 1.15 * max(times))
        panel.invert_yaxis()
        panel.xaxis.set_major_locator(NullLocator())
        panel.tick_params(labelsize=8, length=0)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower right")
    figure.suptitle(f"Forward and backward; shorter is better\n{title}", fontsize=9)
    picture = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(picture, format=path.suffix[1:], dpi=150)
    output_file.write(path, picture.getvalue())
