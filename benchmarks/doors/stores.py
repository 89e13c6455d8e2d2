"""A store with something of everything, in proportion to its threads.

Each thread of `test` has ten messages from the past week with their tokens and sent parts, a
schedule, a note, a thumb and a day's spending. `phone` has as many approved senders and opt-outs.
For every ten threads there is one assigned hand-off, one failed turn and one undelivered reply.
"""

import shutil
import sys
import time
from datetime import UTC, datetime
from types import SimpleNamespace

from sqlalchemy import bindparam, func, literal, select, update

from benchmarks.large_store import TEXT, converse, fail, fill, in_commits, open_threads
from bridge import Schedule
from bridge.delivery.outbox import locked_parts, stop_parts
from bridge.delivery.queueing import queue_replies, reply_to
from bridge.runtime.news import News
from bridge.senders import pairings
from bridge.store import contents, open_store
from bridge.store.tables.base import Time
from bridge.store.tables.context import feedback
from bridge.store.tables.outbox import outbox
from bridge.store.tables.senders import opt_outs
from bridge.store.tables.threads import records, spending
from bridge.threads.assignments import set_assignee
from bridge.threads.envelopes import Envelope
from bridge.threads.feedback import Feedback, Reactor
from bridge.threads.generations import thread_digest
from bridge.threads.modes import hand_off
from bridge.threads.notes import add_note
from bridge.threads.records import live_records
from bridge.threads.schedules import NewSchedule, add_schedules
from bridge.threads.work import Work
from bridge.values.messages import Part

DAY_S = 86_400
LATER = datetime(2100, 1, 1, tzinfo=UTC)


def phone_number(n):
    return f"+1415{2_000_000 + n}"


async def kept_store(folder, threads):
    """Its file. It is built again once it is a day old, since what is recent in it has changed."""
    kept, building = folder / str(threads), folder / "building"
    if not (kept / "bridge.db").exists() or time.time() - kept.stat().st_mtime > DAY_S:
        print(f"Building {kept}", file=sys.stderr)
        for each in (kept, building):
            shutil.rmtree(each, ignore_errors=True)
        async with open_store(f"sqlite:///{building}/bridge.db") as store:
            await _build(store, threads)
        building.rename(kept)
    return kept / "bridge.db"


async def undeliver(store, count, prefix):
    """Add that many chats on `tg`, whose one reply has failed. Gives the parts' ids."""
    chats = await open_threads(store, count, "tg", "bot", prefix)
    return await in_commits(store, _undeliver, "tg", chats)


async def _build(store, threads):
    opened = await fill(store, messages=8 * threads, threads=threads, agent="bot")
    await in_commits(store, _furnish, "test", opened)
    await store.transact(_age)
    await store.transact(_keep_sent)
    await in_commits(store, _hand_off, "test", opened[: threads // 10])
    await in_commits(store, _screen, "phone", list(map(phone_number, range(threads))))
    await fail(store, turns=threads // 10, agent="bot")
    await undeliver(store, threads // 10, "7")


def _furnish(tx, route, threads):
    record_ids = converse(tx, route, threads)
    rated = update(records).where(records.c.id.between(record_ids[0], record_ids[-1]))
    tx.run(rated.values(work=bindparam("work")), work=Work(has_feedback=True).encode())
    thumb = Feedback(emoji="👍", sender=Reactor(id="someone"), at=datetime.now(UTC))
    refs = contents.put(tx, [(owner, thumb.model_dump_json().encode()) for owner, *_ in threads])
    thumbs, spent, planned = [], [], []
    for (owner, sender, envelope), record_id, ref in zip(threads, record_ids, refs, strict=True):
        add_note(tx, owner, "admin", TEXT)
        about = {"generation_id": owner, "record_id": record_id, "sender": sender}
        thumbs.append(about | {"ref": ref, "thumb": 1})
        today = {"tokens": 1500, "renews_at": tx.now + DAY_S}
        spent.append(today | {"digest": tx.digest("budget", sender)})
        schedule, to = Schedule("reminder", TEXT, LATER), Envelope.decode(envelope)
        planned.append(NewSchedule(schedule, owner, route, sender, to, News(""), record_id))
    tx.insert(feedback, thumbs)
    tx.insert(spending, spent)
    add_schedules(tx, planned)


def _age(tx):
    [last] = tx.scalars(select(func.max(records.c.id)))
    at = bindparam("since", type_=Time) + records.c.id * bindparam("gap", type_=Time)
    tokens = bindparam("tokens")
    aged = {"accepted_at": at, "closed_at": at, "input_tokens": tokens, "output_tokens": tokens}
    week_s = 7 * DAY_S
    tx.run(update(records).values(aged), since=tx.now - week_s, gap=week_s / last, tokens=150)


def _keep_sent(tx):
    """What a provider's channel leaves of each reply, for reactions to find."""
    row = {"id": records.c.answer_ref, "queue": records.c.sender, "record_id": records.c.id}
    row |= {"status": literal("sent"), "queued_at": records.c.closed_at}
    row |= {name: records.c[name] for name in ("route", "generation_id")}
    tx.run(outbox.insert().from_select(list(row), select(*row.values())).inline())


def _hand_off(tx, route, threads):
    for owner, *_ in threads:
        hand_off(tx, owner, route, "agent")
        set_assignee(tx, owner, f"operator {owner % 7}")


def _screen(tx, route, numbers):
    for number in numbers:
        pairings.add(tx, pairings.Who(route, number), "approved")
    rows = [
        {"thread": thread_digest(tx, route, number), "id": row_id, "route": route}
        for number, row_id in zip(numbers, tx.new_ids(len(numbers)), strict=True)
    ]
    tx.insert(opt_outs, [row | {"source": "sender", "at": tx.now} for row in rows])


def _undeliver(tx, name, chats):
    route = SimpleNamespace(name=name, config=SimpleNamespace(unknown_outcome="retry"))
    answered = live_records(tx, converse(tx, name, chats))
    replies = [reply_to(tx, route, r, [Part(TEXT)], TEXT, r.answer_ref) for r in answered.values()]
    queue_replies(tx, replies, None)
    parts = locked_parts(tx, record_ids=list(answered))
    stop_parts(tx, parts, "failed", "the provider was down")
    return [part.id for part in parts]
