"""The two modes that watch a model run.

The dispatch mode (ops.py) sees every ATen op, below autograd and autocast. The function mode sits
above them: it swaps real tensors for fakes before autograd can touch them, and sees what never
reaches the dispatcher, such as `.data` and `tolist()`.
"""

import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch._ops import HigherOrderOperator
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from ssmc.recording.autograd.checkpoints import Checkpoints, Recompiler
from ssmc.recording.autograd.hazards import Hazards
from ssmc.recording.autograd.history import History
from ssmc.recording.autograd.hooks import Hooks
from ssmc.recording.core import schema, unsupported
from ssmc.recording.core.host_reads import HOST_READS, Reads
from ssmc.recording.core.inputs import Input
from ssmc.recording.core.trace import Trace
from ssmc.recording.decompositions import attention, losses, nodes, recurrent, sized_forms
from ssmc.recording.draws.ancestry import Ancestry
from ssmc.recording.draws.attempts import Lessons
from ssmc.recording.draws.drawn import Drawn
from ssmc.recording.draws.program import Earlier, Method, leaves
from ssmc.recording.draws.steps import HostSteps
from ssmc.recording.loops import gaps
from ssmc.recording.observing.frames import untraced
from ssmc.recording.observing.scope import stays_in_torch
from ssmc.recording.tracing import (
    control_flow,
    custom_ops,
    eager_errors,
    interceptions,
    python_forms,
    transforms,
)
from ssmc.recording.tracing.branches import Branches
from ssmc.recording.tracing.custom_functions import CustomFunctions
from ssmc.recording.tracing.numbers_as_sizes import NumbersAsSizes
from ssmc.recording.tracing.ops import OpRecorder
from ssmc.recording.tracing.scalars import Scalars
from ssmc.recording.tracing.selections import Selections
from ssmc.recording.tracing.size_indexing import indexed
from ssmc.recording.tracing.tensor_queries import TensorQueries
from ssmc.state.places import replaced
from ssmc.support import levels
from ssmc.support.errors import Error, Source, current_source
from ssmc.support.recording_flag import TRACER

#: Puts the adapters in place while its context lasts.
Adapted = Callable[[], AbstractContextManager[None]]

_DATA = vars(torch._C.TensorBase)["data"]
_REQUIRES_GRAD = vars(torch._C.TensorBase)["requires_grad"]
_VERSION = vars(torch._C.TensorBase)["_version"]
_LITERALS = (torch.tensor, torch.as_tensor, Tensor.new_tensor)
_SUBSCRIPTS = (Tensor.__getitem__, Tensor.__setitem__)
_COIN_READS = (Tensor.item, Tensor.__bool__, Tensor.__int__, Tensor.__index__)
_SPLITS = (torch.tensor_split, Tensor.tensor_split)
#: Functions that are written in plain ops instead, and so can be transformed.
_PLAIN_FORMS: dict[object, Callable[..., Any]] = (
    attention.FORMS | recurrent.FORMS | sized_forms.FORMS
)
#: These replace handlers when an operand is a wrapper of `torch.func`. Others run unchanged.
_FOR_WRAPPERS: dict[object, Callable[..., Any]] = {
    torch.autograd.grad: transforms.grad,
    nodes.add_node: nodes.record_wrapped,
}


@contextmanager
def _recording_switches() -> Iterator[None]:
    """Turns off inference mode and autocast's weight cache, which would both hide ops."""
    grad, cache = torch.is_grad_enabled(), torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        with torch.inference_mode(False), torch.set_grad_enabled(grad):
            yield
    finally:
        torch.set_autocast_cache_enabled(cache)


