"""Makes steps of the model's calls that draw, or that are given what it has drawn.

Just before such a call, the callee on the frame's stack is replaced. A helper that draws and does
no work on the model's tensors, such as one that builds a mask with NumPy, is one step as a whole.
"""

import math
import random
import sys
import weakref
from collections.abc import Callable
from functools import partial
from inspect import CO_GENERATOR, getargvalues
from types import FrameType, FunctionType, MethodType
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from ssmc.recording.core import schema
from ssmc.recording.core.trace import Trace
from ssmc.recording.draws.ancestry import Ancestry
from ssmc.recording.draws.drawn import Drawn
from ssmc.recording.draws.program import Earlier, Method, Step, default_generators, leaves
from ssmc.recording.draws.steps import Held, HostSteps, is_plain
from ssmc.recording.graph import storage_of
from ssmc.recording.observing import bytecode
from ssmc.recording.observing.bytecode import CALLS, Action, instructions_of
from ssmc.recording.observing.frames import function_of, operands, replace_operand, replace_variable
from ssmc.recording.observing.scope import Scope, scope_of
from ssmc.state.outside import is_namespace
from ssmc.state.places import replaced

_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
#: These methods of a generator do something else than return a draw.
_NOT_DRAWS = ("seed", "getstate", "setstate", "get_state", "set_state", "shuffle", "spawn")
_TO_TENSOR = (torch.tensor, torch.as_tensor, torch.from_numpy)
#: These functions are pure, and ask their argument for its value with no way to refuse.
_PURE = {
    *map(id, (int, float, bool, min, max, np.array, np.asarray)),
    *(id(function) for function in vars(math).values() if callable(function)),
}
#: These could tell a stand-in from its value.
_TELLING = (type, id)


def _is_coarse(tensor: Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex())


class _OwnTensorsOnly(TorchDispatchMode):
    """Stops a helper that uses any tensor but its arguments and those that it makes."""

    def __init__(self, given: list[Tensor], stop: Callable[[], NoReturn]) -> None:
        TorchDispatchMode.__init__(self)
        self._given, self._stop = set(map(storage_of, given)), stop
        self.made: set[object] = set()
        self.has_drawn = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        read, written = schema.operands(args, kwargs), schema.written_by(func, args, kwargs)
        if func is not torch.ops.aten.lift_fresh.default and not (
            {*map(storage_of, read)} <= self._given | self.made
            and {*map(storage_of, written)} <= self.made
        ):
            self._stop()
        self.has_drawn |= torch.Tag.nondeterministic_seeded in func.tags
        result = func(*args, **kwargs)
        self.made |= {*map(storage_of, schema.operands([result], {}))} - self._given
        return result


