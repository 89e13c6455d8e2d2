"""The page of Python names. It reads the source, so signatures are the same on every Python."""

import ast
from collections.abc import Iterator
from importlib import import_module

from .markdown import code, contents, link, table
from .source import parsed, statements

Definition = tuple[str, ast.stmt, str]
"""Its module, its statement and its docstring."""

# With no names given, a module has those of its `__all__`, or else all that it defines.
_MODULES = {
    "bridge": "",
    "bridge.history": "",
    "bridge.testing": "",
    "bridge.channels.base": "",
    "bridge.values.messages": "",
    "bridge.values.errors": "InvalidRequestError UnauthorizedError",
    "bridge.channels.formatting": "",
    "bridge.channels.http": "Response",
    "bridge.channels.network": "Network",
    "bridge.channels.drawing": "in_messages one_part without_buttons",
    "bridge.channels.drafting": "EditedDrafts",
    "bridge.channels.jwts": "Verifier",
    "bridge.channels.oauth": "AccessToken",
    "bridge.values.forms": "ShownForm",
    "bridge.values.json_text": "json_value",
    "bridge.values.quotes": "forward",
    "bridge.testing.contract": "",
    "bridge.testing.contract.case": """Forges Echoes Presses SeesCards PressesCards Uploads
        Downloads SeesDrafts Edits Retracts ReportsDelivery ReportsFailure""",
    "bridge.testing.contract.context": "Quotes QuotesOwn Forwards Reacts Unreacts SeesReactions",
    "bridge.testing.contract.forms": "FillsForms",
}
# Members that only the gateway uses, though their names have no underscore.
_INTERNAL = {
    "Turn": """steps on_stream wording on_say on_progress node attached displayed question
        question_key lead_in handed_off cut_short agenda reaction pause_for_form answers memo
        history_id origin_id waited_s timeout_s usage pause display take step stored_result
        attached_at displayed_at rewind""",
    "Reply": "is_rich elements with_elements in_metadata",
}
_HIDDEN_BASES = ("Struct", "Effects")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_SHOWN_DECORATORS = ("asynccontextmanager", "contextmanager", "classmethod", "staticmethod")
_WIDTH = 88


def names() -> Iterator[str]:
    yield (
        "`bridge` has what agents and histories use, and `bridge.testing` tests an agent. The "
        "modules after those are for [writing a channel](../channels/writing.md)."
    )
    yield contents(map(code, _MODULES))
    shown: set[ast.stmt] = set()
    for module, chosen in _MODULES.items():
        found = {name: _find(module, name) for name in chosen.split() or _public(module)}
        new = {name: each for name, each in found.items() if each[-1][1] not in shown}
        shown |= {each[-1][1] for each in new.values()}
        yield f"## {code(module)}"
        yield contents(map(code, new))
        if again := [link(code(name)) for name in found if name not in new]:
            yield f"Described above: {', '.join(again)}."
        for name, definitions in new.items():
            yield f"### {code(name)}"
            yield from _describe(name, definitions)


def _public(module: str) -> list[str]:
    if listed := getattr(import_module(module), "__all__", None):
        return sorted(listed, key=lambda name: (name.lower(), name))
    return [name for name, _, _ in statements(parsed(module).body) if not name.startswith("_")]


def _find(module: str, name: str) -> list[Definition]:
    """Several, if it is overloaded. None, if it is not ours."""
    if own := [(module, n, doc) for key, n, doc in statements(parsed(module).body) if key == name]:
        return own
    for node in ast.walk(parsed(module)):
        if isinstance(node, ast.ImportFrom) and str(node.module).startswith("bridge."):
            for alias in node.names:
                if (alias.asname or alias.name) == name:
                    return _find(str(node.module), alias.name)
    return []


def _describe(name: str, definitions: list[Definition]) -> Iterator[str]:
    module, node, doc = definitions[-1]
    if isinstance(node, _FUNCTIONS):
        nodes = [each for _, each, _ in definitions[:-1] or definitions]
        yield _python(*(_signature(each) for each in nodes if isinstance(each, _FUNCTIONS)))
        yield doc
    elif isinstance(node, ast.ClassDef):
        yield from _class(module, node, doc)
    else:
        value = getattr(node, "value", None)
        made = isinstance(value, ast.Call) and f"{name} = {ast.unparse(value.func)}(...)"
        yield _python(made or ast.unparse(node))
        yield doc


