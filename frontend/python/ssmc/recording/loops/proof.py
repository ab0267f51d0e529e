"""Watches every instruction of one step, to show that the next step must do the same.

That holds if the step's index reaches nothing but linear arithmetic, subscripts and operations with
tensors, and if the step changes no object that was there before it, apart from tensors, the loop's
own variables, and lists that it only appends to.

The index may also be compared, if the step after the gap finds the same sign for each difference
(`sign_of_test`). The differences are linear in the index, so they have that sign in between too.

The index is followed by identity, so no copy of it is missed. Python shares its small integers, so
a constant may be taken for the index. That only fails the proof, and the next step tries again.
"""

import inspect
import types
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import FunctionCtx

from ssmc.recording.core.sizes import SYMBOLIC, hint
from ssmc.recording.loops import pure_calls
from ssmc.recording.loops.sequences import is_integer
from ssmc.recording.loops.variables import RECENT
from ssmc.recording.observing.bytecode import CALLS, Action, Instruction, Step
from ssmc.recording.observing.frames import operands
from ssmc.recording.observing.scope import Scope, scope_of_function
from ssmc.state.objects import is_value
from ssmc.state.symbols import is_symbol

#: These only move references, or build a container around them.
_MOVING = (
    *("LOAD_FAST", "STORE_FAST", "LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT", "COPY"),
    *("LOAD_DEREF", "STORE_DEREF", "LOAD_CLOSURE", "MAKE_CELL", "MAKE_FUNCTION", "SWAP", "NOP"),
    *("SET_FUNCTION_ATTRIBUTE", "PUSH_NULL", "POP_TOP", "POP_ITER", "END_FOR", "FOR_ITER"),
    *("JUMP_FORWARD", "JUMP_BACKWARD", "NOT_TAKEN", "RESUME", "PRECALL"),
    *("KW_NAMES", "BUILD_TUPLE", "BUILD_SLICE", "BUILD_LIST", "LIST_TO_TUPLE"),
    *("CALL_INTRINSIC_1", "LOAD_ASSERTION_ERROR", "BEFORE_WITH", "LOAD_SPECIAL"),
)
#: These ask whether their operand is true, or is None.
_TRUTH = ("POP_JUMP_", "JUMP_IF_", "TO_BOOL", "UNARY_NOT")
_LEAVING = ("RETURN_VALUE", "RETURN_CONST", "RETURN_GENERATOR", "YIELD_VALUE")
_SHARED_INTEGERS = range(-5, 257)
_MAKING = ("BUILD_MAP", "BUILD_CONST_KEY_MAP", "BUILD_LIST", "GET_ITER")
_NATIVE_CALLABLES = (types.BuiltinFunctionType, types.MethodDescriptorType, types.MethodWrapperType)


class Unproven(Exception):
    """The next step might do something else."""


def _require(condition: object) -> None:
    if not condition:
        raise Unproven


def _contents(value: Any, depth: int = 0) -> Iterator[Any]:
    """A value, and all that native code could find in it."""
    yield value
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    elif isinstance(value, dict):
        value = [*dict.keys(value), *dict.values(value)]
    elif isinstance(value, type({}.values()) | type({}.items())):
        value = list(value)
    if isinstance(value, tuple | list | set | frozenset):
        _require(depth < 8)
        for item in value:
            yield from _contents(item, depth + 1)


def _identity(value: object) -> int:
    """A symbolic size is confused with an index just where its number would be, so that a run with
    symbols skips the same steps as one without."""
    is_shared = type(value) is torch.SymInt and hint(value) in _SHARED_INTEGERS
    return id(int(hint(value)) if is_shared else value)


def _is_iterator(value: object) -> bool:
    return hasattr(type(value), "__next__")


def sign_of_test(frame: types.FrameType, instruction: Instruction) -> int | None:
    """If the instruction compares two integers, or one with zero, the sign of their difference."""
    if instruction.name == "COMPARE_OP":
        a, b = operands(frame, instruction.stack[-2:])
    elif instruction.name.startswith(_TRUTH):
        (a,), b = operands(frame, instruction.stack[-1:]), 0
    else:
        return None
    return bool(a > b) - bool(a < b) if is_integer(a) and is_integer(b) else None


