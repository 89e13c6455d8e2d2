"""Each command against a real gateway. Together they must reach every admin door."""

import asyncio
import json

import bridge
from bridge.routes.app import DOORS
from bridge.routes.door import Door
from tests.cli import test_cards, test_inbox, test_senders
from tests.support.callbacks import SECRET
from tests.support.telegram import FakeTelegram

THREAD = ("test", "bridge:test:user")


async def desk(turn):
    if turn.text == "refund":
        return f"They said {await turn.ask('Refund?', choices=['yes', 'no'], to='operator')}"
    if turn.text == "fail":
        raise RuntimeError
    return f"Got {turn.text} and {len(turn.files)} files"


async def until(condition):
    async with asyncio.timeout(60):
        while not (found := await condition()):
            await asyncio.sleep(0.02)
    return found


async def messages(run, gateway):
    (run.folder / "a.png").write_bytes(b"png")
    sent = await run.json("messages", "send", "test", "user", "-", "--file", "a.png", stdin="hi")
    assert sent["answer"] == "Got hi and 1 files"
    assert "👍" in (await run("messages", "react", "test", "user", sent["message_id"], "+1")).out
    assert "👍 from user" in (await run("messages", "show", "test", sent["message_id"])).out
    assert "a.png (image/png)" in (await run("messages", "show", "test", sent["message_id"])).out
    assert "failed" in (await run("messages", "send", "test", "other", "fail", code=1)).out
    assert "bridge:test:user" in (await run("threads", "list", "test")).out
    listed = (await run.json("threads", "list", "test"))["items"][-1]
    link = f"{gateway.url}/console#threads/test/{listed['handle']}"
    assert (await run("threads", "find", link)).out == "bridge:test:user\n"
    assert "Got hi" in (await run("threads", "transcript", *THREAD)).out
    assert "bridge:test:other" in (await run("threads", "search", "test", "FAIL")).out
    found = await run.json("threads", "search", "test", "oth", "--addresses")
    assert [hit["thread_id"] for hit in found["items"]] == ["bridge:test:other"]
    assert sum(step["failed"] for step in (await run.json("activity"))["steps"]) == 1
    [failed] = (await run.json("messages", "failed", "test"))["items"]
    assert "Traceback" in (await run("messages", "show", "test", failed["message_id"])).out
    await run("messages", "retry", "test", failed["message_id"])
    await run("messages", "show", "test", failed["message_id"], "--wait", "60")
    assert "1 turn back" in (await run("messages", "retry", "test", "--every", "failed")).out
    assert "MEAN WAIT" in (await run("activity")).out
    assert (await run("chat", stdin="hello\n")).out == "Got hello and 0 files\n"
    assert "removed" in (await run("threads", "delete", *THREAD)).out
    assert not await gateway.history()


async def operating(run, gateway):
    paused = await gateway.say("refund")
    assert "until an operator answers: Refund? [yes / no]" in (await run("status", *THREAD)).out
    assert f"ANSWER --question {paused.question.id}" in (await run("status", *THREAD)).out
    assert "operator" in (await run("threads", "list", "test", "--paused")).out
    await run("threads", "answer", *THREAD, "YES", "--question", paused.question.id)
    answered = await run.json("messages", "show", "test", paused.message_id, "--wait", "60")
    assert answered["answer"] == "They said yes"

    await run("threads", "mode", *THREAD, "Manual")
    assert "taken this thread over" in (await run("status", *THREAD)).out
    assert "operator  Hello" in (await run("threads", "send", *THREAD, "Hello")).out
    later = await run.json("threads", "send", "test", "user", "Soon", "--at", "2999-01-01 09:00z")
    assert later["due_at"] == "2999-01-01T09:00:00Z"
    ended = await run.json("threads", "cancel", *THREAD, "--message", later["message_id"])
    assert ended["cancelled"]


