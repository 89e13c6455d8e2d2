import asyncio
import re
import sys
import threading
import time
from pathlib import Path

import pytest

from bridge.agents.state import UndeclaredStateError
from tests.gateway.driving import delete, ended, hook, post, remembered, settled, transcript
from tests.support.scripting import eventually


def plain(turn):
    return "one two"


def generator(turn):
    yield from ("one ", "two")


async def async_generator(turn):
    yield "one "
    yield "two"


def plain_streaming(turn):
    turn.stream("one ")
    turn.stream("two")


@pytest.mark.parametrize("function", [plain, generator, async_generator, plain_streaming])
async def test_every_shape_of_function_is_an_agent(embedded, telegram, function):
    async with embedded(function, route={"channel": telegram.config()}) as chat:
        await hook(chat, telegram, telegram.message(5, "hi"))
        assert await telegram.wait_for_texts(5, 1) == ["one two"]
        assert await remembered(chat, 5) == ["hi", "one two"]


async def test_a_plain_function_that_blocks_stops_no_other_thread(embedded):
    gate = threading.Event()

    def blocks(turn):
        return turn.text if turn.text != "slow" or gate.wait(30) else None

    async with embedded(blocks) as chat:
        slow = await post(chat, "slow")
        assert (await chat.say("hi", user="other")).answer == "hi"
        gate.set()
        assert (await ended(chat, slow))["answer"] == "slow"


@pytest.mark.parametrize("reply", [None, "", " \n"])
async def test_an_empty_reply_is_silence_and_stays_out_of_the_history(embedded, reply):
    async with embedded(lambda turn: reply) as chat:
        assert (await chat.say("hi")).status == "silent"
        assert await remembered(chat) == ["hi"]


async def test_a_failure_gives_one_neutral_notice_and_the_thread_moves_on(gateway, telegram):
    async def fails(turn):
        if turn.text == "one":
            yield "half a reply"
            raise PermissionError("401 for key sk-violet")
        yield "fine"

    route = {"channel": telegram.config(), "notices": {"failed": "Sorry"}}
    async with gateway(fails, route=route) as chat:
        await hook(chat, telegram, telegram.message(5, "one"), telegram.message(5, "two"))
        assert await telegram.wait_for_texts(5, 2) == ["Sorry", "fine"]
        failed, _ = await transcript(chat, 5)
        assert (failed["status"], failed["answer"], failed["notice"]) == ("failed", None, "Sorry")
        assert failed["reason"].startswith("PermissionError at test_agents.py")
        assert "violet" not in failed["reason"]
        assert await remembered(chat, 5) == ["one", "two", "fine"]


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda turn: 42, "returned a int"),
        (lambda turn: "x" * 100_001, "longer than 100,000"),
        (lambda turn: (each for each in [b"x"]), "streamed a bytes"),
        (lambda turn: next(iter(())), "RuntimeError"),
        (lambda turn: sys.exit(1), "SystemExit"),
    ],
)
async def test_a_misbehaving_agent_fails_its_turn_with_the_cause(embedded, function, reason):
    async with embedded(function) as chat:
        record = await ended(chat, await post(chat, "hi"))
        assert (record["status"], reason in record["reason"]) == ("failed", True)


async def test_a_hung_agent_is_shut_out_at_the_deadline(gateway):
    late = asyncio.Event()

    async def hangs(turn):
        if turn.text == "hang":
            try:
                await asyncio.Event().wait()
            except asyncio.CancelledError:
                await late.wait()
        return f"re {turn.text}"

    async with gateway(hangs, turn_timeout_seconds=1) as chat:
        await post(chat, "hang")
        await chat.say("next")
        late.set()
        hung, _ = await settled(chat)
        assert (hung["status"], "deadline" in hung["reason"]) == ("failed", True)
        assert await remembered(chat) == ["hang", "next", "re next"]


async def test_a_turn_longer_than_its_lease_keeps_its_thread(embedded, agent):
    async with embedded(agent.reply, lease_seconds=0.3) as chat:
        lanes, renewals, began = chat.gateway.lanes, [], time.monotonic()

        async def renew_and_move_on(leases, renew=lanes.renew):
            renewals.append(await renew(leases))
            return renewals[-1]

        # The lanes' clock moves by half a lease at each renewal, and by nothing else.
        lanes.renew, lanes._clock = renew_and_move_on, lambda: began + 0.15 * len(renewals)
        await post(chat, "slow")
        await eventually(lambda: len(renewals) > 3)
        assert not any(renewals)
        await post(chat, "two")
        assert (await delete(chat)).status == 409
        agent.gate.set()
        await settled(chat)
        assert agent.heard == ["slow", "two"]


async def test_a_projection_limits_what_the_agent_sees(embedded, agent):
    async with embedded({"target": agent.reply, "history": {"recent": 2}}) as chat:
        for text in ("one", "two", "three"):
            await chat.say(text)
        assert [message.content for message in agent.turns[2].history] == ["two", "re two"]


async def test_typing_shows_during_a_slow_turn(embedded, agent, telegram):
    async with embedded(agent.reply, route={"channel": telegram.config()}) as chat:
        await hook(chat, telegram, telegram.message(5, "slow"))
        await telegram.wait_until(lambda: telegram.called("sendChatAction"))
        assert telegram.texts(5) == []


@pytest.mark.parametrize(
    ("ending", "shown"), [("finish", ["Half done"]), ("fail", ["Sorry"]), ("cancel", [])]
)
async def test_a_draft_is_put_right_however_its_turn_ends(embedded, telegram, ending, shown):
    gate = asyncio.Event()

    async def streams(turn):
        yield "Half"
        await gate.wait()
        yield " done" if ending == "finish" else None

    route = {"channel": telegram.config(), "groups": "all", "notices": {"failed": "Sorry"}}
    async with embedded(streams, route=route, lease_seconds=2) as chat:
        await hook(chat, telegram, telegram.message(-9, "hi", user=5))
        await telegram.wait_for_texts(-9, 1)
        if ending == "cancel":
            await chat.call("POST", "thread/cancel", json={"thread_id": chat.thread_id("-9")})
        else:
            gate.set()
        await telegram.wait_until(lambda: telegram.texts(-9) == shown)
        assert len(telegram.called("sendMessage")) == 1


async def counts(turn):
    for key in ("here", "ever"):
        turn.state.setdefault(key, []).append(turn.text)
    if turn.text == "fail":
        raise ValueError
    return f"{len(turn.state['here'])} {len(turn.state['ever'])}"


async def test_state_commits_with_its_turn_and_a_delete_erases_the_threads_own(gateway):
    async with gateway({"target": counts, "state": {"here": "thread", "ever": "person"}}) as chat:
        await chat.say("one")
        with pytest.raises(ValueError, match=r"^$"):
            await chat.say("fail")
        assert (await chat.say("two")).answer == "2 2"
        assert (await chat.say("one", user="other")).answer == "1 1"
        assert (await delete(chat)).json["states_erased"] == 1
        assert (await chat.say("three")).answer == "1 3"


async def test_an_undeclared_state_key_is_an_error(embedded):
    async with embedded(counts) as chat:
        with pytest.raises(UndeclaredStateError):
            await chat.say("hi")


async def test_the_manuals_agent_passes_the_manuals_test():
    page = Path(__file__).parents[2].joinpath("docs", "agents.md").read_text(encoding="utf-8")
    source, names = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {}
    exec(source.replace("from my_bot import reply", ""), names)
    await names["test_a_refund_needs_an_operator"]()
