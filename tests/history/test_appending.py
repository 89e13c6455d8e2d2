import asyncio
import subprocess
import sys
from dataclasses import replace

import pytest

import bridge
from bridge import MediaPart, ReasoningPart, TextPart, ToolCallPart, ToolResultPart
from bridge.values.errors import StoreUnavailableError
from tests.history.talk import call, path, refused, result, said, say, stored

BAD_IDS = ["", "x" * 513, " a", "a ", "a\u00a0", "a\nb", "a\0", "a\x7f", "\ud800", 7, ["a"]]


def user(content, **rest):
    return {"role": "user", "content": content, **rest}


def nested(levels):
    return [nested(levels - 1)] if levels else 1


@pytest.mark.slow
async def test_malformed_ids_are_refused_wherever_they_are_given(storage, chat):
    await say(chat, "q1")
    for bad in BAD_IDS:
        with refused("invalid_message"):
            bridge.thread(bad, storage=storage)
        for attempt in (
            lambda bad: chat.append([user("x", id=bad)]),
            lambda bad: chat.append([user("x")], after=bad),
            lambda bad: chat.edit("q1", content="x", id=bad),
            lambda bad: chat.read(at=bad),
            lambda bad: chat.redact([bad]),
            chat.select,
            chat.owners.register,
        ):
            with refused("invalid_message"):
                await attempt(bad)


async def test_ids_may_be_long_and_odd_or_left_out_and_belong_to_their_thread(storage):
    names = ["🙂" * 512, "a b", "x'; --", "%", "A", "a", "1", "01"]
    for thread_id in names[:3]:
        chat = bridge.thread(thread_id, storage=storage)
        receipt = await chat.append([*(user(thread_id, id=n) for n in names), user("x"), user("x")])
        entries = (await chat.read()).entries
        assert receipt.message_ids == tuple(entry.id for entry in entries)
        assert receipt.message_ids[:-2] == tuple(names)
        assert entries[0].content == thread_id


async def test_malformed_messages_are_refused_without_quoting_them(chat):
    loop = []
    loop.append(loop)
    batches = [[], None, "secret", ["secret"], [{"role": "user"}], [{"content": "secret"}]]
    batches += [
        [message]
        for message in (
            {"role": "robot", "content": "secret"},
            {"role": ["user"], "content": "secret"},
            user("secret", tool_calls=[]),
            user(None),
            user(b"secret"),
            user("secret\ud800"),
            user(["secret"]),
            user([{"type": "secret"}]),
            user([{"type": ["text"]}]),
            user([{"type": "text"}]),
            user([{"type": "text", "text": 1}]),
            user([{"type": "text", "text": "secret", "extra": 1}]),
            user([ReasoningPart("secret")]),
            user([ToolCallPart("1", "secret")]),
            user([ToolResultPart("1", "secret")]),
            user([MediaPart()]),
            user([MediaPart(url="secret", ref="secret")]),
            user([MediaPart(data="secret")]),
            user([MediaPart(data=bytes(50 * 2**20 + 1))]),
            *(
                user("x", metadata=bad)
                for bad in ({1: "secret"}, {"secret"}, float("nan"), nested(65), loop, "\ud800")
            ),
        )
    ]
    for batch in batches:
        with refused("invalid_message") as caught:
            await chat.append(batch)
        assert "secret" not in str(caught.value)
    assert await chat.revision() == "0"


async def test_every_kind_of_content_comes_back_as_it_was_given(chat):
    metadata = {"z": 1, "a": [None, 1.5, 2**70, "\0é"], "deep": nested(63)}
    given = [
        bridge.Message("s", "system", ""),
        bridge.Message(
            "q", "user", (TextPart("a\0b"), MediaPart(url="https://x.test/a")), metadata
        ),
        bridge.Message("c", "assistant", (ReasoningPart("hm", "sig"), ToolCallPart("1", "f", {}))),
        bridge.Message("r", "tool", (ToolResultPart("1", None, True), MediaPart(data=b"")), {}),
        bridge.Message("a", "assistant", "\r\n🙂 ", False),
    ]
    await chat.append(given)
    entries = (await chat.read()).entries
    assert [(e.id, e.role, e.content, e.metadata) for e in entries] == given
    assert list(entries[1].metadata) == ["z", "a", "deep"]
    assert list((await chat.model_view()).messages) == given


