"""A question never silences the bot: what happens when its sender writes something else."""

import asyncio

import pytest

import bridge
from bridge.agents import pauses
from bridge.config.notices import Notices
from tests.gateway.driving import (
    THREAD,
    asked,
    delete,
    ended,
    found_in,
    hook,
    key_with,
    operate,
    post,
    problem,
    remembered,
    settled,
    statuses,
    transcript,
    travel,
)
from tests.gateway.test_questions import asks, button

NOTICES = Notices()


async def approves(turn):
    """As the model kinds ask about a tool's call."""
    if turn.text not in ("sender", "operator"):
        return f"re {turn.text}"
    if not turn.answers:
        turn.pause(pauses.approval(turn, "refund", {"order_id": 7}, turn.text))
    return f"said {turn.answers[0].answer}"


async def test_other_text_is_prompted_at_once_with_buttons_that_answer(gateway, telegram):
    async with gateway(asks, route={"channel": telegram.config()}) as chat:
        await hook(chat, telegram, telegram.message(5, "refund"))
        await telegram.wait_for_texts(5, 1)
        # A redelivery is no second miss.
        await hook(chat, telegram, *[telegram.message(5, "Yes please. Thanks, Sam")] * 2)
        assert await telegram.wait_for_texts(5, 2) == ["Refund?", NOTICES.choose]
        await hook(chat, telegram, telegram.press(5, button(telegram, 5, 0, message=1)))
        texts = await telegram.wait_for_texts(5, 4)
        assert texts[2:] == ["said Yes", "re Yes please. Thanks, Sam"]


async def test_a_second_miss_cancels_an_ask_and_the_texts_go_on_in_order(gateway):
    async with gateway(asks) as chat:
        await chat.say("refund")
        first = await post(chat, "yes but only half", wait_seconds=30)
        assert (first.status, first.json["interim"]) == (202, [NOTICES.choose])
        second = await chat.say("hello??")
        assert (second.interim, second.answer) == ([NOTICES.question_dropped], "re hello??")
        assert await remembered(chat) == [
            *("refund", "Refund?", "yes but only half", "re yes but only half"),
            *("hello??", "re hello??"),
        ]
        request = (await transcript(chat))[0]
        [closed] = request["closed_questions"]
        assert (request["status"], closed["outcome"], closed["answer"]) == (
            "cancelled",
            "missed",
            None,
        )


async def test_a_second_miss_declines_an_approval_and_puts_no_word_in_the_senders_mouth(gateway):
    async with gateway(approves) as chat:
        question = (await chat.say("sender")).question
        assert question.text == "Allow this: refund?\n\n- order id: 7"
        await chat.say("yes?")
        await chat.say("not yes")
        assert await remembered(chat) == [
            *("sender", question.text, "said no", "yes?", "re yes?", "not yes", "re not yes")
        ]


async def test_a_file_is_no_answer_to_an_open_question_and_its_sender_is_told(embedded):
    async with embedded(asks) as chat:
        await chat.say("form")
        sent = await chat.say("Ana", files=[bridge.File(data=b"x")])
        assert sent.interim == [NOTICES.answer_in_words]
        # Each question has its own two tries.
        await chat.say("Ana")
        assert (await chat.say("", files=[bridge.File(data=b"x")])).status == "accepted"
        assert (await chat.say("Lund")).answer == "Ana of Lund"


async def test_an_approval_and_its_notices_are_in_the_senders_language(embedded):
    route = {"notices": {"de": {"approvals": {"refund": "Bestellung {order_id} erstatten?"}}}}
    async with embedded(approves, route=route) as chat:
        sent = await asked(chat, "sender", language="de-AT")
        question = sent["question"]
        assert (question["text"], question["labels"]) == ("Bestellung 7 erstatten?", ["Ja", "Nein"])
        assert "Möglichkeiten" in (await post(chat, "Ja bitte", language="de")).json["interim"][0]
        await post(chat, "JA!", language="de")
        assert (await settled(chat))[0]["answer"] == "said yes"
        assert (await remembered(chat))[2] == "Ja"
        # Operators read the route's language.
        other = await asked(chat, "operator", user="other", language="fr")
        assert other["question"]["labels"] == ["Yes", "No"]
        assert other["interim"][0].startswith("J’ai demandé")


