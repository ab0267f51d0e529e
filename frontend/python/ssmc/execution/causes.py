"""Says why a call needs a new recording."""

import reprlib
from dataclasses import dataclass

from ssmc.execution.guards import Attempt, CallKey, Guards
from ssmc.recording.call import SWITCH_NAMES, Call
from ssmc.recording.graph import source_in
from ssmc.recording.results.recording import Recording
from ssmc.state.keys import Key
from ssmc.support.errors import Source, current_source

_NEW_SHAPES = "this call's shapes keep changing"


@dataclass(frozen=True)
class Cause:
    #: What differs in this call, such as "'x' has the shape [4, 9], not [4, 8]".
    detail: str
    source: Source | None
    #: The same in general, and what to do, for the warning that it keeps happening.
    habit: str = "an argument or attribute of this call keeps changing"
    advice: str = "keep counters and logs outside the model"


def first_call() -> Cause:
    return Cause("this is the first call", current_source())


def new_sizes(recording: Recording) -> Cause:
    """A growing cache has this cause at each call, so it is not worth a comparison."""
    sizes = [*dict.fromkeys(recording.sizes.values())]
    return Cause(f"the changing sizes are {sizes}", current_source(), _NEW_SHAPES)


def difference(call: Call, key: CallKey, attempt: Attempt, old: Guards, old_key: CallKey) -> Cause:
    """Compares a call with the variant that ran last. The source is None where only the new
    recording can tell it."""
    recording, here = old.recording, current_source()
    if recording.eager and len(attempt.eager_calls) <= len(recording.eager.calls):
        last = recording.eager.calls[len(attempt.eager_calls) - 1]
        if attempt.eager_calls and recording.eager.is_partial:
            return Cause(f"{last.name} has run in eager", last.source, habit="")
        if attempt.eager_calls and last.returned != attempt.eager_calls[-1].returned:
            habit = f"{last.name}, which stays in eager, keeps returning other shapes or values"
            advice = "return tensors of a fixed shape"
            return Cause(f"{last.name} returns other shapes or values", last.source, habit, advice)
    if recording.unguarded:
        what, advice = recording.unguarded.what, "do that outside, and pass the value as a tensor"
        return Cause(f"the model {what}", recording.unguarded.source, f"it {what}", advice)
    if 0 < len(attempt.known_reads) <= len(recording.guard_of_each_read()):
        return Cause(
            f"this line reads {reprlib.repr(attempt.known_reads[-1].tolist())} on the host",
            recording.guard_of_each_read()[len(attempt.known_reads) - 1].source,
            "this line reads a changing value on the host",
            "keep it in a tensor, as torch.where and tensor indices do",
        )
    for name, now, then in zip(SWITCH_NAMES, key.switches, old_key.switches, strict=True):
        if now != then:
            return Cause(f"{name} is {now}, not {then}", here)
    if key.adapters != old_key.adapters:
        return Cause("the registered adapters have changed", here)
    if key.state != old_key.state:
        return Cause(f"'{key.state.first_difference(old_key.state)}' has changed", None)
    if key.arguments != old_key.arguments:
        if isinstance(key.arguments, Key) and isinstance(old_key.arguments, Key):
            path = _argument(call, key.arguments.first_difference(old_key.arguments))
            return Cause(f"'{path}' has changed", None)
        return Cause("the arguments have another structure", here)
    if key.tensors != old_key.tensors:
        return _of_tensors(call, key, attempt, old_key)
    if attempt.outside.key != recording.outside:
        return Cause(
            f"'{attempt.outside.key.first_difference(recording.outside)}' has changed", None
        )
    if recording.numbers.values_for(attempt.numbers) is None:
        return _of_numbers(call, attempt, recording)
    if failed := attempt.draws.failed:
        habit = "this line depends on the value of a random draw"
        advice = "use it only in arithmetic, or to skip code that changes only tensors"
        return Cause("this line has drawn another value", failed.source, habit, advice)
    return Cause("a tensor that the model reads has another shape, type or place in memory", here)


def with_line(cause: Cause, new: Recording, old: Recording) -> Cause:
    """Finds the line behind a change, from how the two recordings differ."""
    if cause.source:
        return cause
    if old.edits and new.edits:
        habit = f"this line changes '{new.edits[0].path}' on every call"
        return Cause(cause.detail, new.edits[0].source, habit, "keep changing state in a tensor")
    pairs = zip(new.graph["nodes"], old.graph["nodes"], strict=False)
    if differing := next(
        (a for a, b in pairs if (a["op"], a["args"]) != (b["op"], b["args"])), None
    ):
        habit = "this line uses a Python value that keeps changing"
        return Cause(cause.detail, source_in(differing), habit, "pass it as a tensor")
    return Cause(cause.detail, current_source())


def _argument(call: Call, path: str) -> str:
    """A call's own snapshot names positional arguments by their numbers."""
    first, dot, rest = path.partition(".")
    return call.argument_names()[int(first)] + dot + rest if first.isdecimal() else path


def _of_tensors(call: Call, key: CallKey, attempt: Attempt, old_key: CallKey) -> Cause:
    names = [*call.arguments(call.argument_names()).tensor_names, *attempt.state.tensor_names]
    for name, now, then in zip(names, key.tensors, old_key.tensors, strict=False):
        for what, a, b in zip(_PROPERTIES, now, then, strict=True):
            if a != b:
                a, b = ([*x] if isinstance(x, tuple) else x for x in (a, b))
                detail, here = f"'{name}' has {what} {a}, not {b}", current_source()
                if what not in _PROPERTIES[:2]:
                    return Cause(detail, here)
                advice = "padding them to a few sizes would save the recordings"
                return Cause(detail, here, _NEW_SHAPES, advice)
    return Cause("other tensors share memory", current_source())


#: What `layout.signature` holds for each tensor.
_PROPERTIES = (
    *("the shape", "the strides", "the dtype", "the device"),
    *("requires_grad", "is_leaf", "is_conj", "is_neg"),
)


def _of_numbers(call: Call, attempt: Attempt, recording: Recording) -> Cause:
    guard = recording.numbers
    failed = guard.evaluate(attempt.numbers)
    free = {(which, position): index for which, position, index in guard.free}
    # None stands for the numbers that are not free.
    culprits = guard.formulas.behind(failed) if isinstance(failed, int) else {None}
    changed = [
        (which, position)
        for which, numbers in enumerate(attempt.numbers)
        for position, number in enumerate(numbers)
        if number != guard.recorded[which][position] and free.get((which, position)) in culprits
    ]
    if not changed:
        return Cause("a number that is computed from a size has changed", None)
    which, position = changed[0]
    snapshot = (attempt.arguments, attempt.state, attempt.outside)[which]
    path = snapshot.spots[position].path if snapshot else ""
    now, then = attempt.numbers[which][position], guard.recorded[which][position]
    detail = f"'{path if which else _argument(call, path)}' is {now}, not {then}"
    if not isinstance(failed, int) or not (source := guard.formulas.required.get(failed)):
        return Cause(detail, None)
    habit = "this line needs the value of a Python number that keeps changing"
    advice = "use it only in arithmetic, or pass it as a tensor"
    return Cause(f"{detail}, and this line depends on its value", source, habit, advice)
