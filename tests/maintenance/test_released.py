"""What a release stored opens in today's code, and all that it left open goes on to its end.

`released/make.py` had the release write the data. The clock is set back to that day.
"""

import base64
import json
import tarfile
from contextlib import asynccontextmanager
from pathlib import Path

import asyncpg
import pytest
import time_machine
from sqlalchemy import text

from bridge.config.settings import Settings
from bridge.maintenance.repeating import read_receipts
from bridge.maintenance.restore import restore
from bridge.store import open_store, reclaiming
from tests.maintenance.released.deployment import (
    FRAMEWORKS,
    PHOTO,
    SECRET_KEY,
    deployment,
    door,
    on,
    until,
)
from tests.support.model_server import says

KINDS = ["sqlite", "postgres"]
ERASED = ("erased", "deleted", "forgetful", "redacted", "dropped")


@asynccontextmanager
async def released(kind, folder):
    with tarfile.open(Path(__file__).parent / f"released/0.1.0-{kind}.tar.xz") as packed:
        packed.extractall(folder, filter="data")
    facts = json.loads((folder / "facts.json").read_text())
    with time_machine.travel(facts["written_at"] + 60) as clock:
        async with deployment(folder) as place:
            yield place, facts, clock


async def restored(request, folder, kind, **how):
    url = request.getfixturevalue("postgres").new_database() if kind == "postgres" else None
    options = {"data_dir": folder / "new", "database_url": url, "secret_key": SECRET_KEY}
    settings = Settings.load(**options, redis_url=None, files_url=None)
    deeds = read_receipts([folder / "receipts.jsonl"])
    assert len(deeds) == 6
    return options, await restore(settings, folder / "backup", deeds, **how)


async def send(chat, user, text, key=None, **fields):
    body = {"user": user, "text": text, "wait_seconds": 30, **fields}
    return await chat.call("POST", "messages", json=body, key=key)


async def check_memory(chat, facts):
    assert (await on(chat, "shop").say("state", user="amy")).answer == "['rye'] in Welsh"
    said = "buy tea | buy jam | speak Welsh | from the app | buy rye | state"
    assert (await on(chat, "app").say("history", user="amy")).answer == said
    assert (await on(chat, "shop").history("files"))[0].content[-1].data == PHOTO.data

    edited = (await chat.history("editor"))[0]
    assert (edited.content, edited.variant.count) == ("mended", 2)
    assert (await send(chat, "editor", "typo", id="m-1")).json["message_id"] == facts["first_id"]
    assert facts["summary"].startswith("Summary")
    assert (await on(chat, "recap").say("Again")).answer == facts["summary"]


async def check_route_and_keys(chat, facts):
    stored = await door(on(chat, "stored"), "GET", "/api/conversations/stored")
    assert "All quiet." in json.dumps(stored)
    assert (await send(chat, "user", "history", facts["key"])).json["answer"] == "stored-words"
    assert (await send(chat, "user", "hi", facts["revoked_key"])).status == 401
    assert (await send(on(chat, "shop"), "user", "hi", facts["key"])).status == 403


async def check_erasures(chat, facts):
    for user in ERASED[:4]:
        assert "words" not in str(await door(chat, "POST", "/api/export", json={"address": user}))
    assert (await chat.call("GET", "/api/conversations/dropped")).status == 404
    erasure = await door(chat, "GET", f"/api/erasures/{facts['receipt']['id']}")
    for field in ("id", "subject", "asked_by", "asked_at", "installation"):
        assert erasure["receipt"][field] == facts["receipt"][field]
    assert erasure["receipt"]["counts"]["history_messages"] == 2


async def answer_questions(chat, facts):
    [item] = (await door(chat, "GET", "/api/inbox"))["items"]
    assert (item["thread_id"], item["reason"]) == ("bridge:shop:waiting", "question")
    assert (await on(chat, "shop").say("2", user="asked")).answer == "Sending large."
    assert (await chat.answer("yes", user="waiting")).answer == "The operator said yes."
    behind = await door(chat, "GET", f"messages/{facts['behind_id']}?wait_seconds=30")
    assert behind["answer"] == "Wyn sent [('b.png', True)]"


async def approve_tools(chat, place):
    for route in FRAMEWORKS:
        place.desk.ran.clear()
        place.server.requests.clear()
        place.server.script(says("Refunded."))

        assert (await on(chat, route).say("yes")).answer == "Refunded.", route

        assert place.desk.ran == [("refund", 40)], route
        results = [text for role, text in place.server.said() if role == "tool"]
        assert results == ["order 14 has shipped", "refunded 40"], route
        assert len(place.server.requests) == 1, route
        assert (await chat.say("Thanks")).answer == "ok", route
        assert [text for role, text in place.server.said() if role == "tool"] == results, route
    assert place.server.refused == []


