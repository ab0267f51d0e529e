"""Runs a model's CUDA code on CPU tensors. SSMC_NVCC must name test/emulator/nvcc."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest import mock

import torch

from ssmc.execution import recorders
from ssmc.execution.native import compiler
from ssmc.execution.runner import Runner
from ssmc.execution.variant import Variant
from ssmc.module import CompiledModule
from ssmc.recording import recorder
from ssmc.recording.call import Model
from ssmc.recording.recorder import Recorder
from ssmc.recording.results.outcome import Outcome
from ssmc.recording.results.recording import Recording
from ssmc.support.recording_flag import RECORDING

ARCHITECTURE = "sm_80"


class _GpuRecorder(Recorder):
    def __init__(self, *args: Any, **options: Any) -> None:
        options["fake_device"] = torch.device("cuda", 0)
        super().__init__(*args, **options)


class _HostOutcome(Outcome):
    def describe(self, *args: Any, **kwargs: Any) -> Recording:
        return replace(super().describe(*args, **kwargs), device=torch.device("cpu"))


@contextmanager
def compiling_for_emulator() -> Iterator[None]:
    """Calls are recorded as if on a GPU and compiled for one, but their plans take CPU memory."""
    with (
        RECORDING,
        mock.patch.dict(os.environ, SSMC_CACHE_RECORDINGS="0"),  # They are not the CPU's.
        mock.patch.object(recorders, "Recorder", _GpuRecorder),
        mock.patch.object(recorder, "Outcome", _HostOutcome),
        mock.patch.object(compiler, "architecture", return_value=ARCHITECTURE),
    ):
        yield


class _EmulatedRunner(Runner):
    def _compile(self, *args: Any, **kwargs: Any) -> Variant:
        with compiling_for_emulator():
            return super()._compile(*args, **kwargs)


class EmulatedModule(CompiledModule):
    def __init__(self, model: Model, fuse: bool) -> None:
        super().__init__(model, fuse)
        self._ssmc_runner = _EmulatedRunner(model, fuse)
