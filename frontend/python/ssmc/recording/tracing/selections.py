"""`x[mask]`, put off until the model needs it.

Its length depends on the mask's values, which costs a guard, and a recording for each length. Its
sum, its mean and its use as CTC's targets do not, and an
adapter may take the whole with the mask.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from ssmc.recording.core.inputs import SELECTION
from ssmc.recording.core.trace import Trace
from ssmc.recording.decompositions import losses
from ssmc.recording.graph import name_of
from ssmc.support.recording_flag import is_recording

_MEANS = (Tensor.mean, torch.mean)
_SUMS = (Tensor.sum, torch.sum)
_CTC_TENSORS = ("log_probs", "targets", "input_lengths", "target_lengths")

#: Resumes recording after the call has ended, for a selection that is among its results.
_Resume = Callable[[], AbstractContextManager[None]]


class Selection:
    def __init__(self, whole: Tensor, mask: Tensor, resume: _Resume) -> None:
        self._resume = resume
        # Copies cost nothing once compiled, and later writes do not reach them.
        self.whole, self.mask = whole.clone(), mask.clone()
        self._mask_name = name_of(mask)
        self._mask_version = mask._version
        self.formed: Tensor | None = None
        self._grad_mode = torch.is_grad_enabled()

    def has_mask_of(self, other: "Selection") -> bool:
        return (self._mask_name, self._mask_version) == (other._mask_name, other._mask_version)

    def form(self) -> Tensor:
        if self.formed is None:
            recording = nullcontext() if is_recording() else self._resume()
            with recording, torch.set_grad_enabled(self._grad_mode):
                self.formed = torch.ops.aten.index(self.whole, [self.mask])
        return self.formed


def pending(tensor: object) -> Selection | None:
    """Returns the selection that `tensor` stands for, unless it has been computed already."""
    selection: Selection | None = getattr(tensor, SELECTION, None)
    return selection if selection and selection.formed is None else None


class Selections:
    def __init__(self, trace: Trace, resume: _Resume) -> None:
        self._trace, self._resume = trace, resume

    def index(self, x: Tensor, key: Any) -> Tensor:
        is_mask = isinstance(key, Tensor) and key.dtype == torch.bool and key.dim() > 0
        fits = is_mask and key.shape == x.shape[: key.dim()]
        if not (fits and x.numel()) or self._trace.graph.depth:
            return x[key]
        selection = Selection(x, key.to(x.device), self._resume)
        with self._trace.unrecorded():
            placeholder = x.clone()
        setattr(placeholder, SELECTION, selection)
        return placeholder

    def masked_select(self, input: Tensor, mask: Tensor, **options: Any) -> Tensor:
        if options or mask.dtype != torch.bool or not input.dim():
            return torch.masked_select(input, mask, **options)
        x, mask = torch.broadcast_tensors(input, mask)
        return self.index(x, mask)

    @staticmethod
    def with_padded_targets(
        args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Sequence[Any], Mapping[str, Any]]:
        """The arguments of `ctc_loss`. Targets that a mask has selected from rows go back into rows
        of that width, which takes no count."""
        given = dict(zip(_CTC_TENSORS, args, strict=False)) | dict(kwargs)
        selection, sizes = pending(given.get("targets")), given.get("target_lengths")
        if not (selection and isinstance(sizes, Tensor) and sizes.dim() == 1):
            return args, kwargs
        whole, mask = selection.whole, selection.mask
        if not (whole.dim() == mask.dim() == 2 and (sizes <= whole.shape[1]).all()):
            return args, kwargs
        given["targets"] = losses.selected_as_rows(whole, mask, sizes.to(whole.device))
        return [*map(given.pop, _CTC_TENSORS), *args[len(_CTC_TENSORS) :]], given

    @staticmethod
    def reduced(function: Callable[..., Any], args: Sequence[Any]) -> Tensor | None:
        """The result of the call, if it is the sum or the mean of a whole pending selection."""
        selection = pending(args[0]) if len(args) == 1 else None
        if not selection or function not in (*_MEANS, *_SUMS):
            return None
        x, mask = selection.whole, selection.mask
        if not x.is_floating_point():
            return None
        rest = x.shape[mask.dim() :]
        kept = torch.where(mask.reshape(*mask.shape, *[1] * len(rest)), x, 0)
        if function in _SUMS:
            return kept.sum()
        total = kept.sum(dtype=torch.promote_types(x.dtype, torch.float32))
        return (total / (mask.sum() * math.prod(rest))).to(x.dtype)
