"""Our names and signatures, compared with the MPI.pyi that mpi4py ships."""

import ast
import inspect
from importlib.metadata import distribution

import pytest

from nuvec_mpi import MPI

STUB = ast.parse(distribution("mpi4py").locate_file("mpi4py/MPI.pyi").read_text())
CLASSES = {node.name: node for node in STUB.body if isinstance(node, ast.ClassDef)}
Parameter = inspect.Parameter


def declarations(body):
    """Yield the name and node of each public declaration, under any `if` too."""
    for node in body:
        if isinstance(node, ast.If):
            yield from declarations(node.body + node.orelse)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name, node
        elif isinstance(node, ast.AnnAssign):
            yield node.target.id, node
        elif isinstance(node, ast.Assign):
            yield node.targets[0].id, node


def public(body):
    return [(name, node) for name, node in declarations(body) if not name.startswith("_")]


def declared_parameters(function):
    """Return the name, kind and default of each parameter in the stub."""
    spec = function.args
    names = [(arg.arg, Parameter.POSITIONAL_ONLY) for arg in spec.posonlyargs]
    names += [(arg.arg, Parameter.POSITIONAL_OR_KEYWORD) for arg in spec.args]
    defaults = [None] * (len(names) - len(spec.defaults)) + spec.defaults
    rows = [(*name, default) for name, default in zip(names, defaults, strict=True)]
    if spec.vararg:
        rows.append((spec.vararg.arg, Parameter.VAR_POSITIONAL, None))
    for arg, default in zip(spec.kwonlyargs, spec.kw_defaults, strict=True):
        rows.append((arg.arg, Parameter.KEYWORD_ONLY, default))
    if spec.kwarg:
        rows.append((spec.kwarg.arg, Parameter.VAR_KEYWORD, None))
    return [
        (name, kind, eval(ast.unparse(default), dict(vars(MPI))) if default else Parameter.empty)
        for name, kind, default in rows
        if name not in ("self", "cls")
    ]


def signature_differences(owner, body):
    for name, node in public(body):
        if not isinstance(node, ast.FunctionDef) or not hasattr(owner, name):
            continue
        decorators = {ast.unparse(decorator) for decorator in node.decorator_list}
        if decorators - {"classmethod", "staticmethod"}:  # an overload or a property
            continue
        member = inspect.getattr_static(owner, name)
        if bool(decorators & {"classmethod", "staticmethod"}) != isinstance(
            member, classmethod | staticmethod
        ):
            yield f"{name} should {'' if decorators else 'not '}be callable on the class"
        signature = inspect.signature(getattr(owner, name))
        ours = [(p.name, p.kind, p.default) for p in signature.parameters.values()]
        if [row for row in ours if row[0] != "self"] != declared_parameters(node):
            yield f"{name}{signature} should take ({ast.unparse(node.args)})"


def missing(owner, body):
    return [name for name, _ in public(body) if not hasattr(owner, name)]


def test_the_module_has_every_name():
    assert len(CLASSES) == 26
    assert missing(MPI, STUB.body) == []


def test_functions_have_the_same_signatures():
    assert list(signature_differences(MPI, STUB.body)) == []


def test_constants_have_the_same_types():
    wrong = []
    for name, node in public(STUB.body):
        if isinstance(node, ast.AnnAssign) and isinstance(node.annotation, ast.Subscript):
            kind = ast.unparse(node.annotation.slice)
            expected = int if kind == "int" else getattr(MPI, kind, object)
            if not isinstance(getattr(MPI, name), expected):
                wrong.append(f"{name} should be {kind}")
    assert wrong == []


@pytest.mark.parametrize("name", CLASSES)
def test_class(name):
    ours, theirs = getattr(MPI, name), CLASSES[name]
    assert missing(ours, theirs.body) == []
    assert list(signature_differences(ours, theirs.body)) == []
    bases = [ast.unparse(base) for base in theirs.bases]
    assert all(issubclass(ours, getattr(MPI, base)) for base in bases if base in CLASSES)
