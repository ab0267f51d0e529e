"""The benchmarks' convolutional models, unedited from transformers, which is imported on demand."""

import importlib
from typing import Any

import torch
from torch import Tensor, nn


class Codec(nn.Module):
    """The encoder and decoder of DAC: dilated, strided and transposed convolutions on
    [batch, 1, samples]. `width` is the encoder's first."""

    def __init__(self, width: int) -> None:
        super().__init__()
        package = importlib.import_module("transformers")
        decoder = 1536 if width >= 64 else 16 * width
        config = package.DacConfig(encoder_hidden_size=width, decoder_hidden_size=decoder)
        model = package.DacModel(config)
        self.encoder, self.decoder = model.encoder, model.decoder

    def forward(self, wave: Tensor) -> Any:
        return self.decoder(self.encoder(wave))


class ResNet18(nn.Module):
    """From [batch, 3, side, side] to 1000 logits. The usual `width` is 64."""

    def __init__(self, width: int) -> None:
        super().__init__()
        package = importlib.import_module("transformers")
        sizes = {"embedding_size": width, "hidden_sizes": [width << i for i in range(4)]}
        config = package.ResNetConfig(**sizes, depths=[2] * 4, layer_type="basic", num_labels=1000)
        self.model = package.ResNetForImageClassification(config)

    def forward(self, images: Tensor) -> Any:
        return self.model(images).logits


def count_operations(model: nn.Module, x: Tensor) -> int:
    """The operations of the model's convolutions in forward, and of their two gradients."""
    counts = []

    def count(layer: Any, inputs: tuple[Tensor], y: Tensor) -> None:
        windows = (inputs[0] if layer.transposed else y)[:, 0].numel()
        counts.append(3 * 2 * windows * layer.weight.numel())

    for layer in model.modules():
        if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.ConvTranspose1d):
            layer.register_forward_hook(count)
    with torch.no_grad():
        model(x)
    return sum(counts)
