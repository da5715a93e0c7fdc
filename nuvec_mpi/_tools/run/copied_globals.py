"""The globals that a copied function takes along, and those among them that hold a rank or size."""

from __future__ import annotations

import ast
import dis
import linecache
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from inspect import getattr_static
from itertools import dropwhile
from types import CodeType, FunctionType
from typing import Any

from ..._engine import sites

_PREFIX = r"_*((my|mpi|comm|world|proc|global|local)_?)?"
_RANK = re.compile(_PREFIX + r"rank|my_?id|me", re.IGNORECASE)
_SIZE = re.compile(_PREFIX + r"size|n(um)?_?(procs?|processes|ranks|tasks)", re.IGNORECASE)
_QUERIES = ("rank", "size", "Get_rank", "Get_size")
_MODULES = ("nuvec_mpi.MPI", "mpi4py.MPI")


def used_by(function: FunctionType) -> dict[str, Any]:
    """Return the globals that a function reads or sets, as far as they exist."""
    names = _operands(function.__code__, ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL"))
    return {name: function.__globals__[name] for name in names if name in function.__globals__}


def _operands(code: CodeType, operations: tuple[str, ...]) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname in operations)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _operands(constant, operations)


def rank_dependent(functions: list[FunctionType], n: int) -> dict[str, Any]:
    """Return the functions' outer variables that seem to come from this process's rank or size."""
    if (own := _own_rank_and_size()) is None or n == own[1] == 1:
        return {}
    assigned = {name for each in functions for name in _operands(each.__code__, ("STORE_GLOBAL",))}
    derived: dict[int, set[str]] = {}
    found = {}
    for function in functions:
        namespace, used = function.__globals__, used_by(function)
        if used and id(namespace) not in derived:
            derived[id(namespace)] = _derived_in(namespace)
        for name, value in used.items():
            if name in derived[id(namespace)] or _looks_like(name, value, *own):
                found[name] = value
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with suppress(ValueError):  # it is empty
                if _looks_like(name, cell.cell_contents, *own):
                    found[name] = cell.cell_contents
    return {name: value for name, value in found.items() if name not in assigned}


def warn_of(variables: Mapping[str, Any]) -> None:
    """Warn, at the program's line, that the ranks get these values and not their own."""
    if variables:
        listed = ", ".join(
            f"{name} = {value}" if isinstance(value, int) else name
            for name, value in variables.items()
        )
        sites.warn(
            f"every rank gets a copy of {listed}, which the function takes from outside. That "
            "looks like the calling process's own rank or size, or like something computed from "
            "them. Read comm.rank and comm.size inside the function instead"
        )


def _own_rank_and_size() -> tuple[int, int] | None:
    for module in filter(None, map(sys.modules.get, _MODULES)):
        if module.Is_initialized() and not module.Is_finalized():
            return module.COMM_WORLD.rank, module.COMM_WORLD.size
    return None


def _looks_like(name: str, value: object, rank: int, size: int) -> bool:
    return type(value) is int and bool(
        (value == rank and _RANK.fullmatch(name)) or (value == size and _SIZE.fullmatch(name))
    )


def _derived_in(namespace: dict[str, Any]) -> set[str]:
    """Return the globals whose last assignment in the source computes with a rank or a size."""
    # IPython keeps the cells that it has run in `_ih`.
    sources = namespace.get("_ih") or ["".join(linecache.getlines(namespace.get("__file__") or ""))]
    derived: set[str] = set()

    def is_derived(node: ast.AST) -> bool:
        if isinstance(node, ast.Attribute) and node.attr in _QUERIES:
            owner = _value_of(node.value, namespace)
            if any(cls.__name__ == "Comm" for cls in type(owner).__mro__):
                return True
        if isinstance(node, ast.Name):
            return node.id in derived
        return not isinstance(node, ast.Lambda) and any(map(is_derived, ast.iter_child_nodes(node)))

    for source in dropwhile(lambda source: "rank" not in source and "size" not in source, sources):
        with suppress(SyntaxError, ValueError, RecursionError):
            for pairs in _assignments(ast.parse(source).body):
                verdicts = [(to, is_derived(value)) for to, value in pairs]
                for target, verdict in verdicts:
                    for node in ast.walk(target):
                        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                            (derived.add if verdict else derived.discard)(node.id)
    return derived


def _assignments(nodes: Iterable[ast.AST]) -> Iterator[list[tuple[ast.expr, ast.expr]]]:
    """Yield the targets and values of each assignment outside functions and classes."""
    for node in nodes:
        if isinstance(node, ast.Assign | ast.AnnAssign) and (value := node.value):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
                    yield list(zip(target.elts, value.elts, strict=False))
                else:
                    yield [(target, value)]
        elif isinstance(node, ast.AugAssign):
            yield [(node.target, ast.Tuple([node.target, node.value]))]
        elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.expr):
            if isinstance(node, ast.For):
                yield [(node.target, node.iter)]
            yield from _assignments(ast.iter_child_nodes(node))
            if isinstance(node, ast.If) and node.orelse:  # its test chooses between two values
                first, second = _targets(node.body), _targets(node.orelse)
                yield [
                    (first[name], ast.Tuple([first[name], node.test]))
                    for name in first.keys() & second.keys()
                ]


def _targets(statements: list[ast.stmt]) -> dict[str, ast.Name]:
    """Return the variables that these statements set."""
    nodes = (node for statement in statements for node in ast.walk(statement))
    return {n.id: n for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}


def _value_of(node: ast.expr, namespace: dict[str, Any]) -> object:
    """Return what `comm` or `MPI.COMM_WORLD` stands for, without running any code."""
    if isinstance(node, ast.Attribute):
        return getattr_static(_value_of(node.value, namespace), node.attr, None)
    return namespace.get(node.id) if isinstance(node, ast.Name) else None
