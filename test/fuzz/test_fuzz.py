"""A short run of the fuzzer, from one graph for each sample of an op. SSMC_FUZZ_SECONDS makes a
long one, which leaves what it finds in build/."""

import os
import shutil

from cli.command import ROOT, tool
from ops.harness import operands, together
from ops.test_ops import FAMILIES

import ssmc


def test_no_file_crashes_the_compiler(tmp_path):
    seconds = os.environ.get("SSMC_FUZZ_SECONDS")
    samples = [sample for family in FAMILIES.values() for sample in family]
    for number, sample in enumerate(samples[:: 1 if seconds else 16]):
        ssmc.export(together([sample]), ([operands(sample)],), tmp_path / f"{number}.json")
    for weights in sorted(tmp_path.glob("*.safetensors"))[3:]:
        weights.unlink()
    shutil.copy(ROOT / "test/formats/1/model.json", tmp_path)

    build = ROOT / "build"
    tool("cmake", "--build", build, "--target", "ssmc-fuzz")
    length = [f"-max_total_time={seconds}"] if seconds else ["-runs=1000", "-seed=1"]
    limits = ["-timeout=20", "-rss_limit_mb=2000", f"-artifact_prefix={build}/"]
    tool(build / "bin/ssmc-fuzz", tmp_path, *length, *limits)
