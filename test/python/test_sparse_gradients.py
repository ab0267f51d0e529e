"""Lookups whose table gets a sparse gradient."""

import pytest
import torch
import torch.nn.functional as F
from comparing import assert_same, gradients, leaf
from torch import nn

import ssmc


def as_parts(gradient):
    """A row that is present with zeros still moves in SparseAdam, so the indices count too."""
    if gradient is None or not gradient.is_sparse:
        return gradient
    whole = gradient.coalesce()
    return whole.indices(), whole.values()


def test_training_with_sparse_adam(backend):
    def scenario(call, model):
        optimiser = torch.optim.SparseAdam(model.parameters(), lr=0.1)
        for tokens in torch.randint(20, (3, 2, 5)):
            optimiser.zero_grad()
            (call(tokens) - 0.5).square().sum().backward()
            optimiser.step()
        return model[0].weight

    with torch.device(backend.device):
        model = nn.Sequential(nn.Embedding(20, 4, sparse=True), nn.Tanh())
        assert_same(model, scenario, backend.compile)


def rows(table, index, **options):
    return F.embedding(index, table, sparse=True, **options)


def bags(table, index, **options):
    offsets = torch.tensor([0, 1, 1, 4])
    return F.embedding_bag(index.view(-1), table, offsets, sparse=True, **options)


def with_a_changed_index(table, index):
    own = index + 1
    first = rows(table, own).sin()
    return first * rows(table, own.clone().sub_(1)).cos()


LOOKUPS = {
    "padding": lambda t, i: rows(t, i, padding_idx=2),
    "renormalised": lambda t, i: rows(t, i.int(), max_norm=1.0).mul_(2),
    "twice": with_a_changed_index,
    "tied": lambda t, i: rows(t, i) @ t.T,
    "one result unused": lambda t, i: (rows(t, i), rows(t, i + 3)),
    "no index": lambda t, i: rows(t, i[:0]),
    "bag": lambda t, i: bags(t, i, mode="mean", padding_idx=2),
    "weighted bag": lambda t, i: bags(t, i, mode="sum", per_sample_weights=i.view(-1) + 0.5),
    "gather": lambda t, i: t.gather(0, i, sparse_grad=True),
}


@pytest.mark.usefixtures("interpreter")
class TestLookups:
    @pytest.mark.parametrize("name", LOOKUPS)
    def test_the_gradient_has_eagers_layout_and_rows(self, name):
        def scenario(call, _):
            table = leaf(9, 3)
            y = call(table, torch.tensor([[2, 5, 0], [5, 1, 2]]))
            (y[0] if isinstance(y, tuple) else y).sin().sum().backward()
            return as_parts(table.grad)

        assert_same(LOOKUPS[name], scenario)

    def test_with_a_hook_on_the_rows(self):
        def scenario(call, _):
            table = leaf(9, 3)
            found, y = call(table, torch.tensor([2, 5, 2]))
            found.register_hook(torch.neg)
            return as_parts(*gradients(y, table))

        assert_same(lambda t, i: (found := rows(t, i), found.sin()), scenario)

    def test_a_gradient_penalty_on_another_input(self):
        def scenario(call, _):
            table, x = leaf(9, 3), leaf(3)
            (slope,) = gradients(call(table, torch.tensor([2, 5, 2]), x), x, create_graph=True)
            return as_parts(*gradients(slope, table))

        assert_same(lambda t, i, x: (rows(t, i) * x).sin(), scenario)

    def test_a_sparse_gradient_inside_the_model_is_refused(self):
        fast = ssmc.compile(lambda t, i: torch.autograd.grad(rows(t, i).sum(), t))
        with pytest.raises(ssmc.Error, match="is sparse"):
            fast(leaf(9, 3), torch.tensor([1]))

    def test_a_sparse_gradient_through_a_computed_table_is_refused(self):
        with pytest.raises(ssmc.Error, match=r"compute this table.*\n.*F.embedding"):
            ssmc.compile(lambda t, i: rows(t * 2, i))(leaf(9, 3), torch.tensor([1]))
