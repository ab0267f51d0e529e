"""The ways to take a signal through a model block by block, on one core, with each block timed."""

import importlib.util
import io
import subprocess
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import ssmc
from ssmc.support.installation import installed

#: From blocks stacked on axis 0, and a new state: the outputs stacked likewise, and their seconds.
Streamer = Callable[[Tensor], tuple[Tensor, Sequence[float]]]


class Library:
    """What `ssmc compile --stream` makes of a model, and stream.c linked with it."""

    def __init__(self, model: nn.Module, example: Tensor, longest: int, folder: Path) -> None:
        self._folder, self._out = folder, folder / "out"
        graph, libraries = folder / "effect.json", self._out / "lib"
        ssmc.export(model, (example,), graph)
        options = ["--stream", str(longest), "-o", str(self._out)]
        subprocess.check_output([installed("bin/ssmc"), "compile", graph, *options])
        source = Path(__file__).with_name("stream.c")
        paths = [f"-I{self._out / 'include'}", f"-L{libraries}", f"-Wl,-rpath,{libraries}"]
        subprocess.check_call(["cc", "-O2", source, *paths, "-leffect", "-o", folder / "stream"])
        self.bytes = (libraries / "libeffect.so").stat().st_size

    def streamer(self, steps: int, output_shape: Sequence[int]) -> Streamer:
        """`output_shape` is that of one block."""

        def run(blocks: Tensor) -> tuple[Tensor, Sequence[float]]:
            files = self._folder / "input", self._folder / "output"
            blocks.numpy().tofile(files[0])
            sizes = map(str, (steps, blocks[0].numel(), np.prod(output_shape)))
            weights = self._out / "effect.safetensors"
            printed = subprocess.check_output([self._folder / "stream", weights, *sizes, *files])
            outputs = torch.from_numpy(np.fromfile(files[1], np.float32))
            return outputs.view(len(blocks), *output_shape), list(map(float, printed.split()))

        return run


def eager(model: Any, _: Tensor) -> Streamer:
    """A stack of S4 blocks, through their own `step`."""
    for block in model.blocks:
        block.setup_step()

    def run(blocks: Tensor) -> tuple[Tensor, Sequence[float]]:
        states = [block.default_state(1) for block in model.blocks]
        outputs, seconds = [], []
        for x in blocks[:, :, 0]:
            start = time.perf_counter()
            for number, (norm, block) in enumerate(zip(model.norms, model.blocks, strict=True)):
                y, states[number] = block.step(norm(x), states[number])
                x = x + y
            seconds.append(time.perf_counter() - start)
            outputs.append(x)
        return torch.stack(outputs)[:, :, None], seconds

    return run


class _Step(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, *arguments: Tensor) -> Any:
        return self.model.step(*arguments)


def onnx_runtime(model: Any, block: Tensor) -> Streamer | None:
    """The model's `step`, exported for this block's shape. It is None if that is not installed.

    All memory is bound beforehand, and two copies of the state take turns. So a block is one call,
    in which Python converts and copies nothing.
    """
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        return None
    import onnxruntime

    arguments, graph = (block, *model.default_state()), io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # The newer exporter takes many seconds.
        torch.onnx.export(_Step(model).eval(), arguments, graph, dynamo=False)  # type: ignore[arg-type]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.getvalue(), options, ["CPUExecutionProvider"])
    x, y = block.clone(), model.step(*arguments)[0].clone()
    states = model.default_state(), model.default_state()

    def bound(before: list[Tensor], after: list[Tensor]) -> Any:
        binding = session.io_binding()
        for bind, ports, tensors in (
            (binding.bind_input, session.get_inputs(), [x, *before]),
            (binding.bind_output, session.get_outputs(), [y, *after]),
        ):
            for port, tensor in zip(ports, tensors, strict=True):
                bind(port.name, "cpu", 0, np.float32, list(tensor.shape), tensor.data_ptr())
        return binding

    bindings = bound(*states), bound(*reversed(states))

    def run(blocks: Tensor) -> tuple[Tensor, Sequence[float]]:
        outputs, seconds = [], [0.0] * len(blocks)
        for _ in range(2):  # As in stream.c, the first pass only warms up.
            for state in states[0]:
                state.zero_()
            for number, signal in enumerate(blocks):
                x.copy_(signal)
                start = time.perf_counter()
                session.run_with_iobinding(bindings[number % 2])
                seconds[number] = time.perf_counter() - start
                outputs.append(y.clone())
        return torch.stack(outputs[len(blocks) :]), seconds

    return run