async def test_additions_are_acknowledged_shown_and_answered_in_order(gateway):
    async with gateway(asks) as chat:
        assert (await chat.say("approve")).interim == [NOTICES.asked_operator]
        told = [(await chat.say(text)).interim for text in ("one", "two", "three")]
        assert told == [[NOTICES.passed_on], [], []]
        travel(chat, 301)
        assert (await chat.say("four")).interim == [NOTICES.passed_on]
        status = (await chat.call("GET", "thread/status", params=THREAD)).json
        assert [each["text"] for each in status["additions"]] == ["one", "two", "three", "four"]
        await chat.answer("yes")
        answers = [each["answer"] for each in await settled(chat)]
        assert answers == ["said Yes", "re one", "re two", "re three", "re four"]


async def test_an_operators_send_to_a_paused_thread_goes_at_once_and_in_order(gateway, application):
    seen = {}

    async def agent(turn):
        seen[turn.text] = [each.content for each in turn.history]
        return await asks(turn)

    route = {"channel": application.config()}
    async with gateway(agent, route=route) as chat:
        await chat.say("approve")
        await chat.say("it is broken")
        assert (await operate(chat, "messages", text="Which order?")).status == 200
        assert (await application.wait_for_texts("user", 3))[2] == "Which order?"
        assert await remembered(chat) == ["approve", "it is broken", "Which order?"]
        await chat.say("4417")
        await operate(chat, "messages", text="Found it.")
        await chat.answer("yes")
        assert [each["status"] for each in await settled(chat)] == ["answered"] * 5
        assert await remembered(chat) == [
            *("approve", "it is broken", "Which order?", "4417", "Found it."),
            *("said Yes", "re it is broken", "re 4417"),
        ]
        # The agent gets each text as a turn, and not also as the past.
        assert seen["approve"] == ["Which order?", "Found it."]
        assert "4417" not in seen["it is broken"]


async def test_a_paused_thread_that_has_just_been_written_to_is_still_too_busy_to_delete(gateway):
    async with gateway(asks, sync_door_wait_seconds=0.3) as chat:
        await chat.say("approve")
        await operate(chat, "messages", text="Looking.")
        await chat.say("any news?")
        assert problem(await delete(chat)) == (503, "thread_busy")
        await operate(chat, "cancel")
        await settled(chat)
        assert (await remembered(chat))[:3] == ["approve", "Looking.", "any news?"]


async def test_a_send_to_a_paused_thread_costs_the_history_no_file(embedded):
    async with embedded(asks) as chat:
        await chat.say("approve", files=[bridge.File(data=b"photo", name="a.png")])
        await operate(chat, "messages", text="Looking.")
        await chat.answer("yes")
        [request] = [each for each in await chat.history() if each.role == "user"]
        assert request.content[1].name == "a.png"


@pytest.mark.parametrize("outside", [False, True])
async def test_an_operators_reply_follows_a_waiting_photo_which_keeps_its_file(
    gateway, tmp_path, outside
):
    seen = {}

    async def agent(turn):
        past = [p for m in turn.history if not isinstance(m.content, str) for p in m.content]
        seen[turn.text] = [await p.read() for p in past if p.type == "media"], len(turn.files)
        return await asks(turn)

    settings = {"files_url": str(tmp_path / "data" / "files")} if outside else {}
    async with gateway(agent, **settings) as chat:
        await chat.say("approve")
        photo = await chat.say("the mug", files=[bridge.File(data=b"violet shards")])
        await chat.say("see?")
        await operate(chat, "messages", text="I see it.")
        await chat.answer("yes")
        await settled(chat)
        history = await chat.history()
        assert [each.role for each in history[:4]] == ["user", "user", "user", "assistant"]
        assert history[1].content[0].text == "the mug"
        assert (seen["the mug"], seen["see?"]) == (([], 1), ([b"violet shards"], 0))
        await operate(chat, "redact", message_ids=[photo.message_id])
        assert found_in(tmp_path / "data", "violet shards") == []


async def test_an_album_that_an_operator_has_written_behind_is_still_one_turn(embedded, telegram):
    async def agent(turn):
        return f"{len(turn.files)} files" if turn.files else await asks(turn)

    route = {"channel": telegram.config(), "pace_sends": False}
    async with embedded(agent, route=route) as chat:
        await hook(chat, telegram, telegram.message(5, "approve"))
        await telegram.wait_for_texts(5, 1)
        await hook(chat, telegram, *[telegram.photo(5, b"x", media_group_id="1") for _ in "ab"])
        await operate(chat, "messages", user="5", text="Seen.")
        await chat.answer("yes", user="5")
        assert (await telegram.wait_for_texts(5, 5))[2:] == ["Seen.", "said Yes", "2 files"]
        _, first, second, reply, *rest = await chat.history("5")
        assert [each.content[0].type for each in (first, second)] == ["media"] * 2
        assert (reply.content, len(rest)) == ("Seen.", 2)


