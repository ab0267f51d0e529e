"""The fused cells of eager's GRU and LSTM, which exist only on CUDA.

A cell's last result is for its backward alone. Here it holds the gates.
"""

import torch

aten = torch.ops.aten


def _biased(gates, bias):
    return gates if bias is None else gates + bias


def _gru(inputs, hiddens, state):
    (input_r, input_z, input_n), (r, z, n) = inputs.chunk(3, 1), hiddens.chunk(3, 1)
    r, z = (input_r + r).sigmoid(), (input_z + z).sigmoid()
    new = (input_n + r * n).tanh()
    return new + z * (state - new), r, z, new, n


def gru(inputs, hiddens, state, input_bias=None, hidden_bias=None):
    result, *kept = _gru(_biased(inputs, input_bias), _biased(hiddens, hidden_bias), state)
    return result, torch.cat([*kept, state], 1)


def gru_backward(gradient, kept, has_bias):
    r, z, new, n, state = kept.chunk(5, 1)
    of_new = gradient * (1 - z) * (1 - new * new)
    shared = [of_new * n * r * (1 - r), gradient * (state - new) * z * (1 - z)]
    inputs, hiddens = torch.cat([*shared, of_new], 1), torch.cat([*shared, of_new * r], 1)
    biases = (inputs.sum(0), hiddens.sum(0)) if has_bias else (None, None)
    return inputs, hiddens, gradient * z, *biases


def lstm(inputs, hiddens, cell, input_bias=None, hidden_bias=None):
    i, f, g, o = (_biased(inputs, input_bias) + _biased(hiddens, hidden_bias)).chunk(4, 1)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    cell = f * cell + i * g
    return o * cell.tanh(), cell, torch.cat([i, f, g, o], 1)


def lstm_backward(of_hidden, of_cell, before, after, kept, has_bias):
    i, f, g, o = kept.chunk(4, 1)
    of_hidden, of_cell = (torch.zeros_like(after) if x is None else x for x in (of_hidden, of_cell))
    of_cell = of_cell + of_hidden * o * (1 - after.tanh() ** 2)
    parts = [g * i * (1 - i), before * f * (1 - f), i * (1 - g * g)]
    gates = torch.cat([*(of_cell * p for p in parts), of_hidden * after.tanh() * o * (1 - o)], 1)
    return gates, of_cell * f, gates.sum(0) if has_bias else None


FORMULAS = {
    aten._thnn_fused_gru_cell.default: gru,
    aten._thnn_fused_gru_cell_backward.default: gru_backward,
    aten._thnn_fused_lstm_cell.default: lstm,
    aten._thnn_fused_lstm_cell_backward_impl.default: lstm_backward,
}