async def history(run, gateway):
    photo = bridge.File(data=b"png", name="a.png", media_type="image/png")
    first = (await gateway.say("one", files=[photo])).message_id
    second = (await gateway.say("two")).message_id
    assert "[file a.png (image/png, part 1)]" in (await run("threads", "history", *THREAD)).out
    assert "--before" in (await run("threads", "history", *THREAD, "--limit", "1")).err
    await run("threads", "file", *THREAD, first, "1", "saved.png")
    assert (run.folder / "saved.png").read_bytes() == b"png"

    edited = await run.json("threads", "edit", *THREAD, second, "three")
    assert "Got three" in (await run("threads", "regenerate", *THREAD)).out
    await run("threads", "select", *THREAD, edited["message_id"])
    assert first in (await run("threads", "redact", *THREAD, first)).out
    drawn = (await run("threads", "tree", *THREAD)).out.splitlines()
    assert [row[:4] for row in drawn[1:]] == ["  ├─", "* ├─", "  └─"]
    assert drawn[0].startswith(f"* {first} (redacted)")
    assert "redact_messages" in (await run("audit", "--route", "test")).out


async def routes_and_deliveries(run, gateway):
    async with FakeTelegram() as telegram:
        channel = ", ".join(f'{key} = "{value}"' for key, value in telegram.config().items())
        table = f'[routes.tg]\r\nagent = "echo"\r\npace_sends = false\r\nchannel = {{{channel}}}'
        await run("routes", "put", "tg", "-", stdin=f"\ufeff{table}")
        assert "telegram" in (await run("routes", "list")).out
        assert "**********" in (await run("routes", "show", "tg")).out

        for text in ("first", "second", "third"):
            telegram.refuse(description="Forbidden: bot was blocked by the user")
            await run("threads", "send", "tg", "7", text, code=1)
        assert "3 parts of replies" in (await run("status", "tg")).out
        third, *_ = (await run.json("deliveries", "list", "tg"))["items"]
        await run("deliveries", "discard", "tg", third["id"])
        assert len((await run.json("deliveries", "list"))["items"]) == 2
        assert "webhook_secret" in (await run("routes", "schema", "Telegram")).out
        assert "2 parts" in (await run("deliveries", "retry", "tg", "--every", "failed")).out
        await until(lambda: asyncio.sleep(0, len(telegram.texts(7)) == 2))
        assert telegram.texts(7) == ["first", "second"]

        telegram.rate_limit(3600)
        await run("threads", "send", "tg", "7", "fourth")
        listed = await run("deliveries", "list", "tg")
        assert "deliveries list tg --status pending" in listed.out + listed.err
        assert "deliveries retry tg" in (await run("status", "tg", "bridge:tg:7")).out
        [waiting] = (await run.json("deliveries", "list", "--status", "pending"))["items"]
        await run("deliveries", "retry", "tg", waiting["id"])
        await until(lambda: asyncio.sleep(0, len(telegram.texts(7)) == 3))
        assert "1 thread" in (await run("routes", "delete", "tg")).out


async def keys_and_monitoring(run, gateway):
    key = (await run("keys", "create", "board", "--grant", "read")).out.strip()
    assert "web+worker" in (await run("status", env={"BRIDGE_ADMIN_KEY": key})).out
    assert "threadbridge_workers 1" in (await run("metrics")).out
    assert "Grants: read." in (await run("keys", "whoami", env={"BRIDGE_ADMIN_KEY": key})).out
    [listed] = (await run.json("keys", "list"))["items"]
    await run("keys", "revoke", listed["id"])
    await run("status", env={"BRIDGE_ADMIN_KEY": key}, code=4)


async def people(run, gateway):
    await gateway.say("from ann", user="ann")
    linked = await run.json("people", "link", "test:ann", "bridge:test:ann2", "test:ann3")
    person = linked["person_id"]
    assert "ann3" not in (await run("people", "unlink", person, "test:ann3")).out
    assert "test:ann2" in (await run("people", "show", linked["thread_id"])).out
    assert person in (await run("people", "list")).out
    assert person in (await run("lookup", "ann")).out
    assert "from ann" in (await run("people", "export", person)).out

    await run("export", "ann", "-o", "ann.json")
    assert json.loads((run.folder / "ann.json").read_text())["people"][0]["person_id"] == person
    assert (run.folder / "ann.json").stat().st_mode & 0o077 == 0
    await run("export", "ann", "-o", "ann.json", code=1)

    assert "verified_at" in (await run("people", "erase", person)).out
    await run("lookup", "ann", code=3)

    typed = "020 7946 0123"
    for user in (typed, "+442079460123"):
        await gateway.say(f"from {user}", user=user)
    chosen = (await run.json("lookup", typed))["candidates"][0]["id"]
    assert chosen in (await run("lookup", typed)).out
    refused = await run("export", typed, code=1)
    assert (refused.out, chosen in refused.err, "--candidate" in refused.err) == ("", True, True)
    assert typed not in (await run("export", typed, "--candidate", chosen)).out
    await run("erasures", "request", "--address", typed, "--candidate", chosen)
    await run("lookup", "+442079460123", code=3)


