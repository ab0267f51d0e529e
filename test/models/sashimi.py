"""A U-Net of S4 blocks, after Goel, Gu, Donahue and Ré, "It's Raw!" (2022), on [batch, length,
width]. Its methods match those of state-spaces/s4's Sashimi. In `step`, the queues between tiers
are Python lists, so the calls repeat with the period of the pools."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.s4d import S4Block


class Tier(nn.Module):
    """A residual block, after the slower tiers below it, if there are any."""

    def __init__(self, width: int, pools: Sequence[int], **options: Any) -> None:
        super().__init__()
        self.norm, self.block = nn.LayerNorm(width), S4Block(width, transposed=False, **options)
        self.pool = pools[0] if pools else 0
        if pools:
            self.down = nn.Linear(width * self.pool, 2 * width)
            self.below = Tier(2 * width, pools[1:], **options)
            self.up = nn.Linear(2 * width, width * self.pool)

    def forward(self, x: Tensor) -> Tensor:
        if self.pool:
            slow = self.below(self.down(x.unflatten(1, (-1, self.pool)).flatten(2)))
            x = x + F.pad(self.up(slow)[:, :-1], (0, 0, 1, 0)).view(x.shape)
        y: Tensor = x + self.block(self.norm(x))[0]
        return y

    def default_state(self, batch: int) -> dict[str, Any]:
        state: dict[str, Any] = {"block": self.block.default_state(batch)}
        if self.pool:
            ready = self.norm.weight.new_zeros(self.pool, batch, len(self.norm.weight))
            state |= {"taken": [], "ready": list(ready), "below": self.below.default_state(batch)}
        return state

    def step(self, x: Tensor, state: dict[str, Any]) -> Tensor:
        if self.pool:
            state["taken"].append(x)
            x = x + state["ready"].pop(0)
            if not state["ready"]:
                slow = self.below.step(self.down(torch.cat(state["taken"], 1)), state["below"])
                state.update(taken=[], ready=list(self.up(slow).chunk(self.pool, 1)))
        y, state["block"] = self.block.step(self.norm(x), state["block"])
        return x + y


class Sashimi(nn.Module):
    def __init__(self, d_model: int, pool: Sequence[int], **options: Any) -> None:
        super().__init__()
        self.tier = Tier(d_model, pool, d_state=8, **options)

    def forward(self, x: Tensor) -> tuple[Tensor, None]:
        return self.tier(x), None

    def setup_rnn(self) -> None:
        for module in self.modules():
            if isinstance(module, S4Block):
                module.setup_step()

    def default_state(self, batch: int) -> dict[str, Any]:
        return self.tier.default_state(batch)

    def step(self, x: Tensor, state: dict[str, Any]) -> tuple[Tensor, dict[str, Any]]:
        return self.tier.step(x, state), state
