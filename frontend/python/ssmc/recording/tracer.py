"""The two modes that watch a model run.

The dispatch mode sees every ATen op, below autograd and autocast. The function mode sits above
them: it swaps real tensors for fakes before autograd can touch them, and sees what never reaches
the dispatcher, such as `.data` and `tolist()`.
"""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch._subclasses import fake_tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from ssmc.errors import Error, Source, current_source, refusal
from ssmc.recording import expand, unsupported
from ssmc.recording.graph import Graph, name_of, rename, storage_of
from ssmc.recording.inputs import Candidate, Input, Inputs

aten = torch.ops.aten
_DATA = vars(torch._C.TensorBase)["data"]
_RECORDING = ContextVar("recording", default=False)
_HOST_READS = (aten._local_scalar_dense.default, aten.equal.default, aten.allclose.default)


def is_recording() -> bool:
    return _RECORDING.get()


def _tensors(tree: object) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, Tensor)]


def _by_name(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {
        formal.name: args[i] if i < len(args) else kwargs.get(formal.name, _default(formal))
        for i, formal in enumerate(op._schema.arguments)
    }


def _default(formal: torch._C.Argument) -> object:
    """A schema gives these defaults as bare numbers."""
    default, kind = formal.default_value, str(formal.real_type)
    if default is not None and "MemoryFormat" in kind:
        return (torch.contiguous_format, torch.preserve_format)[default]
    if default is not None and "ScalarType" in kind:
        return {4: torch.int64, 6: torch.float32}[default]
    if default is not None and "Layout" in kind:
        return torch.strided
    return default


class Tracer:
    def __init__(
        self,
        known: Sequence[Candidate],
        module_paths: Mapping[int, str],
        listed: Collection[str] | None,
        pretence: torch.device | None,
    ) -> None:
        self.graph = Graph()
        self._fake_mode = fake_tensor.FakeTensorMode(allow_fallback_kernels=False)
        self.inputs = Inputs(self.graph, self._fake_mode, known, pretence)
        #: The first line that wrote to each storage.
        self.writes: dict[StorageWeakRef, Source | None] = {}
        #: The inputs that the model addressed by their position in their storage, and where.
        self.addressed: dict[str, Source | None] = {}
        #: The inputs whose `.data` was assigned.
        self.rebound: list[Input] = []
        self._module_paths = module_paths
        self._listed = listed
        self._expanding: list[OpOverload] = []
        self._function_start = 0
        self._paused = False
        self._refusal: Error | None = None
        self._dispatch_mode = _DispatchMode(self)

    @contextmanager
    def watching(self) -> Iterator[None]:
        with self._fake_mode, self._dispatch_mode, _FunctionMode(self):
            token = _RECORDING.set(True)
            try:
                yield
            finally:
                _RECORDING.reset(token)
                # A model that caught the refusal has taken a path that it never takes in eager.
                if self._refusal:
                    raise self._refusal from None

    @contextmanager
    def _remembering_refusal(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            self._refusal = self._refusal or error
            raise

    @contextmanager
    def _unrecorded(self) -> Iterator[None]:
        self._paused = True
        try:
            yield
        finally:
            self._paused = False

    def _current_module(self) -> str:
        frame: FrameType | None = sys._getframe()
        while frame:
            if frame.f_code.co_varnames[:1] == ("self",):
                path = self._module_paths.get(id(frame.f_locals.get("self")))
                if path is not None:
                    return path
            frame = frame.f_back
        return ""

    def on_function(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with self._remembering_refusal():
            args, kwargs = pytree.tree_map_only(Tensor, self.inputs.to_fake, (args, kwargs))
            self._check_outside_custom_function()
            unsupported.check_function(function, args, kwargs)
            if function == _DATA.__get__:
                return self.read_data(args[0], current_source())
            if function == _DATA.__set__:
                if (entry := self.inputs.find(args[0])) and entry not in self.rebound:
                    self.rebound.append(entry)
                return self.set_data(args[0], args[1], current_source())
            if getattr(function, "__name__", "").startswith("as_strided"):
                self._note_addressing(*args, **kwargs)
            self._function_start = len(self.graph.nodes)
            try:
                result = function(*args, **kwargs)
            except RuntimeError as error:
                # Some functions, such as torch.tensor on a list of tensors, read memory directly.
                if "data is not allocated" in str(error):
                    raise unsupported.host_read(f"{function.__name__}()") from None
                raise
            # An op that returns its operand returns the model's own object, as it does in eager.
            return self.inputs.to_real(result) if isinstance(result, Tensor) else result

    @staticmethod
    def _check_outside_custom_function() -> None:
        # No mode sees Function.apply, but it turns forward-mode AD off around its forward.
        if not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled():
            raise unsupported.custom_function()

    def _note_addressing(self, *args: Any, **kwargs: Any) -> None:
        if isinstance(args[-1] if args else None, int) or kwargs.get("storage_offset") is not None:
            for entry in self.inputs.sharing_memory_with(_tensors((args, kwargs))[0]):
                self.addressed.setdefault(entry.name, current_source())

    def read_data(self, tensor: Tensor, source: Source | None) -> Tensor:
        with self._unrecorded():
            alias = tensor.data
        self.graph.add_node("ssmc.data", {"self": tensor}, alias, self._current_module(), source)
        return alias

    def set_data(self, tensor: Tensor, value: Tensor, source: Source | None) -> None:
        with self._unrecorded():
            tensor.data = value
        args = {"self": tensor, "value": value}
        self.graph.add_node("ssmc.set_data", args, tensor, self._current_module(), source)

    def on_op(self, op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._paused or op.namespace in ("prim", "profiler"):
            return op(*args, **kwargs)
        with self._remembering_refusal(), torch._C.DisableTorchFunction():
            self._check_outside_custom_function()
            if op in _HOST_READS:
                raise unsupported.host_read("this line")
            if op in (aten.lift_fresh.default, aten.lift_fresh_copy.default):
                # The copy lets the model write to its literal.
                return self._record(aten.clone.default, (self._literal(args[0]),), {})
            self._note_writes(op, args, kwargs)
            args, kwargs = pytree.tree_map_only(Tensor, self.inputs.to_fake, (args, kwargs))
            if op is aten.detach.default and self._is_factory_result(args[0]):
                alias = op(*args)
                rename(alias, name_of(args[0]))
                return alias
            if expand.is_composite(op):
                with self._dispatch_mode:
                    return op._op_dk(expand.COMPOSITE, *args, **kwargs)
            if not self._is_listed(str(op)) and op not in self._expanding:
                rewrite = expand.decomposition(op)
                result = self._expand(op, rewrite, args, kwargs) if rewrite else NotImplemented
                if result is not NotImplemented:
                    return result
            return self._record(op, args, kwargs)

    def _is_factory_result(self, tensor: Tensor) -> bool:
        """Factories such as torch.zeros detach their result before the model can see it."""
        own = self.graph.nodes[self._function_start :]
        return bool(own) and own[-1]["results"] == [name_of(tensor)] and not tensor.requires_grad

    def _literal(self, tensor: Tensor) -> Tensor:
        is_fake = isinstance(tensor, fake_tensor.FakeTensor)
        return tensor if is_fake else self.inputs.add_constant(tensor)

    def _is_listed(self, op: str) -> bool:
        return self._listed is None or expand.base_name(op) in self._listed

    def _note_writes(self, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if not op._schema.is_mutable:
            return
        named = _by_name(op, args, kwargs)
        for formal in op._schema.arguments:
            if formal.alias_info and formal.alias_info.is_write:
                for tensor in _tensors(named[formal.name]):
                    self._note_write(op, tensor)

    def _note_write(self, op: OpOverload, tensor: Tensor) -> None:
        if not isinstance(tensor, fake_tensor.FakeTensor):
            raise refusal(
                f"{op} writes to a tensor from TorchScript or an extension",
                "call the plain Python form of that code",
            )
        if torch.Tag.inplace_view not in op.tags:
            self.writes.setdefault(storage_of(tensor), current_source())
        elif entry := self.inputs.find(tensor):
            raise refusal(
                f"{op} changes the shape or strides of '{entry.name}' itself",
                "use the op without its trailing underscore",
            )

    def _run(self, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        name = op.overloadpacket.__name__
        try:
            result = op(*args, **kwargs)
        except fake_tensor.DynamicOutputShapeException:
            raise unsupported.value_dependent_shape(name) from None
        except fake_tensor.DataDependentOutputException:
            raise unsupported.host_read(name) from None
        except fake_tensor.UnsupportedOperatorException:
            _refuse_op(op)
        if any(not isinstance(leaf, Tensor | None) for leaf in pytree.tree_leaves(result)):
            raise unsupported.host_read(name)
        return result

    def _record(self, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        result = self._run(op, args, kwargs)
        named = _by_name(op, args, kwargs)
        self.graph.add_node(str(op), named, result, self._current_module(), current_source())
        return result

    def _expand(
        self,
        op: OpOverload,
        rewrite: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        """Records `rewrite` in place of `op`, or returns NotImplemented if that does not help."""
        operands = _tensors((args, kwargs))
        names, start = list(map(name_of, operands)), len(self.graph.nodes)
        aliases = any(returned.alias_info for returned in op._schema.returns)
        expected = None if aliases or op.namespace == "prims" else self._run(op, args, kwargs)
        taken = set(map(storage_of, operands))

        def conform(value: Any, wanted: Any) -> Any:
            """Later views and writes rely on the strides, and the fresh memory, that `op` gives."""
            if not isinstance(value, Tensor) or not isinstance(wanted, Tensor):
                return value
            if value.shape != wanted.shape:  # Only for PyTorch's own backward, as in attention.
                return value
            alike = (value.stride(), value.dtype) == (wanted.stride(), wanted.dtype)
            fresh = storage_of(value) not in taken
            taken.add(storage_of(value))
            return value if alike and fresh else expand.laid_out_as(value, wanted)

        self._expanding.append(op)
        try:
            with self._dispatch_mode:
                result = rewrite(*args, **kwargs)
                if isinstance(result, tuple | list) and expected is not None:
                    result = tuple(map(conform, result, expected))
                else:
                    result = conform(result, expected)
        finally:
            self._expanding.pop()
        if result is not NotImplemented and all(
            self._is_listed(node["op"]) for node in self.graph.nodes[start:]
        ):
            return result
        # The importer's error should name the op that the user wrote, not a part of it.
        del self.graph.nodes[start:]
        for operand, name in zip(operands, names, strict=True):
            rename(operand, name)
        return NotImplemented


def _refuse_op(op: OpOverload) -> NoReturn:
    raise refusal(
        f"{op} cannot be recorded, because only running it tells its result's shape",
        "run this op outside the compiled model",
    ) from None


class _FunctionMode(TorchFunctionMode):
    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._tracer.on_function(func, args, kwargs or {})


class _DispatchMode(TorchDispatchMode):
    def __init__(self, tracer: Tracer) -> None:
        TorchDispatchMode.__init__(self)
        self._tracer = tracer

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._tracer.on_op(func, args, kwargs or {})
