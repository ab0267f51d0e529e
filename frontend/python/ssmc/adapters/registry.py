"""Adapters: functions that stand in for others while a model is recorded."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from ssmc.adapters import deferred
from ssmc.adapters.libraries import (
    batch_norm,
    causal_bias,
    checkpoint,
    distributed,
    mambapy,
    metric_learning,
    quantisers,
    quaterion,
    s4,
    s5,
    transformers,
    xlstm,
)
from ssmc.state.places import replaced
from ssmc.support.recording_flag import while_recording

_Function = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Adapter:
    """What `register_adapter` returns. As a context manager, it is removed on exit."""

    module: str
    name: str
    replacement: _Function
    registered_by_user: bool = False

    def remove(self) -> None:
        if self in _REGISTERED:
            _REGISTERED.remove(self)

    def __enter__(self) -> "Adapter":
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


_LIBRARIES = (
    *(batch_norm, causal_bias, checkpoint, deferred, distributed),
    *(mambapy, metric_learning, quantisers, quaterion, s4, s5, transformers, xlstm),
)
_REGISTERED = [
    Adapter(module, name, replacement)
    for library in _LIBRARIES
    for (module, name), replacement in library.REPLACEMENTS.items()
]


def register_adapter(target: str | _Function, replacement: _Function) -> Adapter:
    """While a model is recorded, calls of `target` go to `replacement(original, *args, **kwargs)`.

    `target` is a function, a method taken from its class, or a name such as
    "package.module:Class.method". A name need not be imported yet, and its module may be a pattern
    such as "*". Eager calls are not affected.
    """
    if not isinstance(target, str):
        target = f"{target.__module__}:{target.__qualname__}"
    module, _, name = target.partition(":")
    if not module or not all(part.isidentifier() for part in name.split(".")):
        raise ValueError(
            f"'{target}' is not of the form 'module:function' or 'module:Class.method'"
        )
    _REGISTERED.append(Adapter(module, name, replacement, registered_by_user=True))
    return _REGISTERED[-1]


def registered() -> tuple[Adapter, ...]:
    return tuple(_REGISTERED)


def _stand_in(original: Any, adapter: Adapter) -> Any:
    if isinstance(original, staticmethod | classmethod):
        return type(original)(_stand_in(original.__func__, adapter))
    call = while_recording(original, adapter.replacement)
    # Digests (sources.py) see through a built-in adapter, but count a user's adapter as a patch.
    vars(call)["registered_by_user"] = adapter.registered_by_user
    return call


def _modules_with(names: set[str]) -> dict[str, dict[str, Any]]:
    """For each name, the modules that have such a global. Thousands may be loaded, so all names
    are looked for in one pass."""
    found: dict[str, dict[str, Any]] = {name: {} for name in names}
    for module_name, module in list(sys.modules.items()):
        for name in getattr(module, "__dict__", {}).keys() & names:
            found[name][module_name] = module
    return found


def _holders(adapter: Adapter, modules: dict[str, Any]) -> list[tuple[Any, Any]]:
    """Returns each class or module that holds the target, paired with the attribute's value.
    `modules` are those that have the first part of its name."""
    first, *rest = adapter.name.split(".")
    named = [module for name, module in modules.items() if fnmatchcase(name, adapter.module)]
    if not rest:  # A function is also in every module that has imported it by name.
        # A pattern may meet a class of that name, or the None that a failed import has left.
        targets = [f for module in named if callable(f := vars(module)[first])]
        targets = [f for f in targets if adapter.registered_by_user or not isinstance(f, type)]
        found = ((module, vars(module)[first]) for module in modules.values())
        return list({id(m): (m, f) for m, f in found if any(f is t for t in targets)}.values())
    owners: list[Any] = named
    for step in (first, *rest[:-1]):
        owners = [getattr(owner, step, None) for owner in owners]
    classes = dict.fromkeys(owner for owner in owners if isinstance(owner, type))
    return [
        (owner, next(vars(base)[rest[-1]] for base in owner.__mro__ if rest[-1] in vars(base)))
        for owner in classes
        if hasattr(owner, rest[-1])
    ]


@contextmanager
def adapted() -> Iterator[None]:
    firsts = {adapter: adapter.name.partition(".")[0] for adapter in registered()}
    modules = _modules_with(set(firsts.values()))
    with ExitStack() as undo:
        for adapter, first in firsts.items():
            name = adapter.name.rpartition(".")[2]
            for owner, original in _holders(adapter, modules[first]):
                undo.enter_context(replaced(owner, name, _stand_in(original, adapter)))
        yield
