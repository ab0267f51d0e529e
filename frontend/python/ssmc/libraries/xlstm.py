"""Stand-ins for the mLSTM kernels of the packages mlstm_kernels and xlstm."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ssmc.formulas import mlstm
from ssmc.libraries.sources import digest

#: The digest of xlstm's `parallel_stabilized_simple`.
_PARALLEL = "1454c09a0b3b"


def _empty_level(q: Tensor) -> Tensor:
    """A parallel form starts with no state, where a recurrent one has an m of zero."""
    return q.new_full((*q.shape[:2], 1), -math.inf)


def _backend(
    _: object,
    backend: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    i: Tensor,
    f: Tensor,
    c_initial: Tensor | None = None,
    n_initial: Tensor | None = None,
    m_initial: Tensor | None = None,
    return_last_states: bool | None = None,
    mode: str | None = None,
) -> Tensor | tuple[Tensor, tuple[Tensor, ...]]:
    config = backend.config
    mode, sigmoid = mode or config.mode, "siging" in config.chunkwise_kernel
    if "train" not in mode and "inference" not in mode:
        raise ValueError(f"mLSTMBackend has no mode {mode!r}")
    if m_initial is None and not sigmoid and config.chunkwise_kernel.startswith("parallel"):
        m_initial = _empty_level(q)
    h, state = mlstm(
        *(q, k, v, i, f, (c_initial, n_initial, m_initial)),
        input_gate="sigmoid" if sigmoid else "exp",
        normalize=not sigmoid or config.normalize_siging,
        eps=config.eps,
    )
    if "train" not in mode:
        return h, tuple(part.to(getattr(torch, config.inference_state_dtype)) for part in state)
    wanted = config.return_last_states if return_last_states is None else return_last_states
    return (h, state) if wanted else h


def _parallel(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    igate_preact: Tensor,
    fgate_preact: Tensor,
    **_: object,
) -> Tensor:
    gates = igate_preact.squeeze(-1), fgate_preact.squeeze(-1)
    return mlstm(queries, keys, values, *gates, (None, None, _empty_level(queries)))[0]


def _cell(forward: Callable[..., Tensor], cell: Any, *args: Any, **kwargs: Any) -> Tensor:
    """The cell has held its function since it was made, where no adapter would find it."""
    own = cell.backend_fn
    if not hasattr(own, "__wrapped__") and digest(own) == _PARALLEL:
        cell.backend_fn = _parallel
    try:
        return forward(cell, *args, **kwargs)
    finally:
        cell.backend_fn = own


#: By module and name.
REPLACEMENTS: dict[tuple[str, str], Callable[..., Any]] = {
    ("mlstm_kernels.torch.backend_module", "mLSTMBackend.forward"): _backend,
    ("xlstm.blocks.mlstm.cell", "mLSTMCell.forward"): _cell,
}
