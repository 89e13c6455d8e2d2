import gc

import bridge
from bridge.turn.beginning import Begun
from bridge.turn.runner import Run
from tests.support.telegram import HEADERS


async def remembers(turn):
    return f"{turn.text} after {[message.content for message in turn.history]}"


async def test_a_message_is_answered_with_its_history_until_its_thread_is_deleted(gateway):
    async with gateway(remembers) as chat:
        await chat.say("one")
        sent = await chat.call(
            "POST", "messages", json={"user": "user", "text": "two", "wait_seconds": 30}
        )
        assert (sent.status, sent.json["answer"]) == (200, "two after ['one', 'one after []']")
        thread = {"thread_id": "bridge:test:user"}
        transcript = await chat.call("GET", "transcript", params=thread)
        assert [record["text"] for record in transcript.json["items"]] == ["one", "two"]
        [listed] = (await chat.call("GET", "threads")).json["items"]
        assert listed["thread_id"] == thread["thread_id"]
        deleted = await chat.call("DELETE", "thread", params=thread)
        assert deleted.json == {"removed": 2, "route_name": "test", "states_erased": 0, **thread}
        assert (await chat.say("three")).answer == "three after []"


async def test_a_telegram_webhook_is_answered_once_even_if_its_reply_is_refused(gateway, telegram):
    telegram.refuse(429, retry_after=1)
    async with gateway(route={"channel": telegram.config()}) as chat:
        for update in [telegram.message(5, "one")] * 2 + [telegram.message(5, "two")]:
            assert (
                await chat.call("POST", "/hooks/test", json=update, headers=HEADERS)
            ).status == 200
        await telegram.wait_for_texts(5, 2)
        assert telegram.texts(5) == ["one", "two"]


async def test_an_answer_resumes_a_paused_turn_and_commits_its_state(gateway):
    async def refunds(turn):
        turn.state["asked"] = turn.state.get("asked", 0) + 1
        return f"{await turn.ask('Refund?', ['yes', 'no'])} {turn.state['asked']}"

    async with gateway({"target": refunds, "state": {"asked": "thread"}}) as chat:
        assert (await chat.say("please")).question.text == "Refund?"
        assert (await chat.say(" YES ")).answer == "yes 1"
        await chat.say("again")
        assert (await chat.say("2")).answer == "no 2"
        assert [e.content for e in await chat.history()][:4] == [
            "please",
            "Refund?",
            "yes",
            "yes 1",
        ]


async def test_an_operator_send_enters_the_history(gateway):
    async with gateway(remembers) as chat:
        sent = await chat.call("POST", "thread/messages", json={"address": "user", "text": "Hi"})
        assert (sent.status, sent.json["answer"]) == (200, "Hi")
        assert (await chat.say("one")).answer == "one after ['Hi']"


async def test_a_turn_leaves_nothing_for_the_garbage_collector(embedded):
    """What waits for the collector costs every turn memory and time."""

    def ours():
        return sum(isinstance(each, Run | Begun | bridge.Turn) for each in gc.get_objects())

    async def reply(turn):
        return "ok"

    async with embedded(reply) as chat:
        gc.collect()
        gc.disable()
        try:
            before = ours()
            for _ in range(20):
                await chat.say("hi")
            assert ours() - before < 10
        finally:
            gc.enable()
