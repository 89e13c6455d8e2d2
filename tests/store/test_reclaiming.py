import random
import re
import sqlite3
from collections import Counter
from contextlib import closing

import pytest
from sqlalchemy import bindparam, select, text

from bridge.maintenance.backup import back_up
from bridge.maintenance.compact import compact
from bridge.maintenance.restore import restore
from bridge.store import contents, open_store, reclaiming
from tests.maintenance.conftest import place  # noqa: F401

MARK = re.compile(rb"<m\d+>")
OF_REF = select(contents.value_of(bindparam("ref")), contents.size_of(bindparam("ref")))
MOVED = text("SELECT count(*) FROM moved_contents")
UNCOUNTED = text("""
    SELECT (SELECT bytes FROM waste) - ifnull(sum(length(value) + 32), 0)
    FROM (SELECT * FROM contents UNION ALL SELECT * FROM moved_contents) WHERE erased""")


class Model:
    """Values of every size, each made of a mark of its own."""

    def __init__(self, store, seed=0, repeats=(0, 1, 5, 30, 350, 900)):
        self.store, self.chance, self.repeats = store, random.Random(seed), repeats
        self.live, self.gone, self.made = {}, set(), 0

    async def put(self, count):
        numbers, self.made = range(self.made, self.made + count), self.made + count
        rows = [(n % 20, b"<m%d>" % n * self.chance.choice(self.repeats)) for n in numbers]
        refs = await self.store.transact(contents.put, rows)
        assert not {*refs} & {*self.live, *self.gone}
        self.live |= zip(refs, rows, strict=True)

    async def erase(self, count):
        refs = self.chance.sample(sorted(self.live), min(count, len(self.live)))
        assert await self.store.transact(contents.erase, refs) == len(refs)
        self._drop(refs)

    async def erase_owned(self, owner):
        refs = [ref for ref, row in self.live.items() if row[0] == owner]
        counted = contents.count_owned("ids")
        assert await self.store.query(lambda tx: tx.scalars(counted, ids=[owner])) == [len(refs)]
        assert await self.store.transact(contents.erase_owned, [owner]) == len(refs)
        self._drop(refs)

    async def step(self, size):
        await self.store.transact(lambda tx: reclaiming.advance(tx._connection, size, 4096))

    async def under_way(self):
        return await self.store.query(lambda tx: tx.scalars(MOVED)) != [0]

    async def check_values(self):
        values = {ref: value for ref, (_, value) in self.live.items()}
        assert await self.store.query(contents.get, [*values, *self.gone]) == values
        for ref in self.chance.sample([*values, *self.gone], 10):
            found = await self.store.query(lambda tx, ref=ref: tx.first(OF_REF, ref=ref))
            assert found == (values.get(ref), len(values.get(ref, b"")))

    async def check_traces(self):
        """A second copy of a live value is as bad: its erasure would not reach it."""
        await self.store.scrub()
        files = [f for f in self.store.engine.path.parent.iterdir() if f.suffix != ".db-shm"]
        found = Counter(mark for file in files for mark in MARK.findall(file.read_bytes()))
        found -= Counter(MARK.findall(b"".join(value for _, value in self.live.values())))
        assert not found

    def _drop(self, refs):
        self.gone.update(refs)
        self.live = {ref: row for ref, row in self.live.items() if ref not in self.gone}


@pytest.mark.parametrize("repeats", [(0, 1, 2), (1, 5, 30), (0, 1, 5, 30, 350, 900), (90, 830)])
async def test_no_step_of_a_pass_changes_a_value_or_leaves_a_copy(sqlite_url, repeats):
    async with open_store(sqlite_url) as store:
        model, passes = Model(store, repeats=repeats), 0
        rows = 100_000 // (7 * sum(repeats) // len(repeats) + 32)
        await model.put(rows)
        while passes < 2:
            await model.put(rows // 20)
            await model.erase(rows // 30)
            if model.chance.random() < 0.3:
                await model.erase_owned(model.chance.randrange(20))
            await model.step(model.chance.choice([1, 3000, 20_000, 60_000]))
            passes += not await model.under_way()
            await model.check_values()
            await model.check_traces()
        assert await store.query(lambda tx: tx.scalars(UNCOUNTED)) == [0]


async def test_a_step_moves_large_files_one_at_a_time(sqlite_url):
    async with open_store(sqlite_url) as store:
        model = Model(store, repeats=[30_000])
        await model.put(10)
        await model.step(10_000)
        assert await store.query(lambda tx: tx.scalars(MOVED)) == [1]
        await model.check_values()


async def test_the_file_shrinks_while_two_processes_use_it(sqlite_url):
    async with open_store(sqlite_url) as store, open_store(sqlite_url) as other:
        model = Model(store, repeats=(5, 300, 9000))
        await model.put(600)
        await store.scrub()
        before = store.engine.path.stat().st_size
        for turn in range(14):
            model.store = (store, other)[turn % 2]
            await model.erase(40)
            await model.check_values()
        for each in (store, other):
            await each.engine.reclaimer.idle()
        await model.check_traces()
        assert store.engine.path.stat().st_size < before / 2
        check = text("PRAGMA integrity_check")
        assert await store.query(lambda tx: tx.scalars(check)) == ["ok"]


async def test_a_step_that_fails_loses_nothing_and_is_taken_again(sqlite_url, monkeypatch):
    advance = reclaiming.advance

    def fail(*arguments):
        advance(*arguments)
        raise sqlite3.OperationalError("database or disk is full")

    async with open_store(sqlite_url) as store:
        model = Model(store, repeats=[9000])
        await model.put(200)
        with monkeypatch.context() as patch:
            patch.setattr(reclaiming, "advance", fail)
            await model.erase(150)
            await store.engine.reclaimer.idle()
        await model.check_values()
        await model.erase(30)
        await store.engine.reclaimer.idle()
        await model.check_traces()
        assert store.engine.path.stat().st_size < 5_000_000


async def stop_in_a_pass(settings):
    async with open_store(settings.store_url) as store:
        model = Model(store)
        await model.put(200)
        await model.step(80_000)
        await model.erase(50)
        assert await model.under_way()
    return model


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_a_backup_taken_in_a_pass_is_whole(place, tmp_path, kind):  # noqa: F811
    old, new = place("old").settings, place("new", kind).settings
    model = await stop_in_a_pass(old)

    await back_up(old, tmp_path / "backup")
    await restore(new, tmp_path / "backup", [])

    async with open_store(new.store_url) as model.store:
        await model.check_values()
        await model.erase_owned(3)
        if kind == "sqlite":
            await model.check_traces()


async def test_a_pass_goes_on_after_compacting_which_lets_an_old_file_shrink(place):  # noqa: F811
    settings = place("here").settings
    model = await stop_in_a_pass(settings)
    with closing(sqlite3.connect(model.store.engine.path)) as database:
        database.executescript("PRAGMA auto_vacuum=NONE; VACUUM")

    await compact(settings)

    async with open_store(settings.store_url) as model.store:
        while await model.under_way():
            await model.step(30_000)
            await model.check_traces()
        await model.check_values()
        assert await model.store.query(lambda tx: tx.scalars(UNCOUNTED)) == [0]
        assert await model.store.query(lambda tx: tx.scalars(text("PRAGMA auto_vacuum"))) == [2]
