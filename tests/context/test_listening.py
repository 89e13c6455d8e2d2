from bridge.agents.prompts import prompt_for, user_content
from bridge.threads import overheard
from tests.context.test_quotes import BOT, SECRET, erase
from tests.gateway.driving import found_in, hook, settled, transcript
from tests.support.telegram import HIDDEN_ORIGIN

GROUP = -40


def listening(provider, **more):
    return {"channel": provider.config(), "groups": "listen", **more}


async def call(chat, telegram, agent, text="well?"):
    """The texts of the history that the turn is given."""
    count = len(telegram.texts(GROUP)) + 1
    await hook(chat, telegram, telegram.message(GROUP, f"@Desk_bot {text}", user=7))
    await telegram.wait_for_texts(GROUP, count)
    return [message.text for message in agent.turns[-1].history]


async def test_talk_costs_nothing_and_the_next_turn_knows_who_said_it(gateway, agent, telegram):
    async with gateway(agent.reply, route=listening(telegram, turns_per_hour=1)) as chat:
        talk = [telegram.message(GROUP, text, user=7) for text in ("one", "x" * 70_000)]
        talk.append(telegram.photo(GROUP, b"png", user=8))
        talk.append(telegram.message(GROUP, "@Desk_bot", user=8, forward_origin=HIDDEN_ORIGIN))
        await hook(chat, telegram, *talk, talk[0])
        assert [name for name, _ in telegram.calls] == []
        one, long, photo, forwarded = await call(chat, telegram, agent)
        assert (one, len(long), photo) == ("one", 2000, '[Attached: "photo.jpg"]')
        assert forwarded.startswith("[Forwarded")
        [turn] = agent.turns
        assert turn.history[2].metadata == {"sender": "8", "name": "Sam", "overheard": True}
        shown = user_content(prompt_for(turn, ()).messages()[0])
        assert shown.startswith('[From "Sam", to the group and not to you]\none\n')
        assert telegram.texts(GROUP) == ["re well?"]
        steps = (await chat.call("GET", "/api/activity")).json["steps"]
        assert sum(step["messages"] for step in steps) == 1


async def test_talk_does_not_make_a_running_turn_start_again(embedded, agent, telegram):
    async with embedded(agent.reply, route=listening(telegram, overlap="interrupt")) as chat:
        await hook(chat, telegram, telegram.message(GROUP, "@Desk_bot slow", user=7))
        await agent.running()
        await hook(chat, telegram, telegram.message(GROUP, "meanwhile", user=7))
        agent.gate.set()
        await telegram.wait_for_texts(GROUP, 1)
        assert await call(chat, telegram, agent) == ["slow", "re slow", "meanwhile"]
        assert agent.heard == ["slow", "well?"]


async def test_only_the_latest_talk_is_kept(gateway, agent, telegram, monkeypatch):
    monkeypatch.setattr(overheard, "MOST_UNREAD", 3)
    async with gateway(agent.reply, route=listening(telegram)) as chat:
        await hook(chat, telegram, *(telegram.message(GROUP, str(n), user=8) for n in range(6)))
        assert [each["text"] for each in await transcript(chat, GROUP)] == ["3", "4", "5"]
        assert await call(chat, telegram, agent) == ["3", "4", "5"]


async def test_someone_who_may_not_write_is_not_overheard(embedded, agent, telegram, tmp_path):
    async with embedded(agent.reply, route=listening(telegram, allow=["7"])) as chat:
        await hook(chat, telegram, telegram.message(GROUP, SECRET, user=8))
        assert await call(chat, telegram, agent) == []
        assert found_in(tmp_path, SECRET) == []


async def test_an_edit_of_talk_is_heard_and_never_answered(gateway, agent, telegram):
    async with gateway(agent.reply, route=listening(telegram)) as chat:
        said = telegram.message(GROUP, "at tow", user=8)
        await hook(chat, telegram, said, telegram.edit(said, "at two"))
        assert await call(chat, telegram, agent) == ["at two"]
        await hook(chat, telegram, *(telegram.edit(said, t) for t in ("at 3", "@Desk_bot at 4")))
        assert (await call(chat, telegram, agent))[3:] == [
            "[Edited an earlier message to read:]\nat 4"
        ]
        assert agent.heard == ["well?", "well?"]


async def test_talk_is_exported_and_erased_with_its_sender(gateway, agent, telegram, tmp_path):
    async with gateway(agent.reply, route=listening(telegram)) as chat:
        await hook(chat, telegram, telegram.message(GROUP, f"{SECRET} read", user=8))
        await call(chat, telegram, agent)
        await hook(chat, telegram, telegram.message(GROUP, f"{SECRET} unread", user=8))
        export = (await chat.call("POST", "/api/export", json={"address": "8"})).json
        [thread] = export["shared_threads"]
        assert [each["text"] for each in thread["records"]] == [
            f"{SECRET} read",
            f"{SECRET} unread",
        ]
        await erase(chat, "8")
        assert found_in(tmp_path, SECRET) == []
        assert await call(chat, telegram, agent) == ["well?", "re well?"]


async def test_a_slack_channel_is_one_conversation_with_names_and_unsends(gateway, agent, slack):
    slack.members = {"U8": ("Bo", "en-US")}
    async with gateway(agent.reply, route=listening(slack)) as chat:
        talk = [slack.message("C1", text, user="U8") for text in ("read", "unread", "stays")]
        asking = slack.message("C1", f"{BOT} well?")
        await hook(chat, slack, *talk, slack.deletion(talk[1]), asking)
        await slack.wait_for_texts("C1", 1)
        assert slack.sent["C1"][0]["thread_ts"] == asking["event"]["ts"]
        history = agent.turns[0].history
        assert [(m.text, m.metadata["name"]) for m in history] == [("read", "Bo"), ("stays", "Bo")]
        await settled(chat, "C1")
        within = slack.message("C1", f"{BOT} this?", thread=talk[2]["event"]["ts"])
        await hook(chat, slack, slack.deletion(talk[0]), within)
        await agent.running(2)
        assert [m.text for m in agent.turns[1].history] == ["stays", "well?", "re well?"]
        assert agent.turns[1].quoted == "stays"
