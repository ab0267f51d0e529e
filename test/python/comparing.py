"""Runs a scenario on a compiled model and on the reference, and compares what it observes."""

import copy

import torch
from torch.utils import _pytree as pytree

import ssmc


def reference():
    """Makes eager's gradients those of the values that forward computed."""
    return torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda tensor: tensor)


def assert_same(model, scenario, wrap=ssmc.compile):
    """`scenario(call, model)` gets a copy of the model, and the same seed, each time. Returns the
    compiled model."""
    ours, theirs = copy.deepcopy(model), copy.deepcopy(model)
    torch.manual_seed(1)
    with reference():
        expected = scenario(theirs, theirs)
    torch.manual_seed(1)
    fast = wrap(ours)
    actual = scenario(fast, ours)
    assert pytree.tree_leaves(expected)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)
    return fast


def gradients(y, inputs, **options):
    """Of a loss in which every element has a weight of its own."""
    weights = torch.arange(1.0, y.numel() + 1, device=y.device).cos().view(y.shape)
    return torch.autograd.grad((y * weights).real.sum(), inputs, **options)


def to_second_order(y, inputs):
    first = gradients(y, inputs, create_graph=True)
    penalty = sum(g.abs().square().sum() for g in first)
    return y, first, torch.autograd.grad(penalty, inputs, materialize_grads=True)


def leaf(*shape, **options):
    return torch.randn(shape, **options).requires_grad_()