class DrawingCalls:
    def __init__(self, trace: Trace, steps: HostSteps, ancestry: Ancestry) -> None:
        self._trace, self._steps, self._ancestry = trace, steps, ancestry
        self._findings, self._lessons = trace.observer.findings, steps.lessons

    def see(self, frame: FrameType, offset: int, step: bytecode.Step | None) -> None:
        """Call it before the observer follows the instruction."""
        if step is None:
            if self._steps.steps:
                self._require_same_behaviour(frame, offset)
        elif step.action in CALLS:
            callee, *args = operands(frame, step.slots)
            if step.action is Action.CALL_UNPACKED:
                has_keywords = len(args) > 1 and type(args[1]) is dict
                given = list(args[0]) if type(args[0]) in (tuple, list) else [args[0]]
                args = [*given, *(args[1].values() if has_keywords else ())]
            if form := self._form_of(frame, callee, args):
                replace_operand(frame, step.slots, form)
        elif step.action in (Action.SET_ITEM, Action.GET_ITEM) and self._steps.steps:
            self._subscript(frame, offset, step)

    def _require_same_behaviour(self, frame: FrameType, offset: int) -> None:
        if isinstance(sys.exception(), TypeError):  # Native code may have refused a stand-in.
            self._steps.give_up()
        instruction = instructions_of(frame.f_code).get(offset)
        if instruction and instruction.name == "IS_OP":
            pair = operands(frame, instruction.stack[-2:])
            if Drawn in map(type, pair) and all(type(x) in (Drawn, bool, int) for x in pair):
                self._steps.give_up()

    def _form_of(self, frame: FrameType, callee: Any, args: list[Any]) -> Any:
        steps, kind = self._steps, type(callee)
        function = callee.__func__ if kind is MethodType else callee
        if type(function) is FunctionType and function.__code__ in self._lessons.whole:
            own = [callee.__self__] if kind is MethodType else []
            return partial(self._whole, function, *own)
        if form := self._as_draw(frame, callee, args):
            return form
        if steps.steps and Drawn in map(type, args):
            if type(args[0]) is Drawn and any(callee is each for each in _TO_TENSOR):
                return partial(steps.as_tensor, callee)
            if id(callee) in _PURE:
                return partial(steps.apply, callee)
            if any(callee is each for each in _TELLING):
                steps.give_up()
        is_conversion = callee is float or callee is int or callee is bool
        if is_conversion and len(args) == 1 and issubclass(type(args[0]), Tensor):
            return partial(self._converted, callee) if self._trace.has_drawn else None
        return None

    def _converted(self, conversion: Any, tensor: Tensor) -> Any:
        with torch._C.DisableTorchFunction():
            coin = self._ancestry.coin(self._trace.inputs.to_fake(tensor))
        if coin is None:
            return conversion(tensor)
        return self._steps.stand_in(self._steps.call(conversion, Earlier(coin)))

    def _as_draw(self, frame: FrameType, callee: Any, args: list[Any]) -> Any:
        """The form of a call of a generator's method, unless it cannot be a step."""
        kind = type(callee)
        is_bound = kind is MethodType or kind.__name__.startswith("builtin_")
        generator = callee.__self__ if is_bound else args[0] if args else None
        if type(generator) not in _GENERATORS:
            return None
        name = str(getattr(callee, "__name__", ""))
        is_method = is_bound or getattr(type(generator), name, None) is callee
        is_lasting = self._findings.outside.knows(generator)
        if not (is_method and is_lasting and self._steps.is_possible()) or name in _NOT_DRAWS:
            return None
        if not all(map(is_plain, leaves(args[not is_bound :]))):
            return None
        self._try_whole(frame)
        return partial(self._draw, name, generator) if is_bound else partial(self._draw, name)

    def _draw(self, name: str, generator: Any, /, *args: Any, **kwargs: Any) -> Any:
        steps = self._steps
        if "out" in kwargs:
            steps.give_up()
        steps.note_use(generator)
        step = Step(Method(name), (Held(generator), *args), kwargs, steps.present_gate())
        return steps.stand_in(steps.add(step, [generator]))

    def _try_whole(self, frame: FrameType) -> None:
        """Starts again if the function that is about to draw looks like a helper."""
        while frame.f_code.co_name.startswith("<") and frame.f_back:  # It is a comprehension.
            frame = frame.f_back
        code, lessons, caller = frame.f_code, self._lessons, frame.f_back
        if (
            code in lessons.not_whole
            or code in lessons.whole
            or code.co_name in ("forward", "__call__")
            or code.co_flags & CO_GENERATOR
            or not (caller and scope_of(frame) is scope_of(caller) is Scope.MODEL)
            or not lessons.may_learn()
        ):
            return
        names, *_, variables = getargvalues(frame)
        given = leaves([variables.get(name) for name in names])
        with torch._C.DisableTorchFunction():
            is_helper = all(map(self._can_be_given, [function_of(frame), *given]))
        if is_helper:
            lessons.whole.add(code)
            self._steps.run_again()

    def _can_be_given(self, leaf: Any) -> bool:
        if issubclass(type(leaf), Tensor):
            return _is_coarse(leaf)
        if type(leaf) is np.ndarray or type(leaf) is Drawn:  # The helper might write to it.
            return not isinstance(leaf, np.ndarray)
        return is_plain(leaf) or self._findings.outside.knows(leaf)

    def _whole(self, function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
        trace, steps, findings = self._trace, self._steps, self._findings

        def stop() -> NoReturn:
            if not trace.refusal:
                self._lessons.not_whole.add(function.__code__)
                self._lessons.whole.discard(function.__code__)
            steps.run_again()

        def operand(leaf: Any) -> Any:
            if not issubclass(type(leaf), Tensor):
                return leaf if is_plain(leaf) else Held(leaf)
            index = self._ancestry.step_for(trace.inputs.to_fake(leaf))
            return stop() if index is None else Earlier(index)

        with torch._C.DisableTorchFunction():
            given = [function, *leaves((args, kwargs))]
            if not (steps.is_possible() and all(map(self._can_be_given, given))):
                stop()
            step = Step(function, args, kwargs, steps.present_gate()).converted(operand)
        used, written = list(default_generators().values()), len(findings.written_holders)
        index = steps.add(step, used, partial(self._watched, stop))
        places = findings.outside.places_in(set(findings.written_holders[written:]))
        results = leaves(steps.values[index])
        if (
            findings.unguarded
            or any(place.changes() for place in places)
            or not all(is_plain(x) or isinstance(x, Tensor) for x in results)
            or any(findings.outside.knows(x) for x in results if isinstance(x, np.ndarray | Tensor))
        ):
            stop()
        return steps.stand_in(index)

    def _watched(
        self, stop: Callable[[], NoReturn], function: Any, args: Any, kwargs: Any, draws: Any
    ) -> Any:
        """Runs a helper on real values. The observer guards what it reads, and `draws` is told of
        each generator before that is used."""
        observer, steps = self._trace.observer, self._steps
        mode = _OwnTensorsOnly([x for x in leaves((args, kwargs)) if isinstance(x, Tensor)], stop)

        def on_draw(generator: Any) -> None:
            steps.note_use(generator)
            draws(generator)

        written = {holder: set(keys) for holder, keys in self._findings.writes.items()}

        def require_no_stale_read(frame: FrameType, _: int, step: bytecode.Step | None) -> None:
            """A call runs its steps before it changes anything."""
            if step is None:
                return
            values = operands(frame, step.slots)
            for value in [frame.f_globals] if step.action is Action.GET_GLOBAL else values:
                keys = written.get(id(value), ())
                is_by_name = step.action in (Action.GET_ATTRIBUTE, Action.GET_GLOBAL)
                is_stale = step.name in keys if is_by_name and None not in keys else keys
                if (is_stale or issubclass(type(value), Tensor)) and knows(value):
                    stop()

        def knows(value: object) -> bool:
            return is_namespace(value) or self._findings.outside.knows(value)

        with (
            replaced(observer, "leaders", [require_no_stale_read]),
            replaced(observer, "followers", []),
            replaced(observer.calls, "on_draw", on_draw),
            mode,
        ):
            result = function(*args, **kwargs)
        for generator in default_generators().values() if mode.has_drawn else ():
            if isinstance(generator, torch.Generator):
                steps.note_use(generator)
        return result

    def _subscript(self, frame: FrameType, offset: int, step: bytecode.Step) -> None:
        """An array that meets a stand-in in a subscript becomes one too."""
        slots = step.slots
        if type(operands(frame, slots[:1])[0]) is not np.ndarray:
            return
        first = slots.start - (step.action is Action.SET_ITEM)
        if Drawn not in map(type, leaves(operands(frame, range(first, slots.stop)))):
            return
        (array,) = operands(frame, slots[:1])
        drawn = self._steps.apply(np.asarray, array)
        if step.action is Action.GET_ITEM:
            replace_operand(frame, slots[:1], drawn)
            return
        # The write must show through every reference to the array, so all have to be found.
        for slot in range(instructions_of(frame.f_code)[offset].stack.stop):
            if any(value is array for value in operands(frame, [slot])):
                replace_variable(frame, slot, drawn)
        is_view, reference = array.base is not None, weakref.ref(array)
        del array
        if is_view or reference() is not None:
            self._steps.give_up()
