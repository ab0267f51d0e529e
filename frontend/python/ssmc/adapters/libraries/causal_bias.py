"""The masks of torch.nn.attention.bias. They hold only sizes, in a subclass of real tensors."""

from collections.abc import Callable
from typing import Any

from ssmc.support.modes import outside_recording


def _real(original: Callable[..., Any], *sizes: int) -> Any:
    with outside_recording():
        return original(*sizes)


REPLACEMENTS: dict[tuple[str, str], Callable[..., Any]] = {
    ("torch.nn.attention.bias", name): _real for name in ("causal_upper_left", "causal_lower_right")
}
