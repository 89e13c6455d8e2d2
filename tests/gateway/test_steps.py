import asyncio
import threading
from datetime import date

import pytest

import bridge
from bridge.agents.steps import UNFINISHED
from bridge.threads.records import live_records
from bridge.threads.work import Work
from bridge.turn.stepping import store_steps
from bridge.values.errors import StoreUnavailableError
from bridge.values.history import ToolCallPart, ToolResultPart
from tests.gateway.driving import asked, ended, hook, operate, post, retried, settled
from tests.support.scripting import eventually

FILE = bridge.File(data=b"receipt", name="r.txt", media_type="text/plain")


class Bank:
    """Notes the idempotency key of each payment. While `stuck`, a payment does not return."""

    def __init__(self):
        self.keys, self.stuck = [], False

    async def pay(self, turn):
        self.keys.append(turn.idempotency_key)
        if self.stuck:
            await asyncio.Event().wait()
        return {"paid": len(self.keys)}


@pytest.fixture
def bank():
    return Bank()


async def outline(chat, user="user"):
    """The history: texts, the names of calls, and their results."""
    shown = []
    for entry in await chat.history(user):
        match entry.content:
            case [ToolCallPart(name=name)]:
                shown.append(f"call {name}")
            case [ToolResultPart(output=output)]:
                shown.append(output)
            case other:
                shown.append(other)
    return shown


@pytest.mark.parametrize("plain", [False, True], ids=["async", "plain"])
async def test_a_step_is_made_once_through_a_retry_an_answer_and_a_rerun(gateway, plain):
    made, troubles = [], [bridge.Retry(), None, RuntimeError()]

    def pay(amount):
        made.append(threading.get_ident())
        return {"paid": amount}

    def go_on(turn, paid):
        if troubles and (trouble := troubles.pop(0)):
            raise trouble
        return f"{turn.ask_sync('Tell them?', to='operator')} {paid['paid']}"

    async def async_agent(turn):
        return go_on(turn, await turn.once("pay", pay, 40))

    def plain_agent(turn):
        paid = turn.once_sync("pay", pay, 40)
        assert len(troubles) < 3 or made == [threading.get_ident()]
        return go_on(turn, paid)

    async with gateway(plain_agent if plain else async_agent) as chat:
        assert (await asked(chat, "refund"))["status"] == "paused"
        failed = await ended(chat, await operate(chat, "answer", answer="yes"))
        assert await outline(chat) == ["refund", "call pay", {"paid": 40}]
        assert (await retried(chat, failed))["answer"] == "yes 40"
        assert await outline(chat) == ["refund", "call pay", {"paid": 40}, "yes 40"]
    assert len(made) == 1


async def test_after_a_restart_only_the_running_step_is_made_again_under_its_key(gateway, bank):
    async def agent(turn):
        await turn.once("first", bank.pay, turn)
        bank.stuck = len(bank.keys) == 1
        return str(await turn.once("second", bank.pay, turn))

    async with gateway(agent) as chat:
        sent = await post(chat, "go")
        await eventually(lambda: len(bank.keys) == 2)
    async with gateway(agent) as chat:
        assert (await ended(chat, sent))["answer"] == "{'paid': 3}"
        await chat.say("another turn")
    assert bank.keys[1] == bank.keys[2]
    assert len(set(bank.keys)) == 4


async def test_an_interrupted_step_is_made_again_under_its_key(gateway, bank):
    async def agent(turn):
        return str(await turn.once("pay", bank.pay, turn))

    bank.stuck = True
    async with gateway(agent, route={"overlap": "interrupt"}) as chat:
        for count, text in enumerate(("pay", "please"), 1):
            await post(chat, text)
            await eventually(lambda count=count: len(bank.keys) == count)
        bank.stuck = False
        await chat.say("now")
        assert (await outline(chat))[:5] == ["pay", "please", "now", "call pay", {"paid": 3}]
    assert len(set(bank.keys)) == 1


async def test_a_stopped_turn_leaves_what_it_did_and_what_it_may_have_done(gateway, bank):
    async def agent(turn):
        await turn.once("first", bank.pay, turn)
        bank.stuck = True
        await turn.once("second", bank.pay, turn)

    async with gateway(agent) as chat:
        await post(chat, "go")
        await eventually(lambda: len(bank.keys) == 2)
        await chat.say("/stop")
        assert await outline(chat) == ["go", "call first", {"paid": 1}, "call second", UNFINISHED]


async def test_a_run_that_was_shut_out_stores_nothing_and_makes_no_further_step(gateway):
    inside, go_on, over, made = *(threading.Event() for _ in range(3)), []

    def slow():
        inside.set()
        go_on.wait(30)
        return "late"

    def agent(turn):
        try:
            turn.once_sync("slow", slow)
            turn.once_sync("next", made.append, "next")
        finally:
            over.set()

    async with gateway(agent) as chat:
        await post(chat, "go")
        await eventually(inside.is_set)
        await operate(chat, "cancel")
        go_on.set()
        await eventually(over.is_set)
        assert await outline(chat) == ["go", "call slow", UNFINISHED]
    assert made == []


