"""Short ways to write messages and to look at threads."""

from contextlib import contextmanager

import pytest
from sqlalchemy import select

import bridge
from bridge.history import erasing
from bridge.history.handle import Handle
from tests.support.traces import live_values

ROLES = {"s": "system", "q": "user", "a": "assistant"}


def said(names):
    """Messages from ids such as "s1 q1 a1", whose first letter gives the role."""
    return [{"id": n, "role": ROLES[n[0]], "content": f"text of {n}"} for n in names.split()]


def call(message_id, *call_ids):
    parts = [{"type": "tool_call", "id": each, "name": "look"} for each in call_ids]
    return {"id": message_id, "role": "assistant", "content": parts}


def result(message_id, call_id):
    part = {"type": "tool_result", "call_id": call_id, "output": "found"}
    return {"id": message_id, "role": "tool", "content": [part]}


def with_file(message_id, data=b"\x89PNG\0\xff", **fields):
    part = {"type": "media", "media_type": "image/png", "data": data, **fields}
    return {"id": message_id, "role": "user", "content": [part]}


async def say(chat, *groups):
    for group in groups:
        await chat.append(said(group))


def ids(found):
    items = found.entries if isinstance(found, bridge.Snapshot) else found
    return " ".join(each.id for each in items)


async def path(chat, **options):
    return ids(await chat.read(**options))


async def seen_by_model(chat, projection=None):
    return ids((await chat.model_view(projection)).messages)


@contextmanager
def refused(code):
    with pytest.raises(bridge.ThreadError) as caught:
        yield caught
    assert caught.value.code == code


async def stored(storage):
    """Every value that the database still holds."""
    return await storage.store.query(live_values)


async def rows_in(storage, table):
    return await storage.store.query(lambda tx: tx.all(select(table)))


async def remove(storage, message_id, thread_id="chat"):
    """Remove a group as channel synchronisation does."""

    def body(tx):
        erasing.remove_group(tx, Handle(thread_id).existing(tx).id, message_id)

    await storage.store.transact(body)
