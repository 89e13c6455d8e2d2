"""Shows that a SQLite file follows its live data under churn, and keeps no trace of what went.

    python -m benchmarks.space [--threads 200] [--rounds 40]

In each round every thread has a turn that rewrites its state, a quarter of the threads are deleted,
and the records of the round before expire. Sizes are mixed, and drift from small to large and back.
Exits with 1 if the file ever passes twice its live values and 6 MB, or if erased text is found.
Then it times live turns beside a pass.
"""

import argparse
import asyncio
import random
import re
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import time_machine
import uvloop
from sqlalchemy import func, select, text

import bridge.testing
from benchmarks.erasure import QUIET_S, turns_a_second
from bridge.config.logs import configure_logs
from bridge.store import contents
from bridge.store.tables import metadata
from bridge.workers.sweep import tidy

MAX_RATIO, CONSTANT_BYTES, TALKERS = 2, 6_000_000, 50
ROUND_S = 31 * 86_400
CANARY = re.compile(rb"<otter[a-z]+\d+-\d+>")
FILE_BYTES = text("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
TABLES = contents.SQLITE_TABLES
ALL_BUT_CONTENTS = [table for table in metadata.sorted_tables if table not in TABLES]


@dataclass
class Churn:
    sizes: list[tuple[int, int]] = field(default_factory=list)
    """The file and its live values, after every few turns and deletes."""
    written: int = 0
    traces: set[bytes] = field(default_factory=set)
    missing: set[bytes] = field(default_factory=set)
    rows_left: dict[str, int] = field(default_factory=dict)
    """Once every thread is deleted and every time limit has passed."""
    file_left: int = 0

    @property
    def bounded(self):
        return all(file <= MAX_RATIO * live + CONSTANT_BYTES for file, live in self.sizes)


def measure(tx):
    lengths = (select(func.sum(func.length(t.c.value))).where(contents.live(t)) for t in TABLES)
    return tx.scalars(FILE_BYTES)[0], sum(tx.scalars(each)[0] or 0 for each in lengths)


def count_rows(tx):
    counts = {t.name: tx.scalars(select(func.count()).select_from(t))[0] for t in ALL_BUT_CONTENTS}
    counts["contents"] = sum(
        len(tx.scalars(select(t.c.id).where(contents.live(t)))) for t in TABLES
    )
    return {name: count for name, count in counts.items() if count}


def canaries_in(folder):
    # Closing the shared-memory file would drop this process's locks on it.
    files = [p for p in Path(folder).rglob("*") if p.is_file() and p.suffix != ".db-shm"]
    return {found[0] for file in files for found in CANARY.finditer(file.read_bytes())}


async def churn(threads, rounds, scale, *, patient=False):
    """If `patient`, sizes are taken once reclaiming has caught up, so speed plays no part."""
    chance, result, states, kept = random.Random(14), Churn(), {}, {}

    async def remember(turn):
        turn.state["notes"] = states[turn.text.partition(">")[0]]
        return "noted"

    def value(kind, user, round_):
        # The usual size grows 33-fold and shrinks again, and one in six is ten times that.
        usual = 300 * 33 ** (1 - abs(2 * round_ / rounds - 1))
        mark = f"<otter{kind}{user}-{round_}>"
        size = scale * usual * chance.choice([0.1, 0.5, 1, 1, 2, 10]) * chance.uniform(0.5, 1.5)
        return mark, mark * max(2, int(size if kind == "state" else min(size, 60_000) / 4) // 20)

    async def talk(user, round_):
        (said_mark, said), (state_mark, state) = (value(k, user, round_) for k in ("said", "state"))
        states[said_mark[:-1]], doomed = state, chance.random() < 1 / 4
        kept.setdefault(user, {}).update({round_: said_mark, "state": state_mark})
        result.written += len(said) + len(state)
        assert (await chat.say(said, user=str(user))).answer == "noted"
        del states[said_mark[:-1]]
        if doomed:
            await delete(user)

    async def delete(user):
        await chat.delete(str(user))
        del kept[user]

    async def let_time_pass():
        clock.shift(ROUND_S)
        await chat.gateway.retention.expire_records()
        await tidy(store)

    async def search():
        await store.engine.reclaimer.idle()
        await store.scrub()
        found = canaries_in(chat.gateway.settings.data_dir)
        expected = {mark.encode() for marks in kept.values() for mark in marks.values()}
        result.traces |= found - expected
        result.missing |= expected - found

    agent = {"target": remember, "state": {"notes": "thread"}}
    with time_machine.travel(time.time()) as clock:
        async with bridge.testing.gateway(agent) as chat:
            store = chat.gateway.store
            for round_ in range(rounds):
                for first in range(0, threads, TALKERS):
                    users = range(first, min(first + TALKERS, threads))
                    await asyncio.gather(*(talk(user, round_) for user in users))
                    if patient:
                        await store.engine.reclaimer.idle()
                    result.sizes.append(await store.query(measure))
                await let_time_pass()
                if round_ in (rounds // 2, rounds - 1):
                    await search()
            await asyncio.gather(*map(delete, list(kept)))
            await let_time_pass()
            await search()
            result.rows_left = await store.query(count_rows)
            result.file_left = store.engine.path.stat().st_size
    return result


async def during_a_pass(megabytes=100):
    """Erases a third of so many values of 1 kB, and times live turns while the rest are moved."""
    async with bridge.testing.gateway() as chat:
        store, refs = chat.gateway.store, []
        for _ in range(megabytes // 10):
            refs += await store.transact(contents.put, [(0, b"x" * 1000)] * 10_000)
        quiet, _ = await turns_a_second(chat, asyncio.sleep(QUIET_S))
        await store.transact(contents.erase, refs[::3])
        busy, took_s = await turns_a_second(chat, store.engine.reclaimer.idle())
    print(f"a pass over {megabytes} MB: {took_s:.1f} s")
    print(f"live turns: {quiet:,.0f}/s before, {busy:,.0f}/s meanwhile ({busy / quiet:.0%})")


async def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=40)
    options = parser.parse_args()
    configure_logs("warning")
    result = await churn(options.threads, options.rounds, scale=8)
    file, live = (max(each) / 1e6 for each in zip(*result.sizes, strict=True))
    worst = max((file - CONSTANT_BYTES) / live for file, live in result.sizes)
    print(f"written: {result.written / 1e6:.0f} MB")
    print(f"at most: {live:.0f} MB of live values, a file of {file:.0f} MB")
    print(f"worst moment: {worst:.2f} times the live values, plus {CONSTANT_BYTES / 1e6:.0f} MB")
    print(f"canaries: {len(result.traces)} left of erased text, {len(result.missing)} live missing")
    print(f"all deleted: a file of {result.file_left / 1e6:.1f} MB, rows {result.rows_left}")
    await during_a_pass()
    return result.bounded and not result.traces and not result.missing


if __name__ == "__main__":
    sys.exit(0 if uvloop.run(main()) else 1)
