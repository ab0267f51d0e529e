"""CUDA graphs on the mock GPU. A replay repeats the captured work on the same addresses.

Unlike a GPU, the mock also does the work while PyTorch captures it.
"""

import ctypes

_LIBRARY = ctypes.CDLL("libcuda.so.1")
_LIBRARY.mock_capturing.restype = ctypes.c_void_p
_capture = None

#: The work of each graph that was captured through the driver, and the graph of each replay.
driver_graphs, replays = {}, []


@ctypes.CFUNCTYPE(None, ctypes.c_void_p)
def _replay(graph):
    replays.append(graph)
    driver_graphs[graph]()


@ctypes.CFUNCTYPE(None, ctypes.c_void_p)
def _forget(graph):
    del driver_graphs[graph]


for _name, _function in (("mock_replay", _replay), ("mock_forget", _forget)):
    ctypes.c_void_p.in_dll(_LIBRARY, _name).value = ctypes.cast(_function, ctypes.c_void_p).value


def captured_by_driver(stream, work):
    """Keeps the work in place of doing it, if the driver is capturing that stream."""
    if _capture is None and stream and stream == _LIBRARY.mock_capturing():
        driver_graphs[stream] = work
        return True
    return False


def note(repeat):
    """Adds a step to the graph that is being captured, if one is."""
    if _capture is not None:
        _capture.append(repeat)


def fit(graph_class):
    begin, end = graph_class.capture_begin, graph_class.capture_end

    def capture_begin(self, *args, **kwargs):
        global _capture
        begin(self, *args, **kwargs)
        _capture = self.steps = []

    def capture_end(self):
        global _capture
        _capture = None
        end(self)

    def replay(self):
        for repeat in self.steps:
            repeat()

    graph_class.capture_begin, graph_class.capture_end = capture_begin, capture_end
    graph_class.replay = replay
