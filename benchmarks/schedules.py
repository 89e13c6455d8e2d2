"""What pending schedules cost an idle gateway, and what a crowd of due ones costs live replies.

python -m benchmarks.schedules [--workers 1] [--postgres] [--drain]
"""

import argparse
import asyncio
import sys
import time
from datetime import UTC, datetime
from types import SimpleNamespace

import uvloop
from sqlalchemy import bindparam, func, select, update

from benchmarks.deployment import deploy, print_table
from bridge import Schedule, Sender
from bridge.runtime.news import News
from bridge.store import open_store
from bridge.store.tables.schedules import schedules
from bridge.threads.envelopes import Envelope
from bridge.threads.generations import Place, ensure_generations, locate, sender_digest
from bridge.threads.schedules import NewSchedule, add_schedules
from bridge.values.messages import Target

THREADS, EACH = 10_000, 10
SECONDS, IDLE_S = 7, 10
LOADS = (3, 0.03), (50, 0.25)
"""Chats, and the pause of each between its turns."""
LATER = datetime(2100, 1, 1, tzinfo=UTC)
ROUTE = SimpleNamespace(name="tg", config=SimpleNamespace(agent="bot"))
MAKE_DUE = update(schedules).where(schedules.c.key == "0").values(due_at=bindparam("at"))
COUNT = select(func.count()).select_from(schedules)


def add(tx, chats):
    places = [Place(ROUTE, str(chat)) for chat in chats]
    locate(tx, places)
    senders = [sender_digest(tx, "tg", place.address) for place in places]
    owners = ensure_generations(tx, list(zip(places, senders, strict=True)), {})
    new = []
    for place, sender in zip(places, senders, strict=True):
        envelope = Envelope(Target(place.address), Sender(place.address), kind="event")
        for number in range(EACH):
            schedule = Schedule(str(number), "Remind them of the parcel.", LATER)
            new.append(
                NewSchedule(schedule, owners[place.thread], "tg", sender, envelope, News(""), 1)
            )
    add_schedules(tx, new)


async def fill(url):
    async with open_store(url) as store:
        for first in range(10**6, 10**6 + THREADS, 1000):
            await store.transact(add, range(first, first + 1000))


async def idle_percent(gateway):
    before = sum(gateway.cpu_seconds().values())
    await asyncio.sleep(IDLE_S)
    return 100 * (sum(gateway.cpu_seconds().values()) - before) / IDLE_S


async def main(database, workers, drain):
    async with deploy(database, workers, fill) as full, open_store(full.database_url) as store:

        async def woken():
            return THREADS * EACH - (await store.query(lambda tx: tx.scalars(COUNT)))[0]

        async with deploy(database, workers) as empty:
            # Well ahead, so that this write of the whole table is over when the crowd is timed.
            ahead_s = IDLE_S + len(LOADS) * (SECONDS + 1) + 1
            await store.transact(lambda tx: tx.run(MAKE_DUE, at=tx.now + ahead_s))
            idle = await asyncio.gather(idle_percent(empty), idle_percent(full))
        print_table(["idle % of a core, with none", f"with {THREADS * EACH:,}"], [idle])
        calm = [await full.converse(chats, SECONDS, pause_s) for chats, pause_s in LOADS]
        while not await woken():
            await asyncio.sleep(0.2)
        began, rows = time.monotonic(), []
        for (chats, pause_s), before in zip(LOADS, calm, strict=True):
            since, count = time.monotonic(), await woken()
            load = await full.converse(chats, SECONDS, pause_s)
            rate = (await woken() - count) / (time.monotonic() - since)
            ratio = round(load.p99_ms / before.p99_ms, 2)
            rows.append([before.per_second, before.p99_ms, load.p99_ms, str(ratio), rate])
        print_table(["live turns/s", "p99 ms", f"with {THREADS:,} due", "ratio", "events/s"], rows)
        while drain and await woken() < THREADS:
            await asyncio.sleep(1)
        if drain:
            print(f"\nAll were woken after {time.monotonic() - began:.0f} s.")
    return all(float(row[3]) < 2 for row in rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--drain", action="store_true", help="Wait until every one has run.")
    given = parser.parse_args()
    met = uvloop.run(main("postgres" if given.postgres else "sqlite", given.workers, given.drain))
    sys.exit(0 if met else "live replies' p99 doubled")
