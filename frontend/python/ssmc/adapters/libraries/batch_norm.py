"""A batch norm with `momentum=None`, whose own code reads its count of batches on the host."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ssmc.adapters.libraries.sources import is_unpatched
from ssmc.support import levels

_BATCH_NORM = functional.batch_norm


def _forward(original: Callable[..., Tensor], self: Any, input: Tensor) -> Tensor:
    if not (self.momentum is None and self.training and self.track_running_stats):
        return original(self, input)
    count, running = self.num_batches_tracked, (self.running_mean, self.running_var)
    is_plain = (
        all(x is not None and not x.requires_grad for x in (count, *running))
        and is_unpatched(original, "forward")
        and functional.batch_norm is _BATCH_NORM
        and not levels.are_active()
    )
    if not (is_plain and input.numel()):
        return original(self, input)
    self._check_input_dim(input)
    count.add_(1)
    # The statistics change first, since a checkpoint's second run may stop at the norm itself.
    with torch.no_grad():
        mean, variance = map(torch.zeros_like, running)
        _BATCH_NORM(input, mean, variance, self.weight, self.bias, True, 1.0, self.eps)
        for old, new in zip(running, (mean, variance), strict=True):
            wide = torch.promote_types(old.dtype, torch.float32)
            share = count.to(wide).reciprocal()
            old.data.copy_(share * new.to(wide) + (1 - share) * old.to(wide))
    return _BATCH_NORM(input, None, None, self.weight, self.bias, True, 0.0, self.eps)


REPLACEMENTS: dict[tuple[str, str], Callable[..., Any]] = {
    ("torch.nn.modules.batchnorm", "_BatchNorm.forward"): _forward,
}
