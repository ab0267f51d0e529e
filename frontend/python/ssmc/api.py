"""The public functions."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ssmc import files
from ssmc.call import Call, Model, model_state
from ssmc.recording.recorder import record


def export(
    model: Model,
    args: Sequence[Any],
    path: str | os.PathLike[str],
    *,
    kwargs: Mapping[str, Any] | None = None,
    method: str | None = None,
) -> None:
    call = Call(getattr(model, method) if method else model, args, kwargs or {})
    state = model_state(call.model)
    recording = record(call, state, None)
    files.write_model(
        Path(path), recording, [*call.arguments().tensors, *state.tensors, *recording.strays]
    )