async def erasures(run, gateway):
    await gateway.say("refund")
    asked = await run.json("erasures", "request", "--route", "test", "--thread", THREAD[1])
    assert asked["receipt"]["counts"]["threads"] == 1
    assert "threads 1" in (await run("erasures", "show", asked["id"])).out
    assert asked["id"] in (await run("erasures", "list")).out


async def schedules(run, gateway):
    assert "Got ping and 0 files" in (await run("threads", "event", "test", "user", "ping")).out
    cron = ("--cron", "0 9 * * mon", "--zone", "europe/berlin")
    later = await run.json("threads", "event", *THREAD, "weekly", *cron)
    assert "0 9 * * mon (Europe/Berlin)" in (await run("threads", "schedules", *THREAD)).out
    await run("threads", "unschedule", *THREAD, later["message_id"])
    assert (await run.json("threads", "schedules", *THREAD))["items"] == []


async def test_every_admin_door_has_a_command_that_works(run, monkeypatch):
    reached, serve = set(), Door.serve

    def watched(door, gateway, request):
        if request.headers["user-agent"].startswith("Python-urllib"):
            reached.add((door.method, door.path))
        return serve(door, gateway, request)

    monkeypatch.setattr(Door, "serve", watched)
    for tour in (
        messages,
        operating,
        history,
        routes_and_deliveries,
        keys_and_monitoring,
        people,
        erasures,
        schedules,
    ):
        async with run.gateway(desk, allow_private_urls=True) as gateway:
            await tour(run, gateway)
    await test_cards.test_cards_are_sent_shown_and_pressed_and_files_are_saved(run)
    await test_inbox.test_the_inbox_is_listed_assigned_noted_and_dismissed(run)
    await test_senders.test_senders_are_listed_approved_refused_added_and_revoked(run)
    await test_senders.test_opt_outs_are_listed_checked_added_and_removed(run)

    assert {(door.method, door.path) for door in DOORS if door.grants} - reached == set()


async def test_a_shown_route_is_put_back_with_its_credentials_unless_it_has_changed(run):
    channel = {"kind": "api", "callback_url": "https://h.test/?k=violet", "callback_secret": SECRET}
    table = json.dumps({"agent": "echo", "channel": channel})
    async with run.gateway() as gateway:
        await run("routes", "put", "shop", "-", "--new", stdin=table)
        await run("routes", "put", "shop", "-", "--new", stdin=table, code=1)
        assert "violet" not in (await run("routes", "show", "shop")).out
        shown = await run.json("routes", "show", "shop")
        shown["config"]["turns_per_hour"] = 7
        await run("routes", "put", "shop", "-", stdin=json.dumps(shown))
        saved = gateway.gateway.routing.known["shop"].config
        assert (saved.turns_per_hour, saved.channel.callback_url.query) == (7, "k=violet")
        stale = await run("routes", "put", "shop", "-", stdin=json.dumps(shown), code=1)
        assert "changed since you read it" in stale.err
        await run("routes", "delete", "shop", "--if-match", shown["etag"].strip('"'), code=1)

        key = await run.json("keys", "create", "Ana", "--grant", "read", "--route", "shop")
        await run("threads", "search", "shop", "x", env={"BRIDGE_ADMIN_KEY": key["key"]})
        assert f"no other route: {key['id']}" in (await run("routes", "delete", "shop")).err
        [_, entry] = (await run("audit", "--action", "search_threads")).out.splitlines()
        assert entry.split()[2:8] == [key["id"], "(Ana)", "search_threads", "done", "200", "shop"]
