"""The benchmarks' recurrent models, unedited from their packages, which are imported on demand.

Each of `MODELS` is built from its width and depth, and maps [batch, length, width] to that shape.
"""

import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor, nn

#: From this width on, a model has the heads and states that are usual on a GPU.
_WIDE = 1024


def import_s5() -> ModuleType:
    """The package calls `torch.jit.script`, which newer releases of PyTorch do not have."""
    script = getattr(torch.jit, "script", lambda function: function)
    with mock.patch.object(torch.jit, "script", script, create=True):
        return importlib.import_module("s5")


@contextmanager
def _without_kernels() -> Iterator[None]:
    """Hides the packages whose kernels transformers would call in place of its own code."""
    names = {"causal_conv1d", "fla", "mamba_ssm"} - sys.modules.keys()
    sys.modules.update(dict.fromkeys(names))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in names:
            del sys.modules[name]


class Hidden(nn.Module):
    """A model of transformers, from embeddings to its last hidden state. That is projected, since
    the last norm would make its mean square a constant."""

    def __init__(self, name: str, width: int, depth: int, **options: Any) -> None:
        super().__init__()
        package = importlib.import_module("transformers")
        sizes = {"hidden_size": width, "num_hidden_layers": depth, "vocab_size": 64}
        with _without_kernels():
            config = getattr(package, f"{name}Config")(**sizes, **options)
            self.model = getattr(package, f"{name}Model")(config)
        self.head = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Any:
        return self.head(self.model(inputs_embeds=x, use_cache=False).last_hidden_state)


class Residual(nn.Module):
    def __init__(self, width: int, depth: int, layer: Callable[[], nn.Module]) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(depth))
        self.layers = nn.ModuleList(layer() for _ in range(depth))

    def forward(self, x: Tensor) -> Tensor:
        for norm, layer in zip(self.norms, self.layers, strict=True):
            y = layer(norm(x))
            x = x + (y[0] if isinstance(y, tuple) else y)
        return x


class GatedMemory(nn.Module):
    """A layer as a researcher would first write it: a loop over a matrix with a decay for each
    key."""

    def __init__(self, width: int, head: int) -> None:
        super().__init__()
        self.head = head
        self.project, self.out = nn.Linear(width, 4 * width), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Any:
        q, k, v, gate = self.project(x).unflatten(-1, (4, -1, self.head)).unbind(2)
        decay = (F.logsigmoid(gate) / 8).exp()
        state, steps = x.new_zeros(*k[:, 0].shape, self.head), []
        for t in range(x.shape[1]):
            state = decay[:, t, :, :, None] * state + k[:, t, :, :, None] * v[:, t, :, None, :]
            steps.append(torch.einsum("bhk,bhkv->bhv", q[:, t], state))
        return self.out(F.rms_norm(torch.stack(steps, 1), (self.head,)).flatten(2))


class Kernel(nn.Module):
    """One scan by itself, on q, k and v of [batch, length, heads, size]: gated linear attention,
    with a log decay like k, or the gated delta rule, with a log decay and a beta for each head."""

    def forward(self, q: Tensor, k: Tensor, v: Tensor, g: Tensor, *beta: Tensor) -> Tensor:
        """In chunks, which is exact enough only for decays near one."""
        wide = torch.promote_types(v.dtype, torch.float32)
        state = v.new_zeros(len(v), *k.shape[2:], v.shape[3], dtype=wide)
        given = (x if x.dim() == 4 else x[..., None] for x in (q, k, v, g, *beta))
        outputs = []
        for query, key, value, gate, *rate in zip(
            *(x.transpose(1, 2).split(64, 2) for x in given), strict=True
        ):
            decay = gate.to(wide).cumsum(2).exp()
            query, written = query * decay * k.shape[3] ** -0.5, (key / decay).mT
            if rate:
                erase = rate[0] * key * decay
                system, known = (erase @ written).to(wide), rate[0] * value - erase @ state
                value = torch.linalg.solve_triangular(
                    system, known.to(wide), upper=False, unitriangular=True
                )
            outputs.append(query @ state + (query @ written).tril() @ value)
            state = decay[:, :, -1, :, None] * (state + written @ value)
        return torch.cat(outputs, 2).transpose(1, 2).to(v.dtype)


def by_functions(gla: Callable[..., Any], delta: Callable[..., Any], *inputs: Tensor) -> Any:
    """Computes a `Kernel` with functions that have the arguments of flash-linear-attention's."""
    return (gla if len(inputs) == 4 else delta)(*inputs)[0]


def head_size(width: int) -> int:
    """The state size of `mamba2`, and the size of the heads of `gdn`."""
    return 128 if width >= _WIDE else min(64, width)


def mamba(width: int, depth: int) -> nn.Module:
    """A Python loop over tokens."""
    return Hidden("Mamba", width, depth, state_size=16)


def mamba_tree(width: int, depth: int) -> nn.Module:
    """The same recurrence, as a tree scan in place within an `autograd.Function`."""
    from mambapy.mamba import Mamba, MambaConfig

    model: nn.Module = Mamba(MambaConfig(d_model=width, n_layers=depth))
    return model


def mamba2(width: int, depth: int) -> nn.Module:
    """Chunks, written with segment sums."""
    head = min(64, width)
    heads = {"head_dim": head, "num_heads": 2 * width // head, "n_groups": 1}
    return Hidden("Mamba2", width, depth, state_size=head_size(width), chunk_size=64, **heads)


def gdn(width: int, depth: int) -> nn.Module:
    """The gated delta rule, in chunks with triangular solves. Each fourth layer is attention."""
    head = head_size(width)
    heads = width // head
    return Hidden(
        *("Qwen3Next", width, depth),
        intermediate_size=2 * width,
        mlp_only_layers=list(range(depth)),
        num_attention_heads=heads,
        num_key_value_heads=heads,
        head_dim=head,
        linear_key_head_dim=head,
        linear_value_head_dim=head,
        linear_num_key_heads=heads,
        linear_num_value_heads=2 * heads,
    )


def attention(width: int, depth: int) -> nn.Module:
    """A plain transformer, since hybrids contain one."""
    heads = max(1, width // 64)
    return Hidden("Llama", width, depth, intermediate_size=2 * width, num_attention_heads=heads)


def mingru(width: int, depth: int) -> nn.Module:
    """A closed form in log space."""
    from minGRU_pytorch import minGRU

    return Residual(width, depth, lambda: minGRU(width, expansion_factor=1.5))


def s5(width: int, depth: int) -> nn.Module:
    """A complex recurrence, as a recursive scan under vmap."""
    return Residual(width, depth, lambda: import_s5().S5(width, width // 2))


def loop(width: int, depth: int) -> nn.Module:
    return Residual(width, depth, lambda: GatedMemory(width, min(32, width)))


def lstm(width: int, depth: int) -> nn.Module:
    return Residual(width, depth, lambda: nn.LSTM(width, width, batch_first=True))


def slstm(width: int, depth: int) -> nn.Module:
    """A nonlinear loop that branches on a tensor at every step."""
    from xlstm.blocks.slstm.layer import sLSTMLayer, sLSTMLayerConfig

    options = {"embedding_dim": width, "num_heads": 4, "backend": "vanilla"}
    return Residual(width, depth, lambda: sLSTMLayer(sLSTMLayerConfig(**options)))


MODELS: dict[str, Callable[[int, int], nn.Module]] = {
    build.__name__: build
    for build in (mamba, mamba_tree, mamba2, gdn, mingru, s5, loop, lstm, slstm)
}
