import asyncio
import hashlib
import random
import sqlite3
from contextlib import closing

import pytest

import bridge
from bridge import Owner, Recent, Summary
from bridge.history import erasing
from bridge.store.tables import history as tables
from bridge.values.errors import StoreUnavailableError
from tests.history.talk import (
    call,
    ids,
    path,
    refused,
    remove,
    result,
    rows_in,
    said,
    say,
    seen_by_model,
    stored,
    with_file,
)


async def kinds(chat):
    return " ".join(entry.kind for entry in (await chat.read()).entries)


async def test_removal_hides_a_whole_group_and_keeps_it_replayable(storage, chat):
    group = [with_file("q1", b"picture"), *said("a1")]
    await chat.append(group)
    await say(chat, "q2")
    with refused("not_found"):
        await remove(storage, "nothing")
    for _ in range(2):
        await remove(storage, "a1")
    assert (await chat.append(group)).replayed
    assert await kinds(chat) == "removed removed message"
    assert await seen_by_model(chat) == "q2"
    assert {b"picture", b"text of a1"} <= set(await stored(storage))
    assert (await chat.append(said("q3"), after="a1")).status == "alternative"
    assert not hasattr(chat, "remove")


async def test_redaction_is_all_or_nothing(chat):
    with refused("not_found"):
        await chat.redact(["q1"])
    await say(chat, "q1", "q2")
    with refused("invalid_message"):
        await chat.redact([])
    with refused("not_found"):
        await chat.redact(["q1", "nothing"])
    assert await kinds(chat) == "message message"
    await chat.redact("q1")
    await chat.redact(["q1", "q2", "q2"])
    assert await kinds(chat) == "redacted redacted"


async def test_redaction_erases_only_the_named_messages(storage, chat):
    await chat.append([said("q1")[0] | {"metadata": {"card": 4111}}, *said("a1")])
    await say(chat, "q2", "a2")
    await chat.edit("q2", content="edited", id="q3")
    await chat.redact(["q1", "q2"])
    assert sorted(await stored(storage)) == [b"edited", b"text of a1", b"text of a2"]
    assert (await kinds(chat), (await chat.read()).head) == ("redacted message message", "q3")
    for row in await rows_in(storage, tables.messages):
        if row.id in ("q1", "q2"):
            assert (row.role, row.created_at, row.content_ref, row.metadata_ref) == (None,) * 4
    with refused("invalid_group"):
        await chat.append(said("q9"), after="q1")


async def test_a_redacted_id_is_poisoned(chat):
    await say(chat, "q1 a1")
    await chat.redact(["a1"])
    for batch in (said("q1 a1"), said("q9 a1"), [{"id": "a1", "role": "user", "content": "new"}]):
        with refused("redacted"):
            await chat.append(batch)


async def test_redaction_outranks_removal_in_either_order(storage, chat):
    await say(chat, "q1 a1", "q2 a2")
    await remove(storage, "q1")
    await chat.redact(["q1", "q2"])
    await remove(storage, "q2")
    assert await kinds(chat) == "redacted removed redacted removed"


async def test_a_model_never_gets_half_of_a_tool_exchange(chat):
    for n, lost in enumerate(["c", "r", "x"]):
        calls = [call(f"c{n}", "1", "2"), result(f"r{n}", "1"), result(f"x{n}", "2")]
        await chat.append([*calls, call(f"d{n}", "1"), result(f"y{n}", "1"), *said(f"a{n}")])
        await chat.redact([f"{lost}{n}"])
    assert await seen_by_model(chat) == "d0 y0 a0 d1 y1 a1 d2 y2 a2"
    assert (await kinds(chat)).count("redacted") == 3
    await chat.redact(["a2"])
    assert (await chat.model_view()).head == "a2"


