"""The adapters of vector-quantize-pytorch. Here is quantize dropout; codebooks.py has the rest.

Upstream reads a seed on the host, from which Python's `random` picks the last stage. Here a table
does the same in the graph, and each stage is a branch.
"""

import functools
import inspect
import random
import sys
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from ssmc.adapters.libraries import codebooks
from ssmc.adapters.libraries.sources import digest, has_hooks, method_digest
from ssmc.recording.tracing.tracer import Tracer
from ssmc.state.places import replaced
from ssmc.support.recording_flag import is_recording

_PACKAGE = "vector_quantize_pytorch"
_SEEDS = 10_000
_SEED_ARGUMENT = "rand_quantize_dropout_fixed_seed"
_CLASSES = {f"residual_{kind.lower()}": f"Residual{kind}" for kind in ("VQ", "FSQ", "LFQ")}
#: The digests of the `forward` methods of `_CLASSES`, and then of their grouped forms.
_RESIDUAL = {
    "3d7de60d11d9", "386d9ad14261", "e7a335d1fb08", "ae6533ac30d3",
    "e036b6a5218e", "82a38aa60657", "0b71abb96a6e",
}  # fmt: skip
_GROUPED = {
    "d3cc0eb57ab2", "e45526fcb857", "41311a08dfb7", "1527d78df41d",
    "7005430e3eb8", "a97e10dce8fc",
}  # fmt: skip
#: The digests of a stage's `forward` together with its codebook's.
_STAGES = {"6d1ea4f6856b", "abf418995f7a", "fd68c0c625b0"}
#: Whether only adapted code will use the next seed, so that it need not be read on the host.
_STAYS_TENSOR = ContextVar("stays_tensor", default=False)

_Function = Callable[..., Any]


@functools.cache
def _last_stages(lowest: int, stages: int, multiple: int) -> list[int]:
    """Returns, for each seed, the last stage that upstream would run."""
    picks = (random.Random(seed).randrange(lowest, stages) for seed in range(_SEEDS))
    return [min((pick // multiple + 1) * multiple, stages) - 1 for pick in picks]


def _draw_seed(module: Any, device: torch.device) -> Tensor:
    seed = torch.randint(0, _SEEDS, (), device=device)
    if module.is_distributed():  # Upstream sums the ranks' seeds, which the table would not cover.
        torch.distributed.broadcast(seed, 0)
    return seed


def _seed(original: _Function, device: torch.device, *args: Any, **kwargs: Any) -> Any:
    if _STAYS_TENSOR.get():
        return _draw_seed(sys.modules[original.__module__], device)
    return original(device, *args, **kwargs)


def _grouped(original: _Function, grouped: Any, *args: Any, **kwargs: Any) -> Any:
    known = method_digest(original, grouped) in _GROUPED and all(
        digest(rvq.forward) in _RESIDUAL and not has_hooks(rvq) for rvq in grouped.rvqs
    )
    token = _STAYS_TENSOR.set(known)
    try:
        return original(grouped, *args, **kwargs)
    finally:
        _STAYS_TENSOR.reset(token)


def _residual(original: _Function, rvq: Any, *args: Any, **kwargs: Any) -> Any:
    if method_digest(original, rvq) not in _RESIDUAL:
        return original(rvq, *args, **kwargs)
    module, name = sys.modules[original.__module__], original.__module__.rpartition(".")[2]
    call = inspect.signature(original).bind(rvq, *args, **kwargs)
    given, seed = call.arguments, call.arguments.get(_SEED_ARGUMENT)
    wanted = given.get("indices") is None if name == "residual_vq" else torch.is_grad_enabled()
    if not (rvq.training and rvq.quantize_dropout and wanted) or isinstance(seed, int):
        return original(rvq, *args, **kwargs)

    device = given["x"].device
    seed = _draw_seed(module, device) if seed is None else seed
    table = _last_stages(
        rvq.quantize_dropout_cutoff_index, len(rvq.layers), rvq.quantize_dropout_multiple_of
    )
    last = torch.tensor(table, device=device).index_select(0, seed.reshape(1))[0]
    if name != "residual_vq" or not _stages_are_separable(rvq, given.get("beam_size")):
        given[_SEED_ARGUMENT] = table.index(int(last))  # This makes one recording for each depth.
        return original(*call.args, **call.kwargs)

    gates: list[Tensor] = []
    given[_SEED_ARGUMENT] = table.index(len(rvq.layers) - 1)  # Upstream now calls every stage.
    with ExitStack() as undo:
        for number, layer in enumerate(rvq.layers):
            stage = functools.partial(_stage, layer.forward, number <= last, gates)
            undo.enter_context(replaced(layer, "forward", stage))
        return original(*call.args, **call.kwargs)


def _stages_are_separable(rvq: Any, beam_size: int | None) -> bool:
    """Whether a dropped stage is the same as one that gives zeros and changes nothing. One with
    parameters is not: it leaves their gradients None, which optimisers tell from zero."""
    layers: nn.ModuleList = rvq.layers
    return not (
        rvq.shared_codebook
        or max(beam_size or rvq.beam_size or 1, 1) > 1
        or any(True for _ in layers.parameters())
        or any(map(has_hooks, layers.modules()))
        or any(digest(each.forward, each._codebook.forward) not in _STAGES for each in rvq.layers)
        or any(each._codebook.affine_param for each in rvq.layers)
    )


def _stage(forward: _Function, runs: Tensor, gates: list[Tensor], x: Tensor, **options: Any) -> Any:
    if not is_recording():  # Another thread is using the same model.
        return forward(x, **options)
    with Tracer.current().branches.only_if(runs, gates[-1] if gates else None) as gate:
        quantised, indices, loss = forward(torch.where(gate, x, 0), **options)
    gates.append(gate)
    return tuple(torch.where(gate, *pair) for pair in ((quantised, 0), (indices, -1), (loss, 0)))


REPLACEMENTS: dict[tuple[str, str], _Function] = {
    (f"{_PACKAGE}.{_PACKAGE}", "Codebook.init_embed_"): codebooks.initialise,
    (f"{_PACKAGE}.{_PACKAGE}", "Codebook.expire_codes_"): codebooks.expire,
    (f"{_PACKAGE}.residual_?*q", "get_maybe_sync_seed"): _seed,
    **{(f"{_PACKAGE}.{m}", f"{name}.forward"): _residual for m, name in _CLASSES.items()},
    **{(f"{_PACKAGE}.{m}", f"Grouped{name}.forward"): _grouped for m, name in _CLASSES.items()},
}