class Tracer(TorchFunctionMode):
    def __init__(
        self,
        trace: Trace,
        importable: Collection[str],
        adapted: Adapted,
        known_reads: Sequence[Tensor],
        recompiler: Recompiler | None,
        lessons: Lessons,
    ) -> None:
        """`known_reads` holds the values of the first host reads, from a compiled run."""
        super().__init__()
        self.trace, self._adapted = trace, adapted
        self.reads = Reads(trace, known_reads)
        self.host_steps = HostSteps(trace, self.reads, lessons)
        self.ancestry = Ancestry(trace, self.reads, self.host_steps)
        self.checkpoints = Checkpoints(trace, recompiler)
        self.hazards = Hazards(trace, self.checkpoints.note_save)
        self.history = History(trace)
        self.hooks = Hooks(trace, self.history)
        self.branches = Branches(trace, self.reads, self.hazards)
        self.selections = Selections(trace, self.watching)
        self.ops = OpRecorder(
            trace, self.reads, self.hazards, self.history, self.branches, importable
        )
        self.queries = TensorQueries(trace)
        self._scalars = Scalars(trace)
        #: The recorder sets this while some Python numbers are symbols.
        self.numbers_as_sizes: NumbersAsSizes | None = None
        #: The inputs that the model addressed by their position in their storage, and where.
        self.addressed: dict[str, Source | None] = {}
        #: The inputs whose `.data` was assigned.
        self.rebound: list[Input] = []
        #: The transforms around the call, which are not being recorded.
        self.around: transforms.OuterTransforms | None = None
        self.functions = CustomFunctions(trace, self.history, self.hazards, self.ops)
        self._handlers: dict[object, Callable[..., Any]] = {
            _DATA.__get__: self.read_data,
            _DATA.__set__: self._assign_data,
            _REQUIRES_GRAD.__set__: self.history.require_grad,
            **self.queries.handlers(),
            _VERSION.__get__: self._read_version,
            Tensor.__format__: self._format,
            Tensor.__getitem__: self.selections.index,
            torch.masked_select: self.selections.masked_select,
            Tensor.masked_select: self.selections.masked_select,
            # The compiled model has memory of its own, and one stream.
            Tensor.pin_memory: lambda tensor, *_, **__: tensor.clone(),
            Tensor.record_stream: lambda *_, **__: None,
            Tensor.requires_grad_: self.history.require_grad,
            Tensor.detach_: self.history.detach,
            torch.detach_: self.history.detach,
            torch.autograd.grad: self.history.grad,
            **self.hooks.handlers(),
            torch.equal: self._equal,
            Tensor.equal: self._equal,
            torch.nn.functional.one_hot: self._checked_one_hot,
            torch.nn.functional.ctc_loss: losses.ctc_with_tensor_lengths,
            nodes.add_node: partial(nodes.record, trace, self.reads),
        }

    @staticmethod
    def current() -> "Tracer":
        """For code that runs only while a model is recorded, as adapters do."""
        return cast(Tracer, TRACER.get())

    @contextmanager
    def watching(self) -> Iterator[None]:
        # These replace the caller's saved-tensor hooks, which expect real tensors. The reference is
        # weak, since autograd's nodes keep the hooks where the garbage collector cannot see them.
        hazards = weakref.proxy(self.hazards)
        hooks = torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: hazards.saved(tensor), lambda _: torch.empty(0)
        )
        with (
            _recording_switches(),
            self._adapted(),
            interceptions.intercepted(),
            self.functions.intercepted(),
            self.hooks.intercepted(),
            self._scalars.intercepted(),
            hooks,
        ):
            token = TRACER.set(self)
            try:
                with self.trace.fake_mode, self.ops, self:
                    yield
            finally:
                TRACER.reset(token)
                # A model that caught the refusal has taken a path that it never takes in eager.
                if self.trace.refusal:
                    raise self.trace.refusal from None

    def showing_paths(self) -> AbstractContextManager[None]:
        """Makes `requires_grad` give the fake's own value, rather than imitate the caller's jvp."""
        return replaced(self, "around", None)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        observer = self.trace.observer
        func = observer.really_called(func)
        with untraced():
            is_patched = observer.guard_torch_call(func)
        is_inert = not is_patched and stays_in_torch(func, args, kwargs or {})
        with untraced() if is_inert else nullcontext():
            return self._function(func, args, kwargs)

    def _function(self, func: Any, args: Any, kwargs: Any) -> Any:
        inputs = self.trace.inputs
        with self.trace.remembering_refusal():
            if not kwargs and (total := self.selections.reduced(func, args)) is not None:
                return total
            if self.trace.skipped and gaps.is_join_over_gap(func, args):
                return gaps.join(func, *args, **kwargs or {})
            if func is torch._C._nn.scaled_dot_product_attention:
                args, kwargs = (), attention.without_causal_bias(args, kwargs or {})
            if func is torch.nn.functional.ctc_loss:
                with self:
                    args, kwargs = self.selections.with_padded_targets(args, kwargs or {})
            args, kwargs = pytree.tree_map_only(
                Tensor, self.operand, (args, kwargs or {}), _is_size
            )
            unsupported.check_function(func)
            # A batched tensor has no single value, and vmap raises its own error for that.
            if func in HOST_READS and not levels.is_wrapped(x := levels.readable(args[0])):
                with temporarily_clear_interpreter_stack():
                    return self._read(func, x, *args[1:], **kwargs)
            if getattr(func, "__name__", "").startswith("as_strided"):
                self._note_addressing(*args, **kwargs)
            self.ops.start_function()
            try:
                result = self._call(func, args, kwargs)
            except RuntimeError as error:
                # Some functions, such as torch.tensor on a list of tensors, read memory directly.
                if "data is not allocated" not in str(error):
                    raise
                if func in _LITERALS:
                    result = self.ops.literal(self.reads.call(func, *args, **kwargs))
                elif func in _SPLITS and len(args) > 1:
                    result = func(
                        args[0], self.reads.call(Tensor.tolist, args[1]), *args[2:], **kwargs
                    )
                else:
                    raise unsupported.memory_access(f"{func.__name__}()") from None
            # An op that returns its operand returns the model's own object, as it does in eager.
            return inputs.to_real(result) if isinstance(result, Tensor) else result

    def _read(self, func: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        """The host draws a coin itself, so that needs no guard in compiled code."""
        if func in _COIN_READS and (coin := self.ancestry.coin(tensor)) is not None:
            steps = self.host_steps
            drawn = steps.stand_in(steps.call(Method(func.__name__), Earlier(coin)))
            return drawn if func is Tensor.item else steps.value_of(drawn)
        return self.reads.call(func, tensor, *args, **kwargs)

    def _equal(self, input: Tensor, other: Tensor) -> Any:
        is_small = self.trace.has_drawn and input.numel() == 1 and input.shape == other.shape
        if is_small and (coin := self.ancestry.coin(input == other)) is not None:
            return self.host_steps.stand_in(self.host_steps.call(bool, Earlier(coin)))
        return torch.equal(input, other)

    def operand(self, tensor: Tensor) -> Tensor:
        """Returns the fake that an op gets in place of one of the model's tensors."""
        if levels.is_wrapped(tensor):
            levels.fake_within(tensor)
            return tensor
        if not levels.are_active():
            return self.branches.admit(self.trace.inputs.to_fake(tensor))
        with temporarily_clear_interpreter_stack():
            return self.operand(tensor)

    def _call(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if self.around and (seen := self.around.as_in_eager(func, args)) is not NotImplemented:
            return seen
        # PyTorch would take the stand-in for an array for any other sequence.
        if self.host_steps.steps and Drawn in map(type, leaves((args, kwargs))):
            return self.host_steps.in_torch(func, args, kwargs)
        if self.numbers_as_sizes:
            args, kwargs = self.numbers_as_sizes.converted(func, args, kwargs)
        if (result := self._scalars.rewritten(func, args, kwargs)) is not NotImplemented:
            return result
        if func in _SUBSCRIPTS:
            view = indexed(args[0], args[1], bool(self.trace.loops.claimed))
            if view is not None:
                return func(view, ..., args[2]) if args[2:] else view
        if handler := self._handlers.get(func):
            operands = schema.operands(args, kwargs)
            if any(map(levels.is_wrapped, operands)):
                return _FOR_WRAPPERS.get(func, func)(*args, **kwargs)
            if not (operands and levels.are_active()):
                return handler(*args, **kwargs)
            with temporarily_clear_interpreter_stack():
                return handler(*args, **kwargs)
        if isinstance(func, HigherOrderOperator):
            return control_flow.record(self.branches, func, *args, **kwargs)
        if definition := custom_ops.definition_of(func):
            return custom_ops.record(definition, *args, **kwargs)
        try:
            return python_forms.call(self.trace.graph, _PLAIN_FORMS.get(func, func), args, kwargs)
        except (RuntimeError, IndexError, ValueError) as error:
            is_sized = self.trace.fake_mode.shape_env
            if func in _PLAIN_FORMS and not (is_sized or isinstance(error, Error)):
                eager_errors.raise_if_function_fails(func, args, kwargs)
            raise

    def _note_addressing(self, *args: Any, **kwargs: Any) -> None:
        if isinstance(args[-1] if args else None, int) or kwargs.get("storage_offset") is not None:
            *_, tensor = levels.layers(schema.operands(args, kwargs)[0])
            for entry in self.trace.inputs.sharing_memory_with(tensor):
                self.addressed.setdefault(entry.name, current_source())

    def _read_version(self, tensor: Tensor) -> int:
        if entry := self.trace.inputs.find(tensor):
            return entry.real._version + (entry.storage in self.ops.writes)
        return tensor._version

    def _format(self, tensor: Tensor, spec: str) -> str:
        """A format spec reads the value on the host. Without one, the fake itself is printed."""
        return str(self.reads.call(format, tensor, spec)) if spec else str(tensor)

    def _checked_one_hot(self, tensor: Tensor, num_classes: int = -1) -> Tensor:
        """Eager checks the classes on the host, but not those of a fake tensor."""
        result = torch.nn.functional.one_hot(tensor, num_classes)
        if tensor.numel():
            inside = ((tensor >= 0) & (tensor < result.shape[-1])).all()
            args = {"self": inside, "assert_msg": "a class of one_hot is out of range"}
            self.trace.note("aten._assert_async.msg", args | {"bounds": True}, None)
        return result

    def read_data(self, tensor: Tensor, source: Source | None = None) -> Tensor:
        with self.trace.unrecorded():
            alias = tensor.data
        self.trace.note("ssmc.data", {"self": tensor}, alias, source)
        return alias

    def set_data(self, tensor: Tensor, value: Tensor, source: Source | None = None) -> None:
        with self.trace.unrecorded():
            tensor.data = value
        tensor.fake_device = value.fake_device  # type: ignore[attr-defined]
        self.trace.note("ssmc.set_data", {"self": tensor, "value": value}, tensor, source)

    def _assign_data(self, tensor: Tensor, value: Tensor) -> None:
        self.hazards.rebound(tensor)
        if entry := self.trace.inputs.find(tensor):
            self.trace.written_inputs.append(entry.storage)
            if entry not in self.rebound:
                self.rebound.append(entry)
        self.set_data(tensor, value)


def _is_size(value: object) -> bool:
    """Keeps a Size whole. A pytree would make it a tuple, which `x.new()` takes for values."""
    return isinstance(value, torch.Size)
