"""Recognises a call that is like the one before in all that its key and its guards compare.

For a small model, making the key and finding the variant cost more than the kernels. A repeat asks
the same questions, but only of the answers that they had, and then takes the variant's shortcut.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, cuda, is_inference_mode_enabled
from torch._C import _get_default_device

from ssmc.adapters.registry import registered
from ssmc.execution.guards import Attempt, CallKey
from ssmc.execution.variant import Variant
from ssmc.recording.call import in_forward_mode, switches
from ssmc.state.known_arguments import KnownArguments
from ssmc.support.extension import extension
from ssmc.support.modes import convolves_in_tf32, is_capturing
from ssmc.support.signatures import Known, Signatures

# It notes grad mode, autocast, TF32 and the default dtype, and compares them in one native call.
_GlobalStateGuard = torch._C._dynamo.guards.GlobalStateGuard
_HAS_DISTRIBUTED = dist.is_available()


def _other_switches() -> tuple[Hashable, ...]:
    """The rest of `switches()`, where no function mode is active."""
    return (
        is_inference_mode_enabled(),
        _get_default_device(),
        cuda.is_initialized() and (cuda.current_device(), convolves_in_tf32()),
        in_forward_mode(),
        _HAS_DISTRIBUTED and dist.is_initialized() and (dist.get_rank(), dist.get_world_size()),
    )


def may_repeat(variant: Variant, attempt: Attempt) -> bool:
    """Whether all that the guards have compared can be compared again without a walk."""
    arguments, outside = attempt.arguments, attempt.outside
    return (
        variant.only_computes
        and (arguments is None or isinstance(arguments, KnownArguments))
        and not outside.follows_weak_reference
        and not (variant.recording.queries or attempt.cursors)
    )


def repeat_of(
    variant: Variant, key: CallKey, attempt: Attempt, signatures: Signatures
) -> "Repeat | None":
    """Takes a call that `may_repeat`, for which the variant's guards have just held."""
    tensors = attempt.tensors_of(variant.recording)
    if not (known := signatures.known(tensors)):
        return None
    repeat = Repeat(variant, key, attempt, tensors, known)
    # Another thread may have changed what this has just read.
    signature = variant.guards.outside_signature or key.tensors
    return repeat if known.signature == signature and switches() == key.switches else None


class Repeat:
    """It keeps the model's snapshots and tensors, but none of the arguments."""

    def __init__(
        self, variant: Variant, key: CallKey, attempt: Attempt, tensors: list[Tensor], known: Known
    ) -> None:
        arguments, self._state, self._outside = attempt.arguments, attempt.state, attempt.outside
        self.shortcut = variant.shortcut(attempt)
        self.snapshots, self.values = (None, self._state, self._outside), attempt.values
        self._pattern = arguments.pattern if isinstance(arguments, KnownArguments) else None
        self._numbers, self._adapters, self._known = attempt.numbers, key.adapters, known[1:]
        self._held = tuple(tensors[len(attempt.tensors) - len(self._state.tensors) :])
        self._holds_globally, self._switches = _GlobalStateGuard().check, _other_switches()
        device = variant.recording.device
        self._gpu = device if device.type == "cuda" else None

    def tensors_of(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Tensor, ...] | None:
        """Returns all tensors of a call that repeats, or else None. No mode may be active."""
        of_arguments, of_state, of_outside = self._numbers
        if self._pattern is None:
            if kwargs or (len(args) > 1 and len({*map(id, args)}) < len(args)):
                return None
            for value in args:  # The dispatch keys tell a sparse or wrapped tensor from a bare one.
                if type(value) is not Tensor or value.__dict__:
                    return None
        else:
            if not (match := self._pattern.match(args, kwargs)):
                return None
            args, numbers, objects, ids = match
            if numbers != of_arguments or not self._outside.serves(self._pattern.key, objects, ids):
                return None
        tensors = (*args, *self._held)
        check, leaves, extents = self._known
        if (
            self._holds_globally()
            and _other_switches() == self._switches
            and registered() == self._adapters
            and self._state.current_numbers() == of_state
            and self._outside.current_numbers() == of_outside
            and extension.tensors_match(tensors, check, leaves, extents)
            and not (self._gpu and is_capturing(self._gpu))
        ):
            return tensors
        return None
