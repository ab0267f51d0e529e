"""Python imports this as it starts. It fits PyTorch and ssmc to the mock GPU as they load."""

import importlib
import sys
from importlib.machinery import PathFinder

FITTINGS = {"torch": "mock_torch", "ssmc.execution.native.plan": "mock_launches"}


class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        spec = PathFinder.find_spec(name, path, target) if name in FITTINGS else None
        if spec:
            execute = spec.loader.exec_module

            def execute_and_fit(module):
                execute(module)
                importlib.import_module(FITTINGS[name]).fit(module)

            spec.loader.exec_module = execute_and_fit
        return spec


sys.meta_path.insert(0, Finder)
