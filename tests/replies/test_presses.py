import base64
import sqlite3
from contextlib import closing

import pytest

from bridge import Button, Card, Message, Reply
from bridge.history.exchanges import estimate_tokens
from tests.gateway.driving import (
    THREAD,
    delete,
    ended,
    found_in,
    key_with,
    operate,
    post,
    problem,
    settled,
    transcript,
    travel,
    until,
)
from tests.replies.shop import LONG, MUGS, Shop, tokens
from tests.support.scripting import eventually


@pytest.fixture
def shop():
    return Shop()


async def press(chat, token, user="user", **fields):
    return await chat.call("POST", "messages", json={"user": user, "press": token, **fields})


async def test_a_press_is_a_turn_with_the_label_and_the_whole_value(gateway, shop):
    async with gateway(shop.reply) as chat:
        shown = await chat.say("mugs")
        assert Reply(shown.answer, cards=shown.cards, suggestions=shown.suggestions) == MUGS
        _, red, stop = tokens(shown)
        assert len(red) <= 32
        first = await press(chat, red, id="a")
        record = await ended(chat, first)
        assert (record["kind"], record["text"], record["value"]) == ("press", "Buy", LONG)
        assert (shop.turns[-1].kind, shop.turns[-1].value) == ("press", LONG)
        assert (await press(chat, red, id="a")).json["message_id"] == record["message_id"]
        # A label is never a command.
        assert (await ended(chat, await press(chat, stop)))["answer"] == "press /stop /stop"
        _, reply, pressed, *_ = await chat.history()
        assert Reply.with_elements(reply.content, reply.metadata) == MUGS
        assert (pressed.content, pressed.metadata) == ("Buy", {"kind": "press", "value": LONG})
        assert len(shop.turns) == 3


async def test_a_token_is_good_only_in_its_own_conversation_and_life(embedded, shop):
    async with embedded(shop.reply) as chat:
        blue, *_ = tokens(await chat.say("mugs"))
        await chat.say("mugs", user="other")
        for token, user in (
            (blue, "other"),
            (blue[:-1] + "9", "user"),
            ("tb" + "A" * 22 + ".1", "user"),
            ("sku:blue", "user"),
        ):
            assert problem(await press(chat, token, user)) == (404, "unknown_button")
        assert (await press(chat, blue, text="hi")).status == 400
        await delete(chat)
        await chat.say("hi")
        assert problem(await press(chat, blue)) == (404, "unknown_button")


async def test_presses_keep_their_places_and_are_never_merged(embedded, shop):
    async with embedded(shop.reply, route={"overlap": "interrupt"}) as chat:
        blue, red, _ = tokens(await chat.say("mugs"))
        await post(chat, "slow")
        await eventually(lambda: len(shop.turns) == 2)
        await press(chat, blue), await press(chat, red), await post(chat, "thanks")
        shop.gate.set()
        assert [record["answer"] for record in (await settled(chat))[1:]] == [
            "message slow -",
            "press Buy sku:blue",
            "press Buy violet-x",
            "message thanks -",
        ]


async def test_a_press_answers_no_question_and_waits_behind_it(embedded, shop):
    async with embedded(shop.reply) as chat:
        blue, *_ = tokens(await chat.say("mugs"))
        await chat.say("ask")
        waiting = await press(chat, blue)
        assert (await chat.say("Wait")).answer == "Wait"
        assert (await ended(chat, waiting))["answer"] == "press Buy sku:blue"


async def test_a_press_meets_manual_mode_and_the_cap(embedded, shop):
    async with embedded(shop.reply, route={"turns_per_hour": 2}) as chat:
        blue, *_ = tokens(await chat.say("mugs"))
        await operate(chat, "mode", mode="manual")
        assert (await chat.press("sku:blue")).status == "silent"
        assert (await press(chat, blue)).status == 429
        assert len(shop.turns) == 1


async def test_a_turn_that_is_regenerated_is_still_that_press(embedded, shop):
    async with embedded(shop.reply) as chat:
        await chat.say("mugs"), await chat.press("sku:blue")
        again = await chat.call("POST", "thread/regenerate", json=THREAD)
        assert (await ended(chat, again))["answer"] == "press Buy sku:blue"


