"""Keeps a NaN or an infinity from reaching earlier steps.

A transform mixes all steps, and a product with a triangular matrix multiplies the later ones by
zero. So such values go round the operation, and are put back into the steps that they do reach.
"""

import torch
from torch import Tensor


def finite_part(x: Tensor) -> tuple[Tensor, Tensor]:
    """`x` with zeros for what is not finite, and where it is finite."""
    finite = x.detach().abs() < torch.inf
    return torch.where(finite, x, 0), finite


def nan_after_failure(holds: Tensor, axis: int) -> Tensor:
    """Returns zero along `axis` up to the first false element of `holds`, and NaN from there.

    It is a running sum, which a stream can carry. Outside streams, the compiler makes it a minimum.
    """
    return torch.where(holds, 0, torch.nan).cumsum(axis)
