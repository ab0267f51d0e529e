"""Writes the nodes that surround a loop: mostly views, which put the steps on axis zero."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ssmc.recording.graph import Json, dense_strides, named, torch_name
from ssmc.recording.loops.wiring import Sliding, Window


@dataclass(frozen=True)
class Rows:
    """A constant in which some rows repeat as often as a symbolic size says."""

    before: Tensor
    repeated: Tensor
    count: int
    after: Tensor

    @property
    def shape(self) -> list[int]:
        rows = len(self.before) + len(self.repeated) * self.count + len(self.after)
        return [rows, *self.repeated.shape[1:]]

    def tensor(self) -> Tensor:
        middle = self.repeated.expand(self.count, *self.repeated.shape).flatten(0, 1)
        return torch.cat([self.before, middle, self.after])


class Tables:
    """A graph's values and constants, to which folding adds."""

    def __init__(self, values: Json, constants: dict[str, Tensor]) -> None:
        self.values = dict(values)
        self.constants: dict[str, Any] = dict(constants)
        self._storage = max((value["storage"] for value in values.values()), default=0)

    def define(self, value: Json) -> str:
        name = f"%loop.{len(self.values)}"
        self.values[name] = value
        return name

    def fresh(self, dtype: str, shape: Sequence[int]) -> Json:
        """The description of a contiguous value in new memory."""
        self._storage += 1
        layout = {"strides": dense_strides(shape), "offset": 0, "storage": self._storage}
        return {"dtype": dtype, "shape": list(shape), **layout}

    def like(self, name: str, leading: Sequence[int] = ()) -> str:
        value = self.values[name]
        return self.define(self.fresh(value["dtype"], [*leading, *value["shape"]]))

    def constant(self, value: Tensor | Rows) -> str:
        name = f"constant.loop.{len(self.values)}"
        self.constants[name] = value.contiguous() if isinstance(value, Tensor) else value
        dtype = value.dtype if isinstance(value, Tensor) else value.repeated.dtype
        self.values[name] = self.fresh(torch_name(dtype), value.shape)
        return name


