import asyncio
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

import bridge
from bridge.maintenance import archive
from bridge.maintenance.backup import back_up
from bridge.maintenance.restore import restore
from bridge.store import open_store
from bridge.values import errors
from tests.support.telegram import FakeTelegram

KINDS = ["sqlite", "postgres"]
PHOTO = bridge.File(data=b"the-bytes-of-a-photo" * 50, name="a.png", media_type="image/png")


async def counting(turn):
    return f"{len(turn.history)} before {turn.text}"


async def until(condition):
    async with asyncio.timeout(60):
        while not (found := await condition()):
            await asyncio.sleep(0.02)
    return found


async def transcript(gateway, user="user"):
    answer = await gateway.call("GET", "transcript", params={"thread_id": gateway.thread_id(user)})
    return answer.json["items"]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "monday.backup"


@pytest.mark.parametrize("target", KINDS)
@pytest.mark.parametrize("source", KINDS)
async def test_a_conversation_goes_on_after_a_restore(place, file, source, target, monkeypatch):
    monkeypatch.setattr(archive, "_BATCH_ROWS", 3)
    monkeypatch.setattr(archive, "_BATCH_BYTES", 40)
    old, new = place("old", source), place("new", target)
    async with old.gateway(counting) as gateway:
        for user in ("user", "other"):
            for text in ("one", "two", "three"):
                await gateway.say(text, user=user)
        key = (await gateway.call("POST", "/api/keys", json={"grants": ["read"]})).json["key"]
        table = {"agent": "echo", "channel": {"kind": "api"}}
        await gateway.call("PUT", "/api/conversations/made", json=table)
        await back_up(old.settings, file)
        before = await transcript(gateway)
        lost = await gateway.say("after the backup")

    done = await restore(new.settings, file, [])

    assert done.unusable_routes == []
    async with new.gateway(counting) as gateway:
        assert await transcript(gateway) == before
        record = await gateway.say("four")
        assert record.answer == "6 before four"
        assert int(record.message_id) > int(lost.message_id)
        assert (await gateway.call("GET", "/api/conversations/made", key=key)).status == 200


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
async def test_a_backup_under_traffic_has_whole_turns(place, file, kind):
    old, new = place("old", kind), place("new")
    users = [f"user{n}" for n in range(8)]
    async with old.gateway(counting) as gateway:
        await asyncio.gather(*(gateway.say("first", user=user) for user in users))
        backing_up = asyncio.create_task(back_up(old.settings, file))

        async def talk(user):
            while not backing_up.done():
                await gateway.say("more", user=user)

        await asyncio.gather(backing_up, *map(talk, users))

    await restore(new.settings, file, [], resume=True)

    async with new.gateway(counting) as gateway:
        for user in users:
            await gateway.say("last", user=user)
            replies = [e.content for e in await gateway.history(user) if e.role == "assistant"]
            assert [int(reply.split()[0]) for reply in replies] == [*range(0, 2 * len(replies), 2)]


@pytest.mark.parametrize("kind", KINDS)
async def test_a_backup_holds_nothing_erased_even_if_a_teardown_is_owed(place, file, kind):
    old = place("old", kind, files=True)

    async def fail(*_):
        raise RuntimeError

    async with old.gateway() as gateway:
        await gateway.say("kept-text", user="kept-user")
        await gateway.say("gone-text", user="gone-user", files=[PHOTO])
        await gateway.say("owed-text", user="owed-user", files=[PHOTO])
        await gateway.delete("gone-user")
        gateway.gateway.eraser.forget = fail
        with pytest.raises(errors.UnavailableError):
            await gateway.delete("owed-user")
        await back_up(old.settings, file)

    held = file.read_bytes()
    assert b"kept-text" in held
    for erased in (b"gone-text", b"gone-user", b"owed-text", b"owed-user", PHOTO.data[:20]):
        assert erased not in held
    assert file.stat().st_mode & 0o077 == 0

    new = place("new")
    await restore(new.settings, file, [])
    async with new.gateway() as gateway:
        await gateway.delete("owed-user")
        assert len((await gateway.call("GET", "threads")).json["items"]) == 1


