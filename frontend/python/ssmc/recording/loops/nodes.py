"""What folding needs to know of a single node: what it reads, writes, views and defines."""

import functools
from typing import Any

import torch

from ssmc.recording.core.extents import Extent, number_type
from ssmc.recording.graph import Json, names_defined_by, references

LOOP = "ssmc.loop"
FUNCTION = "ssmc.function"

#: The ops whose results are views of `self`, as docs/graph-format.md lists them.
_VIEWS = frozenset(
    (
        *("view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze", "alias", "permute"),
        *("transpose", "t", "expand", "unfold", "diagonal", "slice", "select", "unbind", "split"),
        *("split_with_sizes", "unsafe_split", "unsafe_split_with_sizes", "as_strided", "detach"),
        *("view_as_real", "view_as_complex", "_conj", "_neg_view", "data", "leaf"),
    )
)
SPLITS = ("unbind", "split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes")
_BATCH_NORMS = ("native_batch_norm", "_native_batch_norm_legit", "cudnn_batch_norm")
_ARITHMETIC = ("add", "sub", "rsub", "mul", "div", "remainder", "fmod")
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
FILLS = ("full", "full_like", "new_full", "scalar_tensor")
#: The arguments that may be another number in each step.
_VARYING = {
    "select": ("index",),
    "slice": ("start", "end"),
    "scalar_tensor": ("s",),
    **dict.fromkeys(FILLS[:3], ("fill_value",)),
    **dict.fromkeys(("fill", "masked_fill"), ("value",)),
    **dict.fromkeys((*_ARITHMETIC, *COMPARISONS), ("other",)),
}


@functools.cache
def stem(op: str) -> str:
    """An op's name without its namespace, its overload and the underscore of its in-place form."""
    name = op.split(".")[1]
    return name if name.endswith("__") else name.removesuffix("_")


@functools.cache
def overload(op: str) -> Any:
    return functools.reduce(getattr, op.split("."), torch.ops) if op.startswith("aten.") else None


def is_view(node: Json) -> bool:
    return stem(node["op"]) in _VIEWS


def promotes(node: Json) -> bool:
    """Whether the node makes a new tensor, after giving its operands one dtype and one shape."""
    return stem(node["op"]) in (*_ARITHMETIC, "addcmul") and not written(node)


def draws(node: Json) -> bool:
    op = overload(node["op"])
    return bool(op) and torch.Tag.nondeterministic_seeded in op.tags


def varying_arguments(node: Json) -> list[str]:
    args = node["args"]
    keys = _VARYING.get(stem(node["op"]), ())
    return [key for key in keys if type(args.get(key)) in (int, float, Extent)]


@functools.cache
def _written_arguments(op: str) -> tuple[str, ...]:
    if not (found := overload(op)) or torch.Tag.inplace_view in found.tags:
        return ()
    return tuple(a.name for a in found._schema.arguments if a.alias_info and a.alias_info.is_write)


def overwritten(node: Json) -> dict[str, str]:
    """Maps each result of an in-place node to the operand for which it is a new name."""
    args = node["args"]
    if node["op"] == FUNCTION:
        triples = zip(node["results"], args["outputs"], args["dirty"], strict=True)
        return {result: output["tensor"] for result, output, dirty in triples if dirty}
    keys = () if stem(node["op"]) in _BATCH_NORMS else _written_arguments(node["op"])
    pairs = zip(node["results"], keys, strict=False)
    return {
        result: args[key]["tensor"] for result, key in pairs if result and "tensor" in args[key]
    }


def statistics_written(node: Json) -> tuple[str, ...]:
    """The arguments that a batch norm updates, though its schema may not say so."""
    is_training = stem(node["op"]) in _BATCH_NORMS and node["args"]["training"]
    return ("running_mean", "running_var") if is_training and "running_mean" in node["args"] else ()


def written(node: Json) -> list[str]:
    args = node["args"]
    if node["op"] == FUNCTION:
        return list(overwritten(node).values())
    keys = statistics_written(node) or _written_arguments(node["op"])
    return list(references([args.get(key) for key in keys])) if keys else []


def is_untracked(node: Json) -> bool:
    """Whether a gradient ignores this node's writes, or writes through its result."""
    name = stem(node["op"])
    return name != "function" and bool(
        node.get("no_grad") or name in ("detach", "data", *_BATCH_NORMS)
    )


def viewed(node: Json, position: int) -> str | None:
    """The operand whose memory the result at this position shares."""
    args = node["args"]
    if node["op"] == FUNCTION:
        return str(args["outputs"][position]["tensor"])
    if node["op"] == "ssmc.set_data":
        return str(args["value"]["tensor"])
    return args["self"]["tensor"] if is_view(node) else None


def is_nested(node: Json) -> bool:
    return "backward" in node or "body" in node


def free_names(node: Json) -> list[str]:
    """The values from before the node that it reads."""
    if not is_nested(node):
        return [*references(node["args"]), *references(node.get("when"))]
    own = set(names_defined_by([node]))
    return [name for name in references(node) if name not in own]


def outline(node: Json, values: Json) -> str:
    """All of a node but the names of its operands, its strides and its varying numbers."""
    own = {name: str(number) for number, name in enumerate(names_defined_by([node]))}
    args = node["args"] | {key: number_type(node["args"][key]) for key in varying_arguments(node)}

    def plain(part: Json) -> object:
        if type(part) is list:
            return list(map(plain, part))
        if type(part) is not dict:
            return part
        if type(name := part.get("tensor")) is str:
            return "tensor", own.get(name)
        return [
            (key, [*map(kind, item)] if key in _NAME_LISTS else plain(item))
            for key, item in part.items()
        ]

    def kind(name: str | None) -> object:
        return name and (values[name]["dtype"], values[name]["shape"])

    op = "aten.view.default" if node["op"] == "aten._unsafe_view.default" else node["op"]
    # A size of -1 and the size that it stands for are the same view.
    args |= {"size": None} if op == "aten.view.default" else {}
    if stem(op) == "as_strided":  # Its meaning depends on its operand's layout.
        operand = values[args["self"]["tensor"]]
        args |= {"operand": (operand["strides"], operand["offset"])}
    return repr(plain(node | {"op": op, "args": args}))


_NAME_LISTS = ("results", "cotangents", "carried", "sliced")
