"""The source of a code object, in a form that every version of Python agrees on.

Bytecode changes between versions, so a digest is of the syntax tree. The tree counts only if it
compiles to the very code that runs: a file may have been edited since it was imported.
"""

import ast
import functools
import hashlib
import linecache
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType

from ssmc.support.walks import nested_codes

_Function = ast.FunctionDef | ast.Lambda
#: These fields of a node do not change what it computes.
_IGNORED = frozenset({"annotation", "returns", "type_comment", "kind", "ctx"})


@dataclass(frozen=True)
class Definition:
    #: The digest ignores comments, layout, docstrings and annotations.
    digest: str
    #: The dotted names that it takes from outside, such as ("torch", "cat"), in sorted order.
    names: tuple[tuple[str, ...], ...]
    #: The attributes that it takes from its first parameter or from `super()`, in sorted order.
    members: tuple[str, ...]


def definition_of(code: CodeType) -> Definition | None:
    """None if there is no source that gives this code."""
    return _definition(code, code.co_filename)


@functools.lru_cache(maxsize=2048)
def _definition(code: CodeType, file: str) -> Definition | None:
    nodes, codes = _parsed("".join(linecache.getlines(file)))
    found = [node for node in nodes if _place(node) == (code.co_name, code.co_firstlineno)]
    if len(found) != 1 or code not in codes:
        return None
    (function,) = found
    body = function.body if isinstance(function.body, list) else [function.body]
    parts = [function.args, *body]
    everything = [node for part in parts for node in _walk(part)]
    own = {name for node in everything for name in _bound_by(node)}
    own.difference_update(
        *(n.names for n in everything if isinstance(n, ast.Global | ast.Nonlocal))
    )
    chains = {chain for node in everything if (chain := _dotted(node))}
    receivers = {"super()", *code.co_varnames[: min(code.co_argcount, 1)]}
    whole = chains - {chain[:-1] for chain in chains}
    return Definition(
        hashlib.sha256(repr(_plain(parts)).encode()).hexdigest(),
        tuple(sorted(chain for chain in whole if chain[0] not in own | receivers)),
        tuple(sorted({chain[1] for chain in chains if chain[0] in receivers and chain[1:]})),
    )


@functools.lru_cache(maxsize=8)
def _parsed(text: str) -> tuple[list[_Function], set[CodeType]]:
    """The functions of a file, and what they compile to."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Importing it has given them already.
            tree = ast.parse(text)
            module = compile(text, "<source>", "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return [], set()
    functions = [node for node in ast.walk(tree) if isinstance(node, _Function)]
    return functions, set(nested_codes(module))


def _place(node: _Function) -> tuple[str, int]:
    if isinstance(node, ast.Lambda):
        return "<lambda>", node.lineno
    return node.name, min([node.lineno, *(each.lineno for each in node.decorator_list)])


def _walk(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    for name, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST) and name not in _IGNORED:
                yield from _walk(child)


def _bound_by(node: ast.AST) -> list[str]:
    match node:
        case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
            return [name]
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return [name]
        case ast.alias():
            return [node.asname or node.name.partition(".")[0]]
    return []


def _dotted(node: ast.AST) -> tuple[str, ...]:
    match node:
        case ast.Name():
            return (node.id,)
        case ast.Call(func=ast.Name(id="super")):
            return ("super()",)
        case ast.Attribute() if start := _dotted(node.value):
            return (*start, node.attr)
    return ()


def _plain(node: object) -> object:
    """Turns a syntax tree into nested lists, without the empty parts that newer Pythons add."""
    if isinstance(node, list):
        return [_plain(each) for each in node if not _is_docstring(each)]
    if isinstance(node, ast.JoinedStr):
        return [_plain(each) for each in node.values if getattr(each, "value", None) != ""]
    if isinstance(node, ast.AST):
        fields = ((name, value) for name, value in ast.iter_fields(node) if name not in _IGNORED)
        return type(node).__name__, [(n, _plain(v)) for n, v in fields if v is not None and v != []]
    return ascii(node)


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
