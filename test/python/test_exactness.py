"""What is exact in eager is exact when compiled, and what raises there raises here."""

import inspect

import pytest
import torch
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from xlstm.blocks.mlstm import backends
from xlstm.blocks.mlstm.cell import mLSTMCell, mLSTMCellConfig

import ssmc


def assert_exact(backend, model, *inputs):
    on_device = [x.to(backend.device) for x in inputs]
    actual = backend.compile(model)(*on_device)
    torch.testing.assert_close(actual, model(*inputs), rtol=0, atol=0, check_device=False)


@pytest.mark.parametrize("length", [41, 47, 1000])
def test_the_mean_of_equal_values(backend, length):
    x = torch.tensor([[1.0], [255.0]]).repeat(1, length)
    assert_exact(backend, lambda x: (x.mean(1), x.std(1)), x)


@pytest.mark.parametrize(("dtype", "tens"), [(torch.float32, 11), (torch.float64, 23)], ids=str)
def test_exact_powers(backend, dtype, tens):
    exponents = torch.arange(-126, 128, dtype=dtype)
    powers = torch.tensor([float(10**n) for n in range(tens)], dtype=dtype)
    assert_exact(
        backend, lambda n, x, y: (n.exp2(), x.log2(), y.log10()), exponents, 2**exponents, powers
    )


def test_roots_of_exact_powers(backend):
    k = torch.arange(1.0, 200)
    cubes, fifths = k**3, k[:27] ** 5
    assert_exact(backend, lambda x, y: (x ** (1 / 3), x ** (2 / 3), y**0.2), cubes, fifths)


def test_adding_zero_clears_the_sign_of_zero(backend):
    def model(x):
        return 1 / (x + 0.0), torch.atan2(0 + x, x - 1) > 0, (x + 0).signbit()

    assert_exact(backend, model, torch.tensor([-0.0, 0.0, -2.0]))


@pytest.mark.usefixtures("interpreter")
@pytest.mark.parametrize("p", [1.5, -0.2, torch.nan])
def test_a_bad_probability(p):
    with pytest.raises(ssmc.Error, match="not between 0 and 1"):
        ssmc.compile(torch.bernoulli)(torch.tensor([0.5, p]))


@pytest.mark.usefixtures("interpreter")
@pytest.mark.parametrize("length", [1, 7, 8, 33])
def test_searchsorted_is_a_binary_search(length):
    def model(sequence, values):
        order = sequence.argsort()
        return [torch.searchsorted(sequence, values, right=r, sorter=order) for r in (False, True)]

    sequence, values = torch.randint(9, (2, length)).float(), torch.arange(-1.0, 11).repeat(2, 1)
    values[0, 3] = torch.nan
    torch.testing.assert_close(ssmc.compile(model)(sequence, values), model(sequence, values))


@pytest.mark.parametrize(
    "contexts",
    [
        lambda: (torch.autocast("cpu", enabled=False),) * 2,
        lambda: create_selective_checkpoint_contexts([torch.ops.aten.mm.default]),
    ],
    ids=["float32", "selective"],
)
def test_a_checkpoint_keeps_its_context(contexts):
    def model(x, weight):
        with torch.autocast("cpu", torch.bfloat16):
            return checkpoint(torch.mm, x, weight, use_reentrant=False, context_fn=contexts)

    inputs = torch.randn(8, 16), torch.randn(16, 4, requires_grad=True)
    torch.testing.assert_close(ssmc.compile(model)(*inputs), model(*inputs))


@pytest.mark.usefixtures("interpreter")
@torch.no_grad()
def test_an_edited_cell_function_compiles_as_written():
    source, names = inspect.getsource(backends.parallel_stabilized_simple), dict(vars(backends))
    exec(source.replace("logsigmoid(fgate_preact)", "logsigmoid(fgate_preact - 5)"), names)
    cell = mLSTMCell(mLSTMCellConfig(context_length=8, embedding_dim=8, num_heads=2))
    inputs = torch.randn(3, 2, 8, 8)
    stock = cell(*inputs)
    cell.backend_fn = names["parallel_stabilized_simple"]
    assert not torch.allclose(cell(*inputs), stock, atol=0.1)
    torch.testing.assert_close(ssmc.compile(cell)(*inputs), cell(*inputs), rtol=1e-3, atol=1e-3)
