"""The layers of `nn.RNN`, `nn.GRU` and `nn.LSTM` as loops, and packed sequences.

Eager runs a whole layer as one kernel of oneDNN or cuDNN, and the switches that would stop it hold
for every thread. A packed sequence's lengths are host reads, and it runs padded, under a mask.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import linear

from ssmc.recording.core.current import current_tracer
from ssmc.recording.loops import gaps

_State = Sequence[Tensor]
_Mask = NDArray[np.bool_]
#: Maps the projected input, the projected hidden state and the states to the next states.
_Cell = Callable[[Tensor, Tensor, _State], _State]


def lstm(x: Tensor, h: Tensor, state: _State) -> _State:
    write, keep, value, read = (x + h).chunk(4, 1)
    cell = keep.sigmoid() * state[1] + write.sigmoid() * value.tanh()
    return read.sigmoid() * cell.tanh(), cell


def gru(x: Tensor, h: Tensor, state: _State) -> _State:
    a, b = x.chunk(3, 1), h.chunk(3, 1)
    value = (a[2] + (a[0] + b[0]).sigmoid() * b[2]).tanh()
    return [value + (a[1] + b[1]).sigmoid() * (state[0] - value)]


@dataclass(frozen=True)
class _Weights:
    input: Tensor
    hidden: Tensor
    input_bias: Tensor | None
    hidden_bias: Tensor | None
    projection: Tensor | None

    @classmethod
    def of(cls, flat: Sequence[Tensor], has_biases: bool) -> "_Weights":
        input_bias, hidden_bias = flat[2:4] if has_biases else (None, None)
        return cls(flat[0], flat[1], input_bias, hidden_bias, flat[-1] if len(flat) % 2 else None)


def _direction(
    cell: _Cell, x: Tensor, live: Tensor | None, state: _State, weights: _Weights, reverse: bool
) -> tuple[Tensor, _State]:
    """Runs one direction of a layer. A sequence keeps its state where it is not `live`."""
    projected = linear(x, weights.input, weights.input_bias)

    def step(t: int, state: _State) -> tuple[_State, _State]:
        h, *others = cell(
            projected.select(0, t), linear(state[0], weights.hidden, weights.hidden_bias), state
        )
        new = [h if weights.projection is None else linear(h, weights.projection), *others]
        if live is not None:
            new = [torch.where(live.select(0, t), a, b) for a, b in zip(new, state, strict=True)]
        return new, new[:1]

    last, (outputs,) = gaps.repeat(step, state, x.shape[0], reverse)
    return outputs, last


def _layers(cell: _Cell, x: Tensor, *args: Any) -> tuple[Tensor, ...]:
    if isinstance(args[2], list | tuple):
        batch_sizes, first, flat, has_biases, count, dropout, train, bidirectional = args
        mask, batch_first = _mask(_read(batch_sizes)), False
        x, live = _padded(x, mask, 0), torch.tensor(mask[..., None].tolist(), device=x.device)
    else:
        first, flat, has_biases, count, dropout, train, bidirectional, batch_first = args
        x, live = x.transpose(0, 1) if batch_first else x, None
    if not x.shape[0]:
        raise RuntimeError("Expected sequence length to be larger than 0 in RNN")
    first = [first] if isinstance(first, Tensor) else first
    directions, last = 1 + bidirectional, []
    each = len(flat) // (count * directions)
    for layer in range(count):
        x = torch.dropout(x, dropout, train) if layer and dropout else x
        outputs = []
        for index in range(layer * directions, (layer + 1) * directions):
            weights = _Weights.of(flat[index * each : (index + 1) * each], has_biases)
            state = [part[index] for part in first]
            output, final = _direction(cell, x, live, state, weights, index % directions == 1)
            outputs.append(output)
            last.append(final)
        x = torch.cat(outputs, 2)
    x = x if live is None else _packed(x, mask)
    results = x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*last, strict=True))
    is_onednn = cell is lstm and live is None and weights.projection is None and x.is_cpu
    if is_onednn and torch.backends.mkldnn.enabled and torch.is_autocast_enabled("cpu"):
        # Autocast covers that whole kernel, and so sets the dtype of its results.
        dtype = torch.get_autocast_dtype("cpu")
        return tuple(y if y.dtype == torch.float64 else y.to(dtype) for y in results)
    return results


def _mask(sizes: Sequence[int]) -> _Mask:
    """Which sequences are live at each step, given how many are."""
    return np.arange(max(sizes, default=0)) < np.array(sizes)[:, None]


def _padded(rows: Tensor, mask: _Mask, padding_value: float) -> Tensor:
    places = np.where(mask, mask.cumsum().reshape(mask.shape) - 1, len(rows))
    rows = torch.cat([rows, rows.new_full((1, *rows.shape[1:]), padding_value)])
    return rows[torch.tensor(places.tolist(), device=rows.device)]


def _packed(x: Tensor, mask: _Mask) -> Tensor:
    return x[: len(mask)].flatten(0, 1)[
        torch.tensor(np.flatnonzero(mask).tolist(), device=x.device)
    ]


def _read(counts: Tensor) -> list[int]:
    values: list[int] = current_tracer().reads.call(Tensor.tolist, counts)
    return values


def _literal(values: Sequence[int]) -> Tensor:
    return torch.tensor(values, dtype=torch.int64, device="cpu")


def _pack(x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    x, counts = x.transpose(0, 1) if batch_first else x, _read(lengths)
    if not x.numel() or len(counts) != x.shape[1]:
        raise RuntimeError("Expected a tensor that is not empty, and one length for each sequence")
    if counts != sorted(counts, reverse=True):
        raise RuntimeError("`lengths` array must be sorted in decreasing order when enforce_sorted")
    if counts[-1] <= 0 or counts[0] > len(x):
        raise RuntimeError("Length of all samples has to be greater than 0, and fit the tensor")
    mask = np.arange(counts[0])[:, None] < np.array(counts)
    return _packed(x, mask), _literal(mask.sum(1).tolist())


def _pad(
    rows: Tensor, batch_sizes: Tensor, batch_first: bool, padding_value: float, total_length: int
) -> tuple[Tensor, Tensor]:
    sizes = _read(batch_sizes)
    mask = _mask(sizes + [0] * (total_length - len(sizes)))
    padded = _padded(rows, mask, padding_value)
    return padded.transpose(0, 1) if batch_first else padded, _literal(mask.sum(0).tolist())


_BY_NAME: dict[str, Callable[..., Any]] = {
    "lstm": partial(_layers, lstm),
    "gru": partial(_layers, gru),
    "rnn_tanh": partial(_layers, lambda x, h, _: [(x + h).tanh()]),
    "rnn_relu": partial(_layers, lambda x, h, _: [(x + h).relu()]),
    "_pack_padded_sequence": _pack,
    "_pad_packed_sequence": _pad,
}


def _spellings(name: str) -> list[object]:
    """Returns the function and its ATen ops, which modules from `torch.export` call directly."""
    packet = getattr(torch.ops.aten, name)
    overloads = {"input", "data", "default"}.intersection(packet.overloads())
    return [getattr(torch, name), packet, *(getattr(packet, overload) for overload in overloads)]


FORMS = {function: form for name, form in _BY_NAME.items() for function in _spellings(name)}
