"""The transforms of `torch.func` inside a model.

They sit between the tracer's two modes. So the function mode sees their wrappers, and the dispatch
mode sees the plain ops that they make of a batch or a derivative, which it records like any other.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._C import _functorch as functorch
from torch._subclasses.fake_tensor import FakeTensor

from ssmc.errors import refusal
from ssmc.recording.flag import current_tracer
from ssmc.transforms.levels import layers


def is_wrapped(tensor: Tensor) -> bool:
    return functorch.is_functorch_wrapped_tensor(tensor) or functorch.is_legacy_batchedtensor(
        tensor
    )


def fake_within(wrapper: Tensor) -> Tensor:
    *_, plain = layers(wrapper)
    if not (isinstance(plain, FakeTensor) or functorch.is_legacy_batchedtensor(plain)):
        raise refusal(
            "the model uses a tensor that a transform of torch.func has left behind or hidden",
            "pass it to the model as an argument, inside the transformed function",
        )
    return plain


def wrapping_fake(wrap: Callable[..., Tensor], tensor: Tensor, *args: Any) -> Tensor:
    """No mode sees a transform wrap its operands, which may be real."""
    return wrap(current_tracer().operand(tensor), *args)


def functionalize(*_: object) -> NoReturn:
    with current_tracer().trace.remembering_refusal():
        raise refusal(
            "torch.func.functionalize cannot be used inside a compiled model",
            "leave it out: the compiler removes writes itself",
        )


@contextmanager
def without_our_hooks(disable: Callable[[str], Any], message: str) -> Iterator[None]:
    """A transform runs autograd on the fakes, so that must keep what it saves."""
    autograd = torch._C._autograd
    hooks = autograd._top_saved_tensors_default_hooks(True)
    if hooks:
        autograd._pop_saved_tensors_default_hooks()
    try:
        with disable(message):
            yield
    finally:
        if hooks:
            autograd._push_saved_tensors_default_hooks(*hooks)


def readable(tensor: Tensor) -> Tensor:
    """What a host read sees through the wrappers of derivatives. A batch stays wrapped."""
    return next(t for t in layers(tensor) if not functorch.is_gradtrackingtensor(t))


def grad(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
    **_: object,
) -> tuple[Tensor | None, ...]:
    """`torch.autograd.grad` at a transform's level. The ops of backward are recorded."""
    if is_grads_batched or not all(map(functorch.is_gradtrackingtensor, (*outputs, *inputs))):
        raise refusal(
            "a compiled model cannot call autograd.grad under vmap",
            "use torch.func.grad, vjp or jacrev in its place",
        )
    given = torch.autograd._tensor_or_tensors_to_tuple(grad_outputs, len(outputs))
    cotangents = torch.autograd._make_grads(outputs, given, is_grads_batched=False)
    keep = create_graph if retain_graph is None else retain_graph
    # The engine is called directly so that a custom backward runs under the function mode.
    with current_tracer(), torch.autograd.set_multithreading_enabled(False):
        found = torch.autograd.graph._engine_run_backward(
            tuple(outputs),
            cotangents,
            keep,
            create_graph,
            tuple(inputs),
            bool(allow_unused or materialize_grads),
            accumulate_grad=False,
        )
    return tuple(
        torch.zeros_like(tensor) if gradient is None and materialize_grads else gradient
        for gradient, tensor in zip(found, inputs, strict=True)
    )


def custom_function(op: Any, *args: Any, **kwargs: Any) -> Any:
    """An `autograd.Function` on its way down through the transforms, under the function mode."""
    keys = torch._ops._compute_keyset(args, kwargs, op.non_fallthrough_keys)
    with current_tracer():
        return op.dispatch(keys.highestPriorityTypeId(), *args, **kwargs)


def _requires_grad(batch: Tensor) -> bool:
    return fake_within(batch).requires_grad


def _hook(_: Tensor) -> NoReturn:
    raise refusal(
        "under vmap, a compiled model cannot look at the gradient of a batched tensor",
        "use an autograd.Function, or call the transform inside the compiled model",
    )


#: A batch hides its gradient path. Under `vmap(grad(...))`, eager's tensors would not.
AS_IF_DIFFERENTIATED: dict[object, Callable[[Tensor], Any]] = {
    vars(torch._C.TensorBase)["requires_grad"].__get__: _requires_grad,
    Tensor.register_hook: _hook,
    Tensor.retain_grad: _hook,
}