def _class(module: str, node: ast.ClassDef, doc: str) -> Iterator[str]:
    internal = _INTERNAL.get(node.name, "").split()
    members = {name: each for name, each in _members(module, node).items() if name not in internal}
    bases = ", ".join(name for name in map(ast.unparse, node.bases) if name not in _HIDDEN_BASES)
    made = [ast.unparse(each) for each in node.decorator_list]
    lines = [
        "@dataclass(kw_only=True)" if "kw_only=True" in each else "@dataclass"
        for each in made
        if "dataclass" in each
    ]
    lines.append(f"class {node.name}({bases})" if bases else f"class {node.name}")
    attributes = dict(_attributes(members))
    _, init, init_doc = members.get("__init__", [("", None, "")])[-1]
    # The gateway makes the objects of a plain class, so its arguments are of no use to a reader.
    if isinstance(init, ast.FunctionDef) and (init_doc or node.bases or node.decorator_list):
        lines += ["", _signature(init)]
    yield from (_python(*lines), doc, init_doc)
    yield table(
        ("Attribute", "Type", "Default", "Meaning"),
        ((code(name), *rest) for name, rest in attributes.items() if not name.startswith("_")),
    )
    for name, definitions in members.items():
        if not name.startswith("_") and name not in attributes:
            yield f"#### {code(f'{node.name}.{name}')}"
            yield from _describe(name, definitions)


def _members(module: str, node: ast.ClassDef) -> dict[str, list[Definition]]:
    """With those of its bases, unless the page shows that base too."""
    inherited: dict[str, list[Definition]] = {}
    for base in map(ast.unparse, node.bases):
        for home, parent, _ in _find(module, base):
            if isinstance(parent, ast.ClassDef) and not any(base in _public(m) for m in _MODULES):
                inherited |= _members(home, parent)
    own: dict[str, list[Definition]] = {}
    for name, member, doc in statements(node.body):
        own.setdefault(name, []).append((module, member, doc))
    return inherited | own


def _attributes(members: dict[str, list[Definition]]) -> Iterator[tuple[str, tuple[str, str, str]]]:
    for name, [(_, node, doc), *_] in members.items():
        if isinstance(node, ast.Assign | ast.AnnAssign):
            yield name, (_cell(getattr(node, "annotation", None)), _cell(node.value), doc)
        elif isinstance(node, ast.FunctionDef) and name == "__init__":
            for target, each, text in statements(node.body):
                if target.startswith("self.") and target[5:] not in members:
                    yield target[5:], (_cell(getattr(each, "annotation", None)), "", text)
        elif isinstance(node, ast.FunctionDef) and "property" in " ".join(_decorators(node)):
            yield name, (_cell(node.returns), "", doc)


def _signature(node: ast.FunctionDef | ast.AsyncFunctionDef) -> str:
    given = node.args
    placed = [*given.posonlyargs, *given.args]
    defaults = [None] * (len(placed) - len(given.defaults)) + [*given.defaults]
    parts = [_parameter(*pair) for pair in zip(placed, defaults, strict=True)]
    if given.posonlyargs:
        parts.insert(len(given.posonlyargs), "/")
    if given.vararg or given.kwonlyargs:
        parts.append(f"*{_parameter(given.vararg) if given.vararg else ''}")
    parts += [_parameter(*pair) for pair in zip(given.kwonlyargs, given.kw_defaults, strict=True)]
    if given.kwarg:
        parts.append(f"**{_parameter(given.kwarg)}")
    parts = [part for part in parts if part not in ("self", "cls")]
    head = f"{'async ' * isinstance(node, ast.AsyncFunctionDef)}def {node.name}("
    tail = f") -> {_annotation(node.returns)}" if node.returns else ")"
    if len(line := head + ", ".join(parts) + tail) > _WIDTH:
        line = "\n".join([head, *(f"    {part}," for part in parts), tail])
    return "".join(f"@{each}\n" for each in _decorators(node) if each in _SHOWN_DECORATORS) + line


def _decorators(node: ast.FunctionDef | ast.AsyncFunctionDef) -> list[str]:
    return [ast.unparse(each) for each in node.decorator_list]


def _parameter(node: ast.arg, default: ast.expr | None = None) -> str:
    typed = f"{node.arg}: {_annotation(node.annotation)}" if node.annotation else node.arg
    return f"{typed} = {ast.unparse(default)}" if default else typed


def _annotation(node: ast.expr) -> str:
    return str(node.value) if isinstance(node, ast.Constant) else ast.unparse(node)


def _cell(node: ast.expr | None) -> str:
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "field":
        given = {each.arg: each.value for each in node.keywords}
        factory = given.get("default_factory")
        node = ast.Call(factory, [], []) if factory else given.get("default")
    return code(ast.unparse(node)) if node else ""


def _python(*lines: str) -> str:
    return "\n".join(["```python", *lines, "```"])
