import pytest
from sqlalchemy import text

import bridge
from bridge.history import Storage, erasing, hosted
from bridge.history.codec import NewMessage
from bridge.history.publishing import Group
from bridge.history.views import ViewRequest, read_views
from bridge.store import contents
from bridge.values.history import (
    MediaPart,
    Message,
    Recent,
    Summary,
    TextPart,
    ThreadError,
    ToolCallPart,
    ToolResultPart,
)

ALICE = "bridge:demo:alice"


@pytest.fixture
def storage(store):
    return Storage(store)


async def open_history(store, thread_id=ALICE):
    def body(tx):
        [history] = tx.new_ids(1)
        hosted.open_histories(tx, [(history, tx.digest("thread", thread_id))])
        return history

    return await store.transact(body)


def exchange(n):
    return [
        NewMessage(f"q{n}", "user", f"question {n}"),
        NewMessage(f"a{n}", "assistant", f"é {n}"),
    ]


async def talk(store, history, numbers):
    await store.transact(hosted.append_groups, [Group(history, exchange(n)) for n in numbers])


async def view(store, history, projection=None, before=None):
    return await store.read(read_views, ViewRequest(history, projection, before))


async def ids(store, history, projection=None, before=None):
    return " ".join(each.id for each in (await view(store, history, projection, before)).messages)


async def test_groups_of_one_batch_are_appended_in_order(store):
    history = await open_history(store)
    empty = await view(store, history)
    await talk(store, history, range(3))
    assert empty.messages == []
    assert await ids(store, history) == "q0 a0 q1 a1 q2 a2"
    assert await ids(store, history, Recent(3)) == "q2 a2"
    assert await ids(store, history, Recent(4), before="q2") == "q0 a0 q1 a1"
    now = await view(store, history)
    assert await store.query(hosted.revisions, [history]) == {history: now.revision}
    assert now.revision > empty.revision


@pytest.mark.parametrize("texts", [[""], ["", ""], ["", "a\0b", "\n\xff\xfe🙂", ""], ["\0"]])
async def test_any_text_comes_back_exactly(store, texts):
    history = await open_history(store)
    group = [NewMessage(f"é{n}", "user", text) for n, text in enumerate(texts)]
    await store.transact(hosted.append_groups, [Group(history, group)])
    assert (await view(store, history)).messages == [Message(*each[:3]) for each in group]


async def test_text_that_a_record_shares_is_stored_once_and_redacted_for_both(store, storage):
    history = await open_history(store)
    [ref] = await store.transact(contents.put, [(history, b"shared")])
    message = NewMessage("q", "user", "not stored", {"from": "Ann"}, ref)
    await store.transact(hosted.append_groups, [Group(history, [message])])
    assert (await view(store, history)).messages == [
        Message("q", "user", "shared", {"from": "Ann"})
    ]
    await store.transact(erasing.redact_messages, history, ["q"])
    assert await store.query(erasing.owed_erasures, 10) == [history]
    await erasing.finish_erasure(storage, history)
    assert await store.query(erasing.owed_erasures, 10) == []
    assert await store.query(contents.get, [ref]) == {}


async def test_a_group_beside_another_becomes_the_selected_one(store):
    history = await open_history(store)
    await talk(store, history, range(3))
    groups = [Group(history, exchange(7), beside="q1"), Group(history, exchange(8))]
    await store.transact(hosted.append_groups, groups)
    assert await ids(store, history, Recent(20)) == "q0 a0 q7 a7 q8 a8"
    assert await store.query(hosted.find_message, history, "a8") == (
        Message("a8", "assistant", "é 8"),
        False,
        True,
        True,
        ("q8", "a8"),
    )
    old = await store.query(hosted.find_message, history, "q2")
    assert (old.opens_group, old.in_head_group, old.on_selected_path) == (True, False, False)
    assert await store.query(hosted.find_message, history, "nothing") is None


@pytest.mark.parametrize("place", ["database", "folder"])
async def test_staged_parts_come_back_and_are_erased_with_the_history(store, tmp_path, place):
    storage = Storage(store, tmp_path / "files" if place == "folder" else place)
    history = await open_history(store)
    group = [
        NewMessage("q", "user", (TextPart("Look"), MediaPart(name="a.png", data=b"\xff\0"))),
        NewMessage("c", "assistant", (ToolCallPart("1", "look", {"at": 1}),)),
        NewMessage("r", "tool", (ToolResultPart("1", ["cat"]),)),
    ]
    staged = await hosted.stage(storage, history, group)
    await store.transact(hosted.append_groups, [Group(history, staged)])
    await hosted.unstage(storage, history, staged)
    resolved = await hosted.resolve_view(storage, await view(store, history), None)
    assert resolved == [Message(*each[:3]) for each in group]
    found = await store.query(hosted.find_message, history, "q")
    assert await hosted.load_files(storage, history, found.message) == resolved[0]

    await hosted.stage(storage, history, [group[0]._replace(id="never committed")])
    await store.transact(erasing.close_history, history)
    for _ in range(2):
        await erasing.erase_history(storage, history)
    assert list(tmp_path.glob("files/??/*")) == []
    assert await store.transact(contents.erase_owned, [history]) == 0


