import asyncio
import random
import re
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import text

from bridge.store import contents, open_store
from bridge.values.errors import ConfigError, StoreUnavailableError


def put(tx, values):
    return contents.put(tx, [(1, value.encode()) for value in values])


async def test_waiting_items_share_one_transaction(store):
    def sizes(tx, items):
        return [len(items)] * len(items)

    assert await asyncio.gather(*(store.write(sizes, n) for n in range(50))) == [50] * 50


async def test_one_bad_item_does_not_fail_its_batch(store):
    values = ["a", "b", None, "d"]
    results = await asyncio.gather(*(store.write(put, v) for v in values), return_exceptions=True)
    assert isinstance(results.pop(2), AttributeError)
    assert list((await store.query(contents.get, results)).values()) == [b"a", b"b", b"d"]


async def test_erased_contents_are_gone_and_their_ids_are_not_reused(store):
    kept, erased = await store.transact(put, ["kept", "erased"])
    assert await store.transact(contents.erase, [erased]) == 1
    [later] = await store.transact(put, ["later"])
    assert later > erased
    assert await store.query(contents.get, [kept, erased]) == {kept: b"kept"}


@pytest.mark.migrates
async def test_processes_that_start_together_migrate_once(database_url):
    async def digest():
        async with open_store(database_url) as store:
            return store.digest("a")

    assert len(set(await asyncio.gather(*(digest() for _ in range(3))))) == 1


async def test_a_newer_database_is_refused(store, database_url):
    await store.transact(lambda tx: tx.run(text("UPDATE alembic_version SET version_num = '9999'")))
    with pytest.raises(ConfigError, match="9999"):
        async with open_store(database_url):
            pass


async def test_an_open_reader_keeps_the_scrub_owed(sqlite_url, monkeypatch):
    monkeypatch.setattr("bridge.store.sqlite._SCRUB_TRIES", 1)
    async with open_store(sqlite_url) as store:
        path = store.engine.path
        refs = await store.transact(put, ["violet-otter-42"])
        with closing(sqlite3.connect(path, isolation_level=None)) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM contents").fetchall()
            await store.transact(contents.erase, refs)
            with pytest.raises(StoreUnavailableError, match="open reader"):
                await store.scrub()
        await store.scrub()
        assert not any(b"violet-otter" in file.read_bytes() for file in path.parent.iterdir())


async def test_erasing_among_rows_of_every_size_leaves_only_the_rest_on_sqlite(sqlite_url):
    chance, live = random.Random(7), {}
    async with open_store(sqlite_url) as store:
        for first in range(0, 1500, 50):
            marks = [f"<otter{number}>" for number in range(first, first + 50)]
            values = [mark * chance.choice([1, 5, 30, 350, 900]) for mark in marks]
            live |= zip(await store.transact(put, values), marks, strict=True)
            doomed = chance.sample(sorted(live), 30)
            await store.transact(contents.erase, doomed)
            live = {ref: mark for ref, mark in live.items() if ref not in doomed}
        await store.scrub()
        stored = b"".join(file.read_bytes() for file in store.engine.path.parent.iterdir())
    assert set(re.findall(rb"<otter\d+>", stored)) <= {mark.encode() for mark in live.values()}
    assert len(stored) > 100_000


async def test_a_value_that_the_driver_refuses_is_no_outage_and_fails_alone(store):
    def own(tx, owners):
        return contents.put(tx, [(owner, b"x") for owner in owners])

    writes = [store.write(own, owner) for owner in (1, 2**70, 2)]
    first, refused, last = await asyncio.gather(*writes, return_exceptions=True)
    assert isinstance(refused, Exception)
    assert not isinstance(refused, StoreUnavailableError)
    assert len(await store.query(contents.get, [first, last])) == 2


async def test_cancelled_callers_cost_neither_their_batch_nor_a_connection(store):
    for _ in range(12):
        kept, dropped = store.write(put, "kept"), store.write(put, "dropped")
        own = [
            asyncio.ensure_future(store.transact(put, ["own"])),
            asyncio.ensure_future(store.query(contents.get, [1])),
        ]
        await asyncio.sleep(0)
        for each in (dropped, *own):
            each.cancel()
        await asyncio.wait(own)
        ref = await kept
        assert await store.query(contents.get, [ref]) == {ref: b"kept"}
