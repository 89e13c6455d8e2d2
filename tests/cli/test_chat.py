import asyncio
import signal

import pytest

import bridge
from bridge.config.notices import Notices
from bridge.turn import endings


@pytest.mark.quick
async def test_questions_to_the_sender_and_to_an_operator_are_answered_in_line(run):
    async def desk(turn):
        size = await turn.ask("Which size?", choices=["small", "large"])
        return f"{size}, {await turn.ask('Approve?', to='operator')}"

    async with run.gateway(desk):
        said = await run("chat", stdin="\ufeffA tea\r\n\r\n2\r\nfine\r\n")

    assert said.out.splitlines() == [
        *("Which size?", "  1. small", "  2. large", Notices().asked_operator),
        *("Approve?", "large, fine"),
    ]


async def test_a_line_that_is_no_answer_is_prompted_and_answered_afterwards(run):
    async def desk(turn):
        return await turn.ask("Size?", ["small"]) if turn.text == "tea" else f"re {turn.text}"

    async with run.gateway(desk):
        said = await run("chat", stdin="tea\nhm\n1\ntea\na\nb\n")

    asked = ["Size?", "  1. small", Notices().choose]
    assert said.out.splitlines() == [
        *(*asked, "small", "re hm"),
        *(*asked, Notices().question_dropped, "re a", "re b"),
    ]


async def test_a_reply_is_shown_as_it_streams_and_only_once(run):
    async def halting(turn):
        yield "First, "
        await seen.wait()
        yield "then the rest."

    seen = asyncio.Event()
    async with run.gateway(halting):
        chat = await run.start("chat")
        chat.stdin.write(b"hello\n")
        assert await chat.stdout.readexactly(6) == b"First,"
        seen.set()
        rest, _ = await chat.communicate(b"")

    assert rest == b" then the rest.\n"


async def test_a_failed_turn_is_shown_and_fails_a_script(run):
    async def broken(turn):
        raise RuntimeError

    async with run.gateway(broken):
        said = await run("chat", stdin="hello\n", code=1)

    assert "Sorry" in said.out
    assert "failed" in said.err


async def test_a_terminal_gets_a_prompt_and_no_escapes_from_the_agent(run):
    async def agent(turn):
        return f"\x1b[2J{turn.text}"

    async with run.gateway(agent):
        shown = await run.on_terminal("chat", typed="hello\n", then=("hello\r\n> ", "\x04"))

    assert shown.code == 0
    assert "\\x1b[2Jhello" in shown.out


async def test_an_interrupt_stops_the_turn(run):
    async def endless(turn):
        yield "Thinking"
        started.set()
        await asyncio.Event().wait()

    started = asyncio.Event()
    async with run.gateway(endless):
        chat = await run.start("chat")
        chat.stdin.write(b"hello\n")
        await started.wait()
        assert await chat.stdout.readexactly(8) == b"Thinking"
        chat.send_signal(signal.SIGINT)
        await chat.communicate()

        [record] = (await run.json("threads", "transcript", "test", "bridge:test:terminal"))[
            "items"
        ]
        assert record["status"] == "cancelled"


async def test_a_delay_and_interim_words_are_shown_once(run, monkeypatch):
    monkeypatch.setattr(endings, "DELAYED_AFTER_S", 0)
    down = [True]

    async def agent(turn):
        if down:
            raise bridge.Retry
        for number in "12":
            turn.lead_in = f"Before {number}"
            await turn.ask(f"Question {number}")
        return "Done"

    async with run.gateway(agent):
        chat = await run.start("chat")
        chat.stdin.write(b"hello\n")
        assert b"taking longer" in await chat.stderr.readline()
        assert "to be tried again" in (await run("status", "test", "bridge:test:terminal")).out
        down.clear()
        out, err = await chat.communicate(b"a\nb\n")

    assert (out, err) == (b"Before 1\nQuestion 1\nBefore 2\nQuestion 2\nDone\n", b"")


async def test_what_is_said_first_is_shown_first_and_a_reaction_is_shown(run):
    async def desk(turn):
        if turn.text == "thanks":
            return turn.react("👍")
        await turn.say(bridge.Reply("One moment.", suggestions=["thanks"]))
        return "Found it."

    async with run.gateway(desk):
        said = await run("chat", stdin="look\n1\nthanks\n")

    assert said.out.splitlines()[:3] == ["One moment.", "  1. thanks", "Found it."]
    assert said.out.splitlines()[-1] == "👍"


async def test_events_and_operators_are_heard_with_nothing_typed(run):
    async with run.gateway() as gateway:
        await gateway.event("Long ago", user="terminal")
        chat = await run.start("chat")
        chat.stdin.write(b"hello\n")
        assert await chat.stdout.readline() == b"hello\n"
        await gateway.event("Stretch", user="terminal")
        await gateway.call("POST", "thread/messages", json={"address": "terminal", "text": "Hi"})
        assert [await chat.stdout.readline() for _ in range(2)] == [b"Stretch\n", b"Hi\n"]
        assert await chat.communicate(b"") == (b"", b"")