async def test_a_closed_history_is_out_of_reach_and_frees_its_thread(store):
    history = await open_history(store)
    await talk(store, history, [0])
    await store.transact(erasing.close_history, history)
    assert await ids(store, history) == ""
    assert await store.query(hosted.revisions, [history]) == {}
    with pytest.raises(ThreadError, match="deleted"):
        await talk(store, history, [1])
    assert await ids(store, await open_history(store)) == ""


@pytest.mark.parametrize(
    ("cap", "expected"),
    [(3, "q3 a3"), (5, "q2 a2 q3 a3"), (6, "q1 a1 q2 a2 q3 a3"), (9, "q0 a0 q1 a1 q2 a2 q3 a3")],
)
async def test_earlier_threads_share_the_one_projection(store, storage, cap, expected):
    old, own = await open_history(store), await open_history(store, "bridge:@person:1")
    await talk(store, old, [0, 1])
    await talk(store, own, [2, 3])
    earlier, current = [await view(store, each, Recent(cap)) for each in (old, own)]
    messages = await hosted.resolve_view(storage, current, Recent(cap), earlier=[earlier])
    assert " ".join(each.id for each in messages) == expected


async def test_erasing_from_an_earlier_thread_erases_the_summary_of_it(store, storage):
    old, own = await open_history(store), await open_history(store, "bridge:@person:1")
    await talk(store, old, range(4))
    await talk(store, own, range(4, 6))
    projection, seen = Summary(62, tail=Recent(2)), []

    async def summarise(messages):
        seen.append([each.id for each in messages])
        return "so far"

    async def resolve():
        earlier, current = [await view(store, each, projection) for each in (old, own)]
        return await hosted.resolve_view(
            storage, current, projection, summarise=summarise, earlier=[earlier]
        )

    for _ in range(2):
        assert [each.content for each in await resolve()] == ["so far", "question 5", "é 5"]
    assert len(seen) == 1
    await store.transact(erasing.redact_messages, old, ["a0"])
    assert b"so far" not in (await store.query(contents.get, range(100))).values()
    await resolve()
    await store.transact(erasing.invalidate, own)
    assert b"so far" not in (await store.query(contents.get, range(100))).values()
    assert len(seen) == 2


async def test_the_library_reads_and_changes_a_hosted_history_but_cannot_erase_it(store, storage):
    history, chat = await open_history(store), bridge.thread(ALICE, storage=storage)
    await talk(store, history, [0])
    await chat.append([{"id": "note", "role": "assistant", "content": "From an operator"}])
    with pytest.raises(bridge.ThreadInUseError, match="redact door"):
        await chat.redact(["q0"])
    assert await ids(store, history) == "q0 a0 note"
    assert await chat.owners.list() == (bridge.Owner(id="gateway", state="open", head="note"),)
    await chat.owners.release("gateway")
    with pytest.raises(bridge.ThreadInUseError):
        await chat.delete()


async def test_the_library_never_creates_or_tombstones_a_thread_of_the_gateway(store, storage):
    chat, message = bridge.thread(ALICE, storage=storage), {"role": "user", "content": "x"}
    revisions = {await chat.revision()}
    for _ in range(2):
        assert (await chat.read()).entries == ()
        for attempt in (chat.delete, lambda: chat.append(message), lambda: chat.run(None, "x")):
            with pytest.raises(ThreadError, match="belong to the gateway"):
                await attempt()
        history = await open_history(store)
        revisions.add(await chat.revision())
        await store.transact(erasing.close_history, history)
    assert len(revisions) == 3


async def test_staging_refuses_what_could_not_be_committed(store, storage):
    history = await open_history(store)
    for bad in (
        NewMessage("a", "assistant", "\ud800"),
        NewMessage("a", "assistant", "x", {"when": object()}),
        NewMessage("a", "assistant", [ToolCallPart("1", "look")]),
        NewMessage("a", "tool", "x"),
    ):
        with pytest.raises(ThreadError) as caught:
            await hosted.stage(storage, history, [bad])
        assert caught.value.code == "invalid_message"


async def test_a_batch_of_turns_takes_as_many_statements_as_one_turn(store, monkeypatch):
    def turns(tx, histories, n):
        statements = []
        for name in ("_fetch", "_execute", "_execute_many"):
            run = getattr(tx, name)
            monkeypatch.setattr(tx, name, lambda *a, run=run: statements.append(a) or run(*a))
        read_views(tx, [ViewRequest(history, Recent(4)) for history in histories])
        hosted.revisions(tx, histories)
        hosted.append_groups(tx, [Group(history, exchange(n)) for history in histories])
        return len(statements)

    histories = [await open_history(store, f"bridge:demo:{n}") for n in range(20)]
    counts = {await store.transact(turns, histories[: 20 if n % 2 else 1], n) for n in range(8)}
    assert len(counts) == 1


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
async def test_an_append_scans_no_messages_before_postgresql_has_statistics(store):
    scanned = text(
        "SELECT sum(pg_stat_get_xact_tuples_returned(indexrelid)) FROM pg_index "
        "WHERE indrelid = 'history_messages'::regclass"
    ).columns()

    def append(tx):
        [before] = tx.scalars(scanned)
        hosted.append_groups(tx, [Group(history, exchange("last"))])
        return tx.scalars(scanned)[0] - before

    history = await open_history(store)
    await talk(store, history, range(500))
    assert await store.transact(append) < 10
