"""The two scans' nodes under transforms, autocast and host reads, and `associative_scan`."""

import pytest
import torch
from comparing import gradients, leaf, to_second_order
from torch._higher_order_ops import associative_scan
from torch.func import grad, jvp, vmap

import ssmc
from ssmc.nn.functional import chunk_kda, linear_scan, selective_scan_fn

pytestmark = pytest.mark.usefixtures("interpreter", "float64")


def loop(a, b, dim, initial=0, reverse=False):
    a, b = torch.broadcast_tensors(a, b)
    h, states = initial, {}
    for t in range(b.shape[dim])[:: -1 if reverse else 1]:
        h = states[t] = a.select(dim, t) * h + b.select(dim, t)
    return torch.stack([states[t] for t in sorted(states)], dim)


def scans_in(graph):
    return [node["op"][5:] for node in graph["nodes"] if node["op"].endswith("_scan")]


def flat(tensors):
    return torch.cat([(torch.view_as_real(y) if y.is_complex() else y).flatten() for y in tensors])


def test_linear_scan_to_second_order():
    def model(scan, a, b, z, h):
        return flat([scan(a, b, 1, h), scan(z, b, -1, reverse=True), scan(b, a, 0, h[0, 0])])

    inputs = leaf(5, 1), leaf(2, 5, 3), leaf(3, dtype=torch.complex128), leaf(2, 3)
    actual = ssmc.compile(lambda *x: model(linear_scan, *x))(*inputs)
    expected = model(loop, *inputs)
    torch.testing.assert_close(to_second_order(actual, inputs), to_second_order(expected, inputs))


def test_linear_scan_alone_forgets_at_a_zero_and_checks_its_arguments():
    a, b = torch.tensor([0.5, 1, 0, 1]), torch.tensor([1, torch.nan, 2, 3])
    expected = torch.tensor([1, torch.nan, 2, 5])
    torch.testing.assert_close(linear_scan(a, b, 0), expected, equal_nan=True)
    with pytest.raises(IndexError, match="dim is 1"):
        linear_scan(a, b, 1)
    with pytest.raises(TypeError, match="floats or complex"):
        linear_scan(a.long(), a.long(), 0)


def each_scan(x, rates):
    """`x` is [2, 5, 3], and `rates` is [5, 2]. Each result has a scan of its own."""
    q, gates = x[None].transpose(1, 2), x.sigmoid()[None].transpose(1, 2)
    delta = chunk_kda(q, q.cos(), q, -gates, gates[..., 0], output_final_state=True)
    mamba = selective_scan_fn(x, x.sigmoid(), -rates.exp(), x[:, :2], x[:, 3:])
    return flat([linear_scan(rates[:, :1], x, 1, x[:, 0], reverse=True), *delta, mamba])


def test_vmaps_keep_each_scan_whole(graph_of):
    def model(x, rates):
        return vmap(vmap(each_scan, (1, None)), (None, 0))(x, rates)

    x, rates = leaf(2, 3, 5, 3), leaf(2, 5, 2)
    assert sorted(scans_in(graph_of(model, x, rates))) == ["linear_scan", *["matrix_scan"] * 2]
    one = ssmc.compile(each_scan)
    expected = torch.stack([torch.stack([one(s, r) for s in x.unbind(1)]) for r in rates])
    weights = torch.randn_like(expected)
    actual = ssmc.compile(model)(x, rates)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, (x, rates), weights) for y in (actual, expected))
    )


def test_derivatives_within_a_model_and_a_host_read():
    """These use the scans' plain forms, which are thus compared with the compiler's."""

    def total(x, rates):
        return each_scan(x, rates).sin().sum()

    x, rates = leaf(2, 5, 3), leaf(5, 2)
    y = ssmc.compile(total)(x, rates)
    expected = torch.autograd.grad(y, (x, rates))
    with torch.no_grad():
        torch.testing.assert_close(ssmc.compile(grad(total, (0, 1)))(x, rates), expected)
        read = ssmc.compile(lambda x, rates: x * round(total(x, rates).item()))
        torch.testing.assert_close(read(x, rates), x * y.round())


