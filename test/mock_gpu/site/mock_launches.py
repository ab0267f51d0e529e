"""Watches ssmc's launches. The emulator would accept host memory, where a GPU would fault."""

from functools import partial

import mock_device
import mock_graphs


def fit(plan_module):
    extension = plan_module.extension
    extension.run_plan = partial(_run, extension.run_plan)


def _run(run, *arguments):
    _, _, _, addresses, tape, scratch, _, stream, _ = arguments
    if stream is not None:
        pointers = (*memoryview(addresses).cast("P"), tape, scratch)
        if not all(map(mock_device.is_device_memory, filter(None, pointers))):
            return b"the mock GPU was given a pointer to host memory"
        if mock_graphs.captured_by_driver(stream, partial(run, *arguments)):
            return None
        mock_graphs.note(partial(run, *arguments))
    return run(*arguments)
