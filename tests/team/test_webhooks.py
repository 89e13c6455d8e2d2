import json
from datetime import datetime

import pytest

from bridge.config.routes import load_route_file
from bridge.maintenance.checkup import examine
from bridge.store.sqlite import SqliteTx
from bridge.values.errors import ConfigError
from tests.gateway.driving import asked, delete, found_in, operate, post, travel, until
from tests.support.callbacks import SECRET
from tests.support.receiver import Receiver
from tests.support.scripting import eventually

FOREVER = float("inf")
HOOK = "/api/conversations/crm/deliveries"


def about(record, **more):
    return {key: record[key] for key in ("route", "thread_id", "message_id")} | more


async def listed(chat, status, count=1):
    async def look():
        items = (await chat.call("GET", HOOK, params={"status": status})).json["items"]
        return len(items) == count and all(each["reason"] for each in items[-1:]) and [items]

    return (await until(look))[0]


async def faults(chat):
    return (await chat.call("GET", "/api/status")).json["faults"]


async def test_all_eight_types_arrive_signed_with_ids_and_no_text(any_desk, receiver, application):
    routes = {
        "calls": {"channel": application.config()},
        "club": {"channel": {"kind": "api"}, "allow": "pairing"},
    }
    async with any_desk(webhooks=[receiver.config()], routes=routes) as chat:
        paused = await asked(chat, "refund marigold")
        question = about(paused, question_id=paused["question"]["id"])
        assert await receiver.got("question.opened") == question
        await chat.answer("Approve")
        assert await receiver.got("question.closed") == question | {"outcome": "answered"}

        assert about(await asked(chat, "break marigold")) == await receiver.got("turn.failed")
        handed = await asked(chat, "human marigold")
        assert await receiver.got("thread.handed_off") == about(handed, by="agent")
        await operate(chat, "mode", mode="agent")
        back = {"route": "test", "thread_id": "bridge:test:user", "by": "operator"}
        assert await receiver.got("thread.handed_back") == back

        application.refuse()
        chat.route = "calls"
        lost, failed = await asked(chat, "marigold"), await receiver.got("delivery.failed")
        [part] = (await chat.call("GET", "deliveries")).json["items"]
        assert failed == about(lost, delivery_id=part["id"])

        chat.route = "club"
        await post(chat, "marigold", "stranger")
        [sender] = (await chat.call("GET", "/api/senders")).json["items"]
        waiting = {"route": "club", "thread_id": None, "sender_id": sender["id"]}
        assert await receiver.got("sender.waiting") == waiting

        request = {"route": "test", "thread_id": "bridge:test:user"}
        erasure = (await chat.call("POST", "/api/erasures", json=request)).json["id"]
        done = {"route": "test", "thread_id": None, "erasure_id": erasure, "routes": ["test"]}
        assert await receiver.got("erasure.done") == done

    assert len(receiver.types) == len(set(receiver.types)) == 8
    assert "marigold" not in json.dumps(receiver.events)
    for event in receiver.events.values():
        assert list(event) == ["type", "timestamp", "data"]
        assert datetime.fromisoformat(event["timestamp"]).tzinfo


async def test_each_webhook_gets_the_types_that_it_names(desk, receiver):
    async with Receiver() as other:
        webhooks = [receiver.config(), other.config(events=["thread.handed_back"])]
        async with desk(webhooks=webhooks) as chat:
            await chat.say("confirm")
            await chat.say("yes")
            for mode in ("agent", "manual", "manual", "agent"):
                await operate(chat, "mode", mode=mode)
            for each in (receiver, other):
                await each.got("thread.handed_back")
    # A question to the sender is no event, and nor is a mode that did not change.
    assert receiver.types == ["thread.handed_off", "thread.handed_back"]
    assert other.types == ["thread.handed_back"]


@pytest.mark.parametrize("how", ["stop", "cancel", "takeover", "expiry"])
async def test_a_question_closes_once_however_it_ends(desk, receiver, how):
    async with desk(webhooks=[receiver.config(events="question.closed")]) as chat:
        paused = await chat.say("refund 40")
        if how == "expiry":
            travel(chat, 86_401)
            await chat.gateway.takeover.expire_question(int(paused.message_id))
        elif how == "stop":
            await chat.say("/stop")
        else:
            await (operate(chat, how) if how == "cancel" else operate(chat, "mode", mode="manual"))
        closed = await receiver.got("question.closed")
    assert closed["question_id"] == paused.question.id
    assert closed["outcome"] == ("expired" if how == "expiry" else "cancelled")
    assert len(receiver.events) == 1


@pytest.mark.usefixtures("short_backoff")
@pytest.mark.parametrize("status", [404, 500, 504])
async def test_a_threads_events_are_retried_in_order_under_one_id(desk, receiver, status):
    receiver.refuse(status, times=7)
    async with desk(webhooks=[receiver.config()]) as chat:
        await chat.say("twice")
        await chat.answer("Approve")
        await chat.answer("Decline")
        await receiver.got("question.closed", 2)
    assert receiver.types == ["question.opened", "question.closed"] * 2
    assert len({call["id"] for call in receiver.called("callback")[:8]}) == 1


