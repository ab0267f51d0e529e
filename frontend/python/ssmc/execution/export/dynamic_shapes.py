"""Reads `dynamic_shapes`, which follows the convention of `torch.export`."""

import inspect
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ssmc.recording.call import Call
from ssmc.recording.core.sizes import Position, Varying, size_at
from ssmc.support import layout
from ssmc.support.errors import Error

_LARGEST = 2**40
#: Each axis that has an entry, and that entry.
_Axes = list[tuple[int, Any]]


@dataclass(frozen=True)
class Size:
    least: int
    most: int | None
    example: int
    #: "AUTO" or "DYNAMIC" if the model decides which values it takes, and empty if it has a name.
    hint: str = ""

    def within(self, other: "Size") -> "Size":
        most = min(filter(None, (self.most, other.most)), default=None)
        return replace(self, least=max(self.least, other.least), most=most)


@dataclass
class Declared:
    varying: dict[Position, Varying] = field(default_factory=dict)
    sizes: dict[str, Size] = field(default_factory=dict)

    def examples(self) -> dict[str, int]:
        return {name: size.example for name, size in self.sizes.items()}

    def only(self, varying: Mapping[Position, Varying]) -> "Declared":
        names = {each.name for each in varying.values()}
        return Declared(dict(varying), {n: size for n, size in self.sizes.items() if n in names})

    def shapes_at(self, call: Call, sizes: Mapping[str, int]) -> dict[int, list[int]]:
        """The shape of each tensor that has a dynamic axis, by the tensor's id."""
        tensors, shapes = call.arguments().tensors, dict[int, list[int]]()
        for (index, _, axis), size in self.varying.items():
            shape = shapes.setdefault(id(tensors[index]), list(tensors[index].shape))
            shape[axis] = sizes[size.name] * size.scale + size.offset
        return shapes


def resized(call: Call, shapes: Mapping[int, list[int]], has_values: bool) -> Call:
    """The call with dense tensors of these shapes, which repeat the values of its own."""
    made: dict[int, Tensor] = {}

    def stand_in(x: Tensor) -> Tensor:
        if id(x) in shapes and id(x) not in made:
            made[id(x)] = _stretched(x, shapes[id(x)], has_values)
        return made.get(id(x), x)

    args, kwargs = pytree.tree_map_only(Tensor, stand_in, (call.args, call.kwargs))
    return replace(call, args=args, kwargs=kwargs)


@torch.inference_mode(False)
def _stretched(x: Tensor, shape: list[int], has_values: bool) -> Tensor:
    is_plain = x.is_contiguous() or not layout.is_dense(x)
    order = range(x.dim()) if is_plain else x.dim_order()
    device, values = x.device if has_values else "meta", x.detach()
    result = torch.empty_permuted(shape, [*order], dtype=x.dtype, device=device)
    if has_values:
        for axis, size in enumerate(shape):
            values = values.index_select(axis, torch.arange(size, device=device) % x.shape[axis])
        result.copy_(values)
    with torch.enable_grad():
        result.requires_grad_(x.requires_grad)
        result = result if layout.is_leaf(x) else result.clone()
    vars(result).update(vars(x))
    return result


def _error(problem: str) -> Error:
    return Error(f"error: dynamic_shapes {problem}")


def declared_by(shapes: Any, call: Call) -> Declared:
    if shapes is None:
        return Declared()
    if isinstance(shapes, torch.export.ShapesCollection | torch.export.AdditionalInputs):
        collection: Any = shapes
        shapes = collection.dynamic_shapes(call.model, tuple(call.args), dict(call.kwargs))
    arguments, declared = _by_name(call), Declared()
    if isinstance(shapes, tuple | list):
        if len(shapes) != len(arguments):
            raise _error(f"has {len(shapes)} entries, but the arguments are {[*arguments]}")
        shapes = dict(zip(arguments, shapes, strict=True))
    if isinstance(shapes, dict):  # What goes to `**kwargs` may be named by itself too.
        arguments |= {name: value for name, value in call.kwargs.items() if name in shapes}
    tensors = call.arguments().tensors
    indices = {id(tensor): index for index, tensor in enumerate(tensors)}
    entries = [(path, x, _axes(path, x, axes)) for path, x, axes in _tensors("", arguments, shapes)]
    _require_one_entry_each(entries, call)
    for path, tensor, axes in entries:
        for axis, dim in axes:
            if (position := (indices[id(tensor)], 0, axis)) not in declared.varying:
                _declare(declared, position, dim, path, tensor.shape[axis])
    geometry = [(tensor.shape, ()) for tensor in tensors]
    for position, size in declared.varying.items():
        value = size_at(geometry, position)
        if value != (wanted := declared.sizes[size.name].example * size.scale + size.offset):
            raise _error(f"has an axis of {value} where '{size.name}' makes it {wanted}")
    return declared


