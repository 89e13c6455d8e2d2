"""Builds a large store quickly, for benchmarks that must not start from an empty one.

    python -m benchmarks.large_store DATABASE_URL [--messages 1000000] [--threads 100000]

Threads are `bridge:<route>:user<n>`. Each exchange is one answered record and two history
messages. Exchanges are written a round at a time, so a thread's rows lie scattered as in life.
"""

import argparse
import asyncio
import time
from types import SimpleNamespace

from bridge.history import hosted
from bridge.history.codec import NewMessage
from bridge.history.publishing import Group
from bridge.store import contents, open_store
from bridge.store.tables.threads import records, seen
from bridge.threads.envelopes import Envelope
from bridge.threads.generations import (
    Place,
    ensure_generations,
    list_under_routes,
    locate,
    open_generations,
    sender_digest,
)
from bridge.threads.ids import history_id
from bridge.threads.records import Ending, close_records, record_row
from bridge.values.messages import Sender, Target

TEXT = "A message of an ordinary length, as people and models write them."
_THREADS_A_COMMIT = 2000


async def fill(
    store, *, messages=1_000_000, threads=100_000, route="test", agent="echo", prefix="user"
):
    """Add `messages` history messages, spread evenly over `threads` threads of `route`."""
    opened = await open_threads(store, threads, route, agent, prefix)
    exchanges = messages // 2
    for start in range(0, exchanges, 10_000):
        turns = [opened[n % threads] for n in range(start, min(start + 10_000, exchanges))]
        await store.transact(converse, route, turns)
    return opened


async def fail(store, *, turns=10_000, route="test", agent="echo", prefix="outage"):
    """Add what an outage leaves: one failed turn in each of `turns` threads."""
    await in_commits(store, _fail, route, await open_threads(store, turns, route, agent, prefix))


async def open_threads(store, count, route, agent, prefix):
    """Gives each one's generation, sender and envelope."""
    stand_in = SimpleNamespace(name=route, config=SimpleNamespace(agent=agent))
    return await in_commits(store, _open, stand_in, [f"{prefix}{n}" for n in range(count)])


async def in_commits(store, operation, route, items):
    results = []
    for start in range(0, len(items), _THREADS_A_COMMIT):
        some = items[start : start + _THREADS_A_COMMIT]
        results += await store.transact(operation, route, some) or []
    return results


def _fail(tx, route, threads):
    values = [(owner, v) for owner, _, envelope in threads for v in (envelope, TEXT.encode())]
    refs, rows, groups = iter(contents.put(tx, values)), [], []
    for (owner, sender, _), n in zip(threads, tx.new_ids(len(threads)), strict=True):
        own = {"envelope_ref": next(refs), "text_ref": next(refs)}
        rows.append(record_row(tx, n, owner, route, sender=sender, **own))
        said = NewMessage(history_id(n), "user", TEXT, None, own["text_ref"])
        groups.append(Group(owner, [said]))
    tx.insert(records, rows)
    hosted.append_groups(tx, groups)
    ids, why = [row["id"] for row in rows], "the model was down"
    close_records(tx, [Ending(n, "failed", why, history_ids=history_id(n)) for n in ids])
    list_under_routes(tx, {(row["generation_id"], route): row["id"] for row in rows})


def _open(tx, route, users):
    locate(tx, places := [Place(route, user) for user in users])
    senders = [sender_digest(tx, route.name, user) for user in users]
    found = open_generations(tx, [place.thread for place in places])
    ids = ensure_generations(tx, list(zip(places, senders, strict=True)), found)
    return [
        (ids[place.thread], sender, Envelope(Target(place.address), Sender(place.address)).encode())
        for place, sender in zip(places, senders, strict=True)
    ]


def converse(tx, route, turns):
    text = TEXT.encode()
    values = [(owner, value) for owner, _, envelope in turns for value in (envelope, text, text)]
    refs, rows, groups = iter(contents.put(tx, values)), [], []
    for (owner, sender, _), record_id in zip(turns, tx.new_ids(len(turns)), strict=True):
        envelope_ref, text_ref, answer_ref = next(refs), next(refs), next(refs)
        said = NewMessage(history_id(record_id), "user", TEXT, None, text_ref)
        reply = NewMessage(history_id(record_id, "reply"), "assistant", TEXT, None, answer_ref)
        groups.append(Group(owner, [said, reply]))
        rows.append(
            record_row(
                tx, record_id, owner, route, status="answered", sender=sender, attempt=1,
                envelope_ref=envelope_ref, text_ref=text_ref, answer_ref=answer_ref,
                history_ids=f"{said.id} {reply.id}", closed_at=tx.now,
            )
        )  # fmt: skip
    tx.insert(records, rows)
    tx.insert(
        seen,
        [{"digest": tx.digest(str(r["id"])), "record_id": r["id"], "at": tx.now} for r in rows],
    )
    hosted.append_groups(tx, groups)
    list_under_routes(tx, {(row["generation_id"], route): row["id"] for row in rows})
    return [row["id"] for row in rows]


async def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("url")
    parser.add_argument("--messages", type=int, default=1_000_000)
    parser.add_argument("--threads", type=int, default=100_000)
    parser.add_argument("--route", default="test")
    parser.add_argument("--failed", type=int, default=0, help="failed turns, for the inbox")
    options = vars(parser.parse_args())
    failed = options.pop("failed")
    began = time.perf_counter()
    async with open_store(options.pop("url")) as store:
        await fill(store, **options)
        await fail(store, turns=failed, route=options["route"])
    print(f"built in {time.perf_counter() - began:.0f} s")


if __name__ == "__main__":
    asyncio.run(main())
