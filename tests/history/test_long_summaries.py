"""A turn with a summary reads only the end of a history, and sends what reading it all would."""

import asyncio
import random
from contextlib import suppress
from dataclasses import replace
from hashlib import blake2b

import pytest
from sqlalchemy import update

import bridge
import bridge.testing
from bridge import Recent, Summary, SummaryError
from bridge.history import Storage, erasing, hosted, summaries, views
from bridge.history.codec import NewMessage
from bridge.history.handle import Handle
from bridge.history.publishing import Group
from bridge.history.views import ViewRequest, read_views
from bridge.store import Tx
from bridge.store.sql import prepare
from bridge.store.tables.history import summaries as summaries_table
from tests.history.talk import ROLES, remove, said, seen_by_model

BUDGET = 500


async def summarise(messages):
    return "so far"


@pytest.fixture
def reading(monkeypatch):
    """What the store gives back to history's statements: their number, rows and bytes."""
    counts = {}

    def counting(read):
        def counted(tx, statement, /, **values):
            rows = read(tx, statement, **values)
            if "histor" in prepare(statement, tx.dialect, ()).sql:
                counts["statements"] = counts.get("statements", 0) + 1
                counts["rows"] = counts.get("rows", 0) + len(rows)
                # A packed row holds many messages.
                counts["texts"] = counts.get("texts", 0) + repr(rows).count("words")
            return rows

        return counted

    for name in ("all", "scalars"):
        monkeypatch.setattr(Tx, name, counting(getattr(Tx, name)))

    async def measure(turn):
        counts.clear()
        await turn
        return dict(counts)

    return measure


async def lengthen(storage, thread_id, length):
    messages = [NewMessage(f"m{n}", ("user", "assistant")[n % 2], "words") for n in range(length)]

    def append(tx):
        hosted.append_groups(tx, [Group(Handle(thread_id).existing(tx).id, messages)])

    await storage.store.transact(append)


@pytest.mark.parametrize("on_miss", ["summarise", "tail"])
async def test_a_library_turn_reads_the_same_at_any_length(storage, reading, on_miss):
    projection, costs = Summary(BUDGET, summarise=summarise, on_miss=on_miss), []
    for length in (400, 4000):
        chat = bridge.thread(f"chat{length}", storage=storage)
        await chat.append(said("s0"))
        await lengthen(storage, chat.id, length)
        await chat.run(lambda _: "words", "words", history=projection)

        async def turns(chat=chat):
            # Enough for the summary to be refreshed.
            for _ in range(40):
                await chat.run(lambda _: "words", "words", history=projection)

        costs.append(await reading(turns()))
    assert costs[0] == costs[1]
    assert costs[0]["texts"] > 40


@pytest.mark.parametrize("linked", [False, True])
@pytest.mark.slow
async def test_a_gateway_turn_reads_the_same_at_any_length(database_url, reading, linked):
    agent = {"target": lambda turn: turn.history[0].text if turn.history else "Hello"}
    agent |= {"history": {"summary": BUDGET}, "summarise": f"{__name__}:summarise"}
    costs = []
    # The lease is so long that no sweep falls within the test.
    async with bridge.testing.gateway(agent, database_url=database_url, lease_seconds=1e7) as chat:
        for length in (400, 4000):
            await chat.say("words", user=(user := f"user{length}"))
            await lengthen(chat.gateway.storage, chat.thread_id(user), length)
            if linked:
                addresses = [{"route": chat.route, "address": user}]
                await chat.call("POST", "/api/people", json={"addresses": addresses})
            await chat.say("words", user=user)

            async def turns(user=user):
                for _ in range(40):
                    assert (await chat.say("words", user=user)).answer == "so far"

            costs.append(await reading(turns()))
    # A caller that waits may look once more, on a busy machine.
    assert costs[1] == pytest.approx(costs[0], rel=0.1)
    assert costs[0]["texts"] == costs[1]["texts"]
    assert costs[0]["texts"] > 40


class Ledger:
    """A summariser whose summaries can be unfolded into the ids that they stand for."""

    def __init__(self):
        self.covered = {}

    async def __call__(self, messages):
        ids = self.unfold(messages)
        self.covered[text := blake2b(" ".join(ids).encode(), digest_size=4).hexdigest()] = ids
        return text

    def unfold(self, messages):
        return [
            i for m in messages for i in (self.covered[m.text] if m.id == "summary" else [m.id])
        ]