async def test_a_group_is_a_chain_with_one_timestamp(chat):
    first = await chat.append(said("q1 q2 a1 a2"))
    second = await chat.append(said("q3"))
    entries = (await chat.read()).entries
    assert [entry.parent_id for entry in entries] == [None, "q1", "q2", "a1", "a2"]
    assert {entry.timestamp for entry in entries[:4]} == {first.committed_at}
    assert first.committed_at.tzinfo
    assert second == bridge.Receipt(
        status="selected",
        message_ids=("q3",),
        parent_id="a2",
        selected_head="q3",
        committed_at=entries[4].timestamp,
        replayed=False,
    )
    assert first.parent_id is None


async def test_tool_calls_are_answered_inside_their_group(chat):
    for group in (
        [call("c", "1")],
        [result("r", "1")],
        [call("c", "1", "1"), result("r", "1")],
        [call("c", "1", "2"), result("r", "1")],
        [call("c", "1"), result("r", "1"), result("r2", "1")],
        [call("c", "1"), *said("a"), result("r", "1")],
        [call("c", "1"), call("c2", "2"), result("r", "1"), result("r2", "2")],
        [{"role": "tool", "content": "names no call"}],
    ):
        with refused("invalid_message"):
            await chat.append([*said("q"), *group])
    answered = [call("c", "1", "2"), result("r2", "2"), result("r1", "1")]
    await chat.append([*said("q"), *answered, call("again", "1"), result("r3", "1")])
    assert await path(chat) == "q c r2 r1 again r3"


async def test_after_names_the_end_of_a_group_on_any_branch(chat, storage):
    with refused("not_found"):
        await chat.append(said("q9"), after="q1")
    await say(chat, "q1 a1", "q2")
    with refused("not_found"):
        await chat.append(said("q9"), after="nothing")
    with refused("invalid_group"):
        await chat.append(said("q9"), after="q1")
    aside = await chat.append(said("q3"), after="a1")
    assert (aside.status, aside.parent_id, aside.selected_head) == ("alternative", "a1", "q2")
    await chat.redact(["q3"])
    assert (await chat.append(said("a3"), after="q3")).status == "alternative"
    assert (await chat.append(said("a2"), after="q2")).status == "selected"
    assert (await chat.append(said("q0"), after=bridge.ROOT)).parent_id is None
    assert await path(chat) == "q1 a1 q2 a2"
    assert await path(chat, at="a3") == "q1 a1 q3 a3"


@pytest.mark.parametrize("opening", [(), ("q0",)])
async def test_of_appends_that_saw_one_head_exactly_one_is_selected(chat, opening):
    await say(chat, *opening)
    receipts = await asyncio.gather(*(chat.append(said(f"q{n} a{n}")) for n in range(1, 9)))
    [winner] = [receipt for receipt in receipts if receipt.status == "selected"]
    assert {receipt.parent_id for receipt in receipts} == {"q0" if opening else None}
    assert {receipt.selected_head for receipt in receipts} == {winner.message_ids[-1]}
    assert (await chat.read()).entries[-2].variant.count == 8