async def test_values_are_stored_once_and_outlast_the_record(embedded, shop, tmp_path):
    async with embedded(shop.reply) as chat:
        _, red, _ = tokens(await chat.say("mugs"))
        with closing(sqlite3.connect(next((tmp_path / "data").glob("*.db")))) as database:
            copies = "SELECT count(*) FROM contents WHERE instr(value, CAST('violet-' AS BLOB))"
            assert database.execute(copies).fetchall() == [(1,)]
        travel(chat, 31 * 86_400)
        assert await chat.gateway.retention.expire_records() == 1
        assert (await ended(chat, await press(chat, red)))["value"] == LONG


async def test_redacting_a_reply_ends_its_buttons_and_erases_their_presses(gateway, shop, tmp_path):
    async with gateway(shop.reply) as chat:
        shown = await chat.say("mugs")
        pressed = await chat.press(LONG)
        reply = f"{shown.message_id}-reply"
        done = await chat.call("POST", "thread/redact", json=THREAD | {"message_ids": [reply]})
        assert set(done.json["message_ids"]) == {reply, pressed.message_id}
        first, second = await transcript(chat)
        assert (first["cards"], second["text"], second["value"]) == ([], None, None)
        assert (await press(chat, tokens(shown)[0])).status == 404
    assert not found_in(tmp_path / "data", LONG[:40], "Blue mug")


@pytest.mark.parametrize("later", [False, True])
async def test_an_operator_sends_cards_and_files_now_or_later(gateway, shop, application, later):
    async with gateway(
        shop.reply, route={"channel": application.config()}, lease_seconds=1
    ) as chat:
        body = {
            "id": "a",
            "cards": [{"title": "Offer", "buttons": [{"label": "Take it", "value": "deal"}]}],
            "suggestions": ["No"],
            "files": [{"name": "terms.txt", "base64": base64.b64encode(b"terms").decode()}],
            "send_at": "2100-01-01T00:00:00Z" if later else None,
        }
        if later:
            body["send_at"] = chat.gateway.store.clock() + 0.5
        sent = await operate(chat, "messages", **body)
        assert (sent.status, sent.json["cards"][0]["title"]) == (202 if later else 200, "Offer")
        await eventually(lambda: application.sent("user", "file"))
        assert application.sent("user", "cards") == [sent.json["cards"]]
        assert (await chat.press("Take it")).answer == "press Take it deal"
        file = await chat.call("GET", f"messages/{sent.json['message_id']}/files/0")
        assert file.body == b"terms"
        assert (await chat.history())[0].metadata["by"] == "operator"
        assert (await operate(chat, "messages", **body)).status == 200
        changed = await operate(chat, "messages", **body | {"suggestions": []})
        assert problem(changed) == (409, "id_reused")


async def test_an_operators_bad_card_is_refused_with_its_cause(embedded):
    async with embedded() as chat:
        button = {"label": "Go", "url": "javascript:alert(1)"}
        bad = await operate(chat, "messages", cards=[{"title": "a", "buttons": [button]}])
        assert (bad.status, "starts with https://" in bad.json["detail"]) == (400, True)
        assert (await operate(chat, "messages")).status == 400
        sent = await operate(chat, "messages", suggestions=["Yes"])
        assert (sent.status, (await chat.press("Yes")).answer) == (200, "Yes")


async def test_a_send_key_fetches_an_answers_files_with_no_callback(gateway, shop):
    async with gateway(shop.reply) as chat:
        key = await key_with(chat, "send", routes=["test"])
        body = {"user": "user", "text": "bill", "wait_seconds": 30}
        record = (await chat.call("POST", "messages", json=body, key=key)).json
        assert record["answer_files"] == [{"name": "bill.txt", "media_type": "text/plain"}]
        path = f"messages/{record['message_id']}/files"
        assert (await chat.call("GET", f"{path}/0", key=key)).body == b"9 EUR"
        assert (await chat.call("GET", f"{path}/1", key=key)).status == 404
        await until(lambda: _deleted(chat))
        assert (await chat.call("GET", f"{path}/0", key=key)).status == 404


async def _deleted(chat):
    return (await delete(chat)).status == 200


