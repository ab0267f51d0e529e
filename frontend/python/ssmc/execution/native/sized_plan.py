"""A plan with symbolic sizes, from which the runtime makes an ordinary one for each call."""

import copy
import math
import weakref
from collections.abc import Mapping
from ctypes import c_int64, c_void_p
from typing import Any

from ssmc.execution.native.plan import Argument, Plan, runtime
from ssmc.support.errors import Error


def _has_formula(fields: dict[str, Any]) -> bool:
    return dict in map(type, (*fields["shape"], *fields["strides"]))


class SizedPlan(Plan):
    """Only what `at` returns can be run."""

    #: The elements of the arguments that have a formula.
    elements: int

    def _arguments(self, entry: str) -> list[Any]:
        """Those that have a formula stay as they are written."""
        listed = (self.description[entry] or {}).get("arguments", ())
        return [fields if _has_formula(fields) else Argument.parse(fields) for fields in listed]

    @property
    def fixed_by(self) -> str:
        """Why it serves only the sizes that it was made for, if it does."""
        return str(self.description.get("fixed_by") or "")

    def at(self, sizes: Mapping[str, int]) -> "SizedPlan | None":
        names, handle = self.description["sizes"], c_void_p()
        given = (c_int64 * len(names))(*(sizes[name] for name in names))
        values = (c_int64 * len(self.description["formulas"]))()
        if message := runtime().ssmc_plan_resize(self.handle, given, values, handle):
            raise Error(message.decode(errors="replace"))
        if not handle:
            return None
        plan = copy.copy(self)
        plan.handle, plan._scratch_bytes, plan._replays, plan.elements = handle, {}, {}, 0
        weakref.finalize(plan, runtime().ssmc_plan_close, handle).atexit = False

        def number(written: Any) -> int:
            return int(values[written["formula"]] if type(written) is dict else written)

        def argument(fields: Any) -> Argument:
            layout = {key: [*map(number, fields[key])] for key in ("shape", "strides")}
            plan.elements += math.prod(layout["shape"])
            return Argument.parse(fields | layout)

        plan.tape_bytes = number(self.tape_bytes)
        plan.forward, plan.backward = (
            [each if type(each) is Argument else argument(each) for each in arguments]
            for arguments in (self.forward, self.backward)
        )
        return plan
