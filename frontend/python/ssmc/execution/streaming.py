"""Runs the streaming form that the compiler derives from a model's graph."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ssmc.execution.autograd.autograd_plan import AutogradPlan, CallContext
from ssmc.execution.native import checks, compiler
from ssmc.execution.native.plan import Argument
from ssmc.execution.recorders import recorder_for
from ssmc.execution.stream_limit import with_stream_limit
from ssmc.recording.call import Call, model_state
from ssmc.state.outside import OutsideReads
from ssmc.state.recipes import Built, Computed, Constant, Filler, Recipe
from ssmc.support import layout, modes
from ssmc.support.errors import Error, refusal
from ssmc.support.recording_flag import RECORDING

State = Mapping[str, Tensor]
_STATE = "stream_state."


class Stream:
    """Call it with the model's arguments for a block of time, and `state=`; it gives the model's
    result for that block, and the next state. It computes no gradients."""

    def __init__(self, call: Call) -> None:
        with RECORDING, torch.no_grad():
            self._model = model_state(call.model)
            recorder = recorder_for(call, self._model)
            recording = self._recording = recorder.record()
        recording.require_no_python("stream")
        self._outside_reads = OutsideReads(recorder.outside, self._model)
        if recording.is_stateful():
            raise refusal(
                "cannot stream this model: a call changes its state",
                "call eval() first, and the model once if it sets itself up",
                next(iter(recording.written.values()), None),
            )
        with RECORDING, torch.no_grad():
            self._graph = with_stream_limit(recording.graph_for_calls(), call, recording)
        self._device, self._arch = recording.device, compiler.architecture(recording.device)
        self._constants = {name: t.to(self._device) for name, t in recording.constants.items()}
        self._call, self._autograd_plans = call, dict[int, AutogradPlan]()
        _require_plain(recording.result)
        # An argument's time axis is the one that a block of a single step shortens.
        values = recording.graph["values"]
        self._time = next(
            (recording.inputs[argument.name], axis)
            for argument in self._plan_for(1).plan.forward
            if argument.role == "input" and argument.name in recording.inputs
            for axis, size in enumerate(argument.shape)
            if size != values[argument.name]["shape"][axis]
        )

    def _plan_for(self, block: int) -> AutogradPlan:
        if block not in self._autograd_plans:
            options = compiler.Options(True, self._arch, block)
            plan_for = partial(compiler.compile_graph, self._graph, options, False)
            self._autograd_plans[block] = AutogradPlan(plan_for, self._recording, {})
        return self._autograd_plans[block]

    def __call__(self, *args: Any, state: State | None = None, **kwargs: Any) -> tuple[Any, State]:
        with modes.of_caller() as active:
            return self._step(Call(self._call.model, args, kwargs, active), state)

    def _step(self, call: Call, state: State | None) -> tuple[Any, State]:
        recording = self._recording
        key, given, arguments = call.argument_tensors()
        numbers, recorded = arguments.numbers if arguments else [], recording.numbers.recorded
        if key != self._call.argument_tensors()[0] or numbers != recorded[0]:
            raise Error("error: a block must be passed as the example was, with equal options")
        is_current = self._model.current_numbers() == self._model.numbers
        now = self._model if is_current else model_state(call.model)
        outside, its_numbers = self._outside_reads.snapshot(arguments, now)
        has_same_keys = now.key == self._model.key and outside.key == recording.outside
        if not has_same_keys or (numbers, now.numbers, its_numbers) != recorded:
            raise Error("error: the model has changed\nnote: call ssmc.stream again")
        self._model = now
        tensors = [*given, *now.tensors, *outside.tensors, *recording.discovered]
        index, axis = self._time
        if tensors[index].dim() <= axis or tensors[index].shape[axis] == 0:
            raise Error(f"error: a block needs at least one step along axis {axis}")
        compiled = self._plan_for(tensors[index].shape[axis])

        inputs = {
            name: layout.on_device(layout.as_stored(tensors[i]), self._device)
            for name, i in recording.inputs.items()
        }
        inputs |= {**self._constants, **(state or {})}
        ports = [argument for argument in compiled.plan.forward if argument.role == "input"]
        if state is None:
            inputs |= {a.name: a.zeros(self._device) for a in ports if a.name.startswith(_STATE)}
        with torch.no_grad():
            laid_out = {a.name: self._checked(a, inputs.get(a.name)) for a in ports}
        results = compiled.run(laid_out, CallContext()).results
        if status := int(results.get(("status", "status"), 0)):
            raise checks.failure(compiled.plan.checks[status - 1])
        results |= {slot: results[slot].cpu() for slot in recording.on_host}
        after = {name: value for (role, name), value in results.items() if role == "update"}
        return Filler(tensors, results, (None, self._model))(recording.result), after

    def _checked(self, argument: Argument, tensor: Tensor | None) -> Tensor:
        wanted = (argument.dtype, [*argument.shape], self._device)
        found = None if tensor is None else (tensor.dtype, [*tensor.shape], tensor.device)
        if tensor is None or found != wanted:
            raise Error(f"error: this block needs '{argument.name}' to be {wanted}, not {found}")
        return argument.conform(tensor)


def _require_plain(recipe: Recipe) -> None:
    """Refuses results that are views, since their recorded shapes are the whole sequence's."""
    if isinstance(recipe, Built):
        for part in recipe.parts:
            _require_plain(part)
    elif not isinstance(recipe, Computed | Constant):
        raise refusal(
            "cannot stream this model: it returns an input, or results that share memory",
            "return a clone",
        )
