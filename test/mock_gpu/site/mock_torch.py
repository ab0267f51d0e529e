"""Gives each of PyTorch's CUDA ops its CPU kernel, run on the mock device's memory.

All else is PyTorch's own CUDA code: tensors, allocator, streams, autocast and autograd's thread.
"""

import warnings
from contextlib import contextmanager
from functools import partial

import mock_cells
import mock_graphs
import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

aten = torch.ops.aten
CPU = torch.device("cpu")
#: These start no kernel, so PyTorch's own serve.
KEPT = {
    *("empty", "empty_strided", "resize_", "set_", "_efficientzerotensor", "_local_scalar_dense"),
    *("record_stream", "is_set_to", "is_pinned"),
}
#: On a GPU, too, these take some CPU tensors that are not scalars.
MIXED = {"index", "_index_put_impl_", "_ctc_loss", "_ctc_loss_backward"}
#: These have one kernel for all devices, which picks a library.
BY_BACKEND = {"convolution", "convolution_backward"}

_library = torch.library.Library("aten", "IMPL")


@contextmanager
def _plainly():
    with torch._C.DisableTorchFunction(), _disable_current_modes(), torch._C._DisableAutocast():
        yield


def _on_host(tensor):
    """A CPU tensor at the same address, which does not keep the memory alive."""
    storage = tensor.untyped_storage()
    if not tensor.numel():
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=CPU)
    memory = torch._C._construct_storage_from_data_pointer(
        storage.data_ptr(), CPU, storage.nbytes()
    )
    alias = torch.empty(0, dtype=tensor.dtype, device=CPU)
    alias.set_(memory, tensor.storage_offset(), tensor.shape, tensor.stride())
    torch._C._set_conj(alias, tensor.is_conj())
    torch._C._set_neg(alias, tensor.is_neg())
    return alias


def _next_draws(generator):
    """A CPU generator that follows from a CUDA one's state, which it advances."""
    offset = generator.get_offset()
    generator.set_offset(offset + 4)
    return torch.Generator(CPU).manual_seed(hash((generator.initial_seed(), offset)))


def _call(op, args, kwargs):
    """The dispatcher unwraps a number that was passed as a tensor, and no overload takes both."""
    unwrapped = any(
        isinstance(value, int | float | complex) and formal.type == torch._C.TensorType.get()
        for formal, value in zip(op._schema.arguments, args, strict=False)
    )
    if op in (aten._softmax.default, aten._log_softmax.default) and args[2]:
        args = (args[0].float(), args[1], False)  # The CPU does not widen on the way.
    if op in (aten._softmax_backward_data.default, aten._log_softmax_backward_data.default):
        return op(*args[:3], args[0].dtype).to(args[3])
    return (op.overloadpacket if unwrapped else op)(*args, **kwargs)


def _run(op, kernel, *args, **kwargs):
    with _plainly():
        originals = {}

        def lower(leaf):
            if isinstance(leaf, torch.Tensor) and leaf.is_cuda:
                alias = _on_host(leaf)
                originals[id(alias)] = leaf
                return alias
            if isinstance(leaf, torch.Tensor) and leaf.dim() and op._opname not in MIXED:
                raise RuntimeError(f"Expected all tensors to be on the same device, in {op}")
            if isinstance(leaf, torch.Generator):
                return _next_draws(leaf)
            return CPU if isinstance(leaf, torch.device) else leaf

        lowered = pytree.tree_map(lower, (args, kwargs))
        if torch.Tag.dynamic_output_shape in op.tags and op._opname != "index":
            torch.cuda.current_stream().synchronize()
        results = kernel(*lowered)
        targets = []

        def lift(result):
            tensor = originals.get(id(result))
            if tensor is None:
                tensor = torch.empty_like(result, device="cuda")
            elif tensor.shape != result.shape:  # An `out` that was empty.
                tensor.resize_(result.shape)
            targets.append(_on_host(tensor))
            if targets[-1].data_ptr() != result.data_ptr():
                targets[-1].copy_(result)
            return tensor

        lifted = pytree.tree_map_only(torch.Tensor, lift, results)
        mock_graphs.note(partial(_repeat, kernel, lowered, targets))
        return lifted


def _repeat(kernel, lowered, targets):
    with _plainly():
        results = [r for r in pytree.tree_leaves(kernel(*lowered)) if isinstance(r, torch.Tensor)]
        for target, result in zip(targets, results, strict=True):
            target.copy_(result)


def _copy(target, source, non_blocking=False):
    if not isinstance(source, torch.Tensor) or target.is_cuda == source.is_cuda:
        _run(aten.copy_.default, partial(_call, aten.copy_.default), target, source)
    else:  # PyTorch's own copy, which calls cudaMemcpyAsync and waits unless told not to.
        key = torch._C.DispatchKey.CompositeExplicitAutograd
        aten.copy_.default._op_dk(key, target, source, non_blocking)
        with _plainly():
            ends = [_on_host(t) if t.is_cuda else t for t in (target, source)]
        mock_graphs.note(partial(torch.Tensor.copy_, *ends))
    return target


def _replace(op, kernel):
    _library.impl(op, partial(_run, op, kernel), "CUDA")


def fit(_):
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    runs_on = torch._C._dispatch_has_computed_kernel_for_dispatch_key
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That kernels are replaced.
        for full_name in torch._C._dispatch_get_all_op_names():
            name, _, overload = full_name.removeprefix("aten::").partition(".")
            if not full_name.startswith("aten::") or name in KEPT:
                continue
            own = has_kernel(full_name, "CUDA") and runs_on(full_name, "CPU")
            if own or (name in BY_BACKEND and not overload):
                op = getattr(getattr(aten, name), overload or "default")
                if not op.is_view:
                    _replace(op, partial(_call, op))
        for op, formula in mock_cells.FORMULAS.items():
            _replace(op, lambda args, kwargs, formula=formula: formula(*args, **kwargs))
        _library.impl(aten.copy_.default, _copy, "CUDA")
    mock_graphs.fit(torch.cuda.CUDAGraph)
    # Eager would call these libraries directly.
    torch._C._set_cudnn_enabled(False)
    for kind in ("flash", "mem_efficient", "cudnn"):
        getattr(torch.backends.cuda, f"enable_{kind}_sdp")(False)
