"""Loads the extension module, which holds the loops that every compiled call runs.

Its source is in frontend/extension, where Functions.h says what each function does.
"""

import importlib.util
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from torch import Tensor

from ssmc.support.installation import installed


class _Extension(Protocol):
    def changed_values(
        self, sources: tuple[Any, ...], before: tuple[object, ...], /
    ) -> Sequence[tuple[int, object]] | None: ...

    def tensors_match(
        self,
        tensors: Sequence[Tensor],
        check: Callable[..., bool],
        leaves: tuple[bool | None, ...],
        extents: tuple[int, ...],
        /,
    ) -> bool: ...

    def aliases(self, tensors: Sequence[Tensor], /) -> list[tuple[Tensor, int]]: ...

    def addresses(self, tensors: Sequence[Tensor], /) -> bytes: ...

    def run_plan(
        self,
        function: int | None,
        plan: int | None,
        entry: int,
        addresses: bytes,
        tape: int,
        scratch: int,
        threads: int,
        stream: int | None,
        exchange: int | None,
        /,
    ) -> bytes | None: ...

    def run_plan_on_host(
        self,
        function: int | None,
        plan: int | None,
        entry: int,
        tensors: Sequence[Tensor],
        tape: int,
        size: int,
        alignment: int,
        threads: int,
        /,
    ) -> bytes | None: ...


def _load(name: str) -> Any:
    spec = importlib.util.spec_from_file_location(name, installed(f"lib/{name}.abi3.so"))
    assert spec, "Python has a loader for every file with that suffix"
    return importlib.util.module_from_spec(spec)


extension: _Extension = _load("ssmc_extension")
