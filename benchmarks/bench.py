"""Times ssmc against its peers: forward and backward, after checking outputs and gradients."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import torch

import ssmc
from benchmarks import (
    algorithms,
    contest,
    fresh,
    generation,
    output_file,
    report,
    streaming,
    waiting,
)
from benchmarks.contestants import CONTESTANTS
from benchmarks.workloads import MODELS, NAMES, Workload, standard


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--size", nargs=3, type=int, metavar=("B", "H", "L"), help="instead of the standard sizes"
    )
    parser.add_argument(
        "--rounds", type=int, default=15, help="timed turns of each contestant (15)"
    )
    parser.add_argument(
        "--patience",
        type=float,
        default=600,
        metavar="SECONDS",
        help="give up on a peer whose first call takes longer (600)",
    )
    parser.add_argument(
        "--without",
        action="append",
        default=[],
        choices=list(CONTESTANTS)[1:],
        help="leave a contestant out; may be repeated",
    )
    parser.add_argument(
        "--chart", type=Path, metavar="FILE", help="draw the times, as .svg, .png or .pdf"
    )
    parser.add_argument("--no-waits", action="store_true", help="leave out s4d's waiting times")


def run(rows: Sequence[str], device: str, options: argparse.Namespace) -> bool:
    """Returns whether every row met the precision rule."""
    if options.chart:
        output_file.require_replaceable(options.chart)
    workloads = [
        workload
        for row in rows
        for workload in (
            [Workload(row, device, *options.size)] if options.size else standard(row, device)
        )
    ]
    names = [name for name in CONTESTANTS if name not in options.without]
    print(report.setting(workloads[0]), end="\n\n", flush=True)
    contests = []
    for workload in workloads:
        with fresh.empty_caches():
            contests.append(contest.hold(workload, names, options.rounds, options.patience))
            print(report.details(contests[-1]), end="\n\n", flush=True)
            if workload.name == "s4d" and not options.no_waits:
                print(report.table(waiting.rows(workload)), end="\n\n", flush=True)
    print(report.summary(contests))
    if options.chart:
        from benchmarks import chart  # Only this needs matplotlib.

        chart.draw(contests, report.machine(device), options.chart)
    breaches = [row.breach for row in contests if row.breach]
    for breach in breaches:
        print(breach)
    return not breaches


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="tools/bench",
        description=__doc__,
        epilog="If SSMC_S4 names a checkout of state-spaces/s4, the S4 rows use its S4Block.",
    )
    inference = generation.ROW, streaming.ROW
    names, models = (*inference, *NAMES), (*inference, *MODELS)
    parser.add_argument(
        "rows",
        nargs="*",
        metavar="ROW",
        help=f"{', '.join(names)} (all; the last four only on a GPU)",
    )
    default_device = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=["cpu", "cuda"], default=default_device)
    parser.add_argument(
        "--algorithms", action="store_true", help="instead, time each convolution algorithm"
    )
    add_options(parser)
    options = parser.parse_args()
    if unknown := set(options.rows) - set(names):
        parser.error(f"there is no row {unknown.pop()!r}; choose from {', '.join(names)}")
    if options.device == "cpu" and (unfit := set(options.rows) - set(models)):
        parser.error(f"the row {unfit.pop()!r} is for a GPU")
    if options.device == "cuda" and default_device == "cpu":
        parser.error("PyTorch finds no GPU")
    if options.chart and options.chart.suffix not in (".svg", ".png", ".pdf"):
        parser.error("the chart's name must end in .svg, .png or .pdf")
    rows = options.rows or (names if options.device == "cuda" else models)
    try:
        if options.algorithms:
            algorithms.run(options.device)
            return
        if generation.ROW in rows:
            generation.run(options.device, options.rounds)
        if streaming.ROW in rows:
            streaming.run(options.rounds)
        others = [row for row in rows if row not in inference]
        if others and not run(others, options.device, options):
            raise SystemExit(1)
    except ssmc.Error as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
