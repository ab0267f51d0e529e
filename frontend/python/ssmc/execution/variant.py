"""One compiled recording: runs it on a call's tensors, commits its writes, builds its result."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from ssmc.execution.autograd.autograd_plan import CallContext, Run, draw_seed
from ssmc.execution.autograd.forms import Compile, Forms
from ssmc.execution.autograd.links import Linker
from ssmc.execution.autograd.saved_results import SavedResults, SecondRuns
from ssmc.execution.eager.callbacks import Callbacks
from ssmc.execution.guards import Attempt, GuardFailed, Guards
from ssmc.execution.native import checks
from ssmc.execution.native.exchanges import Exchanges
from ssmc.execution.native.plan import CAPTURED
from ssmc.execution.shortcut import Shortcut, scalar_inputs
from ssmc.recording.results.recording import Guard, Slot
from ssmc.state.late_reads import LateCheck
from ssmc.state.patches import patch_for, write_patch
from ssmc.state.recipes import Filler, needs_arguments
from ssmc.state.saved_inputs import are_any_saved, overwriting
from ssmc.support import layout
from ssmc.support.errors import refusal
from ssmc.support.interrupts import uninterrupted
from ssmc.support.layout import on_device
from ssmc.support.modes import is_capturing


class Variant:
    def __init__(self, guards: Guards, compile: Compile, attempt: Attempt) -> None:
        self.guards = guards
        self.recording = recording = guards.recording
        self._forms, device = Forms(recording, compile), recording.device
        self._compiled = self._forms.first
        self.plan = self._compiled.plan
        changes_inputs = recording.flags or recording.detached or recording.reshaped
        self.commits = bool(recording.is_stateful() or recording.deferred or changes_inputs)
        reaches_host = recording.guards or recording.collectives or recording.on_host
        #: Whether a call on a GPU must know its status before it returns.
        self._waits = bool(self.commits or reaches_host or recording.eager)
        self._is_on_gpu = device.type == "cuda"
        self._constants = {name: value.to(device) for name, value in recording.constants.items()}
        self._constants |= self._compiled.fixed
        #: Whether its inputs are on the plan's device and not lazily conjugated or negated.
        self._takes_inputs_as_given = all(
            tensor.device == device and not (tensor.is_conj() or tensor.is_neg())
            for tensor in map(attempt.tensors_of(recording).__getitem__, recording.inputs.values())
        )
        self._shortcut: Shortcut | None = None
        self._positions = list(recording.inputs.items())
        self._updated = [name for role, name in recording.sources if role == "update"]
        values = recording.graph["values"]
        outputs = ((output["name"], values[output["value"]]) for output in recording.outputs)
        self._empty = {name: value for name, value in outputs if 0 in value["shape"]}

    @cached_property
    def only_computes(self) -> bool:
        """Whether a call needs no step but those of a `Shortcut`."""
        recording, forms = self.recording, self._forms
        before = (recording.unguarded, recording.host, recording.addressed, self._updated)
        after = (
            *(self._waits, self._empty, forms.partial, recording.lookups, recording.retained),
            *(recording.late_reads, recording.late_tensors, recording.second_order.saved_results),
        )
        return (
            self._takes_inputs_as_given
            and forms.is_plain
            and recording.inputs.keys() >= set(self._compiled.tracked)
            and not (any(before) or any(after) or needs_arguments(recording.result))
        )

    def shortcut(self, attempt: Attempt) -> Shortcut:
        """Takes any call that this variant serves, if it `only_computes`."""
        if self._shortcut is None:
            self._shortcut = Shortcut(self._compiled, self.recording, self._constants, attempt)
        return self._shortcut

    def __call__(self, attempt: Attempt) -> Any:
        recording = self.recording
        tensors = attempt.tensors_of(recording)
        originals = {}
        for name, index in self._positions:
            originals[name] = tensors[index]
        if recording.addressed or self._updated:
            self._check_inputs(originals)
        device = self._compiled.device
        if capturing := self._is_on_gpu and is_capturing(device):
            self._prepare_for_capture(originals)
        if self._takes_inputs_as_given:
            inputs = originals | self._constants
        else:
            inputs = _as_stored_on(device, originals) | self._constants
        values, drawn = attempt.values, attempt.drawn_for(recording)
        if drawn is None:  # Its program does not give what it gave while it was recorded.
            attempt.draws.may_repeat, attempt.known_reads = False, ()
            raise GuardFailed
        if recording.host:
            inputs |= recording.host.tensors(drawn, device)
            values = [*values, *drawn]
        if recording.eager:
            run = self._run_with_eager_calls(inputs, originals, attempt)
        else:
            run = self._run(inputs, attempt, capturing)
        if recording.gated:
            run.context.sources = recording.gated.given(drawn)
        snapshots = attempt.arguments, attempt.state, attempt.outside
        fill = Filler(tensors, run.results, snapshots, values)
        if not self.commits:
            return self._finish(run, attempt, fill, originals)[0]
        with uninterrupted():
            result, passed = self._finish(run, attempt, fill, originals)
        for call, (args, kwargs) in zip(recording.deferred, passed, strict=True):
            call.function(*args, **kwargs)
        return result

    def _finish(
        self, run: Run, attempt: Attempt, fill: Filler, originals: dict[str, Tensor]
    ) -> tuple[Any, Sequence[Any]]:
        """Commits the writes. It cannot fail, so a call is all or nothing. Returns the result, and
        the arguments of the deferred calls."""
        recording, forms, stored = self.recording, self._forms, originals
        for name, wanted in recording.flags.items():
            if wanted:
                originals[name].requires_grad_()
        if not self._takes_inputs_as_given:
            with torch.enable_grad():
                stored = {name: layout.as_stored(tensor) for name, tensor in originals.items()}
        edges = stored | self._sparse_edges(run, stored) if recording.lookups else stored
        if (sources := run.context.sources) is not None:  # Autograd must not see what was skipped.
            skipped = set(self._compiled.tracked).difference(*sources.values())
            edges = edges | {name: edges[name].detach() for name in skipped}
        late = LateCheck() if recording.late_reads or recording.late_tensors else None
        run.before_backward = late
        if recording.second_order.saved_results:
            run.saved_results = SavedResults(recording.second_order.saved_results)
        if recording.second_order.checkpoints:
            run.second_runs = SecondRuns(recording.second_order)
        exposed = forms.exposed(edges)
        linker = Linker(forms, run, fill, exposed) if exposed or not forms.is_plain else None
        results = linker.attach(edges) if linker else self._compiled.attach(run, edges)
        for slot in recording.on_host:
            if slot in results:
                run.results[slot] = results[slot] = results[slot].cpu()
        if self.commits:
            for name in recording.detached:
                originals[name].detach_()
            self._commit(stored, results)
        if linker:
            linker.link(partial(self._commit_one, stored))
        if run.saved_results:
            run.saved_results.watch(run.results)
        if run.second_runs:
            run.second_runs.watch(fill(each.hook) for each in recording.tensor_hooks)
        for recipe in recording.retained:
            fill(recipe).retain_grad()
        result, passed = fill(recording.result), []
        if self.commits:
            passed = list(map(fill, (call.arguments for call in recording.deferred)))
            self._change_objects(fill, originals, results)
        for cursor in attempt.cursors:
            cursor.store()
        if late:
            late.note(recording.late_reads, recording.late_tensors, fill)
        return result, passed

    def _change_objects(
        self, fill: Filler, originals: Mapping[str, Tensor], results: Mapping[Slot, Tensor]
    ) -> None:
        """Repeats the model's assignments, and its changes to tensors other than to elements."""
        recording = self.recording
        contents = [fill(edit.content) for edit in recording.edits]
        memories = {
            name: fill(shared).detach() if shared else results["rebind", name]
            for name, shared in recording.rebinds.items()
        }
        # Views refer to the memory that an input had before any assignment to its `.data`.
        for name, memory in memories.items():
            originals[name].data = memory
        for name, view in recording.reshaped.items():
            tensor = originals[name]
            start = int(tensor.storage_offset()) + view.offset // tensor.element_size()
            with overwriting(tensor), torch.inference_mode(tensor.is_inference()):
                tensor.as_strided_(view.shape, view.strides, start)
        for edit, content in zip(recording.edits, contents, strict=True):
            fill.snapshot(edit.snapshot).assign(edit.place, content)
        for name in (name for name, wanted in recording.flags.items() if not wanted):
            originals[name].requires_grad_(False)

    def _run_with_eager_calls(
        self, inputs: dict[str, Tensor], originals: Mapping[str, Tensor], attempt: Attempt
    ) -> Run:
        recording, device = self.recording, self._compiled.device
        assert recording.eager
        if attempt.seed is None:
            # The functions' own draws must not depend on whether a first attempt needs a seed.
            with torch.random.fork_rng([device] if self._is_on_gpu else []):
                attempt.seed = draw_seed(device)
        callbacks = Callbacks(recording.eager, attempt.eager_calls)
        with attempt.draws.lent_to_eager(), callbacks.making_calls(recording, attempt, originals):
            run = self._run(inputs, attempt, False, callbacks)
        if self._compiled.draws:
            draw_seed(device)
        return run

    def _run(
        self,
        inputs: dict[str, Tensor],
        attempt: Attempt,
        capturing: bool,
        eager: Callbacks | None = None,
    ) -> Run:
        """Runs forward, and raises unless every check has held or can be left for later."""
        compiled, recording = self._compiled, self.recording
        if compiled.draws and recording.host:  # An earlier seed has been taken back with the rest.
            seed = attempt.draws.seed(compiled.device)
            attempt.seed = seed if attempt.seed is None else attempt.seed
        elif compiled.draws and attempt.seed is None:
            attempt.seed = draw_seed(compiled.device)
        collectives = recording.collectives
        exchanges = None
        if collectives or eager:
            transfer = eager.transfer if eager else None
            exchanges = Exchanges(collectives, attempt.received, transfer)
        context = CallContext(attempt.seed, exchanges)
        if recording.scalars:
            inputs |= scalar_inputs(recording, attempt.values)
        # Each failed guard raises, or takes the value of one of the reads that are known.
        for _ in range(len(attempt.known_reads) + 1):
            if recording.edits:
                # A cache that is filled in inference mode must still serve training later.
                with torch.inference_mode(False):
                    run = compiled.run(inputs, context)
            else:
                run = compiled.run(inputs, context)
            status = self._status_of(run, attempt, capturing)
            if not status:
                break
            *before, failed = self.plan.checks[:status]
            if not failed.guard:
                raise checks.failure(failed)
            guard = recording.guards[sum(check.guard for check in before)]
            self._learn(guard, run, inputs, attempt)
        for name, value in self._empty.items():
            shape, dtype = value["shape"], getattr(torch, value["dtype"])
            run.results["output", name] = torch.empty(shape, dtype=dtype, device=compiled.device)
        for name in self._updated:
            if ("update", name) not in run.results:  # The input is empty.
                run.results["update", name] = inputs[name].detach().clone()
        return run

    def _learn(self, guard: Guard, run: Run, inputs: dict[str, Tensor], attempt: Attempt) -> None:
        """Takes in the first read that a failed guard got wrong. Later ones mean nothing."""
        expected = inputs[guard.expected].clone()
        found, row = run.results["output", guard.seen], 0
        if guard.reads:
            agrees = (found == expected) | (found.isnan() & expected.isnan())
            row = int(agrees.reshape(guard.reads, -1).all(1).byte().argmin())
        seen = found[row] if guard.reads else found
        number = self.recording.guard_of_each_read().index(guard) + row
        if number >= len(attempt.known_reads):
            attempt.known_reads = [*self.recording.expected_values()[:number], seen]
            raise GuardFailed
        # Another variant read this value in the same call, so it differs only by rounding.
        (expected[row] if guard.reads else expected).copy_(seen)
        inputs[guard.expected] = expected

    def _prepare_for_capture(self, inputs: Mapping[str, Tensor]) -> None:
        recording = self.recording
        if recording.host:
            raise refusal(
                "a CUDA graph cannot capture this model, which draws on the host",
                "draw with torch.rand on the GPU, and choose with torch.where",
            )
        if recording.guards:
            raise refusal(
                "a CUDA graph cannot capture this model, which reads a tensor's value on the host",
                "keep the value in a tensor, as torch.where and tensor indices do",
                recording.guards[0].source,
            )
        if recording.eager:
            raise refusal(
                "a CUDA graph cannot capture this model, which calls an eager function",
                "capture the parts before and after it separately",
                recording.eager.calls[0].source,
            )
        for name, tensor in inputs.items():
            if tensor.is_cpu and (tensor.dim() or name in recording.written):
                raise refusal(
                    f"a CUDA graph cannot capture this model, which uses '{name}' on the CPU",
                    "move it to the GPU",
                    recording.written.get(name),
                )
        CAPTURED.update(self._constants.values())

    def _status_of(self, run: Run, attempt: Attempt, capturing: bool) -> int:
        """Returns the number of the first failed check, or zero if none is known to have failed."""
        status = run.results.get(checks.STATUS)
        if capturing:
            if status is not None:  # No Python runs in a CUDA graph, so assert on the GPU.
                torch._assert_async(status == 0, "ssmc: a check of the model has failed")
            return 0
        failed, run.pending = checks.outcome(
            status, self.plan.checks, attempt.owner, self._is_on_gpu, self._waits
        )
        return failed

    def _commit(self, inputs: Mapping[str, Tensor], results: Mapping[Slot, Tensor]) -> None:
        # Entering the contexts below takes ten times as long as copying a small state.
        is_unobserved = not (self.recording.sources or torch.is_grad_enabled() or are_any_saved())
        for (role, name), value in results.items():
            if role not in ("update", "patch"):
                continue
            target, patch = inputs[name], None
            # This input is an expanded view of a tensor that was written. Its repeats share memory,
            # so copy only one.
            if 0 in target.stride():
                once = tuple(slice(None if stride else 1) for stride in target.stride())
                with torch.enable_grad():
                    target, value = target[once], value[once]
            if role == "patch":
                patch = patch_for(target, results["positions", name], value)
            if is_unobserved and target.is_inference() == torch.is_inference_mode_enabled():
                write_patch(target, patch) if patch else target.copy_(value)
                continue
            with (
                overwriting(target, patch),
                torch.inference_mode(target.is_inference()),
                torch.set_grad_enabled((role, name) in self.recording.sources),
            ):
                write_patch(target, patch) if patch else target.copy_(value)

    def _commit_one(self, inputs: Mapping[str, Tensor], slot: Slot, value: Tensor) -> Tensor:
        self._commit(inputs, {slot: value})
        return inputs[slot[1]]

    def _sparse_edges(self, run: Run, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {
            each.probe: each.edge(inputs[each.table], run.results.get(("output", each.indices)))
            for each in self.recording.lookups
        }

    def _check_inputs(self, inputs: Mapping[str, Tensor]) -> None:
        """Checks the properties of the real inputs that their fake tensors did not have."""
        recording = self.recording
        for name, source in recording.addressed.items():
            if inputs[name].storage_offset() != recording.graph["values"][name]["offset"]:
                raise refusal(
                    f"as_strided is given a storage offset, but '{name}' is itself a slice",
                    f"leave the offset out and slice instead, or pass a clone of '{name}'",
                    source,
                )
        for name in self._updated:
            if not _can_gain_history(inputs[name]):
                raise refusal(
                    f"autograd lets no write change the history of '{name}', which is a view of a "
                    "leaf, one of several views from one op, or made without gradients",
                    "pass a clone of it",
                    recording.written.get(name),
                )


def _as_stored_on(device: torch.device, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: on_device(layout.as_stored(t), device) for name, t in tensors.items()}


def _can_gain_history(tensor: Tensor) -> bool:
    base, autograd = tensor._base, torch._C._autograd
    if base is None or tensor.is_inference():
        return not tensor.is_inference()
    ordinary = autograd._get_creation_meta(tensor) == autograd.CreationMeta.DEFAULT
    return ordinary and not (base.is_leaf and base.requires_grad)
