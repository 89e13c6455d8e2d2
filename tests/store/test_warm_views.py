"""A worker's kept view stands in for a read, so nothing may tell the two apart."""

import random

import pytest

import bridge
from bridge.history import erasing, hosted
from bridge.history.codec import NewMessage
from bridge.history.publishing import Group
from bridge.history.views import ViewRequest, read_views
from bridge.store import contents
from bridge.testing import gateway
from bridge.turn.history_cache import HistoryCache
from bridge.values.history import Recent, Summary, TextPart

PROJECTIONS = [
    None,
    Summary(50),
    *(Recent(messages=count) for count in (1, 2, 5, 20)),
    *(Recent(tokens=count) for count in (8, 60, 500)),
    Recent(messages=6, tokens=60),
]
ROLES = [["user", "assistant"]] * 4 + [["user"], ["assistant"], ["user", "user", "assistant"], []]


def append(tx, chance, history_id, beside=None):
    """Commit a group as a turn does, and return it."""
    roles = ["system"] if chance.random() < 0.02 else chance.choice(ROLES)
    group = []
    for role in roles:
        text = chance.choice(["", "a", "é\n", "long "]) * chance.choice([1, 3, 40])
        ref = contents.put_one(tx, history_id, text.encode())
        metadata = chance.choice([None, None, {"sender": "ada"}])
        message = NewMessage(str(ref), role, text, metadata, ref)
        if chance.random() < 0.02:
            message = NewMessage(str(ref), role, [TextPart(text)])
        group.append(message)
    if group:
        hosted.append_groups(tx, [Group(history_id, group, beside)])
    return group


def disturb(tx, chance, history_id, openers):
    target = chance.choice(openers)
    match chance.choice(["redact", "remove", "send", "branch"]):
        case "redact":
            erasing.redact_messages(tx, history_id, [target])
        case "remove":
            erasing.remove_group(tx, history_id, target)
        case "send":
            append(tx, chance, history_id)
        case "branch":
            if append(tx, chance, history_id, beside=target) and chance.random() < 0.5:
                hosted.select_beside(tx, history_id, target)


@pytest.mark.parametrize("projection", PROJECTIONS, ids=lambda each: repr(each)[:32])
async def test_a_warm_view_equals_a_fresh_read(store, projection):
    chance, warm, hits = random.Random(7), HistoryCache(), 0
    for history_id in range(10**6, 10**6 + 4):
        await store.transact(hosted.open_histories, [(history_id, f"{history_id:032x}")])
        openers = []
        for _ in range(20):
            if openers and chance.random() < 0.12:
                await store.transact(disturb, chance, history_id, openers)
            seen = await store.read(read_views, ViewRequest(history_id, projection))
            if kept := warm.take(history_id, seen.revision, projection):
                # `whole` decides whether a person's earlier threads may be put ahead of it.
                assert (kept.messages, kept.whole) == (seen.messages, seen.whole)
                seen, hits = kept, hits + 1
            added = await store.transact(append, chance, history_id)
            openers += [message.id for message in added[:1]]
            warm.keep(seen, projection, added)
    assert hits == 0 if isinstance(projection, Summary) else hits > 10


async def door(chat, path, **body):
    got = await chat.call("POST", f"thread/{path}", json={"thread_id": chat.thread_id(), **body})
    assert got.status < 300, got.body


async def redact(chat, entries):
    await door(chat, "redact", message_ids=[entries[0].id])
    return "1 two 2"


async def remove(chat, entries):
    thread = bridge.thread(chat.thread_id(), storage=chat.gateway.storage)
    history_id = int((await thread.revision()).partition(".")[0])
    await chat.gateway.store.transact(erasing.remove_group, history_id, entries[0].id)
    return "two 2"


async def select(chat, entries):
    await door(chat, "edit", message_id=entries[2].id, text="other", wait_seconds=30)
    await chat.say("more")
    await door(chat, "select", message_id=entries[2].id)
    return "one 1 two 2"


async def send(chat, entries):
    await door(chat, "messages", text="Sam")
    return "one 1 two 2 Sam"


@pytest.mark.parametrize("change", [redact, remove, select, send])
async def test_a_change_between_two_turns_is_seen_by_the_next(database_url, change):
    async def reply(turn):
        seen = " ".join(message.text for message in turn.history)
        return {"one": "1", "two": "2"}.get(turn.text, seen)

    async with gateway(reply, database_url=database_url, secret_key="k" * 44) as chat:
        await chat.say("one")
        await chat.say("two")
        expected = await change(chat, await chat.history())
        assert (await chat.say("What do you see?")).answer == expected
