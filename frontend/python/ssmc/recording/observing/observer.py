"""Follows the model's Python instruction by instruction, on this thread alone."""

import gc
import sys
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from inspect import CO_VARARGS
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType
from typing import Any

import numpy as np
import torch

from ssmc.recording.observing.bytecode import Action, Step, steps_of
from ssmc.recording.observing.comparisons import Comparisons
from ssmc.recording.observing.findings import Findings
from ssmc.recording.observing.frames import function_of, operands
from ssmc.recording.observing.generators import Generators
from ssmc.recording.observing.instructions import Instructions
from ssmc.recording.observing.native_calls import NativeCalls
from ssmc.recording.observing.operands import Operands
from ssmc.recording.observing.scope import Scope, is_called_by_ssmc, is_torch_or_native, scope_of
from ssmc.recording.observing.symbol_uses import SymbolUses
from ssmc.recording.observing.torch_calls import TorchCalls
from ssmc.support.errors import Error
from ssmc.support.modes import outside_recording
from ssmc.support.walks import stack_from

_PROXIES = frozenset(weakref.ProxyTypes)


class Observer:
    def __init__(self, findings: Findings, generators: Generators, symbols: SymbolUses) -> None:
        self.findings = findings
        self._operands = Operands(findings)
        self.calls = NativeCalls(findings, self._operands, generators, symbols)
        #: Whether another trace function, such as a debugger's, replaced ours during the run.
        self.was_displaced = False
        self.comparisons = Comparisons()
        #: How many instructions have run, and a hash of them in order.
        self.instructions = 0, 0
        #: These are told of every instruction too: its frame, its offset and its step, if any.
        self.followers: list[Callable[[FrameType, int, Step | None], None]] = []
        #: These are told before the instruction is followed, and may replace its operands.
        self.leaders: list[Callable[[FrameType, int, Step | None], None]] = []
        self.generators, self._symbols = generators, symbols
        self._torch_calls = TorchCalls(findings)
        self._refusal: Error | None = None
        #: The scope of each code object, by its id. The entry keeps the code alive.
        self._known: dict[int, tuple[Scope, CodeType]] = {}
        self._steps: dict[int, dict[int, Step]] = {}
        self._special: dict[type, dict[object, str]] = {}
        #: The frame under which nothing is watched, or `gc` while garbage is being collected.
        self._ignored: object = None
        self._until_return = ExitStack()
        self._thread = threading.get_ident()
        self._instructions = Instructions(self._on_instruction)

    def run(self, function: Callable[[], object]) -> object:
        # A debugger's prompt runs with tracing off, which this switches on again.
        return sys.call_tracing(self._run, (function,))

    def names_in_code(self) -> frozenset[str]:
        """The variables, attributes and strings in the code that has been followed."""
        codes = (self._known[key][1] for key in self._steps)
        parts = (p for code in codes for p in (*code.co_names, *code.co_freevars, *code.co_consts))
        return frozenset(part for part in parts if isinstance(part, str))

    def _run(self, function: Callable[[], object]) -> object:
        with self._instructions, self._installed():
            return function()

    @contextmanager
    def _installed(self) -> Iterator[None]:
        previous, own = sys.gettrace(), self._on_call
        gc.callbacks.append(self._on_collection)
        sys.settrace(own)
        try:
            yield
        finally:
            self.was_displaced = sys.gettrace() is not own and not self._refusal
            sys.settrace(previous)
            gc.callbacks.remove(self._on_collection)
            self._until_return.close()
            self._settle_generators()
            self.calls.memoised.forget_fakes()
            if self._refusal:  # The model may have caught it.
                raise self._refusal from None

    def _on_collection(self, phase: str, _: object) -> None:
        """Ignores finalisers, which run wherever the garbage collector happens to start."""
        if threading.get_ident() == self._thread and self._ignored in (None, gc):
            self._ignored = gc if phase == "start" else None

    def _on_call(self, frame: FrameType, event: str, _: object) -> Any:
        if self._ignored is not None:
            return None
        code = frame.f_code
        known = self._known.get(id(code))
        if known is None:
            known = self._known[id(code)] = (scope_of(frame), code)
        scope = known[0]
        if scope is Scope.MACHINERY:
            return None
        is_watched = self._instructions.is_chosen(frame.f_back)
        if scope is Scope.MODEL or (scope is Scope.HELPER and is_watched):
            return self._watch(frame)
        if scope is Scope.HELPER:
            return None
        if scope is Scope.IMPORT and is_watched:
            self._until_return.enter_context(outside_recording())
            if code.co_name == "find_spec":
                self.findings.of_this_process = "looks for a module"
        elif scope is Scope.SEEDING and not is_called_by_ssmc(frame, self._instructions.is_chosen):
            with torch._C.DisableTorchFunction():
                self.calls.note_rng_control()
        self._ignored, frame.f_trace_lines = frame, False
        return self._on_ignored

    def _on_ignored(self, frame: FrameType, event: str, raised: Any) -> Any:
        if event == "exception" and issubclass(raised[0], ImportError):
            self.findings.of_this_process = "tries an import that fails"
        if event == "return":
            self._ignored = None
            self._until_return.close()
        return self._on_ignored

    def _watch(self, frame: FrameType) -> Any:
        code, function = frame.f_code, function_of(frame)
        if id(code) not in self._steps:
            self._steps[id(code)] = steps_of(code)
        with torch._C.DisableTorchFunction():
            if code.co_argcount or (code.co_flags & CO_VARARGS and not code.co_kwonlyargcount):
                self._note_operator(function, frame)
            self._torch_calls.guard_patch(function)
            self.findings.enter(function)
        return self._instructions.choose(frame)

    def _note_operator(self, function: FunctionType, frame: FrameType) -> None:
        """Guards a special method such as `__getitem__`, whose look-up no instruction shows."""
        for first in operands(frame, range(1)):
            if frame.f_code.co_varnames[0] in frame.f_code.co_cellvars:
                first = getattr(first, "cell_contents", None)
            if not frame.f_code.co_argcount and isinstance(first, tuple) and first:
                first = first[0]
            kind = type(first)
            if kind not in self._special:
                members = (item for base in kind.__mro__[::-1] for item in vars(base).items())
                self._special[kind] = {
                    member: name
                    for name, member in members
                    if type(member) is FunctionType and name.startswith("__")
                }
            if name := self._special[kind].get(function):
                self.findings.member(kind.__mro__, name)

    def _on_instruction(self, frame: FrameType, offset: int) -> None:
        count, so_far = self.instructions
        self.instructions = count + 1, hash((so_far, id(frame.f_code), offset))
        if self.calls.in_use:
            self._settle_generators()
        if self._symbols.has_symbols:
            with torch._C.DisableTorchFunction():
                self._symbols.instruction(frame, offset, count)
        step = self._steps[id(frame.f_code)].get(offset)
        for leader in self.leaders:
            leader(frame, offset, step)
        if step:
            try:
                with torch._C.DisableTorchFunction():
                    self._follow(step, frame, operands(frame, step.slots))
            except Error as error:
                self._refusal = self._refusal or error
                raise
        for follower in self.followers:
            follower(frame, offset, step)

    def _settle_generators(self) -> None:
        with torch._C.DisableTorchFunction():
            while self.calls.in_use:
                self.generators.after_use(self.calls.in_use.pop())

    def _follow(self, step: Step, frame: FrameType, values: list[Any]) -> None:
        findings, used, name = self.findings, self._operands, step.name
        if not _PROXIES.isdisjoint(map(type, values)):
            values = list(map(findings.behind_proxy, values))
        if findings.arrays.pairs:
            for array in (value for value in values if type(value) is np.ndarray):
                findings.arrays.before_use(array)
        if len(values) > 1:
            self._note_numbers(step, (id(frame.f_code), frame.f_lasti), values)
        match step.action:
            case Action.GET_ATTRIBUTE:
                used.get_attribute(values[0], name)
            case Action.GET_GLOBAL:
                findings.get_global((frame.f_globals, frame.f_builtins), name)
            case Action.CALL:
                self._call(values, step.keywords)
            case Action.CALL_WITH_NAMES:
                self._call(values[:-1], values[-1])
            case Action.CALL_UNPACKED:
                used.iterate(values[1])
                args = values[1] if isinstance(values[1], tuple | list) else ()
                self.calls.call(values[0], args, values[2] if len(values) > 2 else {})
            case Action.GET_ITEM:
                used.get_item(*values)
            case Action.HAS_ITEM:
                used.has_item(values[1], values[0])
            case Action.COMBINE:
                for value in values:
                    used.look_into(value)
                if len(values) == 1:  # It is formatted.
                    used.note_order_of_sets(values[0])
            case Action.ITERATE:
                used.iterate(values[0])
            case Action.GET_CELL:
                findings.get_cell(values[0], name)
            case Action.GET_FROM_SUPER:
                after, owner = values
                kind = type(owner) if isinstance(owner, after) else owner
                findings.get_inherited(after, kind, name)
            case Action.MATCH:
                used.get_attribute(values[1], "__match_args__")
                for each in (*values[2], *getattr(values[1], "__match_args__", ())):
                    used.get_attribute(values[0], each)
            case Action.SET_ATTRIBUTE:
                findings.set_attribute(values[0], name)
            case Action.SET_GLOBAL:
                findings.entry(frame.f_globals, name)
                findings.wrote(frame.f_globals, name)
            case Action.SET_CELL:
                findings.get_cell(values[0], name)
                findings.wrote(values[0])
            case Action.SET_ITEM:
                used.set_item(*values)
            case Action.UPDATE:
                used.update(*values[:2])

    def _note_numbers(self, step: Step, instruction: Hashable, values: list[Any]) -> None:
        first, second, *rest = values
        if step.action in (Action.COMBINE, Action.UPDATE):
            self.comparisons.note(instruction, step.name, first, second)
        elif step.action is Action.HAS_ITEM:
            self.comparisons.note_search(instruction, first, second)
        elif step.action is Action.GET_ITEM and type(first) is dict:
            self.comparisons.note_search(instruction, second, first)
        elif step.action is Action.CALL and rest:
            if first is dict.get:
                self.comparisons.note_search(instruction, rest[0], second)
            elif type(first) is BuiltinFunctionType:
                self.comparisons.note(instruction, first.__name__, second, rest[0])

    def really_called(self, function: object) -> object:
        """Returns the function that was called. PyTorch looks it up by name to tell the mode, and
        so may report the model's own wrapper of it, which has run already."""
        latest = self.calls.latest
        if is_torch_or_native(function) or not is_torch_or_native(latest):
            return function
        frames = stack_from(sys._getframe(1))
        running = [function_of(frame) for frame in frames if self._instructions.is_chosen(frame)]
        if not running or (isinstance(function, FunctionType) and function not in running):
            return function
        return running[0] if latest is torch.overrides.handle_torch_function else latest

    def guard_torch_call(self, function: object) -> bool:
        """Guards a function that a mode has been told of. Returns whether it may run a patch."""
        if function is not self.calls.latest:
            self._torch_calls.guard_name(function)
        return self._torch_calls.guard_callees(function)

    def _call(self, values: list[Any], keywords: tuple[str, ...]) -> None:
        end = len(values) - len(keywords)
        self.calls.call(values[0], values[1:end], dict(zip(keywords, values[end:], strict=True)))
