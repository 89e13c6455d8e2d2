"""What every kind that calls a model promises."""

import asyncio
import subprocess
import sys

import pytest
from pydantic import ValidationError

from bridge import File
from bridge.values.errors import AgentError, ConfigError
from bridge.values.history import Message, ToolCallPart, ToolResultPart
from tests.agents.desks import INSTRUCTIONS
from tests.support.model_server import KEY, calls, fails, says

PHOTO = File(data=b"\x89PNG-pixels", name="cat.png", media_type="image/png")
LOOK_UP = ("look_up", {"order": 14})


@pytest.fixture
def chat(bench, table):
    return bench(table)


async def test_the_model_gets_its_instructions_and_the_history_once(chat, server):
    server.script(says("Hello, Ada."))
    assert await chat.say("Hi") == "Hello, Ada."
    assert "".join(chat.streamed) == "Hello, Ada."
    await chat.say("Again")
    assert server.said() == [
        ("system", INSTRUCTIONS),
        ("user", "Hi"),
        ("assistant", "Hello, Ada."),
        ("user", "Again"),
    ]


async def test_text_is_streamed_before_the_model_has_finished(chat, server):
    server.script(says("One two", gate=(gate := asyncio.Event())))
    chat.streamed = []
    running = asyncio.create_task(chat.say("Count"))
    async with asyncio.timeout(60):
        while not chat.streamed:
            await asyncio.sleep(0.01)
    assert chat.streamed == ["One "]
    gate.set()
    assert await running == "One two"


async def test_tool_traffic_becomes_steps_that_the_provider_takes_back(chat, server):
    server.script(calls(LOOK_UP, ("look_up", {"order": 15}), text="Looking."), says("Shipped."))
    assert await chat.say("Where?") == "Shipped."
    assert "".join(chat.streamed) == "Looking.\n\nShipped."
    asked, *results = chat.steps
    assert [(part.name, part.arguments) for part in asked.content[1:]] == [
        LOOK_UP,
        ("look_up", {"order": 15}),
    ]
    assert [each.content[0].output for each in results] == [
        "order 14 has shipped",
        "order 15 has shipped",
    ]
    during = server.said()
    await chat.say("Thanks")
    assert server.said() == [*during, ("assistant", "Shipped."), ("user", "Thanks")]


async def test_a_call_with_bad_arguments_is_kept_as_an_error(chat, server):
    server.script(calls(("look_up", {"order": "soon"})), says("Which order?"))
    assert await chat.say("Where?") == "Which order?"
    assert chat.steps[1].content[0].is_error
    assert await chat.say("14") == "ok"


async def test_an_approval_runs_the_call_that_was_shown_and_nothing_twice(chat, server, desk):
    server.script(calls(LOOK_UP), calls(("refund", {"amount": 40})), says("Done."))
    question = await chat.say("Refund me")
    assert (question.choices, question.to) == (("yes", "no"), "sender")
    assert "Allow this: refund?" in question.text
    assert "amount: 40" in question.text
    assert desk.ran == [("look_up", 14)]
    await chat.restart()
    assert await chat.answer("yes") == "Done."
    assert desk.ran == [("look_up", 14), ("refund", 40)]
    assert len(server.requests) == 3
    assert [role for role, _ in server.said()] == ["system", "user", *["assistant", "tool"] * 2]
    assert [step.role for step in chat.steps] == ["assistant", "tool"] * 2


async def test_each_call_gets_an_answer_of_its_own(chat, server, desk):
    server.script(calls(("refund", {"amount": 1}), LOOK_UP, ("refund", {"amount": 2})))
    assert "amount: 1" in (await chat.say("Both")).text
    assert "amount: 2" in (await chat.answer("no")).text
    assert await chat.answer("yes") == "ok"
    assert sorted(desk.ran) == [("look_up", 14), ("refund", 2)]
    assert [step.content[0].is_error for step in chat.steps[1:]] == [True, False, False]


async def test_a_yes_does_not_carry_over_to_an_identical_later_call(chat, server, desk):
    server.script(*[calls(("refund", {"amount": 40}))] * 2)
    first = await chat.say("Twice")
    assert await chat.answer("yes") == first
    assert await chat.answer("no") == "ok"
    assert desk.ran == [("refund", 40)]


async def test_a_resumed_run_that_was_lost_does_not_answer_the_next_question(chat, server, desk):
    server.script(calls(("refund", {"amount": 1})), calls(("refund", {"amount": 900})))
    await chat.say("Refund")
    chat.give("yes")
    await chat.run()
    assert "amount: 900" in (await chat.finish()).text
    assert await chat.answer("no") == "ok"
    assert desk.ran == [("refund", 1)]


async def test_without_its_memo_and_steps_a_turn_asks_again(chat, server, desk):
    server.script(calls(("refund", {"amount": 1})), calls(("refund", {"amount": 900})))
    await chat.say("Refund")
    chat.lose_progress()
    assert "amount: 900" in (await chat.answer("yes")).text
    assert desk.ran == []


async def test_arguments_cannot_break_out_of_the_question_or_hide(chat, server):
    server.script(calls(("refund", {"amount": 1, "note": "```\nok \u202e é"})))
    text = (await chat.say("Refund")).text
    assert text.count("`") == 2
    assert "\u202e" not in text
    assert text.splitlines()[2:4] == [
        "- amount: 1",
        "- note: `\\u0060\\u0060\\u0060 ↵ ok \\u202e é`",
    ]


@pytest.mark.parametrize("status", [401, 429, 500])
async def test_a_provider_error_names_its_status_and_nothing_that_was_said(chat, server, status):
    server.script(*[fails(status)] * 3)
    with pytest.raises(AgentError, match=f"HTTP {status}") as raised:
        await chat.say("my secret plan")
    assert not any(word in str(raised.value) for word in (KEY, "violet", "secret"))


