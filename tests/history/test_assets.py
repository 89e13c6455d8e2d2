import asyncio
import os
import secrets
import stat

import pytest

import bridge
from bridge import MediaPart
from bridge.history import Storage, assets, erasing, hosted
from bridge.history.codec import NewMessage
from bridge.history.handle import Handle
from bridge.history.publishing import Group
from bridge.store.tables import history as tables
from bridge.values.errors import ConfigError
from tests.history.s3 import S3Server
from tests.history.talk import path, refused, rows_in, said, say, stored, with_file


@pytest.fixture(scope="session")
def s3():
    with S3Server() as server:
        yield server


class Place:
    """An asset store, and a way to count the files in it from outside."""

    def __init__(self, store, location, count):
        self.storage, self.count = Storage(store, location), count
        self.chat = bridge.thread("chat", storage=self.storage)


def make_place(kind, request, storage, tmp_path, monkeypatch):
    async def count():
        if kind == "database":
            return sum(value.startswith(b"\x89PNG") for value in await stored(storage))
        if kind == "folder":
            return len(list(location.glob("??/*")))
        return sum("marks" not in key for key in server.keys(prefix))

    location = tmp_path / "my files" if kind == "folder" else kind
    if kind == "s3":
        server, prefix = request.getfixturevalue("s3"), secrets.token_hex(4)
        location = f"s3://{server.bucket}/{prefix}"
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
    return Place(storage.store, location, count)


@pytest.fixture(params=["database", "folder", "s3"])
def place(request, storage, tmp_path, monkeypatch):
    return make_place(request.param, request, storage, tmp_path, monkeypatch)


@pytest.fixture(params=["folder", "s3"])
def outside(request, storage, tmp_path, monkeypatch):
    return make_place(request.param, request, storage, tmp_path, monkeypatch)


def during_upload(monkeypatch, place, before=None, after=None):
    """Let something happen around each upload of a file."""
    put = place.storage.objects.put

    async def interrupted(key, data):
        is_file = "marks" not in key
        if is_file and before:
            await before()
        await put(key, data)
        if is_file and after:
            await after()

    monkeypatch.setattr(place.storage.objects, "put", interrupted)


async def test_equal_bytes_in_two_messages_come_back_and_are_erased_apart(place):
    chat, data = place.chat, b"\x89PNG" + secrets.token_bytes(300_000)
    await chat.append([with_file("q1", data, name="a.png"), with_file("q2", bytearray(data))])
    first = (await chat.read()).entries[0]
    assert first.content == (MediaPart(media_type="image/png", name="a.png", data=data),)
    assert await place.count() == 2
    await chat.redact(["q1"])
    assert await place.count() == 1
    assert (await chat.model_view()).messages[0].content[0].data == data
    await chat.delete()
    assert await place.count() == 0
    assert await rows_in(place.storage, tables.assets) == []


async def test_replay_compares_bytes_and_descriptions_and_leaves_no_extra_file(place):
    chat = place.chat
    receipts = await asyncio.gather(*(chat.append([with_file("q1", name="a")]) for _ in range(4)))
    assert sum(receipt.replayed for receipt in receipts) == 3
    for other in (with_file("q1", name="b"), with_file("q1", b"\x89PNG other", name="a")):
        with refused("identity_conflict"):
            await chat.append([other])
    with refused("not_found"):
        await chat.append([with_file("q2")], after="nothing")
    rivals = [chat.append([with_file("q3", name=name)]) for name in "ab"]
    await asyncio.gather(*rivals, return_exceptions=True)
    assert await place.count() == 2 == len(await rows_in(place.storage, tables.assets))


async def test_a_callers_references_are_dropped_and_their_objects_kept(storage, tmp_path):
    theirs = tmp_path / "theirs.png"
    theirs.write_bytes(b"theirs")
    chat = bridge.thread("chat", storage=Storage(storage.store, tmp_path))
    parts = (MediaPart(ref="theirs.png"), MediaPart(url=theirs.as_uri()))
    for name in ("q1", "q2"):
        await chat.append([bridge.Message(name, "user", parts)])
    assert (await chat.read()).entries[0].content == parts
    assert (await chat.append([bridge.Message("q1", "user", parts)])).replayed
    with refused("identity_conflict"):
        await chat.append([bridge.Message("q1", "user", (MediaPart(ref="other"), parts[1]))])
    await chat.redact(["q1"])
    await chat.delete()
    assert (await stored(storage), theirs.read_bytes()) == ([], b"theirs")


async def test_inline_bytes_need_an_asset_store(storage):
    with refused("invalid_message"):
        await bridge.thread("chat", storage=Storage(storage.store, None)).append([with_file("q1")])


@pytest.mark.parametrize("wrong", [None, "database", "another folder"])
async def test_files_cannot_be_read_or_erased_without_their_store(outside, tmp_path, wrong):
    location = tmp_path / wrong if wrong == "another folder" else wrong
    without = bridge.thread("chat", storage=Storage(outside.storage.store, location))
    await outside.chat.append([with_file("q1"), with_file("q2")])
    await say(without, "a2")
    assert await path(without, limit=1) == "a2"
    for attempt in (without.read, lambda: without.redact(["q1"])):
        with refused("unsupported_capability"):
            await attempt()
    assert (await outside.chat.read()).entries[0].kind == "redacted"
    await outside.chat.redact(["q1"])
    assert await outside.count() == 1
    with refused("unsupported_capability"):
        await without.delete()
    with refused("deleted"):
        await outside.chat.read()
    await outside.chat.delete()
    assert await outside.count() == 0


