import pytest

from bridge.config.routes import Notices
from tests.gateway.driving import (
    THREAD,
    deferred,
    ended,
    hook,
    operate,
    post,
    problem,
    remembered,
    settled,
    statuses,
)

NOTICES = Notices()


async def asks(turn):
    if turn.text == "refund":
        return f"said {await turn.ask('Refund?', ['Yes', 'No'])}"
    if turn.text == "approve":
        return f"said {await turn.ask('Approve?', ['Yes', 'No'], to='operator')}"
    if turn.text == "form":
        return f"{await turn.ask('Name?')} of {await turn.ask('Town?')}"
    return f"re {turn.text}"


def button(telegram, chat, number, message=0):
    rows = telegram.sent[chat][message]["reply_markup"]["inline_keyboard"]
    return [each["callback_data"] for row in rows for each in row][number]


async def test_other_messages_wait_behind_a_question_that_outlives_a_restart(gateway):
    async with gateway(asks, max_concurrent_turns=1) as chat:
        await chat.say("refund")
        later = await post(chat, "by the way")
        assert (await chat.say("hi", user="other")).answer == "re hi"
    async with gateway(asks) as chat:
        status = (await chat.call("GET", "thread/status", params=THREAD)).json
        assert (status["question"]["text"], status["queue_depth"]) == ("Refund?", 2)
        assert (await chat.say("no")).answer == "said No"
        await ended(chat, later)
        assert (await remembered(chat))[:5] == ["refund", "Refund?", "No", "said No", "by the way"]


async def test_a_redelivered_answer_does_not_answer_the_next_question(gateway):
    async with gateway(asks) as chat:
        form = await post(chat, "form", wait_seconds=30)
        assert (form.status, form.json["status"]) == (202, "paused")
        for _ in range(2):
            assert (await post(chat, "Ana", id="1")).json["merged_into"] == form.json["message_id"]
            assert (await ended(chat, form))["question"]["text"] == "Town?"
        assert (await chat.say("Lund")).answer == "Ana of Lund"


async def test_a_button_answers_its_own_question_and_no_later_one(embedded, telegram):
    async with embedded(asks, route={"channel": telegram.config()}) as chat:
        await hook(chat, telegram, telegram.message(5, "refund"))
        await telegram.wait_for_texts(5, 1)
        await hook(chat, telegram, telegram.press(5, old := button(telegram, 5, 0)))
        await hook(chat, telegram, telegram.message(5, "refund"))
        assert await telegram.wait_for_texts(5, 3) == ["Refund?", "said Yes", "Refund?"]
        await hook(chat, telegram, telegram.press(5, old))
        assert await statuses(chat, 5) == ["answered", "merged", "paused"]


async def test_in_a_group_only_the_one_who_was_asked_can_answer_and_others_are_told(
    embedded, telegram
):
    route = {"channel": telegram.config(), "groups": "all", "pace_sends": False}
    async with embedded(asks, route=route) as chat:
        await hook(chat, telegram, telegram.message(-9, "refund", user=5))
        await telegram.wait_for_texts(-9, 1)
        yes, no = button(telegram, -9, 0), button(telegram, -9, 1)
        await hook(chat, telegram, telegram.press(-9, yes, user=6))
        await hook(chat, telegram, telegram.message(-9, "yes", user=6))
        await hook(chat, telegram, telegram.message(-9, "well?", user=6))
        await hook(chat, telegram, telegram.press(-9, no, user=5))
        assert await telegram.wait_for_texts(-9, 5) == [
            *("Refund?", NOTICES.behind_question, "said No", "re yes", "re well?")
        ]


async def test_a_linked_persons_press_in_a_group_stays_in_the_group(embedded, telegram):
    async with embedded(asks, route={"channel": telegram.config(), "groups": "all"}) as chat:
        addresses = [{"route": "test", "address": address} for address in ("5", "7")]
        assert (await chat.call("POST", "/api/people", json={"addresses": addresses})).status < 300
        await hook(chat, telegram, telegram.message(-9, "refund", user=5))
        await telegram.wait_for_texts(-9, 1)
        await hook(chat, telegram, telegram.press(-9, button(telegram, -9, 0), user=5))
        assert (await statuses(chat, -9))[1:] == ["merged"]


async def test_a_question_to_the_operator_is_for_the_operator_alone(gateway, application):
    async with gateway(asks, route={"channel": application.config()}) as chat:
        assert problem(await operate(chat, "answer", answer="yes")) == (409, "no_question")
        await chat.say("approve")
        assert (await post(chat, "yes")).json["status"] == "accepted"
        assert problem(await operate(chat, "answer", answer="maybe")) == (400, "invalid_request")
        stale = await operate(chat, "answer", answer="yes", message_id="0")
        assert problem(stale) == (409, "no_question")
        assert (await chat.answer("NO")).answer == "said No"
        assert await application.wait_for_texts("user", 4) == [
            NOTICES.asked_operator,
            NOTICES.passed_on,
            "said No",
            "re yes",
        ]
        assert "Approve?" not in await remembered(chat)


