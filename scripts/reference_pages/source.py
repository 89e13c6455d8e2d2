"""What only the source has: the docstrings of attributes, and signatures as they were written."""

import ast
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.util import find_spec
from itertools import zip_longest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@cache
def parsed(module: str) -> ast.Module:
    spec = find_spec(module)
    assert spec is not None
    return ast.parse(Path(str(spec.origin)).read_text(encoding="utf-8"))


def statements(body: Sequence[ast.stmt]) -> Iterator[tuple[str, ast.stmt, str]]:
    """Each name that the body defines, with its statement and its docstring."""
    for node, following in zip_longest(body, body[1:]):
        if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            yield node.name, node, ast.get_docstring(node) or ""
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            text = ast.get_docstring(ast.Module([following], [])) if following else None
            for each in target.elts if isinstance(target, ast.Tuple) else [target]:
                yield ast.unparse(each), node, text or ""


def attribute_docs(kind: type) -> dict[str, str]:
    return {
        name: text
        for base in reversed(kind.__mro__)
        if base.__module__.startswith("bridge.")
        for node in parsed(base.__module__).body
        if isinstance(node, ast.ClassDef) and node.name == base.__name__
        for name, _, text in statements(node.body)
        if text
    }
