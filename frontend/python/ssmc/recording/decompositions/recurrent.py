"""The layers of `nn.RNN`, `nn.GRU` and `nn.LSTM`, unrolled, and packed sequences.

Eager runs a whole layer as one kernel of oneDNN or cuDNN, and the switches that would stop it hold
for every thread. A packed sequence's lengths are host reads.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from ssmc.recording.core.current import current_tracer

_State = Sequence[Tensor]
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
    cell: _Cell, rows: Tensor, sizes: Sequence[int], state: _State, weights: _Weights, reverse: bool
) -> tuple[Tensor, _State]:
    """Runs one direction of a layer. Step t takes `sizes[t]` rows, one for each live sequence."""
    steps, outputs = linear(rows, weights.input, weights.input_bias).split(list(sizes)), []
    for x in reversed(steps) if reverse else steps:
        is_whole = len(x) == len(state[0])
        active = state if is_whole else [part[: len(x)] for part in state]
        h, *others = cell(x, linear(active[0], weights.hidden, weights.hidden_bias), active)
        new = [h if weights.projection is None else linear(h, weights.projection), *others]
        outputs.append(new[0])
        pairs = zip(new, state, strict=True)
        state = new if is_whole else [torch.cat([a, b[len(x) :]]) for a, b in pairs]
    return torch.cat(outputs[::-1] if reverse else outputs), state


def _layers(cell: _Cell, x: Tensor, *args: Any) -> tuple[Tensor, ...]:
    if is_packed := isinstance(args[2], list | tuple):
        batch_sizes, first, flat, has_biases, count, dropout, train, bidirectional = args
        rows, sizes = x, _read(batch_sizes)
    else:
        first, flat, has_biases, count, dropout, train, bidirectional, batch_first = args
        x = x.transpose(0, 1) if batch_first else x
        rows, sizes = x.flatten(0, 1), [x.shape[1]] * len(x)
    if not sizes:
        raise RuntimeError("Expected sequence length to be larger than 0 in RNN")
    first = [first] if isinstance(first, Tensor) else first
    directions, last = 1 + bidirectional, []
    each = len(flat) // (count * directions)
    for layer in range(count):
        rows = torch.dropout(rows, dropout, train) if layer and dropout else rows
        outputs = []
        for index in range(layer * directions, (layer + 1) * directions):
            weights = _Weights.of(flat[index * each : (index + 1) * each], has_biases)
            state = [part[index] for part in first]
            output, final = _direction(cell, rows, sizes, state, weights, index % directions == 1)
            outputs.append(output)
            last.append(final)
        rows = torch.cat(outputs, 1)
    if not is_packed:
        rows = rows.unflatten(0, x.shape[:2])
        rows = rows.transpose(0, 1) if batch_first else rows
    return rows, *map(torch.stack, zip(*last, strict=True))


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
    sizes = [sum(count > step for count in counts) for step in range(counts[0])]
    return torch.cat([x[step, :size] for step, size in enumerate(sizes)]), _literal(sizes)


def _pad(
    rows: Tensor, batch_sizes: Tensor, batch_first: bool, padding_value: float, total_length: int
) -> tuple[Tensor, Tensor]:
    sizes = _read(batch_sizes)
    all_sizes = sizes + [0] * (total_length - len(sizes))
    # The row after the last is the padding.
    places = [
        [end - size + i if i < size else len(rows) for i in range(sizes[0])]
        for size, end in zip(all_sizes, accumulate(all_sizes), strict=True)
    ]
    rows = torch.cat([rows, rows.new_full((1, *rows.shape[1:]), padding_value)])
    padded = rows[torch.tensor(places, device=rows.device)]
    lengths = [sum(size > i for size in sizes) for i in range(sizes[0])]
    return padded.transpose(0, 1) if batch_first else padded, _literal(lengths)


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
