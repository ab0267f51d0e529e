"""The benchmarks' uses of the xlstm and mlstm_kernels packages, which are imported on demand."""

from typing import Any

from torch import Tensor, nn

HEADS, VOCABULARY = 4, 1024
#: The features that hold a Cell's two gates; more than two, to keep the rest aligned.
GATES = 8
NATIVE = {
    "chunkwise_kernel": "chunkwise--native_autograd",
    "sequence_kernel": "native_sequence__native",
    "step_kernel": "native",
}


class Logits(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        from xlstm.xlstm_large.model import xLSTMLarge, xLSTMLargeConfig

        super().__init__()
        config = xLSTMLargeConfig(
            width, HEADS, depth, VOCABULARY, return_last_states=True, **NATIVE
        )
        self.model = xLSTMLarge(config)

    def forward(self, tokens: Tensor) -> Any:
        return self.model(tokens)[0]


class Cell(nn.Module):
    """One mLSTM, whose q, k, v and gates lie side by side in its input."""

    def __init__(self) -> None:
        from mlstm_kernels.torch.backend_module import mLSTMBackend, mLSTMBackendConfig

        super().__init__()
        self.mlstm_backend = mLSTMBackend(mLSTMBackendConfig(return_last_states=False, **NATIVE))

    def forward(self, x: Tensor) -> Any:
        dk = (x.shape[-1] - GATES) // 4
        q, k, v, gates = x.split([dk, dk, 2 * dk, GATES], -1)
        return self.mlstm_backend(q, k, v, gates[..., 0], gates[..., 1] + 3)
