"""Runs the functions whose native form asks for plain sizes, as `matmul`'s does in PyTorch 2.11.

Their Python forms may expand to other ops than eager's, which the comparison with the plain run
would find. So only the innermost function that fails takes that form.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from torch._dispatch.python import enable_python_dispatcher
from torch.overrides import TorchFunctionMode

from ssmc.recording.graph import Graph


class NeedsPythonForm(Exception):
    pass


def call(
    graph: Graph,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    retry_in: Callable[[], AbstractContextManager[object]] | None = None,
) -> Any:
    start = len(graph.nodes)
    try:
        return function(*args, **kwargs)
    except NeedsPythonForm:
        del graph.nodes[start:]
    with retry_in() if retry_in else _EachFunction(graph):
        return function(*args, **kwargs)


class _EachFunction(TorchFunctionMode):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._graph = graph

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return call(self._graph, func, args, kwargs or {}, enable_python_dispatcher)
