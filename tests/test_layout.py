"""What the architecture page promises of the source."""

import ast
import re
from importlib import import_module
from pathlib import Path

import pytest

from bridge.store.tables import metadata

ROOT = Path(__file__).parent.parent
SOURCE = {
    str(path.relative_to(ROOT)): path.read_text()
    for folder in ("bridge", "routes", "workers")
    for path in (ROOT / folder).rglob("*.py")
    if "migrations" not in path.parts
}
OWNERS = {
    "waits": "bridge/threads/waits.py",
    "records": "bridge/threads/records.py",
    "outbox": "bridge/delivery/outbox.py",
}
WRITES = {"update", "delete", "insert", "upsert"}


def written_tables(source):
    """Those that it writes by name. One that writes a loop's variable writes all that it lists."""
    tree = ast.parse(source)
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    names = {
        ast.unparse(argument)
        for call in calls
        if getattr(call.func, "id", getattr(call.func, "attr", "")) in WRITES
        for argument in (*call.args[:1], getattr(call.func, "value", call.func))
    }
    for loop in ast.walk(tree):
        if isinstance(loop, ast.For | ast.comprehension) and ast.unparse(loop.target) in names:
            names |= {ast.unparse(each) for each in getattr(loop.iter, "elts", ())}
    return names


@pytest.mark.parametrize("table", OWNERS)
@pytest.mark.slow
def test_one_module_writes_the_table(table):
    assert [name for name, text in SOURCE.items() if table in written_tables(text)] == [
        OWNERS[table]
    ]


@pytest.mark.parametrize(
    "source", ["update(records)", "records.delete()", "[delete(t) for t in (records, seen)]"]
)
def test_a_write_is_found_however_it_is_spelt(source):
    assert "records" in written_tables(source)


@pytest.mark.parametrize(
    ("row", "table", "more"),
    [
        ("threads.records:RecordRow", "records", ["thread", "thread_id_ref"]),
        ("threads.generations:GenerationRow", "generations", []),
        ("delivery.outbox:PartRow", "outbox", []),
        ("threads.feedback:FeedbackRow", "feedback", []),
        ("threads.quotes:QuoteRow", "quotes", []),
        ("history.tree:HistoryRow", "histories", []),
        ("history.tree:MessageRow", "history_messages", ["content", "metadata"]),
        ("history.handle:OwnerRow", "history_owners", []),
        ("threads.links:PersonRow", "people", []),
        ("threads.links:LinkRow", "links", []),
        ("threads.links:NumberUse", "numbers", []),
        ("people.reach:FormerLink", "former_links", []),
        ("senders.pairings:PairingRow", "pairings", []),
        ("senders.opt_outs:OptOutRow", "opt_outs", []),
        ("erasure.plans:ErasureRow", "erasures", []),
    ],
)
def test_a_rows_type_has_its_tables_columns(row, table, more):
    module, name = row.split(":")
    fields = getattr(import_module(f"bridge.{module}"), name)._fields
    assert list(fields) == [*metadata.tables[table].c.keys(), *more]


def public_annotations(body):
    for node in body:
        if isinstance(node, ast.AnnAssign) and not ast.unparse(node.target).startswith("_"):
            yield ast.unparse(node.target), node.annotation
        elif (
            not getattr(node, "name", "_").startswith("_")
            or getattr(node, "name", "") == "__init__"
        ):
            if isinstance(node, ast.ClassDef):
                yield from public_annotations(node.body)
            else:
                yield from ((node.name, each) for each in (node.args, node.returns) if each)


def test_no_untyped_row_crosses_a_modules_edge():
    found = [
        f"{path}: {name}"
        for path, text in SOURCE.items()
        if path != "bridge/store/transaction.py"
        for name, annotation in public_annotations(ast.parse(text).body)
        if re.search(r"\bRow\b", ast.unparse(annotation))
    ]
    assert found == []
