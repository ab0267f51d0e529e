"""The dispatch mode: turns each ATen op into nodes that the compiler knows."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import OpOverload
from torch._subclasses import fake_tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from ssmc.recording.autograd.hazards import Hazards
from ssmc.recording.autograd.history import History
from ssmc.recording.autograd.sparse import is_sparse
from ssmc.recording.core import schema, unsupported
from ssmc.recording.core.host_reads import Reads
from ssmc.recording.core.inputs import Input
from ssmc.recording.core.random_draws import drawn_on_host
from ssmc.recording.core.skipping import GAP, STEP
from ssmc.recording.core.trace import Trace
from ssmc.recording.decompositions import expand, linear_algebra, rewrites
from ssmc.recording.graph import has_name, name_of, rename, restart_name, storage_of
from ssmc.recording.loops.nodes import statistics_written
from ssmc.recording.tracing import eager_errors, eager_layouts
from ssmc.recording.tracing.branches import Branches
from ssmc.recording.tracing.python_forms import NeedsPythonForm
from ssmc.support import layout
from ssmc.support.errors import KEEP_IN_EAGER, Error, Source, current_source, refusal
from ssmc.support.modes import on_real_tensors

aten = torch.ops.aten
#: These ops never read their target, so its elements may share memory.
_OVERWRITES = (aten.copy_, aten.fill_, aten.zero_)
#: These read no values.
_ABOUT_LAYOUT = (aten.is_same_size.default, aten._has_same_storage_numel.default)


class OpRecorder(TorchDispatchMode):
    def __init__(
        self,
        trace: Trace,
        reads: Reads,
        hazards: Hazards,
        history: History,
        branches: Branches,
        importable: Collection[str],
    ) -> None:
        TorchDispatchMode.__init__(self)
        #: The first line that wrote to each storage.
        self.writes: dict[StorageWeakRef, Source | None] = {}
        #: The inputs whose shape or strides were changed in place, and where.
        self.reshaped: dict[Input, Source | None] = {}
        self._trace, self._reads, self._importable = trace, reads, importable
        self._hazards, self._history, self._branches = hazards, history, branches
        self._expanding: list[OpOverload] = []
        self._function_start = 0

    def start_function(self) -> None:
        self._function_start = len(self._trace.graph.nodes)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        trace, kwargs = self._trace, kwargs or {}
        if func.namespace in ("prim", "profiler"):
            return func(*args, **kwargs)
        if func is aten.size.default:
            raise NeedsPythonForm
        if trace.paused:
            return self._on_fakes(func, args, kwargs)
        with trace.remembering_refusal(), torch._C.DisableTorchFunction():
            if "c10d" in func.namespace:
                raise refusal(
                    f"the collective {func} cannot be compiled",
                    "use all_reduce, broadcast or all_gather of torch.distributed, "
                    "or do it outside",
                )
            if func in (aten.lift_fresh.default, aten.lift_fresh_copy.default):
                return self._lifted(args[0])
            if any(map(trace.inputs.is_pending, schema.operands(args, kwargs))):
                raise refusal(
                    "the result of indexing by a mask goes straight to TorchScript or an extension",
                    "pass a clone() of it",
                )
            for tensor in schema.written_by(func, args, kwargs):
                self._note_write(func, tensor)
            args, kwargs = schema.map_operands(trace.inputs.to_fake, args, kwargs)
            if (arrays := trace.observer.findings.arrays).pairs:
                arrays.before_op(
                    schema.operands(args, kwargs), schema.written_by(func, args, kwargs)
                )
            if trace.graph.depth == 1:
                self._hazards.read_in_backward(func, schema.operands(args, kwargs))
            if eager_errors.looks_wrong(func, args, kwargs):
                eager_errors.raise_if_any(func, args, kwargs)
            if not self._expanding:
                eager_errors.require_dtypes(func, args, kwargs)
            try:
                return self._dispatch(func, args, kwargs)
            except Exception as error:
                if not (self._expanding or trace.fake_mode.shape_env or isinstance(error, Error)):
                    eager_errors.raise_if_any(func, args, kwargs)
                raise

    def _dispatch(self, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        # The operand is a Python number, which a backward may conjugate and vmap may convert.
        if (op.is_view or op is aten._to_copy.default) and not isinstance(args[0], Tensor):
            with on_real_tensors():
                value = op(*args, **kwargs).resolve_conj()
            return self._copy_of_literal(value)
        if op.is_view and not has_name(args[0]):  # Autograd replays the views of a shared base.
            return op(*args, **kwargs)
        if op.overloadpacket.__name__ in ("_use_cudnn_ctc_loss", "_use_miopen_ctc_loss"):
            return False
        if op in _ABOUT_LAYOUT:
            return op(*args, **kwargs)
        if op is aten._local_scalar_dense.default:
            return self._reads.call(Tensor.item, args[0])
        if op is aten.linalg_eig.default and args[0].numel():  # It has no closed form.
            linear_algebra.require_no_gradient(args[0])
            return tuple(map(self._copy_of_literal, self._reads.call(op, *args)))
        if op is aten.detach.default and not self._expanding and self._is_factory_result(args[0]):
            alias = op(*args)
            rename(alias, name_of(args[0]))
            return alias
        if self._has_only_empty_operands(op, args, kwargs):
            device = kwargs.get("device") or schema.operands(args, kwargs)[0].device
            return pytree.tree_map_only(
                Tensor, partial(self._copy_of_literal, device=device), _on_empties(op, args, kwargs)
            )
        if expand.is_composite(op):
            with self:
                return op._op_dk(expand.COMPOSITE, *args, **kwargs)
        if torch.Tag.nondeterministic_seeded in op.tags:
            with self:
                drawn = drawn_on_host(self._trace, self._reads, op, args, kwargs)
            if drawn is not NotImplemented:
                return drawn
        if op not in self._expanding:
            others = () if self._is_importable(str(op)) else expand.rewrites_of(op)
            for rewrite in (*rewrites.own(op, self._history), *others):
                if (result := self._expand(op, rewrite, args, kwargs)) is not NotImplemented:
                    return result
        return self._record(op, args, kwargs)

    def _is_factory_result(self, tensor: Tensor) -> bool:
        """Factories such as torch.zeros detach their result before the model can see it."""
        own = self._trace.graph.nodes[self._function_start :]
        return bool(own) and own[-1]["results"] == [name_of(tensor)] and not tensor.requires_grad

    def _has_only_empty_operands(
        self, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> bool:
        """Whether all operands are empty, so that the result is a constant, like sum([])."""
        operands = schema.operands(args, kwargs)
        return (
            bool(operands)
            and not any(operand.numel() for operand in operands)
            and not any(returned.alias_info for returned in op._schema.returns)
            and not op.__name__.startswith("new_")
        )

    def literal(self, value: Tensor) -> Tensor:
        """Adds a real tensor as a constant, and returns a copy that the model may write to."""
        return self._trace.inputs.add_constant(value).clone()

    def _lifted(self, literal: Tensor) -> Tensor:
        copy = self._copy_of_literal(literal)
        is_real = not isinstance(literal, fake_tensor.FakeTensor)
        if is_real and not literal.untyped_storage().resizable():  # A NumPy array owns it.
            with on_real_tensors():
                self._trace.observer.findings.arrays.add(literal.numpy(), copy)
        return copy

    def _copy_of_literal(self, value: Tensor, device: torch.device | None = None) -> Tensor:
        """The copy lets the model write to its literal."""
        if not isinstance(value, fake_tensor.FakeTensor):
            value = self._trace.inputs.add_constant(value, device)
        copy: Tensor = self._record(aten.clone.default, (value,), {})
        return copy

    def _is_importable(self, op: str) -> bool:
        return expand.base_name(op) in self._importable

    def _note_write(self, op: OpOverload, tensor: Tensor) -> None:
        if op.overloadpacket is aten.set_:
            raise refusal("set_() cannot be compiled", "assign to .data instead")
        if not isinstance(tensor, fake_tensor.FakeTensor):
            raise refusal(
                f"{op} writes to a tensor from TorchScript or an extension",
                "call the plain Python form of that code",
            )
        if torch.Tag.inplace_view in op.tags:
            if entry := self._trace.inputs.find(tensor):
                if tensor.is_leaf and tensor.requires_grad:
                    raise refusal(
                        f"{op} changes the shape or strides of '{entry.name}', which is a leaf",
                        "use the op without its trailing underscore",
                    )
                self.reshaped.setdefault(entry, current_source())
            if self._branches.on_write:
                self._branches.on_write(tensor)
            restart_name(tensor)
        elif not self._expanding:
            if op.overloadpacket not in _OVERWRITES and layout.overlaps_itself(tensor):
                raise refusal(
                    f"{op} updates elements that share memory, which PyTorch leaves undefined",
                    "clone() the view first, or write to one window at a time",
                )
            self._note_changed(tensor)
            self._hazards.written(tensor)
            with self:
                self._branches.before_write(tensor)

    def _note_changed(self, tensor: Tensor) -> None:
        self.writes.setdefault(storage_of(tensor), current_source())
        if self._trace.inputs.sharing_memory_with(tensor):
            self._trace.written_inputs.append(storage_of(tensor))

    def _on_fakes(self, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Many ops take symbolic sizes only in their Python forms. Those are not used above this
        mode, where they would expand an op otherwise than eager does."""
        with enable_python_dispatcher() if self._trace.fake_mode.shape_env else nullcontext():
            return op(*args, **kwargs)

    def _run(self, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        name = op.overloadpacket.__name__
        try:
            result = self._on_fakes(op, args, kwargs)
        except fake_tensor.DynamicOutputShapeException:
            raise refusal(
                f"the shape of {name}'s result depends on tensor values",
                f"keep the shape, as torch.where(valid, values, 0) does, or {KEEP_IN_EAGER}",
            ) from None
        except fake_tensor.DataDependentOutputException:
            raise unsupported.memory_access(name) from None
        except fake_tensor.UnsupportedOperatorException:
            eager_errors.raise_if_any(op, args, kwargs)  # Fakes turn some of those into this.
            raise refusal(
                f"{op} cannot be recorded, because only running it tells its result's shape",
                f"{KEEP_IN_EAGER}, or register an adapter",
            ) from None
        except RuntimeError as error:
            if "device" not in str(error).lower():
                raise
            unsupported.require_one_device(name, schema.operands(args, kwargs))
            raise
        if op is aten.convolution.default:  # PyTorch 2.11 does not check its fake operands.
            unsupported.require_one_device(name, schema.operands(args, kwargs))
        if any(not isinstance(leaf, Tensor | None) for leaf in pytree.tree_leaves(result)):
            raise unsupported.memory_access(name)
        return eager_layouts.as_in_eager(op, args, result)

    def _record(self, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if self._trace.gate is not None:
            self._before_statistics(op, schema.by_name(op, args, kwargs))
        result = self._run(op, args, kwargs)
        if op is aten._efficientzerotensor.default:  # Forward mode's missing tangent.
            op = aten.zeros.default
        self._reads.evaluator.log(str(op), op, args, kwargs)
        node = self._trace.note(str(op), named := schema.by_name(op, args, kwargs), result)
        for statistic in (named[key] for key in statistics_written(node)):
            if statistic is not None:  # Autograd does not see this write, so it is no hazard.
                self._note_changed(statistic)
        if is_sparse(node):
            self._history.note_lookup(node, args[0], result)
        return result

    def _before_statistics(self, op: OpOverload, named: Mapping[str, Any]) -> None:
        """A branch has to take back a batch norm's writes too."""
        for key in statistics_written({"op": str(op), "args": named}):
            if named[key] is not None:
                with self:
                    self._branches.before_write(named[key])

    def _expected_result(
        self, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        """The fresh tensors that `op` gives, if their layout is known without running it."""
        if (
            op.namespace == "prims"
            or not op._schema.returns
            or any(returned.alias_info for returned in op._schema.returns)
        ):
            return None
        if rewrites.gives_its_own_layout(op):
            return None
        return self._run(op, args, kwargs)

    def _expand(
        self,
        op: OpOverload,
        rewrite: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        """Records `rewrite` in place of `op`, or returns NotImplemented if that does not help."""
        operands, graph = schema.operands(args, kwargs), self._trace.graph
        names, start = list(map(name_of, operands)), len(graph.nodes)
        expected = self._expected_result(op, args, kwargs)
        self._expanding.append(op)
        try:
            with self:
                result = rewrite(*args, **kwargs)
                if result is not NotImplemented:
                    result = expand.conformed(result, expected, operands)
        finally:
            self._expanding.pop()
        if result is not NotImplemented and all(
            self._is_importable(node["op"]) or node["op"] in (GAP, STEP)
            for node in graph.nodes[start:]
        ):
            return result
        # The importer's error should name the op that the user wrote, not a part of it.
        del graph.nodes[start:]
        for operand, name in zip(operands, names, strict=True):
            rename(operand, name)
        return NotImplemented


def _on_empties(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    with on_real_tensors():
        args, kwargs = schema.map_operands(
            lambda t: torch.empty(t.shape, dtype=t.dtype), args, kwargs
        )
        return op(*args, **{key: value for key, value in kwargs.items() if key != "device"})