async def asks_twice(turn):
    return " ".join([await turn.ask(f"Pay {n}?", ["yes", "no"], "operator") for n in (1, 900)])


@pytest.mark.parametrize("notice", [Notices().asked_operator, ""])
async def test_a_sender_is_told_once_that_an_operator_has_been_asked(embedded, telegram, notice):
    route = {"channel": telegram.config(), "notices": {"asked_operator": notice}}
    async with embedded(asks_twice, route=route) as chat:
        await hook(chat, telegram, telegram.message(5, "pay"))
        [record] = (
            await chat.call("GET", "transcript", params={"thread_id": chat.thread_id("5")})
        ).json["items"]
        await chat.gateway.records.wait(int(record["message_id"]), 60)
        second = (await chat.answer("yes", user="5")).question
        await chat.answer("no", user="5", question_id=second.id)
        expected = list(filter(None, [notice, "yes no"]))
        assert await telegram.wait_for_texts(5, len(expected)) == expected


@pytest.mark.parametrize("named_by", ["question_id", "message_id", None])
async def test_a_second_answer_to_one_question_does_not_answer_the_next(gateway, named_by):
    async with gateway(asks_twice) as chat:
        sent = await post(chat, "pay", wait_seconds=30)
        ids = {"question_id": sent.json["question"]["id"], "message_id": sent.json["message_id"]}
        named = {named_by: ids[named_by]} if named_by else {}
        assert (await operate(chat, "answer", answer="yes", **named)).status == 200
        second = (await ended(chat, sent))["question"]
        code = "no_question" if named_by == "question_id" else "question_id_required"
        assert problem(await operate(chat, "answer", answer="yes", **named)) == (409, code)
        assert (await chat.answer("no", question_id=second["id"])).answer == "yes no"


async def test_an_answer_that_names_nothing_does_not_answer_a_later_turn(gateway):
    async with gateway(asks) as chat:
        await chat.say("approve")
        later = await post(chat, "approve")
        assert (await operate(chat, "answer", answer="yes")).status == 200
        await ended(chat, later)
        assert problem(await operate(chat, "answer", answer="yes")) == (409, "question_id_required")
        named = await operate(chat, "answer", answer="no", message_id=later.json["message_id"])
        assert (named.status, (await ended(chat, later))["answer"]) == (200, "said No")


async def test_a_typed_yes_does_not_answer_a_question_that_is_still_unsent(gateway, telegram):
    async with gateway(asks, route={"channel": telegram.config()}) as chat:
        telegram.rate_limit(600)
        await hook(chat, telegram, telegram.message(5, "refund"))
        part = await deferred(chat)
        await hook(chat, telegram, telegram.message(5, "yes"))
        assert await statuses(chat, 5) == ["paused", "accepted"]
        await chat.call("POST", f"deliveries/{part['id']}/retry")
        await telegram.wait_for_texts(5, 1)
        await hook(chat, telegram, telegram.message(5, "no"))
        assert await telegram.wait_for_texts(5, 3) == ["Refund?", "said No", "re yes"]


async def test_an_operator_cannot_answer_for_the_sender(embedded):
    async with embedded(asks) as chat:
        await chat.say("refund")
        assert problem(await operate(chat, "answer", answer="yes")) == (409, "not_asked")


async def test_stop_ends_a_paused_turn_and_the_line_moves(gateway):
    async with gateway(asks) as chat:
        await chat.say("approve")
        later = await post(chat, "next")
        await chat.say("/stop")
        assert (await ended(chat, later))["answer"] == "re next"


async def test_a_question_expires_with_a_notice_and_the_line_moves(gateway, application):
    route = {"channel": application.config(), "question_expiry_seconds": 0.3}
    async with gateway(asks, route=route, lease_seconds=1) as chat:
        await post(chat, "refund")
        await post(chat, "next")
        texts = [
            text for text in await application.wait_for_texts("user", 3) if text != NOTICES.choose
        ]
        assert texts[:2] == ["Refund?", "The question has expired."]
        await settled(chat)
        assert await statuses(chat) == ["cancelled", "answered"]


async def test_the_list_of_threads_says_whose_answer_each_waits_for(gateway):
    async with gateway(asks) as chat:

        async def listed(**params):
            items = (await chat.call("GET", "threads", params=params)).json["items"]
            return [each["asking"] for each in items]

        for text in ("approve", "refund", "hi"):
            await chat.say(text, user=text)
        assert await listed() == [None, "sender", "operator"]
        assert await listed(paused="true") == ["sender", "operator"]
        await chat.answer("yes", user="approve")
        assert await listed(paused="true", mode="agent") == ["sender"]