async def test_a_cards_button_that_waits_behind_a_question_is_told_so(embedded):
    async def agent(turn):
        if turn.text == "menu":
            return bridge.Reply("Pick", suggestions=[bridge.Button("Tea")])
        return await asks(turn)

    async with embedded(agent) as chat:
        [tea] = (await post(chat, "menu", wait_seconds=30)).json["suggestions"]
        await chat.say("approve")
        body = {"user": "user", "press": tea["token"], "wait_seconds": 30}
        pressed = (await chat.call("POST", "messages", json=body)).json
        assert (pressed["interim"], pressed["interim_notices"]) == ([NOTICES.behind_question], [0])


async def test_a_yes_to_an_operators_own_question_does_not_answer_the_agents(embedded):
    async with embedded(asks) as chat:
        await chat.say("refund")
        await operate(chat, "messages", text="Is it order 4417?")
        assert (await chat.say("yes")).interim == ["Refund?"]
        assert (await chat.say("no")).answer == "said No"


async def test_the_record_and_the_history_keep_who_answered_what(gateway, tmp_path):
    async with gateway(asks) as chat:
        key = await key_with(chat, "operate", name="Dana")
        sent = await asked(chat, "approve")
        await chat.call("POST", "thread/answer", key=key, json=THREAD | {"answer": "no"})
        await settled(chat)
        await chat.call("POST", "thread/messages", key=key, json=THREAD | {"text": "Sorry."})
        request, send = await transcript(chat)
        [closed] = request["closed_questions"]
        assert closed["asked_at"] <= closed["closed_at"]
        kept = [closed[k] for k in ("id", "text", "outcome", "answer", "operator")]
        assert kept == [sent["question"]["id"], "Approve?", "answered", "No", "Dana"]
        assert send["operator"] == "Dana"
        assert [each.metadata for each in await chat.history()] == [
            None,
            {"operator_answers": [{"question": "Approve?", "answer": "No", "operator": "Dana"}]},
            {"by": "operator", "operator": "Dana"},
        ]
        redacted = await operate(chat, "redact", message_ids=request["history_ids"])
        assert redacted.status == 200
        assert (await transcript(chat))[0]["closed_questions"] == []
        assert found_in(tmp_path / "data", "Approve?") == []


@pytest.mark.parametrize(
    ("text", "notice"), [("approve", "personne dans l’équipe"), ("refund", "a expiré")]
)
async def test_an_expiry_is_told_as_the_sender_saw_it_in_their_language(gateway, text, notice):
    async with gateway(asks) as chat:
        sent = await asked(chat, text, language="fr-CA")
        travel(chat, 86_401)
        await chat.gateway.takeover.expire_question(int(sent["message_id"]))
        [record] = await transcript(chat)
        assert notice in record["notice"]
        assert record["closed_questions"][0]["outcome"] == "expired"


async def test_an_answer_aimed_at_the_senders_question_does_not_land_on_an_operators(gateway):
    async def agent(turn):
        await turn.ask("Sure?", ["yes", "no"])
        return await turn.ask("Pay 900?", ["yes", "no"], "operator")

    async with gateway(agent) as chat:
        sent = await post(chat, "pay", wait_seconds=30)
        await chat.say("yes")
        for named in ({}, {"message_id": sent.json["message_id"]}):
            late = await operate(chat, "answer", answer="yes", **named)
            assert problem(late) == (409, "question_id_required")
        assert await statuses(chat) == ["paused", "merged"]
        assert (await ended(chat, sent))["question"]["text"] == "Pay 900?"


async def test_misses_that_arrive_together_get_one_prompt_and_every_turn(gateway, redis_server):
    async with gateway(approves, redis_url=redis_server.url) as chat:
        await chat.say("sender")
        await asyncio.gather(*(post(chat, f"miss {number}") for number in range(6)))
        request, *texts = await settled(chat)
        assert request["answer"] == "said no"
        assert [each["interim"] for each in texts] == [[NOTICES.choose], *[[]] * 5]
        assert [each["answer"] for each in texts] == [f"re {each['text']}" for each in texts]
