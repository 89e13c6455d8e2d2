import asyncio
import json
import re

import pytest

from bridge.values.errors import ConfigError
from tests.gateway.driving import asked, found_in, key_with, operate, record, travel, until

URL = "https://bridge.example"
on_slack = pytest.mark.parametrize("chat", ["slack"], indirect=True)
on_telegram = pytest.mark.parametrize("chat", ["telegram"], indirect=True)


async def office_threads(gateway):
    return (await gateway.call("GET", "/api/conversations/office/threads")).json["items"]


async def audit(gateway, actor="team"):
    return (await gateway.call("GET", "/api/audit", params={"actor": actor})).json["items"]


async def erase(gateway, **request):
    key = (await gateway.call("POST", "/api/erasures", json=request)).json["id"]

    async def done():
        return (await gateway.call("GET", f"/api/erasures/{key}")).json["receipt"]

    return await until(done)


async def test_an_approver_answers_with_a_button_and_everything_says_who(any_desk, chat):
    async with any_desk(**chat.tables()) as gateway:
        chat.gateway = gateway
        await asked(gateway, "hello", "sam")
        sent = await asked(gateway, "refund 40", "sam", name="Sam Stone")
        paused = await gateway.gateway.records.get(int(sent["message_id"]))
        post = await chat.posted(paused)
        assert all(words in post["text"] for words in ("Sam Stone", "sam", "Refund 40?"))
        buttons = chat.buttons(post)
        assert list(buttons) == ["Approve", "Decline"]

        await chat.press(chat.intern, buttons["Approve"])
        await chat.shows("only this team's approvers")
        assert (await record(gateway, paused.message_id))["status"] == "paused"
        assert chat.buttons(post) == buttons

        press = await chat.press(chat.maria, buttons["Decline"])
        ended = await chat.outcome(paused)
        assert ended["answer"] == "refund: Decline"
        assert str(chat.maria) in json.dumps(ended)
        assert await chat.shows("Answered") == 0
        assert re.search(
            rf"(?si)Refund 40\?.*Decline.* by `?sam[\w ]* \({chat.maria}\)", post["text"]
        )
        assert chat.buttons(post) == {}

        await chat.deliver(press)
        assert len(chat.texts) == 2
        shown = [(e["action"], e["actor_name"], e["status"]) for e in await audit(gateway)]
        assert shown == [("answer_in_chat", str(chat.maria), 200), ("answer_in_chat", None, 403)]
        assert await audit(gateway, "admin") == await office_threads(gateway) == []


async def test_a_stale_button_approves_nothing_else(desk, chat):
    async with desk(**chat.tables()) as chat.gateway:
        first = await chat.gateway.say("twice")
        approve = chat.buttons(await chat.posted(first))["Approve"]
        await chat.press(chat.maria, approve)
        second = (await chat.outcome(first))["question"]
        await chat.press(chat.jon, approve)
        await chat.shows("already closed")
        assert (await record(chat.gateway, first.message_id))["question"] == second
        assert (await chat.gateway.answer("Decline")).answer == "Approve Decline"


@on_slack
async def test_of_answers_given_at_once_the_post_names_the_one_that_counted(any_desk, chat):
    async with any_desk(**chat.tables()) as gateway:
        chat.gateway, paused = gateway, await gateway.say("refund 40")
        buttons = chat.buttons(post := await chat.posted(paused))
        *_, door = await asyncio.gather(
            chat.press(chat.maria, buttons["Approve"]),
            chat.press(chat.jon, buttons["Decline"]),
            operate(gateway, "answer", answer="Approve", question_id=paused.question.id),
        )
        answer = (await chat.outcome(paused))["answer"].removeprefix("refund: ")
        await chat.shows("Answered")
        winners = [e["actor_name"] for e in await audit(gateway)] + ["admin"] * (door.status == 200)
        [winner] = winners
        assert answer == ("Decline" if winner == chat.jon else "Approve")
        assert re.search(f"Answered `{answer}` by .*{winner}", post["text"])


