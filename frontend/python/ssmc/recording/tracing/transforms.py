"""The transforms of `torch.func` inside a model.

They sit between the tracer's two modes. So the function mode sees their wrappers, and the dispatch
mode sees the plain ops that they make of a batch or a derivative, which it records like any other.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._C import _functorch as functorch

from ssmc.recording.autograd.history import cotangents_for
from ssmc.recording.core.current import current_tracer
from ssmc.support.errors import Error, Source, current_source, refusal
from ssmc.support.levels import Modes, fake_within, is_wrapped


def wrapping_fake(wrap: Callable[..., Tensor], tensor: Tensor, *args: Any) -> Tensor:
    """Gives a transform the fake of its operand, since no mode sees it wrap a real tensor."""
    return wrap(current_tracer().operand(tensor), *args)


def functionalize(*_: object) -> NoReturn:
    with current_tracer().trace.remembering_refusal():
        raise refusal(
            "torch.func.functionalize cannot be used inside a compiled model",
            "leave it out: the compiler removes writes itself",
        )


@contextmanager
def without_our_hooks(disable: Callable[[str], Any], message: str) -> Iterator[None]:
    """Removes the recorder's pack hook, since a transform's backward needs the saved fakes."""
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


def grad(outputs: Sequence[Tensor], inputs: Sequence[Tensor], **options: Any) -> Any:
    """`torch.autograd.grad` at a transform's level. The ops of backward are recorded."""
    are_tracked = all(map(functorch.is_gradtrackingtensor, (*outputs, *inputs)))
    if options["is_grads_batched"] or not are_tracked:
        raise refusal(
            "a compiled model cannot call autograd.grad under vmap",
            "use torch.func.grad, vjp or jacrev in its place",
        )
    cotangents = cotangents_for(outputs, options["grad_outputs"])
    create_graph, materialize_grads = options["create_graph"], options["materialize_grads"]
    keep = create_graph if options["retain_graph"] is None else options["retain_graph"]
    # The engine is called directly so that a custom backward runs under the function mode.
    with current_tracer(), torch.autograd.set_multithreading_enabled(False):
        found = torch.autograd.graph._engine_run_backward(
            tuple(outputs),
            cotangents,
            keep,
            create_graph,
            tuple(inputs),
            bool(options["allow_unused"] or materialize_grads),
            accumulate_grad=False,
        )
    return tuple(
        torch.zeros_like(tensor) if gradient is None and materialize_grads else gradient
        for gradient, tensor in zip(found, inputs, strict=True)
    )


def custom_function(op: Any, *args: Any, **kwargs: Any) -> Any:
    """Passes an `autograd.Function` down through the transforms, under the function mode."""
    keys = torch._ops._compute_keyset(args, kwargs, op.non_fallthrough_keys)
    with current_tracer():
        return op.dispatch(keys.highestPriorityTypeId(), *args, **kwargs)


_READ_REQUIRES_GRAD = vars(torch._C.TensorBase)["requires_grad"].__get__
_READ_DATA = vars(torch._C.TensorBase)["data"].__get__


def nested_data(source: Source | None) -> Error:
    return refusal(
        "under nested derivatives with torch.func, .data cuts only the innermost one's path, which "
        "a compiled model cannot do",
        "use detach()",
        source,
    )


@dataclass(frozen=True)
class OuterTransforms:
    """Makes the model's tensors look as eager's would under the caller's transforms.

    They differ in two ways: a tensor with a tangent has a gradient path instead, and one that is
    differentiated inside a vmap is a bare batch, which hides its path and its `.data`.
    """

    #: The levels of the caller's vmaps.
    vmaps: Collection[int]
    modes: Modes
    #: The ids of the inputs that require a gradient here, but would not show that in eager.
    concealed: Collection[int]
    #: Each line that takes `.data` of a differentiated tensor, with that tensor if it is an input.
    data_reads: list[tuple[Tensor | None, Source | None]] = field(default_factory=list)

    def as_in_eager(self, func: object, args: Sequence[Any]) -> Any:
        """Returns eager's answer to a call, or NotImplemented if the fake's answer is the same."""
        if func not in (_READ_REQUIRES_GRAD, _READ_DATA, Tensor.register_hook, Tensor.retain_grad):
            return NotImplemented
        tensor, modes = args[0], self.modes
        if func == _READ_REQUIRES_GRAD and modes.within_jvp and not is_wrapped(tensor):
            is_input = current_tracer().trace.inputs.find(tensor)
            return bool(is_input and tensor.requires_grad and id(tensor) not in self.concealed)
        if func == _READ_DATA and modes.derivatives and fake_within(tensor).requires_grad:
            if modes.derivatives > 1:
                raise nested_data(current_source())
            entry = current_tracer().trace.inputs.find(tensor)
            self.data_reads.append((entry.real if entry else None, current_source()))
        if functorch.maybe_get_level(tensor) not in self.vmaps:
            return NotImplemented
        if func == _READ_DATA:
            return tensor.detach() if modes.within_grad or modes.forward else NotImplemented
        if not modes.within_grad:
            return NotImplemented
        if func == _READ_REQUIRES_GRAD:
            return fake_within(tensor).requires_grad
        raise refusal(
            "under vmap, a compiled model cannot look at the gradient of a batched tensor",
            "use an autograd.Function, or call the transform inside the compiled model",
        )
