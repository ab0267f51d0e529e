"""A GRU reads a batch of unequal lengths as a packed sequence. The packed shapes depend
on the values of the lengths, which a compiler has to read on the host."""

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(4, 5, batch_first=True)

    def forward(self, x, lengths):
        packed, last = self.gru(
            pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        )
        return pad_packed_sequence(packed, batch_first=True)[0], last


def build():
    lengths = torch.tensor([4, 6, 1], device="cpu")  # PyTorch wants them there on any device.
    return Encoder(), (torch.randn(3, 6, 4, requires_grad=True), lengths)
