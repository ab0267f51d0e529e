"""Losses in plain ops, where PyTorch has no decomposition, or one with a wrong derivative."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ssmc.recording.loops import gaps

_NEVER = -torch.inf
_NARROWEST = 16


def _as_tensor(lengths: Tensor | Sequence[int], device: torch.device) -> Tensor:
    given = lengths if isinstance(lengths, Tensor) else torch.tensor(lengths, device=device)
    return given.to(device, torch.int64).reshape(-1)


def ctc_with_tensor_lengths(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    **options: Any,
) -> Tensor:
    """Converts the lengths to tensors. PyTorch's own conversion is invisible to the modes."""
    for name, lengths in (("input", input_lengths), ("target", target_lengths)):
        if isinstance(lengths, Tensor) and lengths.is_floating_point():
            raise RuntimeError(f"{name}_lengths must be integral")
    frames, sizes = (_as_tensor(n, log_probs.device) for n in (input_lengths, target_lengths))
    return F.ctc_loss(log_probs, targets.to(log_probs.device), frames, sizes, **options)


def selected_as_rows(whole: Tensor, mask: Tensor, sizes: Tensor) -> Tensor:
    """`whole[mask]`, cut into rows of these sizes, which are padded to the width of `whole`."""
    kept, count = mask.reshape(-1), whole.numel()
    torch._assert_async(kept.sum() == sizes.sum(), "the target lengths must add up to the targets")
    # What the mask leaves out goes to an extra place at the end.
    places = torch.where(kept, kept.cumsum(0) - 1, count)
    return _as_rows(
        whole.new_zeros(count + 1).scatter(0, places, whole.reshape(-1)), sizes, whole.shape[1]
    )


def _as_rows(targets: Tensor, sizes: Tensor, width: int) -> Tensor:
    places = torch.arange(width, device=targets.device)
    starts = (sizes.cumsum(0) - sizes)[:, None]
    return targets[torch.where(places < sizes[:, None], starts + places, 0)]


def _require_one_each(frames: Tensor, sizes: Tensor, batch: int) -> None:
    for name, lengths in (("input", frames), ("target", sizes)):
        if lengths.numel() != batch:
            raise RuntimeError(f"{name}_lengths must be of size batch_size")


def _width_for(sizes: Tensor) -> int:
    """A power of two that holds each size. Few values of it mean few recordings."""
    width = _NARROWEST
    while (sizes > width).any():
        width *= 2
    return width


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    zero_infinity: bool = False,
) -> tuple[Tensor, Tensor]:
    """The forward recursion of Graves and others (2006).

    Lengths that are tensors stay on the device. The second result serves only PyTorch's backward.
    """
    steps, batch, _ = log_probs.shape
    device = log_probs.device
    frames, sizes = _as_tensor(input_lengths, device), _as_tensor(target_lengths, device)
    _require_one_each(frames, sizes, batch)
    torch._assert_async(
        ((frames >= 0) & (frames <= steps)).all(), "an input length is out of range"
    )
    if targets.dim() == 1:
        message = "the target lengths must add up to the targets"
        torch._assert_async(sizes.sum() == targets.shape[0], message)
        targets = _as_rows(F.pad(targets, (0, 1)), sizes, _width_for(sizes))
    longest = targets.shape[1]
    torch._assert_async(
        ((sizes >= 0) & (sizes <= longest)).all(), "a target length is out of range"
    )
    real = torch.arange(longest, device=device) < sizes[:, None]
    labels = torch.where(real, targets.long(), blank)
    # The states are a blank, the first label, a blank, and so on.
    states = F.pad(
        torch.stack([torch.full_like(labels, blank), labels], 2).flatten(1), (0, 1), value=blank
    )
    may_skip = states != F.pad(states, (2, 0), value=blank)[:, :-2]
    scores = log_probs.gather(2, states.expand(steps, -1, -1))

    inside = torch.arange(steps, device=device)[:, None] < frames

    def step(t: int, carries: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        (alpha,) = carries
        padded = F.pad(alpha, (2, 0), value=_NEVER)
        ways = [alpha, padded[:, 1:-1], torch.where(may_skip, padded[:, :-2], _NEVER)]
        is_inside = inside.select(0, t)[:, None]
        return [torch.where(is_inside, _log_sum(ways) + scores.select(0, t), alpha)], []

    first = F.pad(log_probs.new_zeros(batch, 1), (0, 2 * longest), value=_NEVER)
    (alpha,), _ = gaps.repeat(step, [first], steps)
    padded, last = F.pad(alpha, (1, 0), value=_NEVER), 2 * sizes[:, None]
    loss = -_log_sum([padded.gather(1, last), padded.gather(1, last + 1)])[:, 0]

    # PyTorch's gradient also has exp(log_probs), which a log_softmax before it cancels.
    mass = torch.where(inside, log_probs.exp().sum(2), 0).sum(0)
    return loss + (mass - mass.detach()), log_probs.new_zeros(0)


def _log_sum(terms: Sequence[Tensor]) -> Tensor:
    largest = terms[0].detach()
    for term in terms[1:]:
        largest = torch.maximum(largest, term.detach())
    shift = torch.where(largest == _NEVER, 0, largest)
    first, *rest = ((term - shift).exp() for term in terms)
    return sum(rest, first).log() + shift


def huber(x: Tensor, target: Tensor, reduction: int = 1, delta: float = 1.0) -> Tensor:
    """PyTorch's decomposition squares an absolute value, which has no curvature at zero."""
    error = x.to(torch.promote_types(x.dtype, torch.float32)) - target
    # A NaN takes the square, whose gradient is NaN too.
    each = torch.where(error.abs() >= delta, delta * (error.abs() - delta / 2), 0.5 * error * error)
    return each.mean() if reduction == 1 else each.sum() if reduction == 2 else each


def smooth_l1(x: Tensor, target: Tensor, reduction: int = 1, beta: float = 1.0) -> Any:
    return huber(x, target, reduction, beta) / beta if beta else NotImplemented