@pytest.mark.parametrize(("from_folder", "to_folder"), [(True, True), (True, False), (False, True)])
async def test_files_come_back_and_can_still_be_erased(place, file, from_folder, to_folder):
    old, new = place("old", files=from_folder), place("new", files=to_folder)
    async with old.gateway() as gateway:
        await gateway.say("look", files=[PHOTO])
        assert bool((await back_up(old.settings, file)).files) == from_folder

    await restore(new.settings, file, [])

    assert (PHOTO.data in (new.folder / "data/bridge.db").read_bytes()) != to_folder
    async with new.gateway() as gateway:
        assert (await gateway.history())[0].content[-1].data == PHOTO.data
        await gateway.delete()
    assert PHOTO.data[:20] not in new.bytes_on_disk()


async def test_files_may_stay_where_they_are(place, file):
    old, new = place("old", files=True), place("new", "postgres")
    async with old.gateway() as gateway:
        await gateway.say("look", files=[PHOTO])
    await back_up(old.settings, file, files=False)
    assert PHOTO.data[:20] not in file.read_bytes()

    with pytest.raises(errors.ConfigError, match="set BRIDGE_FILES_URL"):
        await restore(new.settings, file, [])
    new.options["files_url"] = old.options["files_url"]
    await restore(new.settings, file, [], resume=True)

    async with new.gateway() as gateway:
        assert (await gateway.history())[0].content[-1].data == PHOTO.data


async def test_a_wrong_file_store_is_refused_and_a_lost_file_is_counted(place, file):
    old = place("old", files=True)
    async with old.gateway() as gateway:
        await gateway.say("look", files=[PHOTO])

    with pytest.raises(errors.ConfigError, match="another store"):
        await back_up(old.settings.model_copy(update={"files_url": None}), file)
    assert not list(file.parent.glob("monday*"))

    stored = next((old.folder / "files").glob("??/*"))
    stored.unlink()
    assert (await back_up(old.settings, file)).files_lost == 1

    new = place("new")
    new.options["files_url"] = old.options["files_url"]
    with pytest.raises(errors.ConfigError, match="in use"):
        await restore(new.settings, file, [])


async def under_way(old, file):
    """Back up with one turn running, one behind it, one paused and two sends scheduled."""
    started = asyncio.Event()

    async def slow(turn):
        if turn.text == "ask":
            return await turn.ask("Refund?", to="operator")
        started.set()
        return await asyncio.Event().wait()

    async with old.gateway(slow) as gateway:
        await gateway.say("ask", user="paused")
        for text in ("running", "behind"):
            await gateway.call("POST", "messages", json={"user": "user", "text": text})
        await started.wait()
        for text, days in (("overdue", 1), ("next week", 7)):
            send_at = (datetime.now(UTC) + timedelta(days)).isoformat()
            body = {"address": "later", "text": text, "send_at": send_at}
            await gateway.call("POST", "thread/messages", json=body)
        await back_up(old.settings, file)
    with closing(sqlite3.connect(file)) as edited, edited:
        edited.execute("UPDATE records SET due_at = due_at - 2 * 86400 WHERE kind = 'operator'")


async def test_work_under_way_is_not_done_a_second_time(place, file):
    await under_way(place("old"), file)
    new = place("new", "postgres")

    held = (await restore(new.settings, file, [])).held

    assert [name.thread_id[12:] for name in held.cancelled_messages] == ["paused", "user", "user"]
    assert (len(held.cancelled_sends), len(held.scheduled_sends)) == (1, 1)
    async with new.gateway(counting) as gateway:
        assert (await gateway.say("again")).answer == "2 before again"
        assert [r["status"] for r in await transcript(gateway)] == [*["cancelled"] * 2, "answered"]
        assert [r["status"] for r in await transcript(gateway, "paused")] == ["cancelled"]
        later = await transcript(gateway, "later")
        assert [record["status"] for record in later] == ["cancelled", "accepted"]


async def test_a_planned_move_resumes_what_was_under_way(place, file):
    await under_way(place("old"), file)
    new = place("new", "postgres")

    await restore(new.settings, file, [], resume=True)

    async with new.gateway(counting) as gateway:
        assert (await gateway.say("again")).answer == "4 before again"
        assert [r["status"] for r in await transcript(gateway, "paused")] == ["paused"]


