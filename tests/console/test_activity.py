from datetime import datetime

import pytest
from sqlalchemy import update

from bridge.admin import activity
from bridge.store.tables.threads import records


async def read(bridge, key=None, **query):
    return (await bridge.call("GET", "/api/activity", params=query, key=key)).json


def total(page, name):
    return sum(step[name] for step in page["steps"])


async def test_a_message_counts_in_the_step_that_it_was_accepted_in(two_routes):
    early = await two_routes.say("early")
    await two_routes.say("late")
    with pytest.raises(RuntimeError):
        await two_routes.say("crash")
    start = early.accepted_at.timestamp() // 60 * 60 - 600
    backdate = update(records).where(records.c.id == int(early.message_id))
    backdate = backdate.values(accepted_at=start + 59.75, closed_at=start + 62.25)
    await two_routes.gateway.store.transact(lambda tx: tx.run(backdate))

    page = await read(two_routes)

    assert [total(page, name) for name in ("messages", "answered", "failed")] == [3, 2, 1]
    step = next(step for step in page["steps"] if step["messages"])
    assert datetime.fromisoformat(step["start"]).timestamp() == start
    assert (step["messages"], step["wait_seconds"], step["longest_wait_seconds"]) == (1, 2.5, 2.5)
    assert total(await read(two_routes, steps=5), "messages") == 2


async def test_a_call_counts_a_bounded_stretch_and_its_cursor_the_rest(two_routes, monkeypatch):
    monkeypatch.setattr(activity, "STRIDE", 2)
    monkeypatch.setattr(activity, "MOST_STRIDES", 2)
    for _ in range(7):
        await two_routes.say("hello")
    first = await read(two_routes)
    rest = await read(two_routes, cursor=first["next_cursor"])
    assert (total(first, "messages"), total(rest, "messages"), rest["next_cursor"]) == (4, 3, None)
    assert rest["complete_from"] == rest["steps"][0]["start"] < first["complete_from"]


async def test_a_key_counts_only_its_own_routes(two_routes, make_key):
    await two_routes.say("hello")
    key = await make_key(two_routes, "read", routes=["b"])
    assert total(await read(two_routes, key), "messages") == 0
    assert total(await read(two_routes, route="a"), "messages") == 1
    assert (await read(two_routes, key, route="a"))["status"] == 403
