"""CUDA graphs on the mock GPU. A replay repeats the captured work on the same addresses.

Unlike a GPU, the mock also does the work while it is captured.
"""

_capture = None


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
