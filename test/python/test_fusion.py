"""What an S4D block launches on a GPU, by the log of the emulator that runs it."""

import pytest
import torch
from backends import plans
from models.stacks import S4Stack

WIDTH = 16


def last_launches(fast):
    """The launches of the last forward, each with its kernel's symbol."""
    plan = plans(fast)[-1].description
    return [launch | plan["kernels"][launch["kernel"]] for launch in plan["forward"]["launches"]]


@pytest.mark.parametrize("length", [1, 127, 784, 1000, 4096])
def test_with_fused_products_a_block_makes_three_launches_and_no_cufft_call(
    emulated, s4_block, length, tmp_path, monkeypatch
):
    monkeypatch.setenv("SSMC_PRODUCTS", "fused")
    fast = emulated.compile(S4Stack(s4_block, WIDTH, length, depth=1))
    with emulated.autocast(torch.bfloat16):
        fast(torch.randn(5, length, WIDTH, requires_grad=True))
        on_a_larger_batch = last_launches(fast)
        monkeypatch.setenv("SSMC_EMULATOR_LOG", str(tmp_path / "log"))
        fast(torch.randn(3, length, WIDTH, requires_grad=True))
    launches, log = last_launches(fast), (tmp_path / "log").read_text().splitlines()

    # A launch is on activations if the bytes that it moves depend on the batch size.
    norm, *after_the_norm = (
        launch
        for launch, other in zip(launches, on_a_larger_batch, strict=True)
        if launch["bytes_moved"] != other["bytes_moved"]
    )
    assert (norm["module"], norm["algorithm"]) == ("norms.0", "reduce_rows")
    assert len(after_the_norm) <= 3

    # One launch of a plan can start several grids or call a library, so the log is counted too.
    # Only the lines of the norm and of kernels that see nothing but weights are left out.
    symbols = [launch["symbol"] for launch in after_the_norm]
    left_out = {launch["symbol"] for launch in launches} - set(symbols)
    ran = [line for line in log if not any(symbol in line for symbol in left_out)]
    assert not [line for line in log if line.startswith("cufft")]
    assert len(ran) == len(symbols)
    assert all(symbol in line for symbol, line in zip(symbols, ran, strict=True))
    assert ("::DiagonalConv<" if length > 1 else "::LongConv<") in ran[-2]
    assert "::MmaGemm<" in ran[-1]


def test_by_default_cublaslt_does_a_blocks_product_and_a_map_the_rest(emulated, s4_block):
    fast = emulated.compile(S4Stack(s4_block, WIDTH, 784, depth=1))
    with emulated.autocast(torch.bfloat16):
        fast(torch.randn(5, 784, WIDTH, requires_grad=True))
    # The copies of biases for backward belong to no module.
    algorithms = [launch["algorithm"] for launch in last_launches(fast) if launch["module"]]
    assert algorithms[-3:] == ["matmul", "matmul", "map"]
    assert not {"gemm", "mma_gemm"} & set(algorithms)
