"""Ops made with `torch.library.custom_op`, recorded through their Python bodies."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch._library import utils
from torch._library.autograd import supports_tensorlist
from torch._library.custom_ops import OPDEFS, CustomOpDef
from torch._ops import OpOverload, OpOverloadPacket
from torch.amp.autocast_mode import _cast

from ssmc.recording.core import schema
from ssmc.recording.core.current import current_tracer
from ssmc.recording.graph import GUARD
from ssmc.support.errors import refusal


def definition_of(function: object) -> CustomOpDef | None:
    if not isinstance(function, OpOverload | OpOverloadPacket):
        return None
    name = function.name() if isinstance(function, OpOverload) else function._qualified_op_name
    return None if name.startswith("prims::") else OPDEFS.get(name)  # expand.py handles prims.


def record(definition: Any, *args: Any, **kwargs: Any) -> Any:
    op, tracer = definition._opoverload, current_tracer()
    named = schema.by_name(op, args, kwargs)
    args = tuple(named[formal.name] for formal in op._schema.arguments if not formal.kwarg_only)
    kwargs = {f.name: named[f.name] for f in op._schema.arguments if f.kwarg_only}
    operands = schema.operands(args, kwargs)
    devices = [tensor.device.type for tensor in operands] or [named.get("device") or "cpu"]
    device = "cuda" if "cuda" in devices else torch.device(devices[0]).type
    kernel = definition._backend_fns.get(device) or definition._backend_fns.get(None)
    if kernel is None:
        raise NotImplementedError(f"{op.name()} has no kernel for {device}")
    dtype = definition._autocast_dtype.get(device) if torch.is_autocast_enabled(device) else None

    def body(*values: Any) -> Any:
        with torch.autocast(device, enabled=False) if dtype else nullcontext():
            return kernel(*values, **kwargs)

    args = _cast(args, device, dtype) if dtype else args
    needs_gradient = torch.is_grad_enabled() and any(t.requires_grad for t in operands)
    nodes = tracer.trace.graph.nodes
    start = len(nodes)
    with tracer:
        if not needs_gradient:
            with torch.no_grad():
                return body(*args)
        if definition._backward_fn:
            return _function_for(definition, body, kwargs).apply(*args)
        result = body(*args)
    if any(node["op"] == GUARD for node in nodes[start:]):
        raise refusal(
            f"{op.name()} computes on the host and has no backward, but is given a tensor that "
            "requires a gradient",
            "give it one with register_autograd, or detach its operands",
        )
    return result


def _function_for(definition: Any, body: Any, kwargs: dict[str, Any]) -> Any:
    signature = definition._opoverload._schema

    def forward(ctx: Any, *args: Any) -> Any:
        result = body(*args)
        if definition._setup_context_fn:
            keywords = {"keyword_only_inputs": kwargs} if kwargs else {}
            definition._setup_context_fn(ctx=ctx, inputs=args, output=result, **keywords)
        return result

    def backward(ctx: Any, *cotangents: Tensor) -> Any:
        return definition._backward_fn(ctx, *cotangents)

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function = type(definition._name, (torch.autograd.Function,), methods)
    formals = (*signature.arguments, *signature.returns)
    has_lists = any(utils.is_tensorlist_like_type(formal.type) for formal in formals)
    return supports_tensorlist(function) if has_lists else function
