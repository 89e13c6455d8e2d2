import asyncio
import random
import sqlite3
from contextlib import closing

import pytest

import bridge
from bridge.maintenance.compact import compact
from bridge.values.errors import UnavailableError


async def fill(storage, names):
    sizes = random.Random(7)
    for turn in range(4):
        for name in names:
            text = f"<{name}>" * sizes.choice([1, 5, 40, 700])
            chat = bridge.thread(name, storage=storage)
            await chat.append([{"id": f"m{turn}", "role": "user", "content": text}])


async def delete(storage, names):
    await asyncio.gather(*(bridge.thread(name, storage=storage).delete() for name in names))


@pytest.mark.slow
async def test_compacting_shrinks_the_file_and_later_erasures_still_leave_no_byte(place):
    here = place("here")
    names = [f"name-{n:03}" for n in range(120)]
    async with bridge.open_storage(here.settings.store_url) as storage:
        await fill(storage, names)
        await delete(storage, names[::2])

    sizes = await compact(here.settings)

    assert sizes.bytes_after < 0.75 * sizes.bytes_before
    with closing(sqlite3.connect(here.folder / "data/bridge.db")) as database:
        assert database.execute("SELECT count(*) FROM contents WHERE erased").fetchone() == (0,)
        assert database.execute("PRAGMA integrity_check").fetchone() == ("ok",)
    async with bridge.open_storage(here.settings.store_url) as storage:
        assert len((await bridge.thread(names[1], storage=storage).read()).entries) == 4
        await delete(storage, names[1::2])
    assert b"<name-" not in here.bytes_on_disk()


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_compacting_says_why_it_waits_and_goes_on_when_the_gateway_stops(place, kind):
    here, reasons = place("here", kind), asyncio.Queue()
    async with here.gateway() as gateway:
        await gateway.say("before")
        with pytest.raises(UnavailableError, match="stop every gateway"):
            await compact(here.settings)
        waiting = asyncio.create_task(compact(here.settings, wait_s=60, on_wait=reasons.put_nowait))
        assert "another process" in await reasons.get()
        await gateway.say("meanwhile")
        await gateway.say("erased meanwhile", user="other")
        await gateway.delete("other")
        assert not waiting.done()
    await waiting

    async with here.gateway() as gateway:
        assert len(await gateway.history()) == 4