class Proof:
    """`see` raises `Unproven` as soon as it can tell."""

    def __init__(
        self,
        frame: types.FrameType,
        base: int,
        are_pieces: Callable[[Sequence[object]], bool],
    ) -> None:
        """The slots of the loop's frame below `base` hold its variables and its iterator."""
        self._frame, self._base = id(frame), base
        self._are_pieces = are_pieces
        #: The variables of the loop's frame that the step reads before it assigns them.
        self.live: set[str] = set()
        self._assigned: set[str] = set()
        #: By id: the lists that it appends to, with each item, and those that it otherwise uses.
        self.grown: dict[int, tuple[list[object], object]] = {}
        self.used: dict[int, object] = {}
        #: The ids of the older containers to whose items it assigns.
        self.changed: set[int] = set()
        #: By id, the lists whose last few items it reads.
        self.peeked: dict[int, object] = {}
        #: By id: the index and the integers made from it, and the objects that the step has made.
        self._indices: dict[int, object] = {}
        self._fresh: dict[int, object] = {}
        #: By id, the pieces of a tensor that belong to this step. Their identity shows the index.
        self._pieces: dict[int, object] = {}
        self._applies_function = False
        #: For each frame, what to do with the result of its previous instruction.
        self._waiting: dict[int, Callable[[Any], None]] = {self._frame: self._note_item}

    def _note_item(self, item: object) -> None:
        self._indices |= {_identity(x): x for x in _contents(item) if is_integer(x)}
        self._pieces |= {id(x): x for x in _contents(item) if isinstance(x, Tensor)}

    def _note_fresh(self, value: object) -> None:
        self._fresh[id(value)] = value

    def _has_index(self, value: object) -> bool:
        return any(_identity(x) in self._indices for x in _contents(value))

    def _compare(self, values: Sequence[object]) -> None:
        """These values are compared or hashed."""
        self._hand_over(values)
        _require(not any(id(x) in self._pieces for x in _contents(tuple(values))))

    def see(self, frame: types.FrameType, instruction: Instruction, step: Step | None) -> None:
        is_own, name, stack = id(frame) == self._frame, instruction.name, instruction.stack
        stack = range(self._base, stack.stop) if is_own else stack
        newest = operands(frame, stack[-2:])
        if newest and (then := self._waiting.pop(id(frame), None)):
            then(newest[-1])
        # An iterator is state. It has to pass the top of the stack before anything can advance it.
        _require(not any(_is_iterator(x) and id(x) not in self._fresh for x in newest))
        for variable, is_store in instruction.variables:
            if is_store and is_own:
                self._assigned.add(variable)
            elif not is_store and (is_own or "DEREF" in name) and variable not in self._assigned:
                self.live.add(variable)
        then = None
        if sign_of_test(frame, instruction) is not None:
            pass
        elif step:
            then = self._follow(step, operands(frame, step.slots))
        elif name in ("LIST_APPEND", "MAP_ADD"):
            self._add_item(frame, instruction, newest)
        elif name == "BUILD_MAP":
            self._compare(operands(frame, stack[::-1][1 : 2 * instruction.argument : 2]))
        else:
            then = self._other(name, newest, is_own)
        if then := self._note_fresh if name in _MAKING else then:
            self._waiting[id(frame)] = then

    def _add_item(
        self, frame: types.FrameType, instruction: Instruction, newest: list[Any]
    ) -> None:
        """A comprehension keeps its container further down the stack."""
        count = 1 if instruction.name == "LIST_APPEND" else 2
        (container,) = operands(frame, [instruction.stack.stop - count - instruction.argument])
        if count == 1:
            self._call(list.append, [container, newest[-1]])
        else:
            _require(id(container) in self._fresh)
            self._compare(newest[:1])

    def _other(self, name: str, newest: list[Any], is_own: bool) -> Callable[[Any], None] | None:
        if name in _LEAVING:  # The caller may be native code.
            _require(not is_own)
            self._hand_over(newest[-1:])
        elif name == "UNARY_NEGATIVE" and _identity(newest[-1]) in self._indices:
            return self._note_item
        elif name.startswith((*_TRUTH, "UNARY_")):
            # A list to which each step appends is never empty again.
            is_full = type(newest[-1]) is list and newest[-1]
            self._hand_over([] if is_full else newest[-1:], shallow=True)
        elif name == "IS_OP":
            self._compare([] if any(x is None for x in newest) else newest)
        else:
            _require(name.startswith(_MOVING) or name in _MAKING)
        return None

    def _follow(self, step: Step, values: list[Any]) -> Callable[[Any], None] | None:
        """Returns what to do with the instruction's result."""
        match step.action:
            case Action.GET_GLOBAL | Action.GET_CELL | Action.GET_FROM_SUPER:
                pass
            case Action.GET_ATTRIBUTE:
                owner = values[0]
                _require(
                    _identity(owner) not in self._indices and not isinstance(owner, types.FrameType)
                )
                _require(not (isinstance(owner, Tensor) and pure_calls.is_hidden_state(step.name)))
            case Action.SET_ATTRIBUTE:
                _require(isinstance(values[0], FunctionCtx) and self._applies_function)
            case Action.GET_ITEM | Action.SET_ITEM:
                self._subscript(values[0], values[1], step.action is Action.SET_ITEM)
                is_piece = _identity(values[1]) in self._indices and not isinstance(
                    values[0], Tensor
                )
                return self._note_item if is_piece else None
            case Action.COMBINE | Action.UPDATE:
                return self._operator(step, values)
            case Action.ITERATE:  # Unpacking only moves the items.
                self._hand_over(values, shallow=True)
            case Action.HAS_ITEM:
                self._compare(values)
            case action if action in CALLS:
                if action is Action.CALL_UNPACKED:
                    _require(type(values[1]) in (tuple, list))
                    self._hand_over([values[1]], shallow=True)
                    values = [values[0], *values[1], *(values[2].values() if values[2:] else ())]
                return self._call(values[0], values[1:])
            case _:
                raise Unproven
        return None

    def _hand_over(
        self, values: Sequence[Any], shallow: bool = False, indexes: bool = False
    ) -> None:
        """Native code gets these values, and may look at all of them."""
        for x in values if shallow else _contents(tuple(values)):
            _require(indexes or _identity(x) not in self._indices)
            _require(not _is_iterator(x) or id(x) in self._fresh)
            _require(not isinstance(x, torch.Generator | partial))
            _require(not isinstance(x, _NATIVE_CALLABLES) or pure_calls.is_pure(x))
            if isinstance(x, list):
                _require(not (indexes and self._has_index(x)))
                self.used[id(x)] = x

    def _subscript(self, container: Any, key: object, is_write: bool) -> None:
        if isinstance(container, Tensor):
            return self._hand_over([key], indexes=True)
        if _identity(key) in self._indices:
            _require(not is_write and self._are_pieces(container))
        elif type(container) is list and type(key) is int and -RECENT <= key < 0 and not is_write:
            self.peeked[id(container)] = container
            return None
        else:
            self._compare([key])
        if is_write and id(container) not in self._fresh:
            self.changed.add(id(container))
        return self._hand_over([container], shallow=True)

    def _operator(self, step: Step, values: list[Any]) -> Callable[[Any], None] | None:
        first, indices = values[0], sum(_identity(value) in self._indices for value in values)
        if len(values) > 1 and any(isinstance(value, Tensor) for value in values[:2]):
            is_number_or_tensor = (
                is_value(x) or is_symbol(x) or isinstance(x, (Tensor, *SYMBOLIC)) for x in values
            )
            _require(all(is_number_or_tensor) and type(first) is not str)
            return None
        if indices:
            operator = step.name.removesuffix("=")
            is_linear = operator in ("+", "-") or (operator == "*" and indices == 1)
            _require(is_linear and len(values) == 2 and all(map(is_integer, values)))
            return self._note_item
        self._compare(values)
        _require(len(values) > 1 or not isinstance(first, Tensor))  # Its text shows its history.
        if step.action is Action.UPDATE:
            _require(is_value(first) or isinstance(first, tuple) or id(first) in self._fresh)
        return None

    def _call(self, callee: Any, args: list[Any]) -> Callable[[Any], None] | None:
        if isinstance(callee, types.MethodType):
            return self._call(callee.__func__, [callee.__self__, *args])
        if isinstance(callee, partial):
            return self._call(callee.func, [*callee.args, *args, *callee.keywords.values()])
        if isinstance(callee, types.BuiltinFunctionType) and type(callee.__self__) is list:
            return self._call(getattr(list, callee.__name__), [callee.__self__, *args])
        if callee is list.append:
            if id(args[0]) not in self._fresh:
                _require(type(args[0]) is list and id(args[0]) not in self.grown)
                self.grown[id(args[0])] = args[0], args[1]
            return None
        if is_watched(callee):
            is_generator = isinstance(callee, types.FunctionType) and (
                callee.__code__.co_flags & inspect.CO_GENERATOR
            )
            return self._note_fresh if is_generator else None
        _require(pure_calls.is_pure(callee))
        if callee in (getattr, hasattr):
            _require(not pure_calls.is_hidden_state(args[1]))
        if callee is isinstance or callee is type:  # No step changes a value's type.
            _require(len(args) < 3)
            return None
        self._applies_function |= getattr(callee, "__name__", "") == "apply"
        if getattr(callee, "__name__", "") in ("get", "index", "count", "__getitem__"):
            self._compare(args)
        is_indexing = any(callee is function for function in pure_calls.INDEXING)
        self._hand_over(args, indexes=is_indexing)
        makes = any(callee is function for function in (*pure_calls.ITERATING, list, dict))
        return self._note_fresh if makes else None


def is_watched(callee: Any) -> bool:
    """Whether a call runs only Python whose instructions are all reported."""
    if isinstance(callee, type):
        return issubclass(callee, tuple) and is_watched(callee.__new__)  # A named tuple.
    if isinstance(callee, nn.Module):
        callee = type(callee).__call__
    return isinstance(callee, types.FunctionType) and (
        scope_of_function(callee) in (Scope.MODEL, Scope.HELPER)
    )
