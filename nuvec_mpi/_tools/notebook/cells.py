"""Compiling a cell. The kernel does so to find syntax errors, and each rank to run it."""

from __future__ import annotations

import ast
import linecache
from types import CodeType
from typing import Any


def compile_cell(shell: Any, name: str, source: str) -> list[CodeType]:
    """Return a cell's statements, and then its last expression if that is to be shown."""
    # IPython drops blank lines at the start, which would shift the numbers of the others.
    lines = source.splitlines(keepends=True)
    blank = next((number for number, line in enumerate(lines) if line.strip()), 0)
    python = "\n" * blank + shell.transform_cell("".join(lines[blank:]))
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    tree = ast.parse(python, name)
    value = []
    if tree.body and isinstance(last := tree.body[-1], ast.Expr):
        rest = python.encode().splitlines()[(last.end_lineno or 1) - 1][last.end_col_offset :]
        if not rest.lstrip().startswith(b";"):
            tree.body.pop()
            value = [compile(ast.Expression(last.value), name, "eval", flags, dont_inherit=True)]
    return [compile(tree, name, "exec", flags, dont_inherit=True), *value]
