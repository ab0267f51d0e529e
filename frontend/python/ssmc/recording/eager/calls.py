"""Records a call of a function that stays in eager. The function itself does not run."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from ssmc.recording.core.eager_calls import EagerCall, Returned, Switches, TensorType
from ssmc.recording.core.eager_guesses import Seen
from ssmc.recording.core.eager_log import EagerResults
from ssmc.recording.core.host_reads import ReadInBranch
from ssmc.recording.core.sizes import hint
from ssmc.recording.eager import skeletons, transfers
from ssmc.recording.eager.invocation import Invocation
from ssmc.recording.graph import storage_of
from ssmc.recording.observing.frames import untraced
from ssmc.recording.tracing.tracer import Tracer
from ssmc.support import layout, levels
from ssmc.support.errors import current_source, refusal
from ssmc.support.modes import autocast_dtype


def record_call(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], is_new: bool = False
) -> Any:
    """`is_new` tells whether the model may have made the function during this call."""
    tracer = Tracer.current()
    trace, log = tracer.trace, tracer.trace.eager
    with untraced(), trace.remembering_refusal():
        name = _name_of(function, args)
        results = _require_callable_here(tracer, name)
        with torch._C.DisableTorchFunction():
            invocation = Invocation(function, args, kwargs, is_new)
            given = tuple(_type_of(tracer, fake) for fake in invocation.fakes)
        autocast = autocast_dtype("cpu"), autocast_dtype("cuda")
        call = EagerCall(
            name=name,
            source=current_source(),
            invocation=invocation.recipe,
            given=given,
            switches=Switches(torch.is_grad_enabled(), trace.in_inference_mode, *autocast),
            assignments=invocation.assignments,
            updated=[entry.name for entry in invocation.updated],
            reads=tracer.reads.evaluator.read_count(),
        )
        number = len(log.found.calls)
        log.found.calls.append(call)
        log.reached += invocation.own
        transfers.send(number, invocation.fakes)
        with torch._C.DisableTorchFunction():
            returned, parameters = _expected(results, number, call, invocation.own)
        for parameter in parameters:  # No instruction of the model's has read it.
            if not trace.observer.findings.outside.knows(parameter):
                trace.observer.findings.answer(parameter, None, partial(_same, parameter), name)
        paths = list(map(tracer.operand, parameters))
        names = [entry.name for entry in filter(None, map(trace.inputs.find, paths))]
        log.found.calls[number] = replace(call, returned=returned, parameters=names)
        _require_separate(name, invocation, returned.written)
        return _result(number, returned, invocation, paths)


def _same(value: object) -> object:
    return value


def _name_of(function: Any, args: Sequence[Any]) -> str:
    name = getattr(function, "__name__", type(function).__name__)
    is_module = name == "_call_impl" and args and isinstance(args[0], nn.Module)
    return type(args[0]).__name__ if is_module else name


def _require_callable_here(tracer: Tracer, name: str) -> EagerResults:
    trace, log = tracer.trace, tracer.trace.eager
    if log.found.is_partial:
        log.stop()
    if log.results is None:
        raise refusal(
            f"{name} stays in eager, but a graph that is exported, streamed or explained can hold "
            "no Python",
            "take the parts before and after it separately, or leave out ssmc.eager",
        )
    if levels.are_active() or tracer.around:
        raise refusal(
            f"{name} stays in eager, which a transform of torch.func cannot pass through here",
            "use torch.autograd.grad, or move the whole transform into the eager function",
        )
    if trace.graph.depth:
        raise refusal(
            f"{name} stays in eager, but the backward of an autograd.Function calls it",
            "mark the function that calls its apply() instead",
        )
    if tracer.reads.in_branch:  # The branch's condition is then read on the host.
        tracer.reads.guesses += 1
        raise ReadInBranch
    if trace.gate is not None:
        raise refusal(
            f"{name} stays in eager, but is in a branch that is recorded whether taken or not",
            "mark the module that holds the branch instead",
        )
    return log.results


def _type_of(tracer: Tracer, fake: Tensor) -> TensorType:
    device = tracer.trace.inputs.real_device(fake.device)
    return TensorType(tuple(fake.shape), fake.dtype, device, fake.requires_grad)


def _key(call: EagerCall, own: Sequence[Tensor]) -> Hashable:
    """Equal for calls that are likely to give like results, as those of a model's layers do."""
    given = tuple((len(t.shape), t.dtype, t.device, t.requires_grad) for t in call.given)
    state = tuple((t.shape, t.dtype, t.requires_grad) for t in own if isinstance(t, nn.Parameter))
    return call.name, call.switches, given, state


def _expected(
    results: EagerResults, number: int, call: EagerCall, own: Sequence[Tensor]
) -> tuple[Returned, Sequence[Tensor]]:
    """What the call has given or is likely to give, and the parameters that this depends on."""
    log, key = Tracer.current().trace.eager, _key(call, own)
    shapes, own = [t.shape for t in call.given], [t for t in own if t.requires_grad]
    if number < len(results.made):
        made, plain = results.made[number], [tuple(map(hint, shape)) for shape in shapes]
        if (made.name, [t.shape for t in made.given]) != (call.name, plain):
            raise refusal(
                f"{made.name} has run in eager, but the model no longer makes that call when it "
                "is recorded again",
                "keep what decides the model's path, such as a draw, apart from the eager function",
            )
        places = {id(tensor): place for place, tensor in enumerate(own)}
        found = [places.get(id(parameter), -1) for parameter in made.parameters]
        results.guesses.note(key, Seen(plain, made.returned, None if -1 in found else found))
        known = results.guesses.guess(key, shapes)
        assert known
        return known.returned, made.parameters
    guess = results.guesses.guess(key, shapes) if results.may_guess else None
    if not guess or guess.parameters is None or max(guess.parameters, default=-1) >= len(own):
        log.stop()
    log.has_guessed = True
    return guess.returned, [own[place] for place in guess.parameters]


def _require_separate(name: str, given: Invocation, written: Sequence[int]) -> None:
    """The function has copies, so it would not see its write to one in another."""
    with torch._C.DisableTorchFunction():
        for target, other in product((given.fakes[index] for index in written), given.fakes):
            is_shared = target is not other and storage_of(target) == storage_of(other)
            if is_shared and layout.region(target).meets(layout.region(other)):
                raise refusal(
                    f"{name} stays in eager, and writes to an argument that overlaps another",
                    "pass the whole tensor once, and take its parts inside the function",
                )


def _result(number: int, returned: Returned, given: Invocation, paths: Sequence[Tensor]) -> Any:
    real_device = Tracer.current().trace.inputs.real_device
    devices = {real_device(fake.device): fake.device for fake in given.fakes}
    kinds = [replace(t, device=devices.get(t.device, t.device)) for t in returned.tensors]
    tracked = [(index, kind) for index, kind in enumerate(kinds) if kind.requires_grad]
    operands = [*(given.fakes[index] for index in returned.reached), *paths]
    stage = transfers.Stage(number, tracked, len(operands))
    linked = iter(transfers.EagerFunction.apply(stage, *operands) if tracked else ())
    # A copy lets the model write to a result, which autograd forbids for a function's own.
    tensors = [
        next(linked).clone() if kind.requires_grad else transfers.receive(number, index, kind)
        for index, kind in enumerate(kinds)
    ]
    start = len(tensors) - len(returned.written)
    for index, value in zip(returned.written, tensors[start:], strict=True):
        with torch.set_grad_enabled(value.requires_grad):
            given.fakes[index].copy_(value)
    return skeletons.put_together(returned.skeleton, given.tensors, tensors, returned.shared)