RACER = """
import asyncio, sys, bridge

async def main(url, name):
    async with bridge.open_storage(url) as storage:
        print("ready", flush=True)
        for line in sys.stdin:
            chat = bridge.thread(line.strip(), storage=storage)
            own = await chat.append([{"id": name, "role": "user", "content": name}], after="q0")
            same = await chat.append([{"id": "same", "role": "user", "content": "x"}], after="q0")
            print(own.status, same.replayed, flush=True)

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.mark.slow
async def test_of_processes_appending_at_one_head_exactly_one_is_selected(database_url, storage):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    racers = [
        await asyncio.create_subprocess_exec(
            sys.executable, "-c", RACER, database_url, f"p{n}", **pipes
        )
        for n in range(4)
    ]
    try:
        for racer in racers:
            assert await racer.stdout.readline() == b"ready\n"
        for race in range(15):
            chat = bridge.thread(f"race-{race}", storage=storage)
            await say(chat, "q0")
            for racer in racers:
                racer.stdin.write(f"{chat.id}\n".encode())
            told = [(await racer.stdout.readline()).decode().split() for racer in racers]
            statuses, replayed = zip(*told, strict=True)
            assert sorted(statuses) == ["alternative"] * 3 + ["selected"]
            assert sorted(replayed) == ["False"] + ["True"] * 3
            head = (await chat.read()).entries[-1]
            assert (head.id, head.variant.count) == (f"p{statuses.index('selected')}", 5)
    finally:
        for racer in racers:
            await racer.communicate(b"")
            racer.stdin.close()


async def test_a_replay_gives_the_first_receipt_and_changes_nothing(chat):
    await say(chat, "q0")
    group = [user("x", id="m", metadata={"a": 1, "b": {"c": 2, "d": 3}}), *said("a1")]
    first = await chat.append(group)
    aside = await chat.append(said("q2"), after="q0")
    await chat.select("q2")
    await say(chat, "a2")
    before = await chat.read()
    group[0]["metadata"] = {"b": {"d": 3, "c": 2}, "a": 1}
    assert await chat.append(group) == replace(first, replayed=True)
    assert await chat.append(group, after="q0") == replace(first, replayed=True)
    assert await chat.append(said("q2")) == replace(aside, replayed=True)
    assert (await chat.append(said("q0"), after=bridge.ROOT)).replayed
    assert await chat.read() == before


async def test_any_other_reuse_of_an_id_is_a_conflict(chat):
    await say(chat, "q0", "q1 a1", "q2")
    await chat.append([user("x", id="m", metadata={"n": 1})])
    await chat.edit("q2", content="text of q3", id="q3")
    q1, a1 = said("q1 a1")
    for batch in (
        [q1 | {"content": "other"}, a1],
        [q1 | {"content": [TextPart("text of q1")]}, a1],
        [q1 | {"role": "system"}, a1],
        [q1 | {"metadata": {}}, a1],
        [user("x", id="m", metadata={"n": True})],
        *map(said, ["q1", "a1", "a1 q1", "q1 a1 q2", "q1 a1 q9", "q9 a1", "q1 a9", "q3", "q8 q8"]),
    ):
        with refused("identity_conflict"):
            await chat.append(batch)
    for after in ("q2", "nothing", bridge.ROOT):
        with refused("identity_conflict"):
            await chat.append([q1, a1], after=after)
    assert not (await chat.append(said("q8 q9 a9"))).replayed


async def test_simultaneous_identical_appends_publish_once(chat):
    receipts = await asyncio.gather(*(chat.append(said("q1 a1")) for _ in range(6)))
    assert sorted(receipt.replayed for receipt in receipts) == [False] + [True] * 5
    assert await path(chat) == "q1 a1"


async def test_a_refusal_does_not_fail_the_writes_beside_it(storage, chat):
    rival = [user("other", id="q1")]
    other = bridge.thread("other", storage=storage)
    outcomes = await asyncio.gather(
        chat.append(said("q1")), chat.append(rival), other.append(rival), return_exceptions=True
    )
    assert [getattr(each, "code", None) for each in outcomes] == [None, "identity_conflict", None]


@pytest.mark.parametrize("committed", [False, True])
async def test_after_a_failed_commit_the_same_call_publishes_or_replays(
    storage, chat, monkeypatch, committed
):
    write = storage.store.engine.write

    async def fail(body):
        def interrupted(tx):
            body(tx)
            raise StoreUnavailableError("the connection was lost")

        await write(body if committed else interrupted)
        raise StoreUnavailableError("the connection was lost")

    with monkeypatch.context() as patch, refused("commit_failed") as caught:
        patch.setattr(storage.store.engine, "write", fail)
        await chat.append(said("q1 a1"))
    assert isinstance(caught.value, bridge.ThreadCommitError)
    assert len(await stored(storage)) == (2 if committed else 0)
    assert (await chat.append(said("q1 a1"))).replayed == committed
    assert await path(chat) == "q1 a1"


async def test_an_append_reports_its_first_fault(chat):
    await say(chat, "q1", "q2")
    await chat.redact(["q2"])
    faults = [
        ("redacted", "redacted", said("q2")),
        ("invalid_message", "1 to 512", [user("x", id=" ")]),
        ("identity_conflict", "twice", said("q8 q8")),
        ("invalid_message", "role", [{"role": "robot", "content": "x"}]),
        ("identity_conflict", "already published", said("q1")),
        ("not_found", "no message", []),
    ]
    for first, (code, words, _) in enumerate(faults):
        batch = [message for *_, messages in reversed(faults[first:]) for message in messages]
        with refused(code) as caught:
            await chat.append([call("c", "open"), *batch], after="nothing")
        assert words in str(caught.value)
    await chat.delete()
    with refused("invalid_message"):
        await chat.append([])
    with refused("deleted"):
        await chat.append([*said("q2"), user(None, id=" ")])


async def test_a_thread_without_an_open_storage_is_unsupported(sqlite_url):
    async with bridge.open_storage(sqlite_url) as closed:
        pass
    for storage in (None, {}, closed):
        with refused("unsupported_capability"):
            await bridge.thread("chat", storage=storage).append(said("q1"))


async def test_a_database_that_cannot_be_opened_is_a_storage_failure(tmp_path):
    (tmp_path / "notes.db").write_text("This is not a database, though it is named like one.")
    with refused("commit_failed"):
        async with bridge.open_storage(f"sqlite:///{tmp_path}/notes.db"):
            pass
