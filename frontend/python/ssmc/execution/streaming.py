"""Runs the streaming form that the compiler derives from a model's graph."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor

from ssmc.execution.autograd.autograd_plan import AutogradPlan, CallContext
from ssmc.execution.native import checks, compiler
from ssmc.execution.native.plan import Argument, Plan
from ssmc.execution.native.sized_plan import SizedPlan
from ssmc.execution.recorders import recorder_for
from ssmc.execution.stream_limit import with_stream_limit
from ssmc.execution.stream_queues import Sequence, split_queue
from ssmc.recording.call import Call, model_state
from ssmc.recording.results.recording import Slot
from ssmc.state.outside import OutsideReads
from ssmc.state.recipes import Built, Computed, Constant, Filler, Recipe
from ssmc.support import layout, modes
from ssmc.support.errors import Error, refusal
from ssmc.support.recording_flag import RECORDING

State = Mapping[str, Tensor]
_STATE, _IN, _OUT = "stream_state.", "stream_in.", "stream_out."
#: A longer block is run in pieces.
_LONGEST_BLOCK = 1024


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
        _require_plain(recording.result)
        self._call, self._autograd_plans = call, dict[int, AutogradPlan]()
        self._options = compiler.Options(True, self._arch, _LONGEST_BLOCK)
        self._plans = list[SizedPlan]()
        # This compiles no kernel, and raises if the model cannot be streamed.
        description = compiler.describe_plan(self._graph, self._options)
        form, arguments = description["stream"], description["forward"]["arguments"]
        self._ports = {(a.role, a.name): a for a in map(Argument.parse, arguments)}
        self._most_hops: int = form["most_hops"]
        #: The model computes once for this many steps. Blocks need not be multiples of it.
        self.hop: int = form["hop"]
        self._inputs, self._outputs = (
            [
                Sequence(each["name"], each["axis"], each["rate"], each["delay"])
                for each in form["sequences"]
                if each["role"] == role
            ]
            for role in ("input", "output")
        )
        #: The time axis of the first input that has one.
        self.axis = self._inputs[0].axis
        #: The most steps that the stream takes, if the model may compute something else beyond.
        self.limit: int | None = form["limit"]
        #: For each result that has a time axis, how many zeros come before the model's first step.
        self.delays = tuple(each.delay + each.lag(self.hop) for each in self._outputs)

    @property
    def delay(self) -> int:
        """The first of `delays`, or zero if no result has a time axis."""
        return self.delays[0] if self.delays else 0

    def _plan_for(self, hops: int) -> AutogradPlan:
        if hops not in self._autograd_plans:
            plan = next(filter(None, (each.at({"hops": hops}) for each in self._plans)), None)
            if plan is None:
                self._plans.append(
                    compiler.compile_stream(self._graph, replace(self._options, hops=hops))
                )
                plan = self._plans[-1].at({"hops": hops})
            self._autograd_plans[hops] = AutogradPlan(
                lambda _: cast(Plan, plan), self._recording, {}
            )
        return self._autograd_plans[hops]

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
        inputs = {
            name: layout.on_device(layout.as_stored(tensors[i]), self._device)
            for name, i in recording.inputs.items()
        }
        with torch.no_grad():
            results, after = self._advance(inputs | self._constants, state)
        results |= {slot: results[slot].cpu() for slot in recording.on_host}
        return Filler(tensors, results, (None, self._model))(recording.result), after

    def _advance(
        self, inputs: dict[str, Tensor], given: State | None
    ) -> tuple[dict[Slot, Tensor], State]:
        """Runs the whole hops among the waiting steps and the block's."""
        steps, state = self._steps_of(inputs), dict(self._start() if given is None else given)
        first = self._inputs[0]
        phase = self._queue(state, _IN, first).shape[first.axis] if self.hop > 1 else 0
        hops = (phase + steps) // self.hop
        for each in self._inputs if self.hop > 1 else ():
            parts = [self._queue(state, _IN, each), inputs[each.name]]
            inputs[each.name], state[_IN + each.name] = split_queue(
                parts, each.axis, hops * self.hop
            )

        blocks = []
        for start in range(0, hops, self._most_hops):
            count = min(self._most_hops, hops - start)
            block = {
                each.name: inputs[each.name].narrow(each.axis, start * self.hop, count * self.hop)
                for each in self._inputs
            }
            blocks.append(self._run(count, inputs | block, state))

        results = dict(blocks[-1]) if blocks else {}
        for each in self._outputs:
            parts = [block["output", each.name] for block in blocks]
            due = (phase + steps) * each.rate // self.hop - phase * each.rate // self.hop
            waiting = [self._queue(state, _OUT, each)] if self.hop > 1 else []
            results["output", each.name], rest = split_queue(waiting + parts, each.axis, due)
            state |= {_OUT + each.name: rest} if self.hop > 1 else {}
        # A result with no time axis stays as it is until the next whole hop.
        for name in self._untimed_outputs() if self.hop > 1 else ():
            state[_OUT + name] = results.get(("output", name), state[_OUT + name])
            results["output", name] = state[_OUT + name].clone()
        return results, state

    def _run(
        self, hops: int, inputs: dict[str, Tensor], state: dict[str, Tensor]
    ) -> dict[Slot, Tensor]:
        """Replaces the tensors in `state` by the next."""
        compiled, known = self._plan_for(hops), inputs | state
        ports = [argument for argument in compiled.plan.forward if argument.role == "input"]
        laid_out = {a.name: a.conform(self._checked(a, known.get(a.name))) for a in ports}
        results = compiled.run(laid_out, CallContext()).results
        if status := int(results.get(("status", "status"), 0)):
            raise checks.failure(compiled.plan.checks[status - 1])
        state |= {
            a.name: _as_given(a, results["update", a.name])
            for a in ports
            if a.name.startswith(_STATE)
        }
        return results

    def _steps_of(self, inputs: Mapping[str, Tensor]) -> int:
        """The block's length, once its other sizes are found to be the example's."""
        first = self._inputs[0]
        steps = (*inputs[first.name].shape, *[0] * (first.axis + 1))[first.axis]
        if steps == 0:
            raise Error(f"error: a block needs at least one step along axis {first.axis}")
        for each in self._inputs:
            self._checked(
                self._resized(self._ports["input", each.name], each, steps), inputs[each.name]
            )
        return steps

    def _start(self) -> State:
        ports = self._ports
        state = {
            name: _as_given(port, port.zeros(self._device))
            for (role, name), port in ports.items()
            if role == "input" and name.startswith(_STATE)
        }
        if self.hop > 1:
            queues = {
                _IN + x.name: self._resized(ports["input", x.name], x, 0) for x in self._inputs
            }
            for each in self._outputs:
                port = ports["output", each.name]
                queues[_OUT + each.name] = self._resized(port, each, each.lag(self.hop))
            queues |= {_OUT + name: ports["output", name] for name in self._untimed_outputs()}
            state |= {name: port.zeros(self._device) for name, port in queues.items()}
        return state

    def _untimed_outputs(self) -> list[str]:
        timed = {each.name for each in self._outputs}
        return [name for role, name in self._ports if role == "output" and name not in timed]

    @staticmethod
    def _resized(port: Argument, sequence: Sequence, steps: int) -> Argument:
        shape = (*port.shape[: sequence.axis], steps, *port.shape[sequence.axis + 1 :])
        return replace(port, shape=shape, strides=torch.empty(shape, device="meta").stride())

    @staticmethod
    def _queue(state: State, prefix: str, sequence: Sequence) -> Tensor:
        if (name := prefix + sequence.name) not in state:
            raise Error(f"error: this block needs '{name}' in its state")
        return state[name]

    def _checked(self, argument: Argument, tensor: Tensor | None) -> Tensor:
        if argument.parts_apart and tensor is not None and tensor.is_complex():
            tensor = torch.view_as_real(tensor.resolve_conj())
        wanted = (argument.dtype, [*argument.shape], self._device)
        found = None if tensor is None else (tensor.dtype, [*tensor.shape], tensor.device)
        if tensor is None or found != wanted:
            raise Error(f"error: this block needs '{argument.name}' to be {wanted}, not {found}")
        return tensor


def _as_given(argument: Argument, state: Tensor) -> Tensor:
    return torch.view_as_complex(state.contiguous()) if argument.parts_apart else state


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
