import re
import sqlite3
from contextlib import closing

import pytest

from bridge.store.sqlite import SqliteTx
from bridge.store.tables import metadata

# These do not grow with use.
SMALL = {"installation", "processes", "routes"}


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_no_way_of_erasing_scans_a_table(open_office, monkeypatch, tmp_path):
    ran = set()

    def recording(run):
        return lambda tx, sql, arguments: (ran.add(sql), run(tx, sql, arguments))[1]

    # The lease is so long that no sweep, which does scan, falls within the test.
    async with open_office(lease_seconds=10**7) as office:
        await office.add_route("x")
        for user in ("ann", "bob", "cy", "di"):
            await office.say("x", user, "speak Welsh")
            await office.write("x", "room", user, "hello", group=True)
            person = await office.link(f"x:{user}", f"a:{user}")
            await office.say("a", user, "hello")
        for name in ("_fetch", "_execute", "_execute_many"):
            monkeypatch.setattr(SqliteTx, name, recording(getattr(SqliteTx, name)))
        await office.delete("x", "bridge:x:di")
        await office.delete("a", person["thread_id"])
        await office.say("a", "cy", "/unlink")
        await office.ok("POST", "/api/export", json={"address": "cy", "route": "a"})
        await office.lookup("020 7946 0000")
        for route in "ax":
            await office.erase(address="cy", route=route)
        await office.erase(address="ann")
        await office.ok("DELETE", "/api/conversations/x")
    large = "|".join(metadata.tables.keys() - SMALL)
    with closing(sqlite3.connect(tmp_path / "data/bridge.db")) as database:
        scans = [
            (step, sql)
            for sql in ran
            for *_, step in database.execute(f"EXPLAIN QUERY PLAN {sql}", [None] * sql.count("?"))
            if re.match(rf"SCAN ({large})\b|SEARCH \w+$|.*AUTOMATIC", step)
            # These two indexes hold only the work in flight.
            and not step.endswith(("records_open", "outbox_in_line"))
        ]
    assert len(ran) > 50
    assert not scans, scans