async def test_files_in_the_database_stay_readable_when_new_ones_go_elsewhere(outside, chat):
    await chat.append([with_file("q1")])
    await outside.chat.append([with_file("q2")])
    first, second = (await outside.chat.read()).entries
    assert first.content == second.content


async def test_a_thread_whose_store_is_lost_can_be_deleted_by_restoring_its_mark(storage, tmp_path):
    lost, new = (Storage(storage.store, tmp_path / name) for name in ("lost", "new"))
    await bridge.thread("chat", storage=lost).append([with_file("q1")])
    chat = bridge.thread("chat", storage=new)
    with refused("unsupported_capability") as caught:
        await chat.delete()
    mark = tmp_path / "new" / str(caught.value).split()[-1]
    mark.parent.mkdir(parents=True)
    mark.touch()
    await chat.delete()
    assert await rows_in(storage, tables.assets) == []


async def test_a_folder_is_private_and_can_be_moved(storage, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new place"
    await bridge.thread("chat", storage=Storage(storage.store, old)).append([with_file("q1")])
    assert {stat.S_IMODE(each.stat().st_mode) for each in [old, *old.rglob("*")]} == {0o600, 0o700}
    old.rename(new)
    chat = bridge.thread("chat", storage=Storage(storage.store, new.as_uri()))
    assert (await chat.read()).entries[0].content[0].data
    next(new.glob("??/*")).unlink()
    with refused("commit_failed"):
        await chat.read()
    await chat.delete()


@pytest.mark.parametrize("location", ["", "gs://bucket", "s3://", "https://files.test/x"])
async def test_an_unknown_asset_store_is_a_configuration_error(sqlite_url, location):
    with pytest.raises(ConfigError, match="a folder"):
        async with bridge.open_storage(sqlite_url, assets=location):
            pass


async def test_an_edit_that_loses_to_a_redaction_leaves_nothing(outside, monkeypatch):
    chat = outside.chat
    await say(chat, "q1")
    during_upload(monkeypatch, outside, after=lambda: chat.redact(["q1"]))
    with refused("redacted"):
        await chat.edit("q1", content=with_file("q2")["content"], id="q2")
    assert (await outside.count(), await stored(outside.storage), await path(chat)) == (0, [], "q1")


async def test_an_upload_that_lands_after_a_deletion_is_taken_back(outside, monkeypatch):
    during_upload(monkeypatch, outside, before=outside.chat.delete)
    with refused("deleted"):
        await outside.chat.append([with_file("q1")])
    assert await outside.count() == 0


async def test_an_append_that_is_cancelled_leaves_no_file_and_reserves_no_id(outside, monkeypatch):
    uploaded = asyncio.Event()

    async def stall():
        uploaded.set()
        await asyncio.Future()

    during_upload(monkeypatch, outside, after=stall)
    appending = asyncio.create_task(outside.chat.append([with_file("q1")]))
    await uploaded.wait()
    appending.cancel()
    await asyncio.wait([appending])
    assert await outside.count() == 0
    assert not (await outside.chat.append(said("q1"))).replayed


async def crash_after_upload(place, message_id):
    history = await place.storage.store.transact(lambda tx: Handle("chat").find_or_create(tx).id)
    message = NewMessage(message_id, "user", with_file(message_id)["content"])
    return history, await hosted.stage(place.storage, history, [message])


async def test_erasure_reaches_the_files_of_attempts_that_crashed(outside):
    for name in ("q1", "q2"):
        await crash_after_upload(outside, name)
    await outside.chat.append([with_file("q1")])
    await outside.chat.redact(["q1"])
    assert await outside.count() == 1
    await outside.chat.delete()
    assert await outside.count() == 0


async def test_a_sweep_takes_abandoned_uploads_and_their_message_can_no_longer_commit(
    outside, clock
):
    store = outside.storage.store
    history, staged = await crash_after_upload(outside, "q1")
    assert await store.query(erasing.owed_erasures, 10) == []
    clock.now += assets.UPLOAD_S
    assert await store.query(erasing.owed_erasures, 10) == [history]
    await erasing.finish_erasure(outside.storage, history)
    assert (await outside.count(), await store.query(erasing.owed_erasures, 10)) == (0, [])
    with refused("commit_failed"):
        await store.transact(hosted.append_groups, [Group(history, staged)])


async def test_a_failed_erasure_of_files_is_completed_by_calling_again(storage, tmp_path):
    chat = bridge.thread("chat", storage=Storage(storage.store, tmp_path / "files"))
    await chat.append([with_file("q1")])
    [file] = tmp_path.glob("files/??/*")
    file.unlink()
    file.mkdir()
    with refused("commit_failed"):
        await chat.redact(["q1"])
    file.rmdir()
    file.write_bytes(b"back")
    await chat.redact(["q1"])
    assert not file.exists()


async def test_a_file_erased_in_the_middle_of_a_read_shows_as_redacted(place, monkeypatch):
    await place.chat.append([with_file("q1")])
    load = assets.load

    async def late(*arguments):
        await place.chat.redact(["q1"])
        return await load(*arguments)

    monkeypatch.setattr(assets, "load", late)
    assert (await place.chat.read()).entries[0].kind == "redacted"