async def check_authors(chat):
    """The release did not note which of a person's addresses wrote what."""
    [person] = (await door(chat, "POST", "/api/lookup", json={"address": "amy"}))["people"]
    shop, app = ({"route": route, "address": "amy"} for route in ("shop", "app"))
    await door(chat, "POST", f"/api/people/{person['person_id']}/unlink", json=shop)
    left, staying = [await door(chat, "POST", "/api/export", json=each) for each in (shop, app)]
    assert left["shared_threads"][0]["records"][0]["text"] == "buy rye"
    assert [each["value"] for each in left["person_state"]] == ["Welsh"]
    assert "buy rye" not in [r["text"] for each in staying["threads"] for r in each["records"]]
    assert staying["person_state"] == []


async def carry_on(place, facts, clock, options):
    application = place.application
    async with place.gateway(**options) as chat:
        await check_memory(chat, facts)
        await check_route_and_keys(chat, facts)
        await check_erasures(chat, facts)
        await check_authors(chat)
        await answer_questions(chat, facts)
        await approve_tools(chat, place)
        assert application.texts("later") == application.texts("limited") == []
    clock.shift(3600)
    async with place.gateway(**options) as chat:
        assert await application.wait_for_texts("later", 1) == ["Your reminder."]
        await application.wait_until(lambda: application.sent("limited", "file"))
        [file] = application.sent("limited", "file")
        assert (file["name"], base64.b64decode(file["base64"])) == (PHOTO.name, PHOTO.data)
        assert application.texts("limited") == ["Noted."]
        await on(chat, "shop").delete("files")
        assert await chat.history("files") == ()


@pytest.mark.parametrize("kind", KINDS)
async def test_a_released_database_goes_on(request, tmp_path, kind):
    options = {"data_dir": tmp_path / "data"}
    if kind == "postgres":
        url = request.getfixturevalue("postgres").new_database()
        options |= {"database_url": url, "files_url": str(tmp_path / "files")}
    async with released(kind, tmp_path) as (place, facts, clock):
        if kind == "postgres":
            connection = await asyncpg.connect(url)
            await connection.execute((tmp_path / "database.sql").read_text())
            await connection.close()

        await carry_on(place, facts, clock, options)

        async with place.gateway(**options) as chat:

            async def receipt():
                path = f"/api/erasures/{facts['pending_erasure']}"
                return (await door(chat, "GET", path))["receipt"]

            assert (await until(receipt))["counts"]["threads"] == 1
    kept = [path for name in ("data", "files") for path in (tmp_path / name).rglob("*")]
    on_disk = b"".join(path.read_bytes() for path in kept if path.is_file())
    assert not [name for name in (*ERASED, "pending") if f"{name}-words".encode() in on_disk]


@pytest.mark.slow
async def test_the_space_that_a_release_left_is_reclaimed(tmp_path, monkeypatch):
    monkeypatch.setattr(reclaiming, "_SLACK_BYTES", 0)
    monkeypatch.setattr(reclaiming, "_WASTE_SHARE", 0)
    zeroed = text("SELECT count(*) FROM contents WHERE erased")
    async with released("sqlite", tmp_path) as (place, facts, clock):
        async with open_store(f"sqlite:///{tmp_path}/data/bridge.db") as store:
            assert await store.query(lambda tx: tx.scalars(zeroed)) != [0]
            store.engine.reclaimer.wake()
            await store.engine.reclaimer.idle()
            assert await store.query(lambda tx: tx.scalars(zeroed)) == [0]
        await carry_on(place, facts, clock, {"data_dir": tmp_path / "data"})
    on_disk = b"".join(path.read_bytes() for path in (tmp_path / "data").glob("bridge.db*"))
    assert not [name for name in ERASED if f"{name}-words".encode() in on_disk]


@pytest.mark.parametrize("target", KINDS)
@pytest.mark.parametrize("source", KINDS)
@pytest.mark.slow
async def test_a_released_backup_restores_into_todays_format(request, tmp_path, source, target):
    async with released(source, tmp_path) as (place, facts, clock):
        options, _ = await restored(request, tmp_path, target, resume=True)
        await carry_on(place, facts, clock, options)


@pytest.mark.slow
async def test_work_that_a_released_backup_caught_is_held(request, tmp_path):
    async with released("sqlite", tmp_path) as (place, facts, _):
        options, done = await restored(request, tmp_path, "sqlite")

        assert [name.route for name in done.held.cancelled_messages] == [*["shop"] * 3, *FRAMEWORKS]
        assert (done.held.parts, len(done.held.scheduled_sends)) == (2, 1)
        async with place.gateway(**options) as chat:
            waiting = (await door(chat, "GET", "/api/inbox"))["items"]
            assert [(each["reason"], each["count"]) for each in waiting] == [("undelivered", 2)]
            await check_memory(chat, facts)
            for route in FRAMEWORKS:
                assert (await on(chat, route).say("yes")).answer == "ok"
        assert place.desk.ran == []
