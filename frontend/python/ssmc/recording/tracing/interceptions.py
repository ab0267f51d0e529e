"""Functions of PyTorch that no mode sees, replaced while a model is recorded.

As with adapters, other threads go on calling the originals.
"""

import importlib
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch._functorch import eager_transforms

from ssmc.recording.autograd import saved_tensor_hooks
from ssmc.recording.core.current import current_tracer
from ssmc.recording.decompositions import associative, attention, special
from ssmc.recording.tracing import control_flow, tensor_queries, transforms
from ssmc.state.places import all_of, replaced
from ssmc.support.errors import refusal
from ssmc.support.recording_flag import while_recording

_Function = Callable[..., Any]


def _convert(
    apply: _Function, module: nn.Module, convert: Callable[[Tensor], Tensor], recurse: bool = True
) -> Any:
    """`module.to(...)` assigns every parameter anew, even where it has nothing to convert."""
    state = (*module.parameters(recurse), *module.buffers(recurse))
    changing = [tensor for tensor in state if convert(tensor) is not tensor]
    trace = current_tracer().trace
    if any(isinstance(tensor, nn.Parameter) and trace.inputs.find(tensor) for tensor in changing):
        with trace.remembering_refusal():
            raise refusal(
                f"the model converts or moves the parameters of its {type(module).__name__}",
                "do that before compiling, or call the model once first",
            )
    return apply(module, convert, recurse) if changing else module


def _weights_have_changed(_original: _Function, rnn: nn.RNNBase) -> bool:
    """The original asks weak references, which do not follow the copies that `export` tries."""
    names, weights = rnn._flat_weights_names, rnn._flat_weights
    return any(getattr(rnn, name, None) is not x for name, x in zip(names, weights, strict=True))


def _convolution_backend(select: _Function, *args: Any, **options: Any) -> Any:
    """A fake convolution asks for this only to lay its result out. That of a plain filter along one
    axis is the same with every backend, so the sizes at which those take turns need no guard."""
    sizes = current_tracer().trace.fake_mode.shape_env
    weight = args[1] if len(args) > 1 else options["weight"]
    is_plain = sizes and weight.dim() == 3 and weight.is_contiguous()
    with sizes.suppress_guards() if sizes and is_plain else nullcontext():
        return select(*args, **options)


_ASSOCIATIVE = importlib.import_module("torch._higher_order_ops.associative_scan")
#: Each replacement gets the original function, then the call's arguments.
_TABLE: list[tuple[object, str, _Function]] = [
    (torch, "compile", control_flow.uncompiled),
    (torch, "is_inference_mode_enabled", tensor_queries.is_inference_mode_enabled),
    (sys.modules["torch._functorch.vmap"], "_add_batch_dim", transforms.wrapping_fake),
    (eager_transforms, "_wrap_for_grad", transforms.wrapping_fake),
    (eager_transforms, "_wrap_functional_tensor", transforms.functionalize),
    (torch.autograd.graph, "disable_saved_tensors_hooks", transforms.without_our_hooks),
    (torch.autograd.graph.saved_tensors_hooks, "__enter__", saved_tensor_hooks.enter),
    (nn.functional, "scaled_dot_product_attention", attention.within_torch),
    (_ASSOCIATIVE, "generic_associative_scan", associative.generic_scan),
    (nn.TransformerEncoder, "forward", attention.encoder),
    (torch.distributions.dirichlet._Dirichlet, "apply", special.dirichlet),
    (torch._C, "_select_conv_backend", _convolution_backend),
    (nn.Module, "_apply", _convert),
    (nn.RNNBase, "_apply", _convert),
    # The original moves the weights into one block of memory for cuDNN.
    (nn.RNNBase, "flatten_parameters", lambda *_: None),
    (nn.RNNBase, "_weights_have_changed", _weights_have_changed),
]


#: With these, what `torch.compile` has wrapped runs as it is written, and Dynamo does not complain
#: that it has compiled no frame. Older versions of PyTorch do not count frames.
_IN_DYNAMO: dict[str, _Function] = {
    "_callback_from_stance": lambda *_: None,
    "set_fullgraph_compiled_frame_count": lambda *_: 0,
}


def intercepted() -> AbstractContextManager[object]:
    dynamo = importlib.import_module("torch._dynamo.eval_frame")
    present = [(dynamo, name, new) for name, new in _IN_DYNAMO.items() if hasattr(dynamo, name)]
    return all_of(
        replaced(owner, name, while_recording(getattr(owner, name), replacement))
        for owner, name, replacement in (*_TABLE, *present)
    )
