"""A visitor whom the site vouches for, at the doors."""

import base64
import json
import time

import pytest
from sqlalchemy import select

import bridge
from bridge.config.settings import Settings
from bridge.maintenance.backup import back_up
from bridge.maintenance.repeating import read_receipts
from bridge.maintenance.restore import restore
from bridge.store.tables import metadata
from bridge.testing import gateway
from bridge.threads.moving import MOVED
from tests.support.cluster import until
from tests.support.events import open_events
from tests.support.issuer import signed
from tests.web.visiting import (
    SECRET,
    bubbles,
    conversation,
    identity,
    new_token,
    thread_ids,
    web,
    write,
)

ANA = {"thread_id": "bridge:test:user:ana"}
ROUTE = web(identity_secret=SECRET)


def carry(chat, anonymous, token=None):
    body = {"token": anonymous}
    return chat.call("POST", "/chat/test/sign-ins", key=token or identity(), json=body)


async def erase_ana(chat):
    asked = await chat.call("POST", "/api/erasures", json={"address": "user:ana"})

    async def receipt():
        return (await chat.call("GET", f"/api/erasures/{asked.json['id']}")).json["receipt"]

    return await until(receipt)


async def test_the_agent_gets_the_claims_and_ids_that_differ_in_case_are_two_visitors():
    async def agent(turn):
        sender = turn.sender
        return f"{sender.id} {sender.name} {sender.claims.get('plan')} {len(turn.history)}"

    async with gateway(agent, route=ROUTE) as chat:
        soon = int(time.time()) + 5
        for token in (
            identity("Ana", name="Ana B", plan="gold"),
            identity(),
            identity(7, iat=soon),
        ):
            await write(chat, token, "hi")
        assert await conversation(chat, identity("Ana")) == ["hi", "user:Ana Ana B gold 0"]
        assert await conversation(chat, identity(aud="test")) == ["hi", "user:ana None None 0"]
        assert sorted(await thread_ids(chat)) == [
            f"bridge:test:user:{s}" for s in (7, "Ana", "ana")
        ]
        await chat.delete("USER:Ana")
        assert len(await conversation(chat, identity())) == 2


def with_other_claims(token, **claims):
    head, _, signature = token.split(".")
    body = base64.urlsafe_b64encode(json.dumps(claims).encode()).rstrip(b"=").decode()
    return f"{head}.{body}.{signature}"


async def test_a_forged_expired_or_incomplete_token_opens_nothing():
    later, long_key = int(time.time()) + 600, SECRET * 2
    good = {"sub": "ana", "exp": later}
    tokens = [
        identity(secret=SECRET),
        with_other_claims(identity("eve", long_key), **good),
        signed(good, None, "none"),
        signed(good, long_key, "HS512"),
        signed({"sub": "ana"}, long_key),
        signed({"exp": later}, long_key),
        *(identity(secret=long_key, exp=exp) for exp in (later - 601, float("inf"), None, [1])),
        identity(secret=long_key, nbf=later),
        identity(secret=long_key, aud="another-route"),
        *(identity(sub, long_key) for sub in ("", " ana", "ana\n", "a" * 300, True, ["ana"])),
        *(signed(claims, long_key) for claims in (["exp"], "exp", 7, None)),
        "a.b.c",
        "WyJhbGciXQ.e30.",
    ]
    async with gateway(route=web(identity_secret=long_key)) as chat:
        await write(chat, identity(secret=long_key), "mine")
        for token in tokens:
            assert (await write(chat, token, "hi")).status == 401
            for path in ("events", "transcript", "earlier?before=99999"):
                assert (await chat.call("GET", f"/chat/test/{path}", key=token)).status == 401
    async with gateway(route=web()) as chat:
        assert "no identity_secret" in (await write(chat, identity(), "hi")).json["detail"]


async def test_a_stream_ends_when_its_token_does():
    async with gateway(route=ROUTE) as chat:
        token = identity(exp=int(time.time()) + 2)
        async with open_events(f"{chat.url}/chat/test/events", token) as events:
            assert [event.name async for event in events] == ["update"]
        assert (await write(chat, token, "hi")).json["code"] == "token_expired"


async def shop(turn):
    if turn.text == "CANARY cart":
        turn.state["cart"], turn.state["size"] = ["CANARY mug"], "CANARY L"
        turn.schedule("CANARY remind", after_seconds=9999)
        await turn.say("CANARY wait")
        card = bridge.Card("CANARY mug", buttons=[bridge.Button("Buy", "sku-1")])
        return bridge.Reply("CANARY added", cards=[card], files=turn.files)
    if turn.text == "pay":
        return f"Paid by {turn.sender.id} after {await turn.ask('Signed in?', ['Yes'])}"
    heard = [m.text for m in turn.history if m.role == "user"]
    return f"{turn.value} {heard} {dict(turn.state)} {len(turn.schedules)}"


SHOP = {"target": shop, "state": {"cart": "thread", "size": "person"}}