def change(tx, rng, history, written, number):
    """One of all that can befall a history."""
    kind = rng.choice(["append"] * 12 + ["beside", "select", "remove", "redact"])
    roles = rng.choice(["qa", "qa", "qaqa", "q", "qaa", "sqa", "s"])
    ids = [f"{role}{number}.{n}" for n, role in enumerate(roles)]
    group = [NewMessage(each, ROLES[each[0]], "word " * rng.randrange(1, 9)) for each in ids]
    if kind in ("append", "beside") or not written:
        beside = rng.choice(written[-9:])[0] if kind == "beside" and written else None
        hosted.append_groups(tx, [Group(history, group, beside)])
        written.append(ids)
    elif kind == "select":
        with suppress(bridge.ThreadError):
            hosted.select_beside(tx, history, rng.choice(written[-12:])[0])
    elif kind == "remove":
        erasing.remove_group(tx, history, rng.choice(rng.choice(written)))
    else:
        erasing.redact_messages(tx, history, [rng.choice(rng.choice(written))])


@pytest.mark.parametrize(
    "settings",
    [Summary(100), Summary(60, tail=Recent(2)), Summary(40, tail=Recent(11)), Summary(5)],
)
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.slow
async def test_whatever_changes_a_summary_and_its_tail_are_the_whole_history(
    store, monkeypatch, settings, threads
):
    monkeypatch.setattr(views, "_FIRST_WINDOW", 2)
    monkeypatch.setattr(summaries, "_KEPT_A_HISTORY", 1000)
    rng, storage, ledger = random.Random(settings.tokens + threads), Storage(store), Ledger()
    histories = await store.transact(lambda tx: list(tx.new_ids(threads)))
    await store.transact(
        hosted.open_histories, [(each, store.digest(str(each))) for each in histories]
    )
    written = {each: [] for each in histories}

    async def resolved(read_with, projection):
        requests = [ViewRequest(each, read_with) for each in histories]
        *earlier, own = await store.query(read_views, requests)
        return await hosted.resolve_view(
            storage, own, projection, summarise=ledger, earlier=earlier
        )

    for number in range(100):
        history = rng.choice(histories)
        await store.transact(change, rng, history, written[history], number)
        sent = await resolved(settings, settings)
        assert ledger.unfold(sent) == [each.id for each in await resolved(None, None)]
        assert sent == await resolved(None, replace(settings, strategy="from all of it"))
    assert len(ledger.covered) > 5


async def test_a_persons_summary_does_not_serve_an_earlier_thread_read_alone(store):
    storage, ledger, settings = Storage(store), Ledger(), Summary(12, tail=Recent(2))
    ids = await store.transact(lambda tx: list(tx.new_ids(3)))
    await store.transact(hosted.open_histories, [(each, store.digest(str(each))) for each in ids])
    for history in ids:
        names = [f"{role}{history}.{n}" for n in range(2) for role in "qa"]
        group = [NewMessage(name, ROLES[name[0]], "words") for name in names]
        await store.transact(hosted.append_groups, [Group(history, group)])
    first, second, own = await store.query(read_views, [ViewRequest(each) for each in ids])

    for *earlier, last in ([first, second, own], [second, own], [second], [own]):
        sent = await hosted.resolve_view(storage, last, settings, summarise=ledger, earlier=earlier)
        assert ledger.unfold(sent) == [m.id for view in (*earlier, last) for m in view.messages]


async def test_a_turn_after_a_redaction_shares_no_summary_that_was_begun_before_it(chat):
    await chat.append(said("q0 a0 q1 a1 q2 a2"))
    begun, go_on, ledger = asyncio.Event(), asyncio.Event(), Ledger()

    async def stall_once(messages):
        if not begun.is_set():
            begun.set()
            await go_on.wait()
        return await ledger(messages)

    settings = Summary(30, tail=Recent(2), summarise=stall_once)
    before = asyncio.create_task(chat.model_view(settings))
    await begun.wait()
    await chat.redact(["q0"])
    after = await asyncio.wait_for(chat.model_view(settings), 30)
    go_on.set()
    await before
    for view in (after, await chat.model_view(settings)):
        assert ledger.unfold(view.messages) == ["a0", "q1", "a1", "q2", "a2"]


@pytest.mark.parametrize("removed", [False, True])
async def test_a_summary_of_format_0001_is_checked_once_by_its_ids(storage, chat, reading, removed):
    await chat.append(said("q0 a0"))
    await lengthen(storage, chat.id, 1000)
    if removed:
        await remove(storage, "q0")
    await chat.model_view(Summary(100, tail=Recent(2), summarise=summarise))
    # That format kept a summary when a message that it covered was removed.
    ids = "\n".join(["q0", "a0", *(f"m{n}" for n in range(998))])
    old = update(summaries_table).values(
        ids_digest=blake2b(ids.encode(), digest_size=16).hexdigest()
    )
    await storage.store.transact(lambda tx: tx.run(old))
    stored_only = Summary(100, tail=Recent(2), on_miss="fail")

    if removed:
        with pytest.raises(SummaryError):
            await chat.model_view(stored_only)
    else:
        assert await seen_by_model(chat, stored_only) == "summary m998 m999"
        assert (await reading(chat.model_view(stored_only)))["texts"] < 100