class Writer:
    def __init__(self, tables: Tables, origin: Json) -> None:
        """The new nodes get the line and the module of the node `origin`."""
        self.tables, self._values = tables, tables.values
        self.nodes: list[Json] = []
        self._origin = {
            key: origin[key] for key in ("module", "source", "checkpoints") if key in origin
        }

    def add(
        self, op: str, results: Sequence[str | None], args: Json, no_grad: bool = False
    ) -> Json:
        node = {"op": op, "args": args, "results": list(results), "no_grad": no_grad}
        self.nodes.append(node | self._origin)
        return self.nodes[-1]

    def shape(self, name: str) -> list[int]:
        return list(self._values[name]["shape"])

    def _view(self, op: str, x: str, axes: list[tuple[int, int]], shift: int, **args: Any) -> str:
        """`axes` holds the result's sizes and strides."""
        value = self._values[x]
        layout = {"shape": [size for size, _ in axes], "strides": [stride for _, stride in axes]}
        result = self.tables.define(value | layout | {"offset": value["offset"] + shift})
        self.add(f"aten.{op}", [result], {"self": named(x), **args})
        return result

    def _axes(self, x: str) -> list[tuple[int, int]]:
        return list(zip(self._values[x]["shape"], self._values[x]["strides"], strict=True))

    def alias(self, x: str, name: str | None = None, no_grad: bool = False) -> str:
        name = name or self.tables.define(self._values[x])
        self.add("aten.alias.default", [name], {"self": named(x)}, no_grad)
        return name

    def slice(self, x: str, dim: int, start: int, count: int, step: int = 1) -> str:
        axes = self._axes(x)
        size, stride = axes[dim]
        if count == size:
            return x
        axes[dim], end = (count, stride * step), start + (count - 1) * step + 1
        args = {"dim": dim, "start": start, "end": end, "step": step}
        return self._view("slice.Tensor", x, axes, start * stride, **args)

    def window(self, window: Window) -> str:
        x, dim, start = window.source, window.dim, window.start
        if window.width is not None:
            return self.slice(x, dim, start, window.width)
        axes = self._axes(x)
        return self._view("select.int", x, axes, start * axes.pop(dim)[1], dim=dim, index=start)

    def move(self, x: str, source: int, target: int) -> str:
        axes = self._axes(x)
        order = [axis for axis in range(len(axes)) if axis != source]
        order.insert(target, source)
        if source == target:
            return x
        return self._view("permute.default", x, [axes[axis] for axis in order], 0, dims=order)

    def unsqueeze(self, x: str, dim: int) -> str:
        axes = self._axes(x)
        axes.insert(dim, (1, 1))
        return self._view("unsqueeze.default", x, axes, 0, dim=dim)

    def expand(self, x: str, shape: Sequence[int]) -> str:
        own = [(1, 0)] * (len(shape) - len(self.shape(x))) + self._axes(x)
        axes = [(n, 0 if size == 1 else step) for n, (size, step) in zip(shape, own, strict=True)]
        return self._view("expand.default", x, axes, 0, size=list(shape), implicit=False)

    def convert(self, x: str, dtype: str) -> str:
        result = self.tables.define(self.tables.fresh(dtype, self.shape(x)))
        options = dict.fromkeys(("layout", "device", "pin_memory", "memory_format"))
        args = {"self": named(x), "dtype": dtype, "non_blocking": False, **options}
        self.add("aten._to_copy.default", [result], args)
        return result

    def promoted(self, x: str, like: str) -> str:
        """`x` with the dtype and shape of `like`."""
        if (dtype := self._values[like]["dtype"]) != self._values[x]["dtype"]:
            x = self.convert(x, dtype)
        return x if self.shape(x) == self.shape(like) else self.expand(x, self.shape(like))

    def merge(self, x: str, dim: int) -> str:
        """Joins axis `dim` and the next."""
        shape = self.shape(x)
        shape[dim : dim + 2] = [shape[dim] * shape[dim + 1]]
        axes = list(zip(shape, dense_strides(shape), strict=True))
        return self._view("view.default", self.clone(x), axes, 0, size=shape)

    def clone(self, x: str, name: str | None = None, no_grad: bool = False) -> str:
        name = name or self.tables.like(x)
        self.add("aten.clone.default", [name], {"self": named(x), "memory_format": None}, no_grad)
        return name

    def flip(self, x: str) -> str:
        result = self.tables.like(x)
        self.add("aten.flip.default", [result], {"self": named(x), "dims": [0]})
        return result

    def line(self, first: int, stride: int, count: int, dtype: str) -> str:
        """The numbers `first`, `first + stride` and so on."""
        options = dict.fromkeys(("layout", "device", "pin_memory"))
        indices, scaled, exact = (
            self.tables.define(self.tables.fresh("int64", [count])) for _ in range(3)
        )
        self.add("aten.arange.default", [indices], {"end": count, "dtype": "int64", **options})
        self.add("aten.mul.Tensor", [scaled], {"self": named(indices), "other": stride})
        self.add("aten.add.Tensor", [exact], {"self": named(scaled), "other": first, "alpha": 1})
        return self.convert(exact, dtype)

    def stack(self, parts: Sequence[str], dim: int) -> str:
        shape = self.shape(parts[0])
        shape.insert(dim, len(parts))
        result = self.tables.define(self.tables.fresh(self._values[parts[0]]["dtype"], shape))
        self.add("aten.stack.default", [result], {"tensors": [*map(named, parts)], "dim": dim})
        return result

    def copy(self, target: str, source: str, no_grad: bool) -> None:
        args = {"self": named(target), "src": named(source), "non_blocking": False}
        self.add("aten.copy_.default", [self.tables.define(self._values[target])], args, no_grad)

    def windows(self, sliding: Sliding, count: int) -> str:
        """A view with the windows of `count` steps on axis zero, in the order of their starts."""
        window, stride = sliding.at(count - 1 if sliding.stride < 0 else 0), abs(sliding.stride)
        x, dim, width = window.source, window.dim, window.width
        x = self.alias(x, no_grad=True) if window.no_grad else x
        if width is None:
            return self.move(self.slice(x, dim, window.start, count, stride), dim, 0)
        if width == 1:
            x = self.unsqueeze(self.slice(x, dim, window.start, count, stride), dim + 1)
            return self.move(x, dim, 0)
        x = self.slice(x, dim, window.start, (count - 1) * stride + width)
        axes = self._axes(x)
        inner = width, axes[dim][1]
        axes[dim] = count, stride * axes[dim][1]
        if stride == width:
            axes.insert(dim + 1, inner)
            x = self._view("view.default", x, axes, 0, size=[size for size, _ in axes])
        else:
            args = {"dimension": dim, "size": width, "step": stride}
            x = self._view("unfold.default", x, [*axes, inner], 0, **args)
            x = self.move(x, len(axes), dim + 1)
        return self.move(x, dim, 0)

    def sequence(self, sliding: Sliding, count: int, reverse: bool = False) -> str:
        """The windows in the order of their steps, or with `reverse` in the opposite one."""
        view = self.windows(sliding, count)
        return self.flip(view) if (sliding.stride < 0) != reverse else view
