"""Watches ssmc's launches. The emulator would accept host memory, where a GPU would fault."""

from functools import cache, partial

import mock_device
import mock_graphs


def fit(plan_module):
    load = plan_module._runtime

    @cache
    def load_and_watch():
        library = load()
        library.ssmc_plan_run_exchanging = partial(_run, library.ssmc_plan_run_exchanging)
        return library

    plan_module._runtime = load_and_watch


def _run(run, *arguments):
    _, _, pointers, tape, scratch, _, stream, _ = arguments
    if stream is not None:
        if not all(map(mock_device.is_device_memory, filter(None, (*pointers, tape, scratch)))):
            return b"the mock GPU was given a pointer to host memory"
        mock_graphs.note(partial(run, *arguments))
    return run(*arguments)
