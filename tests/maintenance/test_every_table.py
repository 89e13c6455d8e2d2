"""A table or a column that is added to the schema is backed up and restored with no other edit."""

import pytest
from sqlalchemy import JSON, Boolean, Float, Integer, LargeBinary, String, select

from bridge.maintenance import archive
from bridge.maintenance.backup import back_up
from bridge.maintenance.restore import load_rows
from bridge.store import open_store
from bridge.store.tables import metadata

# One is always there, and one is no part of an installation's data.
TABLES = [t for t in metadata.sorted_tables if t.name not in ("installation", "processes")]
NUMBERS = (1001, 1002, 1003)


def made_up(column, number):
    if column.nullable and number == NUMBERS[1]:
        return None
    values = {
        # An erased row of `contents` is left out, and so is one of a closed generation.
        Boolean: column.name != "erased" and number == NUMBERS[0],
        Integer: number + 100 * (column.name == "owner"),
        Float: number + 0.25,
        LargeBinary: b"\0\xff%d" % number,
        String: f"é {number}",
        JSON: f'"{number}"',
    }
    return next(value for kind, value in values.items() if isinstance(column.type, kind))


def made_up_rows(table):
    return [tuple(made_up(column, number) for column in table.c) for number in NUMBERS]


def fill(tx):
    for table in TABLES:
        names = table.c.keys()
        tx.insert(table, [dict(zip(names, row, strict=True)) for row in made_up_rows(table)])


@pytest.mark.parametrize(("source", "target"), [("sqlite", "postgres"), ("postgres", "sqlite")])
async def test_every_column_of_every_table_comes_back(place, tmp_path, source, target, monkeypatch):
    # Rows are paged by their primary key, so every table needs one.
    monkeypatch.setattr(archive, "_BATCH_ROWS", 2)
    old, new = place("old", source).settings, place("new", target).settings
    async with open_store(old.store_url) as store:
        await store.transact(fill)

    await back_up(old, tmp_path / "backup", files=False)
    archive.unpack(tmp_path / "backup", tmp_path / "copy.db")

    async with open_store(new.store_url) as store:
        await store.transact(load_rows, tmp_path / "copy.db", lambda _: None)
        for table in TABLES:
            found = await store.query(lambda tx, table=table: tx.all(select(table)))
            assert set(made_up_rows(table)) <= set(found), table.name
