"""The three places where compiled code runs in the tests."""

from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from models.emulated import EmulatedModule, compiling_for_emulator
from models.precision import Yardstick, observe

from ssmc.execution.streaming import Stream
from ssmc.module import CompiledModule
from ssmc.recording.call import Call

EMULATOR = Path(__file__).parents[1] / "emulator" / "nvcc"


@dataclass(frozen=True)
class Backend:
    device: str
    emulated: bool = False

    def compile(self, model, fuse=True):
        return (EmulatedModule if self.emulated else CompiledModule)(model, fuse)

    @contextmanager
    def autocast(self, dtype):
        """Autocast as the compiled model sees it, or none if `dtype` is None."""
        if not self.emulated:
            with torch.autocast(self.device, dtype, enabled=dtype is not None):
                yield
            return
        # torch.autocast would switch itself off for want of a GPU.
        before = torch.get_autocast_dtype("cuda")
        torch.set_autocast_enabled("cuda", dtype is not None)
        torch.set_autocast_dtype("cuda", dtype or before)
        try:
            yield
        finally:
            torch.set_autocast_enabled("cuda", False)
            torch.set_autocast_dtype("cuda", before)

    def assert_precise(self, model, *inputs, autocast=None, fuse=True):
        """Outputs and all gradients meet the precision rule."""
        model, inputs = model.to(self.device), [x.to(self.device).requires_grad_() for x in inputs]
        eager = partial(torch.autocast, self.device, autocast, enabled=autocast is not None)
        yardstick, fast = Yardstick(model, inputs, eager), self.compile(model, fuse)
        observed = observe(fast, model, inputs, partial(self.autocast, autocast))
        deviations = yardstick.deviations(observed)
        beyond = [str(deviation) for deviation in deviations if deviation.share > 1]
        assert not beyond, beyond
        return fast

    def stream(self, model, *args):
        with compiling_for_emulator() if self.emulated else nullcontext():
            return Stream(Call(model, args, {}))


CPU = Backend("cpu")
EMULATED = Backend("cpu", emulated=True)
GPU = Backend("cuda")


def plans(fast):
    """The plans that a compiled module holds, ending with the one that it ran last."""
    return [variant.plan for variant in fast._ssmc_runner.variants]
