"""Each function joins the graph of a compiled model. Called by itself, it is compiled alone."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from ssmc.api import compile
from ssmc.recording.decompositions import formulas
from ssmc.support.recording_flag import is_recording

__all__ = ["diagonal_ssm", "long_conv", "mlstm"]

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _compiled(formula: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    alone: Callable[_Arguments, _Result] = compile(formula)

    @functools.wraps(formula)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        return (formula if is_recording() else alone)(*args, **kwargs)

    return call


diagonal_ssm = _compiled(formulas.diagonal_ssm)
long_conv = _compiled(formulas.long_conv)
mlstm = _compiled(formulas.mlstm)
