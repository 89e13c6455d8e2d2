import asyncio

import pytest
from telegram.constants import ReactionEmoji

from bridge.channels.telegram.reacting import ReactingChannel
from bridge.values.emoji import as_emoji, plain, short_name
from bridge.values.errors import BridgeError
from tests.gateway.driving import (
    delete,
    found_in,
    hook,
    operate,
    problem,
    record,
    transcript,
    until,
)
from tests.support.scripting import eventually


async def react(chat, reply, emoji, user="user", **fields):
    body = {"user": user, "emoji": emoji, **fields}
    return await chat.call("POST", f"messages/{reply.message_id}/reactions", json=body)


def emoji_on(shown):
    return [each["emoji"] for each in shown["feedback"]]


async def thumbs_up(turn):
    turn.react("👍")
    return turn.text if turn.text != "quiet" else None


@pytest.mark.parametrize(
    ("typed", "emoji", "name"),
    [
        ("👍", "👍", "+1"),
        (" :ThumbsUp: ", "👍", "+1"),
        ("-1", "👎", "-1"),
        ("+1::skin-tone-4", "👍🏽", "+1::skin-tone-4"),
        ("\u2764", "❤️", "heart"),
        ("🇧🇷", "🇧🇷", "flag-br"),
        ("1️⃣", "1️⃣", "one"),
        ("👨‍💻", "👨‍💻", "male-technologist"),
    ],
)
def test_an_emoji_has_one_spelling_and_a_name(typed, emoji, name):
    assert (as_emoji(typed), short_name(emoji)) == (emoji, name)


@pytest.mark.parametrize("typed", ["", "1", "great job", "👍👍", "👍 yes", "👍" + "\u200d" * 99])
def test_words_are_no_emoji(typed):
    assert as_emoji(typed) is None


async def test_a_reaction_is_feedback_until_it_is_removed_and_starts_no_turn(gateway, agent):
    async with gateway(agent.reply) as chat:
        reply = await chat.say("hi")
        for emoji in ("+1", "👍", "👎", "🎉"):
            answer = await react(chat, reply, emoji, name="Ada")
        assert (emoji_on(answer.json), answer.json["turn"]) == (["👍", "👎", "🎉"], None)
        await react(chat, reply, "👎", remove=True)
        [shown] = await transcript(chat)
        assert emoji_on(shown) == ["👍", "🎉"]
        assert shown["feedback"][0]["sender"] == {"id": "user", "name": "Ada"}
        steps = (await chat.call("GET", "/api/activity")).json["steps"]
        names = ("messages", "reactions", "thumbs_up", "thumbs_down")
        assert [sum(step[name] for step in steps) for name in names] == [1, 2, 1, 0]
        assert agent.heard == ["hi"]


async def test_a_route_that_asks_gets_a_turn_that_quotes_the_reply(gateway, agent):
    async with gateway(agent.reply, route={"reactions": "turn"}) as chat:
        reply = await chat.say("hi")
        started = await chat.react(reply, "👎")
        turn = agent.turns[-1]
        assert (turn.kind, turn.value, turn.quoted) == ("reaction", "👎", "re hi")
        assert (started.kind, started.answer) == ("reaction", "re 👎")
        for again in ({}, {"remove": True}):
            assert (await react(chat, reply, "👎", **again)).json["turn"] is None


async def test_a_reaction_answers_no_question(embedded):
    async def agent(turn):
        return turn.kind if turn.kind != "message" else await turn.ask("Which?")

    async with embedded(agent, route={"reactions": "turn"}) as chat:
        asking = await chat.say("hi")
        assert emoji_on((await react(chat, asking, "👍")).json) == ["👍"]
        assert (await chat.say("red")).answer == "red"


async def test_only_the_user_who_had_a_reply_reacts_to_it(embedded):
    async with embedded(route={"allow": ["user", "other"]}) as chat:
        reply = await chat.say("hi")
        assert (await react(chat, reply, "👍", "other")).status == 404
        assert (await react(chat, reply, "👍", "stranger")).status == 403
        assert "must be one emoji" in (await react(chat, reply, "great job")).json["detail"]
        for number in range(30):
            answer = await react(chat, reply, chr(0x1F600 + number))
        assert len(answer.json["feedback"]) == 20


async def test_a_route_can_turn_reactions_off(embedded):
    async with embedded(route={"reactions": "off"}) as chat:
        assert problem(await react(chat, await chat.say("hi"), "👍")) == (400, "reactions_off")


async def test_feedback_is_exported_and_erased_with_its_thread(gateway, tmp_path):
    async with gateway(thumbs_up) as chat:
        await react(chat, await chat.say("hi"), "🦄", name="Violet-name")
        export = (await chat.call("POST", "/api/export", json={"address": "user"})).json
        assert [each["emoji"] for each in export["reactions"]] == ["🦄"]
        [shown] = export["threads"][0]["records"]
        assert (shown["reaction"], emoji_on(shown)) == ("👍", ["🦄"])
        assert (await delete(chat)).status == 200
        assert found_in(tmp_path, "🦄", "👍", "Violet-name") == []