@pytest.mark.parametrize("when", ["running", "answered", "failed"])
async def test_an_edit_is_a_new_turn_that_does_not_pay_again(gateway, bank, telegram, when):
    turns = []

    async def agent(turn):
        paid = await turn.once("pay", bank.pay, turn)
        turns.append(turn)
        if turn.text == "running":
            await asyncio.Event().wait()
        assert turn.text != "failed"
        return f"{turn.text} {paid['paid']}"

    async with gateway(agent, route={"channel": telegram.config()}) as chat:
        await hook(chat, telegram, first := telegram.message(5, when))
        await (eventually(lambda: turns) if when == "running" else settled(chat, 5))
        await hook(chat, telegram, telegram.edit(first, "edited"))
        old, new = await settled(chat, 5)
        assert (new["answer"], len(bank.keys)) == ("edited 1", 1)
        assert turns[1].corrects == turns[1].message_id == old["message_id"]
        assert (await outline(chat, "5"))[:3] == [when, "call pay", {"paid": 1}]
        again = await operate(chat, "retry", 5, message_id=old["message_id"])
        assert again.json["code"] == ("superseded" if when == "failed" else "not_failed")


async def test_what_a_step_did_to_the_turn_is_done_again_in_its_place(gateway):
    made, resumed = [], []

    async def act(turn):
        made.append(turn)
        turn.state["count"] = turn.state.get("count", 0) + 1
        turn.attach(FILE)
        turn.handoff()

    async def agent(turn):
        await turn.once("act", act, turn)
        await turn.once("act", act, turn)
        await turn.ask("Sure?")
        resumed.append((dict(turn.state), turn.attached))
        return "done"

    async with gateway({"target": agent, "state": {"count": "thread"}}) as chat:
        await chat.say("go")
        await chat.say("yes")
        assert (await chat.say("anyone?")).status == "silent"
    assert (len(made), resumed) == (1, [({"count": 1}, [FILE])])


async def test_steps_within_a_step_are_kept_when_it_raises(gateway, bank):
    troubles = [bridge.Retry()]

    async def order(turn):
        paid = await turn.once("pay", bank.pay, turn)
        if troubles:
            raise troubles.pop()
        return paid["paid"]

    async def agent(turn):
        return str([await turn.once(name, order, turn) for name in ("one", "two")])

    async with gateway(agent) as chat:
        await chat.say("go")
        assert await outline(chat) == ["go", "call one", 1, "call two", 2, "[1, 2]"]
    assert len(set(bank.keys)) == len(bank.keys) == 2


async def test_steps_side_by_side_are_each_made_once(gateway, bank):
    async def agent(turn):
        names = [f"pay {n % 20}" for n in range(40)]
        paid = await asyncio.gather(*(turn.once(name, bank.pay, turn) for name in names))
        assert paid[:20] == paid[20:]
        return await turn.ask("Done?")

    async with gateway(agent) as chat:
        await chat.say("go")
        assert (await chat.say("yes")).answer == "yes"
    assert len(set(bank.keys)) == len(bank.keys) == 20


async def test_one_name_for_two_calls_fails_the_turn_and_skips_nothing_in_silence(embedded):
    async def agent(turn):
        for amount in (1, 2):
            await turn.once("pay", abs, amount)

    async with embedded(agent) as chat:
        assert "one name for two calls" in (await asked(chat, "go"))["reason"]


def nested(levels):
    return [nested(levels - 1)] if levels else 0


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (None, None),
        ((1, {2: date(2030, 1, 2)}), [1, {"2": "2030-01-02"}]),
        (b"\xff", "_w=="),
        (float("nan"), "NaN"),
        ("a\0b", "a\0b"),
        (Ellipsis, "Ellipsis"),
    ],
)
async def test_every_run_gets_the_same_json_for_a_result(gateway, value, stored):
    got = []

    async def agent(turn):
        got.append(await turn.once("odd", lambda: value))
        return await turn.ask("And?", to="operator")

    async with gateway(agent) as chat:
        await chat.say("go")
        await chat.answer("done")
        assert got == [stored, stored]
        assert (await outline(chat))[2] == stored


@pytest.mark.parametrize(
    "make",
    [lambda: "x" * 5_000_000, lambda: nested(100), lambda: "\ud83d", lambda: 10**5000],
    ids=["large", "deep", "half an emoji", "long number"],
)
async def test_a_call_whose_result_cannot_be_kept_is_still_not_made_again(embedded, make):
    made = []

    async def agent(turn):
        await turn.once("odd", lambda: made.append(1) or make())

    async with embedded(agent) as chat:
        failed = await retried(chat, await asked(chat, "go"))
        assert "The call was made" in failed["reason"]
    assert made == [1]


async def test_a_step_whose_write_had_an_unknown_outcome_is_stored_once(gateway, monkeypatch):
    async def reply(turn):
        return await turn.once("pay", lambda: "paid")

    async with gateway(reply) as chat:
        store, cut, stored = chat.gateway.store, [], []

        async def write(operation, item, write=store.write):
            result = await write(operation, item)
            if operation is store_steps and not any(each is item for each in cut):
                cut.append(item)
                raise StoreUnavailableError("the answer to the commit was lost")
            if operation is store_steps:
                row = await store.query(live_records, [item.begun.record.id])
                stored[:] = Work.decode(row.popitem()[1].work).step_refs
            return result

        monkeypatch.setattr(store, "write", write)
        monkeypatch.setattr("bridge.store.database._RETRY_S", 0)
        assert (await chat.say("hi")).answer == "paid"
        assert len(stored) == len(cut) == 2
