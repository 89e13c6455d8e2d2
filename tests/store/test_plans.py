"""PostgreSQL keeps a plan while its tables grow, so one made when they were empty must last."""

import json

import asyncpg

import bridge.testing
from bridge.store import database, postgres_link
from bridge.store.postgres import PostgresTx
from tests.gateway.driving import post
from tests.support.callbacks import FakeApplication


def whole_scans(plan):
    scans = plan["Node Type"] in ("Index Scan", "Index Only Scan", "Bitmap Index Scan")
    # That table has a row for each route in trouble, and is meant to be read whole.
    if scans and "Index Cond" not in plan and "account_outages" not in plan["Index Name"]:
        yield plan["Index Name"]
    for inner in plan.get("Plans", ()):
        yield from whole_scans(inner)


async def generic_plans(url, statements):
    connection, plans = await asyncpg.connect(url), {}
    try:
        await connection.execute(postgres_link._SET_UP)
        for number, (sql, count) in enumerate(statements.items()):
            await connection.execute(f"PREPARE p{number} AS {sql}")
            call = f"p{number}({', '.join(['NULL'] * count)})" if count else f"p{number}"
            plans[sql] = await connection.fetchval(f"EXPLAIN (FORMAT JSON) EXECUTE {call}")
    finally:
        await connection.close()
    return plans


async def test_no_statement_of_a_turn_reads_a_whole_index(postgres, tmp_path, monkeypatch):
    url, statements = postgres.new_database(), {}

    class Noting(PostgresTx):
        def _fetch(self, sql, arguments):
            statements[sql] = len(arguments)
            return super()._fetch(sql, arguments)

        def _execute(self, sql, arguments):
            statements[sql] = len(arguments)
            return super()._execute(sql, arguments)

        def _execute_many(self, sql, rows):
            statements[sql] = len(rows[0])
            return super()._execute_many(sql, rows)

    def run_calls(calls, tx, run=database._run_calls):
        tx.__class__ = Noting
        return run(calls, tx)

    async def reply(turn):
        return await turn.once("step", lambda: turn.text)

    monkeypatch.setattr(database, "_run_calls", run_calls)
    async with FakeApplication() as application:
        route = {"channel": application.config(), "turns_per_hour": 9, "pace_sends": True}
        options = {"route": route, "database_url": url, "data_dir": tmp_path}
        async with bridge.testing.gateway(reply, **options) as chat:
            for text in ("one", "two"):
                await post(chat, text)
            await application.wait_for_texts("user", 2)

    plans = await generic_plans(url, statements)
    found = {
        sql: indexes
        for sql, plan in plans.items()
        if (indexes := list(whole_scans(json.loads(plan)[0]["Plan"])))
    }
    assert len(statements) > 20
    assert not found, {sql[-200:]: indexes for sql, indexes in found.items()}
