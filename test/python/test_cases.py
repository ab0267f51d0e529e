"""Small models, from public bug reports, that are easy to compile wrongly.

Each file in cases/ has `build()`, which returns a module and its inputs. It may have `STEPS`, the
number of calls; `reference()`, the same model written so that eager differentiates it rightly; and
`ORDER = 2`, which also differentiates a gradient penalty.
"""

import importlib
from pathlib import Path

import pytest
import torch
from torch.utils import _pytree as pytree

import ssmc

CASES = sorted(path.stem for path in Path(__file__).with_name("cases").glob("*.py"))
#: The rest are large, and differ from the tests of S4 in no kernel that is particular to CUDA.
EMULATED = [name for name in CASES if not name.startswith(("mlstm", "s4d", "fftconv", "irfft"))]
RECURRENCES = [
    *("delta_rule_triangular_solve", "gru_on_packed_sequences", "lstm_float32"),
    "selective_associative_scan",
]
SLOW_ON_THE_CPU = [*RECURRENCES, "mlstm_ragged_chunks"]
SLOW_WHEN_EMULATED = [
    *RECURRENCES,
    *("codes_unpacked_by_shifts", "complex_broadcast_bias", "conv_step_rolling_window"),
    *("data_rebind_keeps_old_view", "gaussian_likelihood_head", "input_write_with_detached_alias"),
    *("limiter_chosen_by_cond", "memory_bank_wraps_after_scoring", "overlapping_buffer_windows"),
]


def history(build, wrap, steps, order):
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
        gradients = torch.autograd.grad(
            loss, leaves, create_graph=order == 2, materialize_grads=True
        )
        if order == 2:
            penalty = gradients[0].square().sum()
            gradients += torch.autograd.grad(penalty, leaves, materialize_grads=True)
        found = {
            "outputs": outputs,
            "gradients": gradients,
            "state": model.state_dict(),
            "inputs": inputs,
        }
        seen.append(pytree.tree_map(lambda t: t.detach().clone(), found))
    return seen


def check(name, wrap):
    case = importlib.import_module(f"cases.{name}")
    settings = getattr(case, "STEPS", 1), getattr(case, "ORDER", 1)
    expected = history(getattr(case, "reference", case.build), lambda model: model, *settings)
    torch.testing.assert_close(history(case.build, wrap, *settings), expected, rtol=1e-4, atol=2e-5)


@pytest.mark.slow(name=SLOW_ON_THE_CPU)
@pytest.mark.parametrize("name", CASES)
def test_on_the_cpu(name):
    check(name, ssmc.compile)


@pytest.mark.parametrize("name", RECURRENCES)
def test_recurrences_in_the_interpreter(interpreter, name):
    """Their many kernels are slow to compile."""
    check(name, ssmc.compile)


@pytest.mark.slow(name=SLOW_WHEN_EMULATED)
@pytest.mark.parametrize("name", EMULATED)
def test_in_emulated_cuda(emulated, name):
    check(name, emulated.compile)


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_on_a_gpu(name):
    with torch.device("cuda"):
        check(name, ssmc.compile)