async def test_the_agents_reaction_reaches_the_callback_once(gateway, application):
    async def agent(turn):
        turn.react("eyes")
        return await turn.ask("Which?")

    async with gateway(agent, route={"channel": application.config()}) as chat:
        assert (await chat.say("hi")).reaction == "👀"
        await eventually(lambda: application.sent("user", "emoji"))
        await chat.say("red")
        assert await application.wait_for_texts("user", 2) == ["Which?", "red"]
        assert application.sent("user", "emoji") == ["👀"]


async def test_a_step_that_is_not_run_again_still_reacts(embedded):
    runs = []

    async def agent(turn):
        await turn.once("like", lambda: turn.react("🎉"))
        if runs.append(1) or len(runs) == 1:
            raise RuntimeError
        return "done"

    async with embedded(agent) as chat:
        with pytest.raises(RuntimeError):
            await chat.say("hi")
        [failed] = await transcript(chat)
        assert failed["reaction"] is None
        await operate(chat, "retry", message_id=failed["message_id"])

        async def reaction():
            return (await record(chat, failed["message_id"]))["reaction"]

        assert await until(reaction) == "🎉"


async def test_react_refuses_what_is_no_emoji(embedded):
    async with embedded(lambda turn: turn.react("great job")) as chat:
        with pytest.raises(BridgeError, match="takes one emoji"):
            await chat.say("hi")


@pytest.mark.parametrize(("emoji", "shown"), [("❤️", "❤"), ("👍🏽", "👍"), ("✅", "👌")])
async def test_telegram_gets_the_nearest_of_its_own_emoji(embedded, telegram, emoji, shown):
    async with embedded(
        lambda turn: turn.react(emoji), route={"channel": telegram.config()}
    ) as chat:
        await hook(chat, telegram, telegram.message(5, "hi"))
        await eventually(lambda: telegram.reactions[5])
        assert (telegram.reactions[5], telegram.texts(5)) == ([shown], [])


async def test_an_emoji_that_telegram_lacks_is_said_if_nothing_else_is(embedded, telegram):
    async with embedded(
        lambda turn: turn.react("🥑"), route={"channel": telegram.config()}
    ) as chat:
        await hook(chat, telegram, telegram.message(5, "hi"))
        assert await telegram.wait_for_texts(5, 1) == ["🥑"]


def test_every_emoji_that_telegram_takes_is_sent_as_it_is():
    spell = ReactingChannel(None).spell
    assert [spell(as_emoji(each)) for each in ReactionEmoji] == list(map(plain, ReactionEmoji))


async def test_a_reaction_that_hangs_holds_up_no_reply(embedded, telegram):
    telegram.hang(method="setMessageReaction")
    async with embedded(thumbs_up, route={"channel": telegram.config()}) as chat:
        await hook(chat, telegram, telegram.message(5, "one"))
        await eventually(lambda: telegram.reactions[5])
        await hook(chat, telegram, telegram.message(5, "two"))
        assert await telegram.wait_for_texts(5, 2) == ["one", "two"]
        assert (await transcript(chat, 5))[0]["delivery"]["status"] == "sent"


async def test_a_reaction_that_overtakes_its_replys_send_is_kept(gateway, telegram):
    release = telegram.hang()
    async with gateway(route={"channel": telegram.config()}) as chat:
        await hook(chat, telegram, telegram.message(5, "hi"))
        await telegram.wait_for_texts(5, 1)
        asyncio.get_running_loop().call_later(0.1, release.set)
        await hook(chat, telegram, telegram.reaction(5, telegram.ours[5][0], "👍", "🔥"))
        await hook(chat, telegram, telegram.reaction(5, telegram.ours[5][0], "🔥", "🎉"))
        assert emoji_on((await transcript(chat, 5))[0]) == ["🔥", "🎉"]


async def test_a_reaction_in_a_slack_thread_is_answered_there_once(gateway, agent, slack):
    async with gateway(agent.reply, route={"channel": slack.config(), "reactions": "turn"}) as chat:
        await hook(chat, slack, asking := slack.message("C1", "<@U0BOT> hi"))
        await slack.wait_for_texts("C1", 1)
        thread = f"C1:{(root := asking['event']['ts'])}"

        async def is_sent():
            return (await transcript(chat, thread))[0]["delivery"]["status"] == "sent"

        await until(is_sent)
        ours = slack.reaction("C1", slack.sent["C1"][0]["ts"], "party-parrot", user="U8")
        await hook(chat, slack, slack.reaction("C1", root, "+1", item_user="U7"), ours, ours)
        assert await slack.wait_for_texts("C1", 2) == ["re hi", "re :party-parrot:"]
        assert slack.sent["C1"][1]["thread_ts"] == root
        assert [each["kind"] for each in await transcript(chat, thread)] == ["message", "reaction"]
