"""The ops' samples in plans with symbolic sizes, at other sizes than they were compiled for."""

import inspect

import pytest

import ssmc

from .harness import compare, observe, together
from .test_ops import FAMILIES

pytestmark = pytest.mark.filterwarnings("ignore::ssmc.RecordingWarning")

#: Each maps the operands' usual sizes to others. The third is the one that gets symbols. Later
#: ones are smaller, larger, and equal to each other or to the sizes that stay.
SIZES = [
    dict(zip((3, 5, 6, 43), sizes, strict=True))
    for sizes in [
        (3, 5, 6, 43),
        (4, 7, 8, 47),
        (7, 11, 10, 53),
        (6, 9, 12, 64),
        (4, 4, 4, 40),
        (9, 17, 14, 97),
        (8, 16, 16, 48),
        (3, 6, 6, 44),
    ]
]
TOGETHER = 4


def takes_every_size(sample):
    try:
        for sizes in SIZES:
            observe(together([sample]), [sample], sizes)
    except (RuntimeError, IndexError, ValueError):
        return False
    return True


def cases():
    for family, samples in FAMILIES.items():
        for start in range(0, len(samples), TOGETHER):
            is_quick = start == 0 and family in ("windows", "norms")
            marks = [] if is_quick else [pytest.mark.slow]
            yield pytest.param(samples[start:][:TOGETHER], id=f"{family}-{start}", marks=marks)


def reference(samples):
    """Eager's CPU kernels sum half types in half precision, so they drift as the sizes grow."""
    has_halves = any(
        name in ("f16", "bf16") for s in samples for name in inspect.signature(s).parameters
    )
    return ssmc.compile(together(samples)) if has_halves else together(samples)


@pytest.mark.parametrize("samples", list(cases()))
def test_values_and_gradients_at_other_sizes(samples, monkeypatch):
    monkeypatch.setenv("SSMC_CACHE_RECORDINGS", "0")
    samples = list(filter(takes_every_size, samples))
    fast, found = ssmc.compile(together(samples)), []
    for sizes in SIZES:
        expected = observe(reference(samples), samples, sizes)
        found += [
            f"{sizes}: {x}" for x in compare(samples, observe(fast, samples, sizes), expected)
        ]
    assert not found, "\n".join(found)
    assert not [event for event in ssmc.stats(fast).events if "these sizes only" in event.note]
