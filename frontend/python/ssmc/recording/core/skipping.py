"""What the recorder's core knows about steps of a loop that it does not run."""

from enum import IntEnum

import torch

from ssmc.support.errors import Error

#: These nodes exist only while a model is recorded. The first stands where steps were skipped, and
#: the second at the start of the step that they repeat.
GAP, STEP = "ssmc.gap", "ssmc.step"
#: Under this key a `stack` or `cat` lists where its tensors lack those of skipped steps. Each entry
#: is the place of the first tensor after them, and their number.
SKIPPED = "skipped"


class Skipping(IntEnum):
    """Which loops may have steps skipped."""

    NONE = 0
    #: The recorder's own, as in `nn.LSTM`.
    OWN = 1
    #: Those in the model's Python too.
    ALL = 2


class StepsNeeded(Error):
    """Something depends on a skipped step. The model is recorded again with less skipping."""


class Placeholder(torch.Tensor):
    """Stands in a list for what a skipped step would have added. Only `stack` and `cat` take it."""

    #: All the placeholders of its list, in order.
    siblings: tuple["Placeholder", ...]
    #: The names of the items before and after those.
    neighbours: list[str]
    #: The number of the siblings, which may be a symbolic size.
    steps: int