@pytest.mark.slow
def test_forward_mode_within_a_model():
    def slope(x, rates):
        return jvp(lambda x: each_scan(x, rates).sum(), (x,), (torch.ones_like(x),))[1]

    x, rates = leaf(2, 5, 3), torch.randn(5, 2)
    (gradient,) = torch.autograd.grad(ssmc.compile(each_scan)(x, rates).sum(), x)
    torch.testing.assert_close(ssmc.compile(slope)(x.detach(), rates), gradient.sum())


def test_autocast_narrows_the_products_but_not_the_state(graph_of):
    x = torch.rand(1, 4, 2, 3, dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        graph = graph_of(lambda x: chunk_kda(x, x, x, -x, x[..., 0], None, None, True), x)
    (node,) = (node for node in graph["nodes"] if node["op"] == "ssmc.matrix_scan")
    dtypes = {k: graph["values"][v["tensor"]]["dtype"] for k, v in node["args"].items() if v}
    assert dtypes == dict.fromkeys(("q", "k", "v", "erase"), "bfloat16") | dict.fromkeys(
        ("decay", "initial"), "float32"
    )
    assert {graph["values"][y["value"]]["dtype"] for y in graph["outputs"]} == {"float32"}


class Doubled(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return x.clone()

    @staticmethod
    def setup_context(*_):
        pass

    @staticmethod
    def backward(_, cotangent):
        return 2 * cotangent


#: Each combines (a, b) of an earlier element with those of a later one. `a` has one axis less.
AFFINE = [
    lambda a, b, c, d: (a * c, c * b + d),
    lambda a, b, c, d: (a * c, c[..., None] * b + d),
    lambda a, b, c, d: (c * a, torch.addcmul(d, b, c.unsqueeze(-1))),
    lambda a, b, c, d: (a * c, (b * (1 - c[..., None])).neg().add_(d) + b),
    lambda a, b, c, d: (a + c, d + c.exp()[..., None] * b),
]
OTHERS = [
    lambda a, b, c, d: (a * c, b + a[..., None] * d),
    lambda a, b, c, d: (a * c, c * c * b + d),
    lambda a, b, c, d: (a + c, c[..., None] * b + d),
    lambda a, b, c, d: (a * c, c.detach()[..., None] * b + d),
    lambda a, b, c, d: (a * c, c[..., None] * b.mT + d),
    lambda a, b, c, d: (a * c, c[..., None] * Doubled.apply(b) + d),
    lambda a, b, c, d: (torch.maximum(a, c), b + d),
]


@pytest.mark.parametrize("combines", [AFFINE, OTHERS], ids=["affine", "others"])
def test_an_associative_scan_is_known_by_what_it_computes(combines, graph_of):
    def scan(combine, a, b, reverse=False):
        return associative_scan(lambda x, y: combine(*x, *y), (a, b), 1, reverse, "generic")

    def model(a, b):
        return flat(y for i, each in enumerate(combines) for y in scan(each, a, b, i == 1))

    inputs = leaf(3, 5, 3), leaf(3, 5, 3, 3)
    for combine in combines:
        found = scans_in(graph_of(lambda a, b, combine=combine: scan(combine, a, b), *inputs))
        assert bool(found) == (combines is AFFINE)
    actual, expected = ssmc.compile(model)(*inputs), model(*inputs)
    torch.testing.assert_close(*((y, gradients(y, inputs)) for y in (actual, expected)))


def test_a_pointwise_associative_scan(graph_of):
    def model(a, b):
        return associative_scan(lambda x, y: (x[0] * y[0], y[0] * x[1] + y[1]), (a, b), 1)[1]

    a, b = leaf(2, 5), leaf(2, 5)
    assert "linear_scan" in scans_in(graph_of(model, a, b))
    torch.testing.assert_close(ssmc.compile(model)(a, b), loop(a, b, 1))