@pytest.mark.parametrize("returning", [False, True])
async def test_an_anonymous_start_moves_whole_to_the_signed_in_thread_and_is_erased_with_it(
    database_url, tmp_path, returning
):
    files_url = (tmp_path / "files").as_uri() if returning else None
    settings = {"database_url": database_url, "secret_key": SECRET, "files_url": files_url}
    async with gateway(SHOP, route=ROUTE, **settings) as chat:
        anonymous, ana = await new_token(chat), identity()
        if returning:
            await write(chat, ana, "last week")
        before = await conversation(chat, ana)
        file = {"name": "a.txt", "base64": base64.b64encode(b"CANARY file").decode()}
        await write(chat, anonymous, "CANARY cart", files=[file])
        await write(chat, anonymous, "pay")
        old_id = (await thread_ids(chat))[0]
        await chat.call("POST", "thread/notes", json={"thread_id": old_id, "text": "CANARY note"})
        started = await bubbles(chat, anonymous)

        assert (await carry(chat, anonymous, anonymous)).status == 403
        assert (await carry(chat, identity("eve"))).status == 400
        assert [(await carry(chat, anonymous)).status for _ in "12"] == [204, 204]
        assert await thread_ids(chat) == [ANA["thread_id"]]
        assert await conversation(chat, ana) == before + [each["body"] for each in started]
        assert await conversation(chat, anonymous) == []
        assert (await write(chat, anonymous, "/link")).status == 401
        assert (await carry(chat, anonymous, identity("eve"))).status == 204
        assert await conversation(chat, identity("eve")) == []

        for path in (file["path"] for each in started for file in each["files"]):
            assert (await chat.call("GET", f"/chat/test/{path}", key=ana)).body == b"CANARY file"
        [note] = (await chat.call("GET", "thread/notes", params=ANA)).json["items"]
        assert note["text"] == "CANARY note"
        await write(chat, ana, "Yes")
        press = {"id": "1", "value": started[2]["cards"][0]["buttons"][0]["value"]}
        await chat.call("POST", "/chat/test/presses", key=ana, json=press)
        await write(chat, ana, "done")
        shown = await conversation(chat, ana)
        assert "Paid by user:ana after Yes" in shown
        heard = ["last week"] * returning + ["CANARY cart", "pay", "Yes"]
        assert f"sku-1 {heard} {{'cart': ['CANARY mug'], 'size': 'CANARY L'}} 1" in shown
        # An application that noted the old id still reaches them.
        await chat.call("POST", "thread/messages", json={"thread_id": old_id, "text": "Shipped"})
        assert (await conversation(chat, ana))[-1] == "Shipped"

        await erase_ana(chat)
        assert await chat.gateway.store.query(_live_canaries) == []
    stored = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(b"CANARY" in each for each in stored)


def _live_canaries(tx):
    values = tx.scalars(select(metadata.tables["contents"].c.value))
    return [each for each in values if b"CANARY" in each]


async def test_a_carry_over_waits_for_a_running_turn_and_keeps_a_hand_off(puppet):
    async with gateway(puppet.reply, route=ROUTE) as chat:
        anonymous = await new_token(chat)
        sent = await chat.call("POST", "/chat/test/messages", key=anonymous, json={"text": "hi"})
        assert (await carry(chat, anonymous)).status == 409
        puppet.give("hello", None)
        await chat.gateway.records.wait(int(sent.json["message_id"]), 30)
        manual = {"thread_id": (await thread_ids(chat))[0], "mode": "manual"}
        assert (await chat.call("PUT", "thread/mode", json=manual)).status == 200
        assert (await carry(chat, anonymous)).status == 204
        [waiting] = (await chat.call("GET", "/api/inbox")).json["items"]
        assert (waiting["thread_id"], waiting["reason"]) == (ANA["thread_id"], "handoff")


async def test_a_start_joins_the_person_whom_the_signed_in_visitor_is_linked_to():
    routes = {
        "test": {"agent": "echo", **ROUTE},
        "app": {"agent": "echo", "channel": {"kind": "api"}},
    }
    async with gateway(config={"routes": routes}) as chat:
        both = [{"route": "test", "address": "user:ana"}, {"route": "app", "address": "ana"}]
        await chat.call("POST", "/api/people", json={"addresses": both})
        await write(chat, anonymous := await new_token(chat), "hi")
        assert (await carry(chat, anonymous)).status == 204
        assert await conversation(chat, identity()) == ["hi", "hi"]
        assert ["@person" in each for each in await thread_ids(chat)] == [True]


@pytest.mark.parametrize("way", ["menu", "delete", "erasure"])
async def test_a_backup_from_before_the_sign_in_brings_back_nothing_erased_since(tmp_path, way):
    def settings(name):
        return Settings.load(data_dir=tmp_path / name, database_url=None, redis_url=None)

    async with gateway(route=ROUTE, data_dir=tmp_path / "old") as chat:
        await write(chat, anonymous := await new_token(chat), "hi")
        await back_up(settings("old"), tmp_path / "backup")
        await carry(chat, anonymous)
        if way == "menu":
            await chat.call("POST", "/chat/test/erasures", key=identity(), json={"id": "1"})
        elif way == "delete":
            await chat.call("DELETE", "thread", params=ANA)
        deeds = [await erase_ana(chat)] if way == "erasure" else []
        actions = {"action": "forget_command,delete_thread"}
        deeds += (await chat.call("GET", "/api/audit", params=actions)).json["items"]
    (tmp_path / "deeds").write_text("\n".join(map(json.dumps, deeds)))
    await restore(settings("new"), tmp_path / "backup", read_receipts([tmp_path / "deeds"]))
    async with gateway(route=ROUTE, data_dir=tmp_path / "new") as chat:
        assert await thread_ids(chat) == []


def test_a_carry_over_knows_every_table_that_belongs_to_a_generation():
    made_anew = {"aliases", "authors", "thread_index"}
    # The web chat's replies are read from their records.
    left = {"outbox"}
    owned = {name for name, table in metadata.tables.items() if "generation_id" in table.c}
    assert owned == {table.name for table in MOVED} | made_anew | left
