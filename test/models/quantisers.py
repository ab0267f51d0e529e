"""A residual quantiser, and a way to make a reference settle near ties as another run did."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.precision import Context, Deviation, Yardstick, observe


class Quantiser(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        from vector_quantize_pytorch import ResidualVQ

        self.vq = ResidualVQ(dim=width, num_quantizers=8, codebook_size=1024)
        #: While this is a list, it gets each call's choices.
        self.chosen: list[Tensor] | None = None

    def forward(self, x: Tensor) -> Tensor:
        y, indices, losses = self.vq(x)
        if self.chosen is not None:
            self.chosen.append(indices)
        total: Tensor = y + losses.sum()
        return total

    def deviation(
        self, call: Callable[..., Any], inputs: Sequence[Tensor], context: Context
    ) -> Deviation:
        """Of one step of `call`, which runs this model, from a copy that picks the same codes."""
        twin = Quantiser(inputs[0].shape[-1]).to(inputs[0].device)
        twin.load_state_dict(self.state_dict())
        self.chosen = []
        observation = observe(call, self, inputs, context)
        (indices,), self.chosen = self.chosen, None
        with context():
            device = inputs[0].device.type
            rounded = (
                torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
            )
        with (
            choosing(indices.unbind(-1), twin, rounded or torch.float32),
            in_any_precision(),
        ):
            return Yardstick(twin, inputs, context).worst(observation)


def in_any_precision() -> AbstractContextManager[Any]:
    """The library casts to float32 by name, which would spoil a run in float64."""
    return mock.patch.object(
        Tensor, "float", lambda x: x.to(torch.promote_types(x.dtype, torch.float32))
    )


class _Chooser:
    """Stands in for a codebook's arg-max. As its hook, it learns the vectors."""

    def __init__(self, chosen: Tensor, rounded: torch.dtype) -> None:
        self.chosen, self.rounded = chosen, rounded

    def note(self, _: nn.Module, args: tuple[Tensor, ...]) -> None:
        self.lengths = args[0].detach().square().sum(-1).flatten()

    def __call__(self, scores: Tensor, **_: Any) -> tuple[Tensor, Tensor]:
        nearest, best = scores.detach().square().min(-1)
        given = torch.where(self.chosen < 0, best.view_as(self.chosen), self.chosen).view_as(best)
        gap = scores.detach().gather(-1, given[..., None])[..., 0].square() - nearest
        # A squared distance is a difference of terms as large as the squared lengths.
        if (gap > 16 * torch.finfo(self.rounded).eps * (self.lengths + nearest)).any():
            raise AssertionError("a code was chosen that is not the nearest")
        return given, F.one_hot(given, scores.shape[-1]).to(scores)


@contextmanager
def choosing(
    indices: Sequence[Tensor], model: nn.Module, residuals: torch.dtype = torch.float32
) -> Iterator[None]:
    """Each Euclidean codebook of `model` takes its `indices`, and raises unless they are the
    nearest within float32 rounding. Negative ones leave the choice to it.

    Under autocast, the library computes what each codebook leaves for the next in the dtype
    `residuals`. So later codebooks see vectors that differ between two runs by that rounding.
    """
    books = [module for module in model.modules() if hasattr(module, "gumbel_sample")]
    with ExitStack() as undo:
        for book, chosen in zip(books, indices, strict=True):
            chooser = _Chooser(chosen, torch.float32 if book is books[0] else residuals)
            undo.enter_context(book.register_forward_pre_hook(chooser.note))
            undo.enter_context(mock.patch.object(book, "gumbel_sample", chooser))
        yield