@pytest.mark.slow
async def test_old_replies_wait_for_an_operator(place, file):
    old, new = place("old"), place("new")
    async with FakeTelegram() as telegram:
        route = {"channel": telegram.config()}
        telegram.rate_limit(3600)
        async with old.gateway(route=route) as gateway:
            await gateway.say("old reply", user="7")
            await until(lambda: deferred(gateway))
            await back_up(old.settings, file)

        assert (await restore(new.settings, file, [])).held.parts == 1

        async with new.gateway(route=route) as gateway:
            await gateway.say("new reply", user="7")
            await until(lambda: sent(telegram, 1))
            [part] = (await gateway.call("GET", "deliveries")).json["items"]
            assert (part["status"], part["text"]) == ("held", "old reply")
            await gateway.call("POST", f"deliveries/{part['id']}/retry")
            assert await until(lambda: sent(telegram, 2)) == ["new reply", "old reply"]


async def deferred(gateway):
    return (await gateway.call("GET", "deliveries?status=pending")).json["items"]


async def sent(telegram, count):
    texts = telegram.texts(7)
    return texts if len(texts) >= count else None


async def test_a_listener_does_not_read_on_from_an_old_position(place, file):
    old, new = place("old"), place("new")
    async with old.gateway():
        pass
    with closing(sqlite3.connect(old.folder / "data/bridge.db")) as database, database:
        database.execute("INSERT INTO cursors VALUES ('mail', 'position-17')")
    await back_up(old.settings, file)

    await restore(new.settings, file, [])

    assert b"position-17" in file.read_bytes()
    assert b"position-17" not in new.bytes_on_disk()


@pytest.mark.parametrize("kind", KINDS)
async def test_only_an_empty_database_with_no_gateway_is_restored_into(place, file, kind):
    old = place("old", kind)
    async with old.gateway() as gateway:
        await gateway.say("hello")
        await back_up(old.settings, file)
        with pytest.raises(errors.UnavailableError, match="stop it first"):
            await restore(old.settings, file, [])
    with pytest.raises(errors.ConflictError, match="not empty"):
        await restore(old.settings, file, [])


@pytest.mark.parametrize("damage", [lambda whole: whole[: len(whole) // 2], lambda _: b"text"])
async def test_a_damaged_backup_is_refused_and_leaves_the_database_empty(place, file, damage):
    old, new = place("old"), place("new")
    async with old.gateway() as gateway:
        await gateway.say("some-text")
    await back_up(old.settings, file)
    damaged = file.with_suffix(".damaged")
    damaged.write_bytes(damage(file.read_bytes()))

    with pytest.raises(errors.InvalidRequestError, match="damaged"):
        await restore(new.settings, damaged, [])

    assert b"some-text" not in new.bytes_on_disk()
    assert (await restore(new.settings, file, [])).rows > 1


async def test_a_failed_load_leaves_no_rows_and_no_files(place, file):
    old, new = place("old", files=True), place("new", "postgres", files=True)
    async with old.gateway() as gateway:
        await gateway.say("look", files=[PHOTO])
    await back_up(old.settings, file)

    def disk_fills(words):
        if "Loading records" in words:
            raise RuntimeError("disk full")

    with pytest.raises(RuntimeError, match="disk full"):
        await restore(new.settings, file, [], say=disk_fills)

    assert new.bytes_on_disk() == b""
    assert (await restore(new.settings, file, [])).rows > 1


async def test_routes_stored_under_another_secret_key_are_named(place, file):
    old, new = place("old"), place("new")
    async with old.gateway() as gateway:
        table = {"agent": "echo", "channel": {"kind": "api"}}
        await gateway.call("PUT", "/api/conversations/made", json=table)
    await back_up(old.settings, file)
    new.options["secret_key"] = "another key altogether"

    assert (await restore(new.settings, file, [])).unusable_routes == ["made"]


async def test_a_backup_needs_a_database_replaces_no_file_and_cannot_be_run_on(place, file):
    old = place("old")
    with pytest.raises(errors.NotFoundError):
        await back_up(old.settings, file)
    assert not old.folder.exists()
    async with old.gateway():
        await back_up(old.settings, file)

    with pytest.raises(errors.ConflictError, match="exists"):
        await back_up(old.settings, file)
    with pytest.raises(errors.ConfigError, match="backup-of"):
        async with open_store(f"sqlite:///{file}"):
            pass
