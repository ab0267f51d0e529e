"""The main job: an S4D classifier trains on the GPU, learns, and agrees with eager."""

import re
import subprocess
import sys
from pathlib import Path

from benchmarks.gpu_check.item import ROOT, Context, Item, Outcome, judged

#: In a bundle, part of the data set is here.
DATA = ROOT / "data/fashion-mnist"
#: Three times chance. The full size gets far beyond that.
LEAST_ACCURACY = 30
#: The two run in bfloat16, and round at different places.
LARGEST_DIFFERENCE = 0.05


def _train(context: Context) -> Outcome:
    command: list[str | Path] = [sys.executable, ROOT / "examples/fashion_mnist.py"]
    command += ["--small", "--steps=150"] if context.small else ["--steps=1500"]
    command += ["--data", DATA] if DATA.exists() else []
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    printed = ended.stdout
    print(printed, ended.stderr)
    if ended.returncode:
        return judged(
            False, ended.stderr.strip().rpartition("\n")[2] or f"status {ended.returncode}"
        )
    ((accuracy, *differences),) = re.findall(
        r"accuracy: +(\S+)%.*from eager: (\S+) in the logits, (\S+) in", printed, re.DOTALL
    )
    agrees = all(float(difference) < LARGEST_DIFFERENCE for difference in differences)
    finding = "{}% right; differs from eager by {} in logits, {} in gradients"
    return judged(
        float(accuracy) >= LEAST_ACCURACY and agrees, finding.format(accuracy, *differences)
    )


ITEM = Item("demo", _train, seconds=300)
