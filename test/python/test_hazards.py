"""The hazard report, against what eager PyTorch really does."""

import re

import pytest
import torch
from comparing import gradients, leaf, reference

import ssmc


def saved_operand(x, state):
    y = x * state  # saved
    state.add_(1)  # writes
    return y


def through_data(x, state):
    y = x * state  # saved
    state.data[0] = 5  # writes
    return y


def saved_result(x, state):
    y = x.exp()  # saved
    y.mul_(2)  # writes
    return y


def another_part_of_one_tensor(x, state):
    y = x[:2] * state[:2]  # saved
    state[2:].zero_()  # writes
    return y


def rebound(x, state):
    y = x * state  # saved
    state.data = state * 2  # writes
    return y


def in_a_view_write(x, state):
    y = x * 2
    y[1:].mul_(state[1:])  # saved
    state.data.add_(1)  # writes
    return y


def nothing_is_saved(x, state):
    y = x + state
    state.add_(1)
    return y


def other_elements_through_data(x, state):
    y = x[::2] * state[::2]
    state.data[1::2].zero_()
    return y


def no_result_needs_it(x, state):
    (x * state).sum()
    state.add_(1)
    return x.sin()


def verdict_of_eager(model):
    def gradient():
        x = torch.arange(4.0, requires_grad=True)
        return gradients(model(x, torch.arange(1.0, 5)), x)[0]

    try:
        actual = gradient()
    except RuntimeError:
        return "eager would raise"
    with reference():
        return None if torch.equal(actual, gradient()) else "eager would be silently wrong"


@pytest.mark.parametrize(
    "model",
    [
        saved_operand,
        through_data,
        saved_result,
        another_part_of_one_tensor,
        rebound,
        in_a_view_write,
        nothing_is_saved,
        other_elements_through_data,
        no_result_needs_it,
    ],
)
def test_the_report_gives_both_lines_and_what_eager_does(model):
    report = ssmc.explain(model, (leaf(4), torch.ones(4)))
    found = re.findall(r"; (eager .*)\n +writes .*# writes\n +saved .*# saved\n", report)
    verdict = verdict_of_eager(model)
    assert found == ([verdict] if verdict else [])
    assert report.count("overwrites") == len(found)


def test_a_write_that_only_a_second_call_makes_hazardous():
    state = torch.ones(3)

    def model(x):
        state.data.mul_(0.5)
        return x * state

    assert "A second call before backward overwrites 'state'" in ssmc.explain(model, (leaf(3),))


def test_a_model_that_cannot_be_compiled_still_gets_its_report():
    def model(x, state):
        return torch.special.zeta(saved_operand(x, state), 2)

    with pytest.raises(ssmc.Error, match=r"(?s)aten\.special_zeta.*overwrites 'state'"):
        ssmc.explain(model, (leaf(4), torch.ones(4)))
