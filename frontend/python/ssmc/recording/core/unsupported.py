"""The errors for things that a model's Python may do but a graph cannot hold."""

import re
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from ssmc.support.errors import KEEP_IN_EAGER, Error, Source, is_user_frame, refusal


def memory_access(what: str) -> Error:
    return refusal(
        f"{what} reaches a tensor's memory directly, which a compiled model cannot follow",
        f"use tensor ops, read the value with .item() or .tolist(), or {KEEP_IN_EAGER}",
    )


@contextmanager
def suggesting_eager() -> Iterator[None]:
    """Adds to the compiler's error for an op, which cannot know that its caller is Python."""
    try:
        yield
    except Error as error:
        if not re.search(r"error: cannot compile \w+\.", str(error)):
            raise
        # The command's own way of leaving an op out is needless here.
        text = re.sub(r", or compile the submodules around it.*", "", str(error))
        raise Error(f"{text}\nnote: to leave it to PyTorch, {KEEP_IN_EAGER}") from None


def require_one_device(op: str, operands: Sequence[Tensor]) -> None:
    if len(devices := dict.fromkeys(str(operand.device) for operand in operands)) > 1:
        raise refusal(
            f"{op} is given tensors on {' and '.join(devices)}",
            "move the model and its inputs to one device",
        ) from None


def inner_autograd(what: str) -> Error:
    return refusal(
        f"{what} cannot be used inside a compiled model",
        "use torch.autograd.grad or an autograd.Function, or do this outside the compiled model",
    )


_MEMORY = ("data_ptr", "apply_", "map_", "__dlpack__")
_GRAD = vars(torch._C.TensorBase)["grad"]

_FUNCTIONS: dict[object, tuple[Callable[[str], Error], str]] = {
    **{getattr(Tensor, name): (memory_access, f"{name.strip('_')}()") for name in _MEMORY},
    Tensor.backward: (inner_autograd, "backward()"),
    torch.autograd.backward: (inner_autograd, "autograd.backward"),
    _GRAD.__set__: (inner_autograd, ".grad"),
}


def check_function(function: object) -> None:
    if function in _FUNCTIONS:
        error, what = _FUNCTIONS[function]
        raise error(what)


def new_subclass(error: Exception) -> Error:
    """`error` is PyTorch's own, which says that it cannot give a stand-in another class."""
    lines = [pair for pair in traceback.walk_tb(error.__traceback__) if is_user_frame(pair[0])]
    return refusal(
        "a compiled model cannot make an instance of a subclass of Tensor",
        "use plain tensors, or for a CausalBias call causal_upper_left or causal_lower_right",
        next((Source(frame.f_code.co_filename, line) for frame, line in reversed(lines)), None),
    )
