"""Someone who knows a form types its next answers without waiting to be asked."""

import asyncio
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from bridge.turn.answering import Answering
from tests.gateway.driving import deferred, hook


class Contact(BaseModel):
    name: str = Field(max_length=10)
    email: str
    area: Literal["Inside", "Terrace"]


class Order(BaseModel):
    name: str
    charge: bool


async def agent(turn):
    if turn.text not in ("contact", "order", "pay"):
        return f"re {turn.text}"
    filled = await turn.ask("Details?", form=Order if turn.text == "order" else Contact)
    if turn.text == "pay":
        return await turn.ask("Sign here")
    return " ".join(map(str, dict(filled).values()))


@pytest.fixture
def worker_free(monkeypatch):
    """While it is clear, no run gets as far as its next question."""
    free, answer = asyncio.Event(), Answering.answer

    async def held(*arguments):
        await free.wait()
        return await answer(*arguments)

    monkeypatch.setattr(Answering, "answer", held)
    free.set()
    return free


@pytest.fixture
async def chat(gateway, telegram):
    async with gateway(agent, route={"channel": telegram.config(), "pace_sends": False}) as opened:
        yield opened


@pytest.fixture
def types(chat, telegram, worker_free):
    async def types(*texts, until_read):
        """Types them at once, and gives what has then been read."""
        before = len(telegram.texts(5))
        worker_free.clear()
        for text in texts:
            await hook(chat, telegram, telegram.message(5, text))
        worker_free.set()
        return (await telegram.wait_for_texts(5, before + until_read))[before:]

    return types


async def test_each_text_fills_the_next_field_whose_prompt_is_then_not_sent(types):
    await types("contact", until_read=1)
    assert await types("Ann", "ann@example.com", "terrace", "bye", until_read=2) == [
        "Ann ann@example.com Terrace",
        "re bye",
    ]


async def test_a_prompt_that_waits_in_the_outbox_is_answered_and_withdrawn(chat, telegram, types):
    await types("contact", until_read=1)
    telegram.rate_limit(600)
    await types("Ann", until_read=0)
    await deferred(chat)
    [prompt] = await types("ann@example.com", until_read=1)
    assert "Area" in prompt
    assert await types("Inside", until_read=1) == ["Ann ann@example.com Inside"]


async def test_what_was_written_before_the_form_was_asked_fills_nothing(types):
    await types("contact", "Bob", until_read=1)
    assert await types("Ann", "a@b.c", "Inside", until_read=2) == ["Ann a@b.c Inside", "re Bob"]


@pytest.mark.parametrize("ahead", ["yes", "1"])
async def test_a_yes_or_no_field_must_be_seen(types, ahead):
    await types("order", until_read=1)
    assert "Charge" in (await types("Ann", ahead, until_read=1))[0]
    assert await types("no", until_read=2) == ["Ann False", f"re {ahead}"]


@pytest.mark.parametrize(
    ("texts", "asked"),
    [
        (("Ann", "Yes!"), "Email"),
        (("Ann", "hello?"), "Email"),
        (("Ann", "a@b.c", "2"), "Area"),
        (("Annabella Smith", "a@b.c"), "Name"),
    ],
)
async def test_a_text_that_may_be_meant_otherwise_waits_and_the_field_is_asked(types, texts, asked):
    await types("contact", until_read=1)
    assert asked in (await types(*texts, until_read=1))[0]


async def test_it_does_not_reach_past_the_form(types):
    await types("pay", until_read=1)
    assert await types("Ann", "a@b.c", "Inside", "Ann", until_read=1) == ["Sign here"]


async def test_a_text_long_after_the_last_answer_is_not_typed_ahead(types, monkeypatch):
    monkeypatch.setattr("bridge.intake.ahead.WITHIN_S", -1)
    await types("contact", until_read=1)
    assert "Email" in (await types("Ann", "anyone there", until_read=1))[0]


async def test_where_the_form_was_shown_whole_it_starts_with_the_first_field(gateway, worker_free):
    async with gateway(agent) as chat:

        async def post(*texts):
            worker_free.clear()
            for text in texts:
                await chat.call("POST", "messages", json={"user": "user", "text": text})
            worker_free.set()
            return await chat.gateway.records.wait(int(first.message_id), 20)

        first = await chat.say("contact")
        assert (await post("Ann", "a@b.c")).question.form.asking == "name"
        assert (await post("Ann", "a@b.c", "Inside")).answer == "Ann a@b.c Inside"
        said = [entry.content for entry in await chat.history()]
        assert said[4:9] == ["Ann", "**Email**", "a@b.c", "**Area**", "Inside"]