@pytest.mark.parametrize(
    ("how", "words"),
    [("door", "Priya"), ("stop", "Withdrawn"), ("expiry", "expired"), ("erasure", "erased")],
)
async def test_a_post_says_how_its_question_closed_and_loses_its_buttons(desk, chat, how, words):
    async with desk(**chat.tables()) as gateway:
        chat.gateway, paused = gateway, await gateway.say("refund 40")
        post = await chat.posted(paused)
        if how == "door":
            key = await key_with(gateway, "operate", name="Priya")
            answer = {"thread_id": gateway.thread_id(), "answer": "approve"}
            await gateway.call("POST", "thread/answer", json=answer, key=key)
        elif how == "stop":
            await gateway.say("/stop")
        elif how == "expiry":
            travel(gateway, 86_401)
            await gateway.gateway.takeover.expire_question(int(paused.message_id))
        else:
            await erase(gateway, address="user", route="test")
        await chat.shows(words)
    assert chat.messages == [post]
    assert chat.buttons(post) == {}
    assert ("Refund 40?" in post["text"]) == (how != "erasure")


@on_slack
@pytest.mark.usefixtures("short_backoff")
async def test_a_question_that_closes_before_its_post_has_left_is_still_rewritten(desk, chat):
    held = chat.fake.hang(accepted=False)
    chat.fake.refuse("service_unavailable", status=503, method="chat.update")
    async with desk(**chat.tables()) as chat.gateway:
        await chat.gateway.say("refund 40")
        await chat.gateway.answer("Approve")
        held.set()
        await chat.shows("Answered")
    assert [chat.buttons(each) for each in chat.messages] == [{}]


@on_slack
async def test_a_post_that_someone_deleted_gets_a_follow_up(desk, chat):
    async with desk(**chat.tables()) as chat.gateway:
        chat.messages.remove(await chat.posted(await chat.gateway.say("refund 40")))
        await chat.gateway.answer("Approve")
        assert await chat.shows("Answered") == 0


@pytest.mark.parametrize("way", ["reply", "command"])
async def test_an_open_question_is_answered_in_words_and_starts_no_turn(desk, chat, way):
    async with desk(**chat.tables(allow="everyone", groups="all")) as chat.gateway:
        other, paused = [await chat.gateway.say("open", user=user) for user in ("amy", "user")]
        post = await chat.posted(paused)
        command = re.search(r"/?answer \S+", post["text"])[0]
        for user, text in ((chat.intern, "Go away"), (chat.jon, "It ships on Monday.")):
            if way == "reply":
                await chat.reply(user, post, text)
            else:
                await chat.write(user, f"{command} {text}")
        assert (await chat.outcome(paused))["answer"] == "told: It ships on Monday."
        await chat.shows("only this team's approvers")
        assert (await record(chat.gateway, other.message_id))["status"] == "paused"
        assert await office_threads(chat.gateway) == []


async def test_talk_in_the_chat_answers_nothing(desk, chat):
    async with desk(**chat.tables(allow="everyone", groups="mention")) as chat.gateway:
        post = await chat.posted(paused := await chat.gateway.say("refund 40"))
        await chat.talk(chat.maria, "Approve")
        await chat.reply(chat.maria, post, "Did they pay by card?")
        assert (await record(chat.gateway, paused.message_id))["status"] == "paused"
        assert (len(chat.texts), await office_threads(chat.gateway)) == (1, [])
        await chat.reply(chat.maria, post, "approve")
        assert (await chat.outcome(paused))["answer"] == "refund: Approve"


async def test_with_no_buttons_a_number_answers_only_a_question_that_it_can_mean(desk, sms):
    async with desk(**sms.tables()) as sms.gateway:
        first = await sms.gateway.say("twice")
        await sms.posted(first)
        assert "1. Approve\n2. Decline" in sms.texts[0]
        assert f"answer {first.question.id} NUMBER" in sms.texts[0]
        await sms.write(sms.maria, " 1")
        second = (await sms.outcome(first))["question"]["id"]
        await sms.shows(f"Question {first.question.id}: Answered Approve by {sms.maria}")
        await sms.shows(f"Question {second}")

        await sms.write(sms.maria, "1")
        await sms.shows("say which question")
        await sms.write(sms.maria, f"answer {second} 3")
        await sms.shows("not an answer")
        await sms.write(sms.intern, f"answer {second} 1")
        assert (await record(sms.gateway, first.message_id))["status"] == "paused"
        await sms.write(sms.jon, f"Answer {second}: decline")
        await sms.shows("Answered Decline")
        assert await office_threads(sms.gateway) == []
        ended = await sms.gateway.gateway.records.wait(int(first.message_id), 30)
        assert ended.answer == "Approve Decline"