def _require_one_entry_each(entries: Sequence[tuple[str, Tensor, _Axes]], call: Call) -> None:
    """A tensor that is passed twice is one input of the graph, so it has one shape."""
    passed = Counter(map(id, pytree.tree_leaves((call.args, call.kwargs))))
    for path, tensor, axes in entries:
        others = [_dynamic(each) for _, other, each in entries if other is tensor]
        others += [{}] * (passed[id(tensor)] - len(others))
        if any(other != _dynamic(axes) for other in others):
            raise _error(
                f"gives different sizes to the tensor '{path}', which is passed more than once "
                "and so is one input; pass a clone() for each further argument"
            )


def _dynamic(axes: _Axes) -> dict[int, str]:
    return {
        axis: getattr(dim, "__name__", None) or repr(dim)
        for axis, dim in axes
        if not isinstance(dim, int | None) and _hint_of(dim) != "STATIC"
    }


def _hint_of(dim: Any) -> str:
    return getattr(getattr(dim, "type", 0), "name", "")


def _by_name(call: Call) -> dict[str, Any]:
    function = call.model.forward if isinstance(call.model, torch.nn.Module) else call.model
    try:
        return dict(inspect.signature(function).bind(*call.args, **call.kwargs).arguments)
    except ValueError:  # Built-in functions have no signature.
        return dict(zip(call.argument_names(), call.args, strict=True)) | dict(call.kwargs)


def _tensors(path: str, value: Any, entry: Any) -> Iterator[tuple[str, Tensor, Any]]:
    """Yields each tensor that has an entry, with its path and that entry."""
    if entry is None:
        return
    if isinstance(value, Tensor):
        yield path, value, entry
    elif isinstance(value, Mapping) and isinstance(entry, Mapping):
        for key, inner in entry.items():
            if key not in value:
                raise _error(f"names '{f'{path}.{key}'.lstrip('.')}', but there is only {[*value]}")
            yield from _tensors(f"{path}.{key}".lstrip("."), value[key], inner)
    elif pytree.tree_is_leaf(value):
        raise _error(f"has an entry for '{path}', but only a tensor's axes can be dynamic")
    else:
        items = pytree.tree_leaves(value, lambda item: item is not value)
        if not isinstance(entry, tuple | list) or len(entry) != len(items):
            raise _error(f"needs a list of {len(items)} entries for '{path or 'the arguments'}'")
        for number, pair in enumerate(zip(items, entry, strict=True)):
            yield from _tensors(f"{path}.{number}", *pair)


def _axes(path: str, tensor: Tensor, entry: Any) -> _Axes:
    rank = tensor.dim()
    if isinstance(entry, tuple | list) and len(entry) == rank:
        return list(enumerate(entry))
    if isinstance(entry, Mapping) and all(axis in range(-rank, rank) for axis in entry):
        return [(axis % rank, dim) for axis, dim in entry.items()]
    raise _error(f"needs a dict by axis, or a list of {rank} entries, for the tensor '{path}'")


def _declare(declared: Declared, position: Position, dim: Any, path: str, value: int) -> None:
    where, hint = f"axis {position[2]} of '{path}'", _hint_of(dim)
    if dim is None or hint == "STATIC":
        return
    if type(dim) is int or (isinstance(dim, torch.export.Dim) and dim.min == dim.max):
        if value != (wanted := getattr(dim, "min", dim)):
            raise _error(f"fixes {where} at {wanted}, but it is {value}")
        return
    if hint:
        name = re.sub(r"\W", "_", f"{path}_{position[2]}", flags=re.ASCII)
        while name in declared.sizes:
            name += "_"
        root, size = dim, Varying(name)
    elif not isinstance(dim, torch.export.Dim):
        raise _error(f"has {dim!r} for {where}, which is no torch.export.Dim")
    elif line := getattr(dim, "fn", None):
        root = vars(dim)["root"]
        size = Varying(root.__name__, int(line(1) - line(0)), int(line(0)))
    else:
        root, size = dim, Varying(dim.__name__)
    if not re.fullmatch(r"[A-Za-z_]\w*", size.name, re.ASCII):
        raise _error(f"has the size '{size.name}', whose name is no C identifier")
    # No argument of compiled code is empty.
    least = max(int(getattr(root, "min", None) or 1), size.solve(0) + 1)
    most = getattr(root, "max", None)
    most = int(most) if most is not None and most < _LARGEST else None
    own = Size(least, most, size.solve(value), hint)
    if not least <= own.example <= (most or _LARGEST):
        bounds = f"from {least} to {most}" if most else f"at least {least}"
        raise _error(f"says that '{size.name}' is {bounds}, but {where} makes it {own.example}")
    known = declared.sizes.setdefault(size.name, own)
    if (known.most, known.hint) != (most, hint):
        raise _error(f"has two different sizes that are both called '{size.name}'")
    declared.sizes[size.name] = replace(known, least=max(known.least, least))
    declared.varying[position] = size
