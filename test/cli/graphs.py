"""Small graphs written by hand, with NumPy references, so that these tests need no recorder."""

import json

import numpy as np
from safetensors.numpy import save_file


class Graph:
    def __init__(self):
        self.json = {"format": "ssmc-graph", "version": 1, "autocast": None, "tf32": False}
        self.json |= {"values": {}, "inputs": [], "nodes": [], "outputs": []}
        self.tensors = {}

    def _value(self, name, dtype, shape, strides=None):
        values = self.json["values"]
        dense = [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
        values[name] = {"dtype": dtype, "shape": list(shape), "strides": strides or dense}
        values[name] |= {"offset": 0, "storage": len(values)}
        return {"tensor": name}

    def input(self, name, array, kind="input", requires_grad=False, strides=None):
        self.tensors[name] = np.ascontiguousarray(array)
        self.json["inputs"].append({"value": name, "kind": kind, "requires_grad": requires_grad})
        return self._value(name, array.dtype.name, array.shape, strides)

    def op(self, op, module="mixer", source=None, dtype=None, **args):
        """An op whose result has the shape of `self_`, and its memory if the op is in place."""
        args = {key.rstrip("_"): value for key, value in args.items()}
        values, nodes = self.json["values"], self.json["nodes"]
        name, like = f"%{len(nodes)}", values[args["self"]["tensor"]]
        result = self._value(name, dtype or like["dtype"], like["shape"])
        if op.split(".")[1].endswith("_"):
            values[name] = like
        source = source or {"file": "model.py", "line": 10 + len(nodes), "text": op}
        node = {"op": op, "args": args, "results": [name], "no_grad": False}
        nodes.append(node | {"module": module, "source": source})
        return result

    def output(self, value, name="output"):
        self.json["outputs"].append({"name": name, "value": value["tensor"]})

    def write(self, path):
        path.write_text(json.dumps(self.json, ensure_ascii=False), encoding="utf-8")
        save_file(self.tensors, path.with_suffix(".safetensors"))
        return path


def numbers(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


GAIN = numbers(5, seed=1)
SHIFT = numbers(5, seed=2)


def gate(x=None, *, gain=GAIN, shift=SHIFT, strides=None, requires_grad=True):
    """tanh(x * gain) + shift, where gain is a parameter and shift a constant."""
    graph = Graph()
    x = graph.input("x", numbers(3, 5) if x is None else x, "input", requires_grad, strides)
    gain = graph.input("mixer.gain", gain, "parameter", requires_grad)
    shift = graph.input("shift", shift, "constant")
    y = graph.op("aten.tanh.default", self_=graph.op("aten.mul.Tensor", self_=x, other=gain))
    graph.output(graph.op("aten.add.Tensor", self_=y, other=shift, alpha=1))
    return graph


def gate_results(x, cotangent=1.0, *, gain=GAIN, shift=SHIFT):
    y = np.tanh(x.astype(np.float64) * gain)
    inner = cotangent * (1 - y * y)
    gradients = {"gradient.x": inner * gain, "gradient.mixer.gain": (inner * x).sum(0)}
    return {"output": y + shift} | gradients


def stateful():
    """Multiplies by a buffer, and then overwrites that buffer, which backward needs."""
    graph = Graph()
    x = graph.input("x", numbers(5), "input", requires_grad=True)
    level = graph.input("level", GAIN, "buffer")
    graph.output(graph.op("aten.mul.Tensor", self_=x, other=level))
    graph.op("aten.add_.Tensor", self_=level, other=1.0, alpha=1)
    return graph


def assert_close(actual, expected):
    assert actual.keys() == expected.keys()
    for name, tensor in expected.items():
        np.testing.assert_allclose(actual[name], tensor, rtol=1e-5, atol=1e-6, err_msg=name)