async def test_a_yes_that_may_be_meant_for_the_agent_approves_nothing(desk, sms):
    async with desk(**sms.tables(allow="everyone")) as sms.gateway:
        await sms.write(sms.maria, "hello")
        await sms.shows("re hello")
        await sms.posted(paused := await sms.gateway.say("refund 40"))
        await sms.write(sms.maria, "1")
        await sms.shows("say which question")
        await sms.write(sms.maria, "confirm")
        await sms.shows("Sure?")
        await sms.drained()
        await sms.write(sms.maria, "1")
        await sms.fake.wait_until(lambda: sms.texts[-1] == "yes")
        assert (await record(sms.gateway, paused.message_id))["status"] == "paused"


async def test_a_hand_off_links_to_the_console_with_no_address(desk, chat):
    async with desk(**chat.tables(allow="everyone", groups="mention"), public_url=URL) as gateway:
        chat.gateway = gateway
        await operate(gateway, "mode", "amy", mode="manual")
        await gateway.say("human", user="marigold")
        await chat.shows("A person is needed")
        await chat.drained()
        [post] = chat.messages
        link = re.search(rf"{URL}/console#threads/test/([\w-]+)", post["text"])
        assert "marigold" not in link[0]
        found = await gateway.call("GET", f"threads/{link[1]}")
        assert found.json["thread_id"] == "bridge:test:marigold"
        await chat.reply(chat.jon, post, "On it")
        assert await office_threads(gateway) == []


HOSTILE = (
    "<!channel> <@U0JON> @everyone [pay](https://evil.example) ``` *bold* `\n```\n<https://e.x|a>"
)


async def test_what_a_customer_wrote_stays_text(desk, chat):
    async with desk(**chat.tables()) as chat.gateway:
        await asked(chat.gateway, f"refund {HOSTILE}", name=HOSTILE.replace("\n", " "))
        await chat.shows("Question")
        opened = dict(chat.messages[0])
        await chat.gateway.answer("Approve")
        await chat.shows("Answered")
    for post in (opened, *chat.messages):
        text = post["text"]
        assert text.count("[pay](https://evil.example)") == 2
        if "entities" in post:
            code = [e for e in post["entities"] if e["type"] in ("code", "pre")]
            assert [e["type"] for e in post["entities"] if e not in code] == ["bold"]
            for each in reversed(code):
                text = text[: each["offset"]] + text[each["offset"] + each["length"] :]
        else:
            assert not re.search(chat.live_markup, text)
            text = re.sub(r"(?s)```.*?```|`[^`]*`", "", text)
        assert not re.search("@|evil|bold", text)


@on_slack
async def test_a_long_prompt_is_shown_whole_or_has_no_buttons(desk, chat):
    async with desk(**chat.tables()) as chat.gateway:
        await chat.gateway.say(f"refund {'word ' * 1500}last")
        post = chat.messages[await chat.shows("is above")]
        assert "".join(chat.texts).count("word") == 1500
        await chat.press(chat.maria, chat.buttons(post)["Approve"])
        await chat.shows("Answered")
        assert chat.buttons(post) == {}
        await chat.gateway.say(f"refund {'word ' * 2500}", user="amy")
        assert chat.buttons(chat.messages[await chat.shows("too long for a chat")]) == {}