@pytest.mark.parametrize("erase", [lambda chat: chat.redact(["q1"]), lambda chat: chat.delete()])
async def test_an_erasure_shows_at_once_and_is_owed_until_it_finishes(
    storage, chat, monkeypatch, erase
):
    async def blocked():
        raise StoreUnavailableError("an open reader")

    await say(chat, "q1")
    with monkeypatch.context() as patch, refused("commit_failed"):
        patch.setattr(storage.store.engine, "scrub", blocked)
        await erase(chat)
    with pytest.raises(bridge.ThreadError, match=r"redacted|deleted"):
        await chat.append(said("q1"))
    assert len(await storage.store.query(erasing.owed_erasures, 10)) == 1
    await erase(chat)
    assert await storage.store.query(erasing.owed_erasures, 10) == []


async def test_a_sweep_finishes_a_deletion_that_was_only_published(storage, chat, monkeypatch):
    async def crash(*_):
        raise StoreUnavailableError("killed")

    await say(chat, "q1")
    with monkeypatch.context() as patch, refused("commit_failed"):
        patch.setattr(erasing, "finish_erasure", crash)
        await chat.delete()
    [owed] = await storage.store.query(erasing.owed_erasures, 10)
    await erasing.finish_erasure(storage, owed)
    assert await stored(storage) == []


async def test_registering_an_owner_again_must_match(chat):
    await say(chat, "q1 a1")
    for _ in range(2):
        await chat.owners.register("job", head="a1")
    for name, options in [("job", {}), ("job", {"head": "a1", "state": "closed"}), ("main", {})]:
        with refused("identity_conflict"):
            await chat.owners.register(name, **options)
    for code, options in [
        ("not_found", {"head": "nothing"}),
        ("invalid_group", {"head": "q1"}),
        ("invalid_message", {"state": "ajar"}),
    ]:
        with refused(code):
            await chat.owners.register("other", **options)
    assert await chat.owners.list() == (Owner(id="job", state="open", head="a1"),)


async def test_each_owner_reads_and_appends_at_its_own_head(storage, chat):
    await say(chat, "q1")
    fresh, forked = await chat.owners.register("a"), await chat.owners.register("b", head="q1")
    assert await path(fresh) == ""
    assert (await fresh.append(said("q2"))).status == "selected"
    assert (await forked.append(said("a1"))).status == "selected"
    assert (await chat.append(said("a2"))).status == "selected"
    assert [await path(each) for each in (chat, fresh, forked)] == ["q1 a2", "q2", "q1 a1"]
    await forked.edit("q1", content="x", id="q3")
    assert ids(await forked.select("q2")) == "q2"
    assert [await path(each) for each in (chat, forked)] == ["q2", "q1 a1"]
    await chat.owners.register("b", head="q1")
    await chat.owners.release("b")
    assert await path(chat, at="a1") == "q1 a1"
    with refused("not_found"):
        await forked.append(said("q9"))


async def test_closing_or_releasing_an_unknown_owner_does_nothing(storage, chat):
    await chat.owners.close("nobody")
    await chat.owners.release("nobody")
    assert await rows_in(storage, tables.histories) == []


async def test_a_thread_with_any_owner_cannot_be_deleted(chat):
    await say(chat, "q1")
    await chat.owners.register("job")
    for _ in range(2):
        before = await chat.read()
        with pytest.raises(bridge.ThreadInUseError) as caught:
            await chat.delete()
        assert (caught.value.code, await chat.read()) == ("in_use", before)
        await chat.owners.close("job")
    await chat.owners.release("job")
    await chat.delete()


async def test_of_a_registration_and_a_deletion_exactly_one_succeeds(database_url, storage):
    async with bridge.open_storage(database_url) as rival:
        for n in range(20):
            one, other = (bridge.thread(f"t{n}", storage=each) for each in (storage, rival))
            calls = [one.owners.register("job"), other.delete()][:: (-1) ** n]
            outcomes = await asyncio.gather(*calls, return_exceptions=True)
            codes = [each.code for each in outcomes if isinstance(each, Exception)]
            assert codes in (["deleted"], ["in_use"])


