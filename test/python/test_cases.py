"""Small models, from public bug reports, that are easy to compile wrongly.

Each file in cases/ has `build()`, which returns a module and its inputs. It may have `STEPS`, the
number of calls, and `reference()`, the same model written so that eager differentiates it rightly.
"""

import copy
import importlib
from pathlib import Path

import pytest
import torch
from torch.utils import _pytree as pytree

import ssmc

CASES = sorted(path.stem for path in Path(__file__).with_name("cases").glob("*.py"))
#: The cases that ssmc cannot compile, and what its error must say.
REFUSED = {
    "overlapping_buffer_windows": "write to early, which shares memory with late",
    "residual_vq_straight_through": "aten.index.Tensor",
    "ring_write_duplicate_slots": "aten.index_put_",
    "vq_ema_between_search_and_lookup": "aten.index.Tensor",
}


def history(build, wrap, steps):
    """The outputs, gradients, state and inputs after each call."""
    torch.manual_seed(0)
    model, examples = build()
    call, seen = wrap(model), []
    for step in range(steps):
        inputs = [
            (x.detach() * (1 + step / 4)).requires_grad_(x.requires_grad)
            if x.is_floating_point()
            else x.clone()
            for x in examples
        ]
        leaves = [*(x for x in inputs if x.requires_grad), *model.parameters()]
        outputs = pytree.tree_leaves(call(*inputs))
        torch.manual_seed(1)
        loss = sum((y * torch.randn(y.shape)).sum() for y in outputs if y.is_floating_point())
        found = {
            "outputs": outputs,
            "gradients": torch.autograd.grad(loss, leaves, materialize_grads=True),
            "state": model.state_dict(),
            "inputs": inputs,
        }
        seen.append(pytree.tree_map(lambda t: t.detach().clone(), found))
    return seen


@pytest.mark.parametrize("name", [name for name in CASES if name not in REFUSED])
def test_case(name):
    case = importlib.import_module(f"cases.{name}")
    steps = getattr(case, "STEPS", 1)
    expected = history(getattr(case, "reference", case.build), lambda model: model, steps)
    actual = history(case.build, ssmc.compile, steps)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("name", REFUSED)
def test_refused_case(name):
    model, inputs = importlib.import_module(f"cases.{name}").build()
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(ssmc.Error, match=rf"{name}\.py:\d+: error: .*{REFUSED[name]}"):
        ssmc.compile(model)(*inputs)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
