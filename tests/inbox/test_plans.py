"""The inbox reads no more of a large store than of a small one."""

import json
import re
import sqlite3
from contextlib import closing

from bridge.admin import inbox
from bridge.store.postgres import PostgresTx
from bridge.store.sqlite import SqliteTx
from bridge.store.tables import metadata
from tests.store.test_plans import generic_plans, whole_scans


def sqlite_scans(path, statements):
    large = "|".join([*metadata.tables.keys() - {"waits"}, "own", "kins?"])
    with closing(sqlite3.connect(path)) as database:
        return [
            (step, sql)
            for sql, count in statements.items()
            for *_, step in database.execute(f"EXPLAIN QUERY PLAN {sql}", [None] * count)
            if re.match(rf"SCAN ({large})\b|.*AUTOMATIC", step)
        ]


async def postgres_scans(url, statements):
    found = []
    for sql, plan in (await generic_plans(url, statements)).items():
        found += [(index, sql) for index in whole_scans(json.loads(plan)[0]["Plan"])]
        found += [(table, sql) for table in re.findall(r'"Seq Scan".*?Name": "(\w+)', plan)]
    return [(name, sql) for name, sql in found if not name.startswith("waits")]


async def test_only_the_table_of_waits_is_read_whole(desk, database_url, monkeypatch):
    await desk.link("a:both", "b:both")
    await desk.undelivered("a", "una")
    for text in ("refund", "human", "crash"):
        await desk.say("a", text, text)
    await desk.say("a", "both", "crash")
    key, statements = await desk.key("Ana", routes=["a"]), {}
    kind = SqliteTx if database_url.startswith("sqlite") else PostgresTx

    def noting(read):
        def noted(tx, *arguments):
            def fetch(sql, values):
                statements[sql] = len(values)
                return kind._fetch(tx, sql, values)

            tx._fetch = fetch
            return read(tx, *arguments)

        return noted

    monkeypatch.setattr(inbox, "read_page", noting(inbox.read_page))
    assert len(await desk.items()) == 5
    assert len(await desk.items(key, route="a", assignee="none")) == 4

    assert len(statements) > 10
    if kind is SqliteTx:
        assert sqlite_scans(database_url.removeprefix("sqlite:///"), statements) == []
    else:
        assert await postgres_scans(database_url, statements) == []