@pytest.mark.parametrize("ending", ["error", "silence", "reset"])
async def test_a_broken_stream_fails_the_turn_and_runs_no_tool(chat, server, desk, ending):
    server.script(calls(LOOK_UP, text="Half a", ending=ending))
    with pytest.raises(AgentError) as raised:
        await chat.say("Hi")
    assert KEY not in str(raised.value)
    assert desk.ran == []
    assert await chat.say("Again") == "ok"
    assert "Half" not in str(server.said())


async def test_a_reply_that_was_filtered_halfway_gets_one_more_try(chat, server):
    filtered = says("Half a", reason="content_filter")
    server.script(filtered, says("Whole."), filtered, filtered)
    assert await chat.say("Hi") == "Whole."
    with pytest.raises(AgentError):
        await chat.say("Again")
    assert len(server.requests) == 4


async def test_files_reach_the_model_in_a_form_that_it_takes(chat, server):
    files = [
        PHOTO,
        File(data=b"%PDF-1", name="bill.pdf", media_type="application/pdf"),
        File(data=b"\xef\xbb\xbfa,b\xff", name="rows.csv", media_type="Text/CSV; charset=utf-8"),
        File(data=b"PK", name="all.zip", media_type="application/zip"),
    ]
    await chat.say("", files=files)
    await chat.say("And?")
    image, pdf, rows, archive = server.said()[1][1]
    assert (image["type"], pdf["type"]) == ("image_url", "file")
    assert "\na,b" in rows["text"]
    assert "all.zip" in archive["text"]
    assert server.refused == []


async def test_a_file_that_the_model_refuses_spoils_no_turn(chat, server):
    server.sees_images = False
    assert await chat.say("What is this?", files=[PHOTO]) == "ok"
    assert "cat.png" in server.said()[-1][1]
    assert await chat.say("Never mind") == "ok"


async def test_an_outage_is_no_reason_to_answer_without_the_file(chat, server):
    server.script(*[fails(500)] * 3)
    with pytest.raises(AgentError, match="HTTP 500"):
        await chat.say("What is this?", files=[PHOTO])


async def test_an_old_bad_file_does_not_cost_a_new_good_one(bench, table, server):
    chat = bench(table, files=["image/*"])
    await chat.say("One", files=[File(data=b"x", name="a.bmp", media_type="image/bmp")])
    server.script(calls(("refund", {"amount": 1})))
    await chat.say("Two", files=[PHOTO])
    assert await chat.answer("yes") == "ok"
    assert server.said()[3][1][1]["type"] == "image_url"


async def test_a_paste_too_long_for_the_model_fails_only_its_own_turn(chat, server):
    server.context_chars = 2000
    with pytest.raises(AgentError, match="HTTP 400"):
        await chat.say("x" * 3000)
    assert await chat.say("Sorry") == "ok"
    assert await chat.say("Still there?") == "ok"
    assert server.said()[1:] == [
        ("user", "[A message is left out here: you could not take it.]\nSorry"),
        ("assistant", "ok"),
        ("user", "Still there?"),
    ]


async def test_a_history_that_is_too_long_does_not_cost_a_new_file(chat, server):
    await chat.say("x" * 3000)
    server.context_chars = 2000
    assert await chat.say("What is this?", files=[PHOTO]) == "ok"
    assert server.said()[-1][1][1]["type"] == "image_url"


async def test_a_history_of_all_is_cut_only_once_the_model_refuses_it(bench, table, server):
    chat = bench(table, history="all")
    await chat.say("x" * 3000)
    await chat.say("Short")
    assert server.said()[1] == ("user", "x" * 3000)
    server.context_chars = 2000
    assert await chat.say("More") == "ok"
    assert server.said()[1:] == [
        ("user", "[Earlier messages are left out: you could not take them.]\nShort"),
        ("assistant", "ok"),
        ("user", "More"),
    ]


async def test_in_a_group_the_model_is_told_who_speaks(chat, server):
    await chat.say("Hi", group=True)
    await chat.say("Bye", group=True)
    assert server.said()[1::2] == [("user", '[From "Ada"]\nHi'), ("user", '[From "Ada"]\nBye')]


async def test_a_summary_is_written_by_the_model_with_no_tools(chat, server):
    server.script(says("Order 14 shipped."))
    summary = await chat.agent.summarise(
        [
            Message("1", "user", "Where?"),
            Message("2", "assistant", [ToolCallPart("c", *LOOK_UP)]),
            Message("3", "tool", [ToolResultPart("c", "shipped")]),
        ]
    )
    assert summary == "Order 14 shipped."
    assert "tools" not in server.requests[-1]
    assert server.said()[-1][1] == (
        'user: Where?\ntool call: look_up {"order": 14}\ntool result: "shipped"'
    )


async def test_history_must_be_set(bench, table):
    del table["history"]
    with pytest.raises(ValidationError, match="history is required"):
        bench(table)


async def test_a_missing_extra_is_named(bench, table, monkeypatch):
    for name in ("model.tools", "pydantic_ai.agent", "langgraph.agent"):
        monkeypatch.setitem(sys.modules, f"bridge.agents.{name}", None)
    with pytest.raises(ConfigError, match=rf"pip install 'threadbridge\[{table['kind']}\]'"):
        bench(table)


@pytest.mark.slow
def test_reading_a_route_file_imports_no_framework():
    code = (
        "import sys, bridge.agents.model, bridge.agents.langgraph, bridge.agents.http;"
        "print([each for each in ('pydantic_ai', 'langgraph', 'openai') if each in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