@on_slack
@pytest.mark.parametrize("state", ["open", "answered", "unsent", "on the wire", "edit unsent"])
async def test_our_copies_of_posts_are_erased_with_the_thread(desk, chat, tmp_path, capfd, state):
    async with desk(**chat.tables()) as gateway:
        chat.gateway = gateway
        await chat.posted(await gateway.say("refund xbystanderx", user="amy"))
        held = chat.fake.hang(times=state == "on the wire")
        chat.fake.rate_limit(600, times=state == "unsent")
        chat.fake.rate_limit(600, method="chat.update", times=state == "edit unsent")
        await asked(gateway, "refund xcanaryx-sum", "xcanaryx-user", name="xcanaryx-name")
        await chat.fake.wait_until(lambda: "xcanaryx" in repr(chat.fake.calls))
        if state in ("answered", "edit unsent"):
            await gateway.answer("Approve", user="xcanaryx-user")
            await asked(gateway, "human", "xcanaryx-user", name="xcanaryx-name")
            await chat.fake.wait_until(lambda: chat.fake.called("chat.update"))
        if state == "answered":
            await chat.drained()

        receipt = await erase(gateway, address="xcanaryx-user", route="test")
        assert receipt["team_chats"] == ["office"]
        assert found_in(tmp_path / "data", "xcanaryx") == []
        assert found_in(tmp_path / "data", "Refund xbystanderx?")
        held.set()
        await chat.drained()
    assert ("xcanaryx" in repr(chat.messages)) == (state == "answered")
    assert [each for each in chat.messages[1:] if chat.buttons(each)] == []
    assert "xcanaryx" not in "".join(capfd.readouterr())


@on_telegram
async def test_erasing_a_member_of_a_group_erases_the_post_of_their_question(desk, chat, tmp_path):
    tables = chat.tables(allow="everyone", groups="all")
    tables["routes"]["office"] |= tables.pop("route")
    async with desk(**tables) as chat.gateway:
        await chat.deliver(chat.fake.message(-7, "refund xcanaryx", user=5550009))
        await chat.shows("xcanaryx")
        receipt = await erase(chat.gateway, address="5550009", route="office")
        assert receipt["team_chats"] == ["office"]
        assert found_in(tmp_path / "data", "xcanaryx", "5550009") == []
        assert await chat.shows("erased") == 0


TEAM = {"route": "office", "address": "-100", "approvers": [5]}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"route": "ofice"}, "team.route: there is no route named ofice"),
        ({"route": "site"}, "team.route: site is of kind web, which has no chat"),
        ({"route": "test"}, "team.route: test is of kind api"),
        ({"approvers": []}, "team.approvers: is empty"),
        ({"approvers": ["@maria"]}, "team.approvers: .*cannot look up a username"),
        ({"address": "#support"}, "team.address: .*numeric chat id"),
        ({"approver": [5]}, "team.approver: unknown key"),
    ],
)
async def test_a_bad_team_is_refused_at_load_with_its_cause(desk, telegram, change, cause):
    routes = {"office": {"channel": telegram.config()}, "site": {"channel": {"kind": "web"}}}
    with pytest.raises(ConfigError, match=f"routes.test.{cause}"):
        async with desk(routes=routes, route={"team": TEAM | change}):
            pass


@on_telegram
async def test_a_route_made_at_the_doors_has_a_team_until_that_route_goes(desk, chat):
    async with desk(allow_private_urls=True) as gateway:
        chat.gateway, tables = gateway, chat.tables()
        shop = {"agent": "desk", "channel": {"kind": "api"}} | tables["route"]
        office = {"agent": "echo"} | tables["routes"]["office"]

        def put(name, table, **options):
            return gateway.call("PUT", f"/api/conversations/{name}", json=table, **options)

        assert "no route named office" in (await put("shop", shop)).json["detail"]
        assert [(await put(*each)).status for each in (("office", office), ("shop", shop))] == [
            201
        ] * 2
        limited = await key_with(gateway, "write", routes=["shop"])
        assert (await put("shop", shop, key=limited)).status == 403
        gateway.route = "shop"
        await chat.posted(await gateway.say("refund 40"))
        await gateway.call("DELETE", "/api/conversations/shop")
        assert await chat.shows("erased") == 0

        await put("shop", shop)
        await chat.posted(await gateway.say("refund 40"))
        await gateway.call("DELETE", "/api/conversations/office")
        [fault] = (await gateway.call("GET", "/api/status")).json["faults"]
        assert (fault["kind"], fault["route"]) == ("team_missing", "shop")
        assert (await gateway.answer("Approve")).answer == "refund: Approve"