async def test_a_dead_endpoint_stops_nothing_else_and_shows(desk, receiver, application):
    receiver.refuse(503, times=FOREVER)
    users = [f"user{n}" for n in range(7)]
    async with Receiver() as well:
        webhooks = [receiver.config(name="crm"), well.config()]
        async with desk(webhooks=webhooks, route={"channel": application.config()}) as chat:
            for user in users:
                await chat.say("human", user=user)
            await well.got("thread.handed_off", 7)
            await eventually(lambda: all("One moment." in application.texts(u) for u in users))
            waiting = await listed(chat, "pending", 7)
            assert json.loads(waiting[0]["text"])["type"] == "thread.handed_off"
            [fault] = await faults(chat)
            assert (fault["kind"], fault["route"]) == ("webhook_failing", "crm")
            assert "HTTP 503" in fault["detail"]
            status = await chat.call(
                "GET", "thread/status", params={"thread_id": "bridge:test:user0"}
            )
            assert "handed_off" not in status.body.decode()

            receiver._scripts.clear()
            await receiver.got("thread.handed_off", 7)
            await listed(chat, "pending", 0)
            assert await faults(chat) == []


async def test_an_event_that_is_refused_for_good_can_be_retried_or_expires(desk, receiver):
    receiver.refuse(410, times=2)
    async with desk(webhooks=[receiver.config(name="crm")]) as chat:
        await chat.say("human", user="amy")
        await chat.say("human", user="bob")
        first, _ = await listed(chat, "failed", 2)
        assert [fault["kind"] for fault in await faults(chat)] == ["webhook_failing"]
        assert (await chat.call("POST", f"{HOOK}/{first['id']}/retry")).status == 200
        await receiver.got("thread.handed_off")
        travel(chat, 31 * 86_400)
        await chat.gateway.retention.expire_records()
        assert await listed(chat, "failed", 0) == []
    # Its own failure is no event.
    assert receiver.types == ["thread.handed_off"]


async def test_waiting_events_are_erased_with_their_thread(desk, receiver, tmp_path):
    receiver.refuse(503, times=FOREVER)
    async with desk(webhooks=[receiver.config(name="crm")]) as chat:
        await chat.say("refund 40", user="marigold")
        await chat.say("human", user="primrose")
        await chat.say("human", user="bystander")
        await listed(chat, "pending", 3)
        assert (await delete(chat, "primrose")).status == 200
        erasure = await chat.call("POST", "/api/erasures", json={"address": "marigold"})

        async def done():
            return (await chat.call("GET", f"/api/erasures/{erasure.json['id']}")).json["receipt"]

        await until(done)
        assert found_in(tmp_path / "data", "marigold", "primrose") == []
        receiver._scripts.clear()
        await receiver.got("erasure.done")
        closed = await receiver.got("question.closed")
        assert (closed["thread_id"], closed["outcome"]) == (None, "erased")
        assert (await receiver.got("thread.handed_off"))["thread_id"] == "bridge:test:bystander"
    assert len(receiver.events) == 3
    assert "marigold" not in json.dumps(receiver.events)


async def test_a_dead_endpoint_keeps_no_idle_thread(desk, receiver):
    receiver.refuse(503, times=FOREVER)
    async with desk(webhooks=[receiver.config()], route={"forget_idle_seconds": 60}) as chat:
        await chat.say("human")
        travel(chat, 61)
        assert await chat.gateway.retention.forget_idle_threads() == 1


async def test_with_no_webhook_what_happens_costs_no_statement(desk):
    async with desk() as chat:
        witness, seen = chat.gateway.store.witness, []

        def without_a_database(tx):
            seen.extend(each.type for each in tx.happened)
            cut_off = SqliteTx(None, tx.now, b"")
            cut_off.happened = tx.happened
            return witness(cut_off)

        chat.gateway.store.witness = without_a_database
        await chat.say("hello")
        assert seen == []
        await chat.say("refund 40")
        assert (await chat.answer("Approve")).answer == "refund: Approve"
    assert seen == ["question.opened", "question.closed"]


def table(url="https://crm.example/in", secret=SECRET, more=""):
    return f'[[webhooks]]\nurl = "{url}"\nsecret = "{secret}"\n{more}\n'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (table(secret="hunter2"), r"webhooks.0.secret: must be whsec_"),
        (table(url="ftp://me:hunter2@crm.example"), r"webhooks.0.url: .*http"),
        (table(more='events = ["question.open"]'), r"webhooks.0.events.0: .*'question.opened'"),
        (table(more="events = []"), r"webhooks.0.events: is empty"),
        (table() * 2, r"webhooks.1.url: is given twice"),
        (table(more='name = "a"') * 2, r"webhooks.1.name: a route or another webhook"),
        (table().replace("[[webhooks]]", "[webhooks]"), r"head each with \[\[webhooks\]\]"),
    ],
)
def test_a_bad_webhook_is_refused_with_its_cause(tmp_path, text, cause):
    (path := tmp_path / "bridge.toml").write_text(text)
    with pytest.raises(ConfigError, match=cause) as refusal:
        load_route_file(path)
    assert "hunter2" not in str(refusal.value)


async def test_a_failing_webhook_shows_none_of_its_credentials(desk, tmp_path, monkeypatch, capfd):
    async with Receiver() as gone:
        url = gone.url.replace("//", "//svc:hunter2@") + "/T0K3N?code=hunter3"
    (path := tmp_path / "bridge.toml").write_text(table(url, more='name = "crm"'))
    async with desk(webhooks=[gone.config(url=url, name="crm")]) as chat:
        await chat.say("human")
        shown = [await listed(chat, "pending"), await faults(chat), load_route_file(path)]
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("BRIDGE_DATA_DIR", str(tmp_path / "data"))
        findings = {each.check: each async for each in examine()}
    assert findings["route crm"].level == "problem"
    assert "//**********@127.0.0.1" in findings["webhook crm"].detail
    everything = repr([shown, findings, capfd.readouterr()])
    assert [s for s in ("hunter", "T0K3N", SECRET) if s in everything] == []
