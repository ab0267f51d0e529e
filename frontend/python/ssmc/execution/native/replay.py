"""Replays the launches of a plan as a CUDA graph, where starting them takes longer than they do.

A graph holds its addresses. PyTorch's allocator soon gives a training loop the same few again, so a
graph is captured when a set of them comes a second time. This uses NVIDIA's driver and not
`torch.cuda.CUDAGraph`, which would also capture the random generator that other threads share.
"""

import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from ctypes import byref, c_size_t, c_uint64, c_void_p
from functools import cache
from typing import Any

#: A GPU moves this much in about the time that the host takes to start a kernel.
_BYTES_OF_A_START = 16 * 2**20
_FEWEST_LAUNCHES = 3
_MOST_SEEN, _MOST_GRAPHS, _MOST_NODES = 64, 8, 2**16
#: Addresses that keep changing cause, in the long run, one capture in this many calls.
_CALLS_FOR_A_CAPTURE = 100
_NON_BLOCKING, _RELAXED_CAPTURE = 1, 2

#: Starts the launches on a stream, and returns the message of a failure.
Launch = Callable[[int], bytes | None]


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def is_launch_bound(launches: Sequence[dict[str, Any]]) -> bool:
    """A loop counts as one launch in a plan, but starts kernels for each of its steps."""
    return any(each["algorithm"] == "run_steps" for each in launches) or (
        len(launches) >= _FEWEST_LAUNCHES
        and sum(each["bytes_moved"] for each in launches) < len(launches) * _BYTES_OF_A_START
    )


class _Graph:
    def __init__(self, handle: c_void_p, nodes: int) -> None:
        self.handle, self.nodes = handle, nodes
        # The driver waits with this until the graph's last launch has ended.
        weakref.finalize(self, _driver().cuGraphExecDestroy, handle).atexit = False


def _capture(launch: Launch) -> _Graph | None:
    """Runs nothing. The caller's stream may be the default one, which cannot be captured."""
    driver, stream, graph, handle, nodes = _driver(), c_void_p(), c_void_p(), c_void_p(), c_size_t()
    if driver.cuStreamCreate(byref(stream), _NON_BLOCKING):
        return None
    try:
        if driver.cuStreamBeginCapture_v2(stream, _RELAXED_CAPTURE):
            return None
        try:
            message = launch(stream.value or 0)
        finally:
            status = driver.cuStreamEndCapture(stream, byref(graph))
        has_failed = (
            message
            or status
            or driver.cuGraphGetNodes(graph, None, byref(nodes))
            or nodes.value > _MOST_NODES
            or driver.cuGraphInstantiateWithFlags(byref(handle), graph, c_uint64(0))
        )
        return None if has_failed else _Graph(handle, nodes.value)
    finally:
        if graph:
            driver.cuGraphDestroy(graph)
        driver.cuStreamDestroy_v2(stream)


class Replays:
    """The graphs of one plan's forward or backward on one GPU."""

    def __init__(self, launches: Sequence[dict[str, Any]]) -> None:
        self._is_on = is_launch_bound(launches) and os.environ.get("SSMC_CUDA_GRAPHS") != "0"
        #: Both end with the latest.
        self._seen: dict[Hashable, None] = {}
        self._graphs: dict[Hashable, _Graph] = {}
        self._credit = _MOST_GRAPHS * _CALLS_FOR_A_CAPTURE
        self._lock = threading.Lock()

    def run(self, addresses: Hashable, stream: int, launch: Launch) -> bytes | None:
        with self._lock:
            graph = self._graph_for(addresses, launch) if self._is_on else None
        if graph and not _driver().cuGraphLaunch(graph.handle, c_void_p(stream)):
            return None
        return launch(stream)

    def _graph_for(self, addresses: Hashable, launch: Launch) -> _Graph | None:
        graphs = self._graphs
        self._credit = min(self._credit + 1, _MOST_GRAPHS * _CALLS_FOR_A_CAPTURE)
        if graph := graphs.pop(addresses, None):
            graphs[addresses] = graph
        elif addresses not in self._seen:
            self._seen[addresses] = None
            if len(self._seen) > _MOST_SEEN:
                del self._seen[next(iter(self._seen))]
        elif self._credit >= _CALLS_FOR_A_CAPTURE:
            self._credit -= _CALLS_FOR_A_CAPTURE
            if not (graph := _capture(launch)):
                self._is_on = False
                return None
            graphs[addresses] = graph
            while len(graphs) > _MOST_GRAPHS or sum(g.nodes for g in graphs.values()) > _MOST_NODES:
                del graphs[next(iter(graphs))]
        return graph
