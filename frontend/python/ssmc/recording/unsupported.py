"""What a model's Python may do that a graph cannot hold, each with its refusal."""

from collections.abc import Callable

import torch
from torch import Tensor

from ssmc.errors import Error, refusal


def host_read(what: str) -> Error:
    return refusal(
        f"{what} reads a tensor's value on the host, which a compiled model cannot do",
        "keep the value in a tensor, as in torch.where(condition, a, b), or return it and read it "
        "outside the compiled model",
    )


def value_dependent_shape(what: str) -> Error:
    return refusal(
        f"the shape of {what}'s result depends on tensor values",
        "keep the shape and zero the rest, as in torch.where(valid, values, 0)",
    )


def custom_function() -> Error:
    return refusal(
        "a custom autograd.Function, or a module's backward hook, cannot be compiled",
        "write it with ordinary ops, as in x + (y - x).detach(), or apply it outside the compiled "
        "model",
    )


def _inner_autograd(what: str) -> Error:
    return refusal(
        f"{what} cannot be used inside a compiled model",
        "return the tensors that it needs, and use it outside the compiled model",
    )


def _changed_history(what: str) -> Error:
    return refusal(
        f"{what} changes a tensor's place in autograd, which a compiled model cannot do",
        "use x = x.detach() to stop a gradient, and set requires_grad outside the compiled model",
    )


_HOST_READS = (
    *("item", "tolist", "numpy", "data_ptr", "apply_", "map_", "__array__", "__dlpack__"),
    *("__bool__", "__int__", "__float__", "__complex__", "__index__"),
)
_AUTOGRAD = ("backward", "register_hook", "register_post_accumulate_grad_hook", "retain_grad")
_GRAD = vars(torch._C.TensorBase)["grad"]
_REQUIRES_GRAD = vars(torch._C.TensorBase)["requires_grad"]

_FUNCTIONS: dict[object, tuple[Callable[[str], Error], str]] = {
    **{getattr(Tensor, name): (host_read, f"{name.strip('_')}()") for name in _HOST_READS},
    **{getattr(Tensor, name): (_inner_autograd, f"{name}()") for name in _AUTOGRAD},
    torch.autograd.grad: (_inner_autograd, "autograd.grad"),
    torch.autograd.backward: (_inner_autograd, "autograd.backward"),
    _GRAD.__get__: (_inner_autograd, ".grad"),
    _GRAD.__set__: (_inner_autograd, ".grad"),
    Tensor.detach_: (_changed_history, "detach_()"),
    torch.detach_: (_changed_history, "detach_()"),
}


def check_function(function: object, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
    if function in _FUNCTIONS:
        error, what = _FUNCTIONS[function]
        raise error(what)
    if function in (Tensor.requires_grad_, _REQUIRES_GRAD.__set__):
        tensor, wanted, *_ = (*args, *kwargs.values(), True)
        if isinstance(tensor, Tensor) and tensor.requires_grad != wanted:
            raise _changed_history("setting requires_grad")