async def test_redacting_a_step_or_an_interim_takes_only_its_own_presses(embedded):
    async def agent(turn):
        if turn.kind == "press":
            return None
        await turn.once("look", lambda: "found")
        await turn.say(Reply("Early", suggestions=["First"]))
        turn.react("👍")
        return Reply("Late", suggestions=["Second"])

    async def redact(message_id):
        done = await operate(chat, "redact", message_ids=[message_id])
        return set(done.json["message_ids"]) - {message_id}

    async with embedded(agent) as chat:
        shown = await chat.say("hi")
        assert (shown.reaction, shown.interim, len(shown.suggestions)) == ("👍", ["Early"], 1)
        first, second = await chat.press("First"), await chat.press("Second")
        _, _, result, early, late, *_ = await chat.history()
        assert await redact(result.id) == set()
        assert await redact(early.id) == {first.message_id}
        assert await redact(late.id) == {second.message_id}


async def test_buttons_work_after_a_link_and_are_in_the_export(embedded, shop):
    async with embedded(shop.reply) as chat:
        blue, *_ = tokens(await chat.say("mugs"))
        members = [{"route": "test", "address": user} for user in ("user", "other")]
        linked = await chat.call("POST", "/api/people", json={"addresses": members})
        assert linked.status in (200, 201), linked.body
        assert (await ended(chat, await press(chat, blue)))["value"] == "sku:blue"
        export = await chat.call("GET", f"/api/people/{linked.json['person_id']}/export")
        assert LONG in export.body.decode()


def test_a_historys_token_budget_counts_what_a_model_is_shown():
    bare = Message("1", "assistant", "Look")
    card = Card("Mug", "word " * 800, buttons=[Button("Buy", "v" * 10**6)])
    shown = bare._replace(metadata=Reply(cards=[card]).elements())
    assert 1000 < estimate_tokens(shown) - estimate_tokens(bare) < 1100
    assert estimate_tokens(bare._replace(metadata={"cards": 3})) == estimate_tokens(bare)


@pytest.mark.parametrize("expired", [False, True])
async def test_redacting_a_reply_from_before_a_link_erases_the_presses_since(
    embedded, shop, tmp_path, expired
):
    async def desk(turn):
        return "Noted." if turn.kind == "press" else await shop.reply(turn)

    async with embedded(desk) as chat:
        shown = await chat.say("mugs")
        reply, red = f"{shown.message_id}-reply", tokens(shown)[1]
        members = [{"route": "test", "address": user} for user in ("user", "other")]
        await chat.call("POST", "/api/people", json={"addresses": members})
        pressed = await ended(chat, await press(chat, red))
        assert (pressed["value"], "@person" in pressed["thread_id"]) == (LONG, True)
        if expired:
            travel(chat, 31 * 86_400)
            assert await chat.gateway.retention.expire_records() == 2
        done = await chat.call("POST", "thread/redact", json=THREAD | {"message_ids": [reply]})
        assert set(done.json["message_ids"]) == {reply, pressed["message_id"]}
        assert (await chat.say("hello")).status == "answered"
    assert not found_in(tmp_path / "data", LONG[:40], "Blue mug")


async def test_a_scheduled_sends_files_are_listed_fetched_and_exported_while_it_waits(embedded):
    async with embedded() as chat:
        file = {"name": "terms.txt", "media_type": "text/plain"}
        data = {"base64": base64.b64encode(b"terms").decode()}
        sent = await operate(chat, "messages", files=[file | data], send_at="2100-01-01T00:00:00Z")
        named = {"message_id": sent.json["message_id"]}
        door = f"messages/{named['message_id']}/files"
        assert sent.json["answer_files"] == [file]
        assert (await chat.call("GET", f"{door}/0")).body == b"terms"
        assert (await chat.call("GET", f"{door}/1")).status == 404
        export = await chat.call("POST", "/api/export", json={"address": "user"})
        assert export.json["threads"][0]["waiting_files"] == [named | file | data]
        await operate(chat, "redact", message_ids=[named["message_id"]])
        assert (await transcript(chat))[0]["answer_files"] == []
        assert (await chat.call("GET", f"{door}/0")).status == 404