async def test_deletion_leaves_only_a_tombstone(storage, chat):
    await chat.append([with_file("q0")])
    await chat.append([{"role": "user", "content": "x", "metadata": 1}] * 2500)
    await chat.edit("q0", content="again")
    await chat.owners.register("job")
    await chat.owners.release("job")
    neighbour = bridge.thread("neighbour", storage=storage)
    await say(neighbour, "q0")
    await chat.delete()
    assert await stored(storage) == [b"text of q0"]
    await neighbour.delete()
    for table in (tables.messages, tables.branches, tables.assets, tables.owners):
        assert await rows_in(storage, table) == []


@pytest.mark.parametrize("opening", [(), ("q1",)])
async def test_a_deleted_id_is_dead_for_good(chat, opening):
    await say(chat, *opening)
    for _ in range(2):
        await chat.delete()
    for attempt in (
        chat.read,
        chat.revision,
        chat.inspect,
        chat.model_view,
        lambda: chat.append(said("q1")),
        lambda: chat.edit("q1", content="x"),
        lambda: chat.select("q1"),
        lambda: chat.redact(["q1"]),
        lambda: chat.owners.register("job"),
    ):
        with refused("deleted"):
            await attempt()


async def test_writers_that_race_a_deletion_leave_nothing(database_url, storage):
    async with bridge.open_storage(database_url) as rival:
        for n in range(10):
            one, other = (bridge.thread(f"t{n}", storage=each) for each in (storage, rival))
            writers = [one.append([with_file(f"q{k}")]) for k in range(3)]
            outcomes = await asyncio.gather(*writers, other.delete(), return_exceptions=True)
            assert {each.code for each in outcomes if isinstance(each, Exception)} <= {"deleted"}
    assert await stored(storage) == []


def bytes_under(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())


@pytest.mark.parametrize("place", ["database", "folder"])
async def test_erased_text_and_files_leave_no_byte_on_sqlite(sqlite_url, tmp_path, place):
    sizes = random.Random(1)

    def secret(kind, n):
        return f"<{kind}-{n:03}>" * sizes.choice([1, 3, 40, 1500])

    async def summarise(messages):
        return "summary of " + messages[0].text[:20]

    assets = tmp_path / "files" if place == "folder" else place
    async with bridge.open_storage(sqlite_url, assets=assets) as storage:
        chats = [bridge.thread(f"<thread-{n:03}>", storage=storage) for n in range(60)]
        files = [secret("file", n).encode() for n in range(60)]
        for n, chat in enumerate(chats):
            message = with_file("q1", files[n], name=secret("name", n))
            message["content"].append({"type": "text", "text": secret("part", n)})
            plain = {"id": "q0", "role": "user", "content": secret("text", n)}
            await chat.append([plain | {"metadata": [secret("meta", n)]}, message, *said("a1")])
            await say(chat, "q2 a2")
            await chat.model_view(Summary(50, tail=Recent(2), summarise=summarise))
            await chat.owners.register(f"<owner-{n:03}>")
        for n in range(0, 60, 3):
            await chats[n].redact(["q0", "q1"])
            await chats[n + 1].owners.release(f"<owner-{n + 1:03}>")
            await chats[n + 1].delete()
        left = bytes_under(tmp_path)
    for n in range(60):
        traces = [f"<{kind}-{n:03}>" for kind in ("text", "meta", "part", "name", "file")]
        traces.append(hashlib.sha256(files[n]).hexdigest())
        assert [trace.encode() in left for trace in traces] == [n % 3 == 2] * 6
        assert (f"<owner-{n:03}>".encode() in left) == (n % 3 != 1)
    assert b"<thread-" not in left


async def test_a_redaction_is_not_done_while_a_reader_pins_the_text(
    sqlite_url, tmp_path, monkeypatch
):
    monkeypatch.setattr("bridge.store.sqlite._SCRUB_TRIES", 1)
    async with bridge.open_storage(sqlite_url) as storage:
        chat = bridge.thread("chat", storage=storage)
        await say(chat, "q1")
        with closing(sqlite3.connect(storage.store.engine.path, isolation_level=None)) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM contents").fetchall()
            with refused("commit_failed"):
                await chat.redact(["q1"])
        assert await kinds(chat) == "redacted"
        await chat.redact(["q1"])
        assert b"text of q1" not in bytes_under(tmp_path)
