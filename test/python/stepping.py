"""Follows the reference through training steps, each started from the reference's state."""

import copy
from contextlib import contextmanager, nullcontext
from unittest import mock

import torch
from comparing import gradients, reference
from models.quantisers import choosing
from torch.utils import _pytree as pytree

import ssmc
from ssmc.recording.call import model_state

STEPS = 50


class Draws:
    """Makes every draw a function of one table, which compiled code reads as state."""

    def __init__(self):
        self.table = torch.empty(8192)
        self._generator = torch.Generator().manual_seed(5)

    def renew(self):
        self.table.copy_(torch.randperm(8192, generator=self._generator) / 8192)

    def _rand(self, count, device=None):
        return self.table[:count]

    def _randint(self, low, high, shape, device=None):
        draws = self._rand(torch.Size(shape).numel()).double().reshape(shape)
        return (draws * (high - low)).long() + low

    def _randperm(self, count, device=None):
        return self._rand(count).argsort()

    @contextmanager
    def injected(self):
        with mock.patch.multiple(
            torch,
            rand=self._rand,
            randint=self._randint,
            randperm=self._randperm,
        ):
            yield


def _observe(call, model, inputs):
    inputs = [x.clone().requires_grad_(x.is_floating_point()) for x in inputs]
    outputs = pytree.tree_leaves(call(*inputs))
    leaves = [x for x in (*inputs, *model.parameters()) if x.requires_grad]
    # An empty memory gives a loss with no gradient path.
    path = [0 * leaves[0].sum(), *(y.flatten() for y in outputs if y.requires_grad)]
    found = gradients(torch.hstack(path), leaves, materialize_grads=True)
    state = model_state(model)
    tensors = dict(zip(state.tensor_names, state.tensors, strict=True))
    return {"outputs": outputs, "gradients": found, "state": tensors}


def _copy_state(source, target):
    source, target = model_state(source), model_state(target)
    tensors = dict(zip(source.tensor_names, source.tensors, strict=True))
    for name, tensor in zip(target.tensor_names, target.tensors, strict=True):
        tensor.data.copy_(tensors[name])
    for cursor in target.cursors:
        cursor.store()


def assert_follows(
    model, batch, wrap=ssmc.compile, steps=STEPS, device="cpu", indices=None, **tolerance
):
    """`batch()` gives a step's inputs. `indices(outputs)` gives each codebook's choices, by which
    the reference then settles near ties. Returns the compiled model."""
    theirs = model.to(device)
    ours, draws = copy.deepcopy(theirs), Draws()
    draws.table = draws.table.to(device)
    fast = wrap(ours)
    for step in range(steps):
        inputs = [x.to(device) for x in batch()]
        _copy_state(theirs, ours)
        draws.renew()
        with draws.injected():
            actual = _observe(fast, ours, inputs)
            ties = choosing(indices(actual["outputs"]), theirs) if indices else nullcontext()
            with reference(), ties:
                expected = _observe(theirs, theirs, inputs)
        expected["state"] = {name: expected["state"][name] for name in actual["state"]}
        torch.testing.assert_close(
            actual,
            expected,
            **({"rtol": 1e-4, "atol": 1e-5} | tolerance),
            equal_nan=True,
            check_dtype=False,
            msg=lambda text, step=step: f"step {step}: {text}",
        )
    return fast
