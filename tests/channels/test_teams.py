"""What is particular to Teams. The contract has the rest."""

import asyncio
import json
import threading
from contextlib import asynccontextmanager
from typing import Literal

import pytest
from microsoft_agents.activity import (
    Activity,
    ActivityTypes,
    AdaptiveCardInvokeResponse,
    ContentTypes,
)
from pydantic import BaseModel, ValidationError
from sqlalchemy import select

import bridge.testing
from bridge import Card, File, Reply
from bridge.channels.base import BadCredentials, Deferred, Refused, Webhook
from bridge.channels.teams import TeamsConfig, bodies, cards, emoji
from bridge.channels.teams.sending import Sending
from bridge.store.tables import metadata
from bridge.testing.contract.case import eventually
from bridge.values.errors import InvalidRequestError, UnauthorizedError
from bridge.values.messages import Edit, Inbound, Press, Reaction, Retraction, Sender
from tests.gateway.driving import statuses
from tests.support.driving import deliver
from tests.support.teams import BOT, CHANNEL, SAM, TENANT, FakeTeams, mention, named
from tests.support.teams_cases import Direct

THREAD = f"{CHANNEL};messageid=17"
ELSEWHERE = "0a1b2c3d-0000-4000-8000-0000000000e1"
SKYPE = "http://schema.skype.com"


@pytest.fixture
async def teams():
    async with FakeTeams() as fake:
        yield fake


@pytest.fixture
def open_channel(teams, open_config):
    return lambda url=None, **changes: open_config(TeamsConfig(**teams.config() | changes), url)


@pytest.fixture
def channel(open_channel):
    return open_channel()


@pytest.fixture
def receive(teams, channel):
    async def received(activity, by=channel, **claims):
        body, headers = teams.request(activity, **claims)
        return await by.receive(Webhook(body=body, headers=headers))

    return received


@pytest.fixture
def hear(receive):
    async def heard(activity):
        # The tests' activities are ones that Microsoft's own model takes.
        Activity.model_validate(activity)
        [event] = (await receive(activity)).events
        return event

    return heard


@asynccontextmanager
async def running(teams, agent, **route):
    case, route = Direct(teams), {"channel": teams.config(), **route}
    async with bridge.testing.gateway(agent, route=route, public_url="https://b.test") as case.chat:
        yield case


# Who may write


@pytest.mark.parametrize(
    "claims",
    [
        {"aud": ELSEWHERE},
        {"iss": f"https://sts.windows.net/{TENANT}/"},
        {"exp": 1},
        {"serviceurl": "https://smba.example/"},
        {"serviceurl": None},
    ],
)
async def test_a_token_for_another_bot_or_connector_is_refused(teams, receive, claims):
    with pytest.raises(UnauthorizedError):
        await receive(teams.message(SAM, "hi"), **claims)


async def test_a_token_that_was_verified_vouches_for_no_other_connector(teams, receive):
    await receive(teams.message(SAM, "hi"))
    with pytest.raises(UnauthorizedError, match="serviceUrl"):
        await receive(teams.message(SAM, "hi", serviceUrl=f"{teams.url}/other/"))


async def test_a_key_must_be_endorsed_for_teams(teams, receive):
    teams.endorsements = ["webchat"]
    with pytest.raises(UnauthorizedError, match="endorsed"):
        await receive(teams.message(SAM, "hi"))


async def test_only_teams_and_only_the_named_tenants_are_heard(teams, receive, open_channel):
    assert not (await receive(teams.message(SAM, "hi", channelId="webchat"))).events
    foreign = teams.message(SAM, "hi", channelData={"tenant": {"id": ELSEWHERE}})
    assert not (await receive(foreign)).events
    assert (await receive(foreign, open_channel(other_tenants=[ELSEWHERE.upper()]))).events


@pytest.mark.parametrize("body", [[], {"type": "message"}, "hi"])
async def test_a_body_that_is_no_activity_is_refused(receive, body):
    with pytest.raises(InvalidRequestError):
        await receive(body)


# What comes in

BECOMES = {"message": Inbound, "messageUpdate": Edit, "messageDelete": Retraction}
BECOMES |= {"messageReaction": Reaction, "invoke": Press}
# No person has said anything in these. Teams sends only the first four to a bot.
SAYS_NOTHING = {"conversationUpdate", "installationUpdate", "event", "typing"}
SAYS_NOTHING |= {"contactRelationUpdate", "endOfConversation", "invokeResponse", "deleteUserData"}
SAYS_NOTHING |= {"suggestion", "trace", "handoff", "command", "commandResult"}


async def test_every_type_of_activity_in_the_sdk_has_been_decided_about(teams, receive):
    assert {each.value for each in ActivityTypes} == {*BECOMES, *SAYS_NOTHING}
    for kind in (*BECOMES, *SAYS_NOTHING):
        pressed = {"name": "adaptiveCard/action", "value": {"action": {"data": {"press": "1"}}}}
        activity = teams.message(SAM, "hi", **pressed) | {"type": kind}
        activity["channelData"]["eventType"] = "editMessage"
        found = [type(each) for each in (await receive(activity)).events]
        assert found == ([BECOMES[kind]] if kind in BECOMES else [])


@pytest.mark.parametrize(
    "kind",
    [
        *(value for name, value in vars(ContentTypes).items() if name[0] != "_"),
        *("reference", "image/png", "text/plain", "application/vnd.microsoft.card.codesnippet"),
    ],
)
async def test_every_type_of_attachment_in_the_sdk_leaves_a_mark(teams, hear, kind):
    attached = {"contentType": kind, "name": "Plan", "content": {"body": [{"text": "Plan"}]}}
    message = await hear(teams.message(SAM, "see", attachments=[attached]))
    assert message.text.startswith("see\n[")
    assert ("A voice message" if "audio" in kind else "Plan") in message.text


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("<p>a&nbsp; b</p>\r\n<p>&nbsp;</p>\r\n<p>c<br>\n<b>d</b></p>", "a  b\n\nc\nd"),
        ('<a href="https://x.test/a">docs</a>', "docs (https://x.test/a)"),
        ('<a href="http://x.test/">x.test</a> <a href="mailto:a@b.c">a@b.c</a>', "x.test a@b.c"),
        (f'ok <span><img itemtype="{SKYPE}/Emoji" alt="🙂"></span><emoji alt="👍">', "ok 🙂👍"),
        (f'<img itemtype="{SKYPE}/Giphy" alt="Cat (GIF)">', "[A picture: Cat (GIF)]"),
        (f'<img itemtype="{SKYPE}/AMSImage">', "[A picture, which Teams does not pass on to bots]"),
        ("<ol><li>a<ul><li>b</li></ul></li><li>c</li></ol>", "1. a\n  - b\n2. c"),
        ("<table><tr><td><p>a</p></td><td></td><td>c</td></tr><tr><td>1", "| a |  | c\n| 1"),
        ("<pre><code>if a:<br>    b &lt; c</code></pre>", "```\nif a:\n    b < c\n```"),
        ("<s>no</s> <code>x</code><blockquote>q</blockquote>", "~~no~~ `x`\n> q"),
        ("<blockquote>" * 5000 + "deep", "> " * 31 + "deep"),
        ("", "[A file or a message, which Teams does not pass on to bots]"),
    ],
    ids=lambda value: value[:20],
)
async def test_what_was_written_is_read_from_its_html(teams, hear, markup, text):
    assert (await hear(teams.message(SAM, markup=markup))).text == text


async def test_a_call_is_dropped_and_other_mentions_are_names(teams, hear):
    entities = [named("Ann", "29:a"), named("Roe", "29:a")]
    markup = f"ask {mention('Ann')}&nbsp;{mention('Roe')}, {mention('Desk')}"
    message = await hear(teams.message(THREAD, markup=markup, entities=entities))
    assert (message.text, message.mentioned) == ("ask @Ann Roe, @Desk", True)
    assert (message.target.address, message.sender) == (
        f"{CHANNEL}:17",
        Sender(SAM, "Sam Lee", "en-GB"),
    )
    bare = teams.message(THREAD, "a <b>\n  c") | {"attachments": []}
    assert (await hear(bare)).text == "a <b>\n  c"
    assert (await hear(teams.message(THREAD))).text == "@Desk"
    for typed, read in [(", yes", "yes"), (" :)", ":)")]:
        markup, us = f"<span>{mention('Desk')}</span>{typed}", [named("Desk", BOT)]
        assert (await hear(teams.message(SAM, markup=markup, entities=us))).text == read
    assert not (await hear(teams.activity(THREAD, "message", text="hi all"))).mentioned


async def test_a_reply_is_read_from_the_html_where_it_has_no_entity(teams, hear):
    markup = (
        f'<blockquote itemtype="{SKYPE}/Reply" itemid="9"><strong itemprop="mri" itemid="{BOT}">'
        'Desk</strong><span itemprop="time"></span><p itemprop="preview">It is 4</p></blockquote>'
        f"<p>{mention('Desk')} sure?</p>"
    )
    message = await hear(teams.message(SAM, markup=markup, entities=[named("Desk", BOT)]))
    [quote] = message.quotes
    assert (message.text, quote.text, quote.ours, quote.id) == (
        "sure?",
        "It is 4",
        True,
        f"{SAM}:9",
    )


async def test_what_is_said_privately_in_a_group_is_answered_privately(teams, channel, hear):
    message = await hear(teams.message(THREAD, "psst", recipient={"id": BOT, "isTargeted": True}))
    await deliver(channel, message.target, "yes?")
    assert (teams.texts(SAM), teams.texts(THREAD)) == (["yes?"], [])


async def test_a_direct_chat_is_opened_in_its_persons_own_tenant(teams, open_channel, receive):
    channel, teams.tenants[SAM] = open_channel(other_tenants=[ELSEWHERE]), ELSEWHERE
    aside = {"recipient": {"id": BOT, "isTargeted": True}}
    activity = teams.message(THREAD, "psst", channelData={"tenant": {"id": ELSEWHERE}}, **aside)
    [message] = (await receive(activity, channel)).events
    await deliver(channel, message.target, "yes?")
    assert teams.texts(SAM) == ["yes?"]


async def test_only_a_long_message_is_read_off_the_event_loop(teams, hear, monkeypatch):
    on_loop, read = [], bodies.from_html

    def noted(*given):
        on_loop.append(threading.current_thread() is threading.main_thread())
        return read(*given)

    monkeypatch.setattr(bodies, "from_html", noted)
    for count in (1, 2000):
        assert (await hear(teams.message(SAM, markup="<b>a</b>" * count))).text == "a" * count
    assert on_loop == [True, False]


async def test_a_route_that_listens_has_a_channel_as_one_thread(teams):
    async def agent(turn):
        return f"{turn.text} {[each.content for each in turn.history]}"

    async with running(teams, agent, groups="listen") as case:
        talk = teams.activity(f"{CHANNEL};messageid=1", "message", text="it is down")
        await case.deliver(talk, teams.message(THREAD, "why?"))
        assert await teams.wait_for_texts(THREAD, 1) == ["why? ['it is down']"]


async def test_a_group_chat_has_its_own_id_for_an_address(teams, channel, hear):
    message = await hear(teams.message("19:aB@thread.v2", "hi"))
    assert (message.target.address, message.group, message.quotes) == ("19:aB@thread.v2", True, ())
    await deliver(channel, "19:aB@thread.v2", "hello")
    assert teams.texts("19:aB@thread.v2") == ["hello"]


async def test_an_invoke_is_answered_as_teams_expects(teams, receive):
    value = {"action": {"type": "Action.Execute", "data": {"size": "L"}}}
    got = await receive(teams.activity(SAM, "invoke", name="adaptiveCard/action", value=value))
    assert AdaptiveCardInvokeResponse.model_validate_json(got.ack.body).status_code == 200
    assert '"size": "L"' in got.events[0].text
    other = await receive(teams.activity(SAM, "invoke", name="composeExtension/query"))
    assert (other.ack.status, other.events) == (501, ())


@pytest.mark.parametrize(
    ("name", "sign"),
    [
        ("heart", "❤️"),
        ("yes-tone3", "👍🏽"),
        ("1f9d0_facewithmonocle", "🧐"),
        ("fire", "🔥"),
        ("ourlogo;0-wus-d1", ":ourlogo:"),
        ("d800_x", ":d800_x:"),
    ],
)
def test_a_reactions_name_is_its_emoji(name, sign):
    assert emoji.emoji_of(name) == sign


# Files


async def test_our_token_goes_only_to_the_connector_and_no_grant_is_stored(teams, channel, hear):
    sent = [teams.file(b"notes"), teams.picture(b"\xff\xd8\xff!")]
    stray = {"contentType": "image/png", "contentUrl": "https://pictures.example/a.png"}
    message = await hear(teams.message(SAM, attachments=[*sent, stray]))
    assert "violet-grant" not in repr(message)
    assert [await channel.fetch(each) for each in message.attachments] == [
        File(data=b"notes", name="notes.txt", media_type="text/plain"),
        File(data=b"\xff\xd8\xff!", name="image.jpg", media_type="image/jpeg"),
    ]
    assert message.text.startswith('[Attached: "image/png"')


@pytest.mark.parametrize("answer", ["accept", "decline", "expired", "elsewhere"])
async def test_a_file_waits_in_the_outbox_until_it_is_allowed(teams, answer):
    async def agent(turn):
        return Reply(files=[File(data=b"a,b", name="q1: sales.csv")])

    async def delivery():
        thread = {"thread_id": f"bridge:{case.chat.route}:{SAM}"}
        page = await case.chat.call("GET", "transcript", params=thread)
        return [each["delivery"] and each["delivery"]["status"] for each in page.json["items"]]

    async with running(teams, agent) as case:
        await case.deliver(case.message("the report, please"))
        await eventually("the delivery", delivery, ["accepted"])
        consent = teams.consent(SAM, "decline" if answer == "decline" else "accept")
        if answer == "expired":
            consent["value"]["context"] = {"link": "old"}
        elif answer == "elsewhere":
            consent["value"]["uploadInfo"]["uploadUrl"] = "ftp://files.example/a"
        teams.failing_uploads = 1
        await case.deliver(consent)
        await eventually(
            "the delivery", delivery, ["delivered" if answer == "accept" else "failed"]
        )
    kinds = [each["attachments"][0]["contentType"].rpartition(".")[2] for each in teams.sent[SAM]]
    wanted = ({"q1_ sales.csv": b"a,b"}, ["info"]) if answer == "accept" else ({}, [])
    assert (teams.drive, kinds) == wanted


@pytest.mark.parametrize(("to", "cause"), [(CHANNEL, "only pictures"), (SAM, "BRIDGE_PUBLIC_URL")])
async def test_a_file_that_cannot_be_sent_says_why(channel, to, cause):
    with pytest.raises(Refused, match=cause):
        await deliver(channel, to, Reply(files=[File(data=b"a")]))


# What goes out


async def test_a_reply_is_escaped_and_mentions_nobody(teams, channel):
    await deliver(channel, SAM, "**a** <at>All</at> ~~b~~\n[c](https://x.test/?a&b)")
    assert teams.sent[SAM][0]["text"] == (
        "<strong>a</strong> &lt;at&gt;All&lt;/at&gt; <strike>b</strike><br/>"
        '<a href="https://x.test/?a&amp;b">c</a>'
    )


def test_a_cards_plain_texts_are_never_markdown():
    card = Card("*a*", "**b** [c](https://x.test)\n\nd", fields={"_e_": "[f](g)"})
    body = cards.draw(Reply(cards=[card])).extra["attachments"][0]["content"]["body"]
    assert {each["type"] for each in body} == {"RichTextBlock"}
    runs = [[run["text"] for run in each["inlines"]] for each in body]
    assert runs == [["*a*"], ["b", " ", "c"], ["d"], ["_e_: ", "[f](g)"]]
    assert body[1]["inlines"][2]["selectAction"]["url"] == "https://x.test"


async def test_a_forms_choices_may_hold_commas(teams):
    class Order(BaseModel):
        extras: list[Literal["salt, pepper", "100%", "oil"]]
        rush: bool

    async def agent(turn):
        return (await turn.ask("Order", form=Order)).model_dump_json()

    async with running(teams, agent) as case:
        await case.deliver(case.message("hi"))
        await teams.wait_for_texts(SAM, 1)
        extras = teams.sent[SAM][0]["attachments"][0]["content"]["body"][1]["choices"]
        picked = ",".join(each["value"] for each in extras[:2])
        await case.deliver(await case.submission({"extras": picked, "rush": "false"}))
        texts = await teams.wait_for_texts(SAM, 2)
    assert json.loads(texts[1]) == {"extras": ["salt, pepper", "100%"], "rush": False}


@pytest.mark.parametrize(
    ("trouble", "last", "calls"),
    [
        (None, "One two three", "stream stream stream"),
        (None, "**Other**", "stream stream stream edit"),
        ("timed out", "One two three", "stream stream stream edit edit"),
        ("not allowed", "One two three", "stream send edit edit"),
        ("another worker", "One two three", "stream stream edit send delete"),
    ],
)
async def test_a_stream_ends_as_the_reply(teams, channel, open_channel, trouble, last, calls):
    target, teams.streaming = channel.target(SAM), trouble != "not allowed"
    draft = await channel.show_draft(target, "One", None)
    if trouble == "timed out":
        teams.streams.clear()
    assert await channel.show_draft(target, "One two", draft) == draft
    assert teams.texts(SAM) == ["One two"]
    await deliver(
        open_channel() if trouble == "another worker" else channel, SAM, last, draft=draft
    )
    assert teams.texts(SAM) == [last.strip("*")]
    assert [name for name, _ in teams.calls if name != "open"] == calls.split()


@pytest.mark.parametrize("by", ["button", "reply"])
async def test_the_teams_post_is_answered_and_then_edited_in_place(teams, by):
    async def agent(turn):
        return await turn.ask("Refund?", ["Yes", "No"], to="operator")

    team = {"route": "test", "address": CHANNEL, "approvers": [ELSEWHERE]}
    async with running(teams, agent, team=team) as case:
        await case.deliver(case.message("help"))
        await teams.wait_for_texts(CHANNEL, 1)
        [post] = teams.sent[CHANNEL]
        thread = f"{CHANNEL};messageid={post['id']}"
        yes = post["attachments"][0]["content"]["body"][-1]["actions"][0]["data"]
        answers = {"button": (teams.submit, yes), "reply": (teams.message, "yes")}
        await eventually("whether the post is known", lambda: settled(case), True)
        await case.deliver(answers[by][0](thread, answers[by][1], user=ELSEWHERE))
        await teams.wait_until(lambda: "Yes" in case.texts() and teams.called("edit"))
    [closed] = teams.sent[CHANNEL]
    assert (closed["id"], "attachments" in closed) == (post["id"], False)


async def settled(case):
    store = case.chat.gateway.store
    return any(await store.query(lambda tx: tx.scalars(select(metadata.tables["posts"].c.message))))


async def test_a_revoked_token_is_replaced_at_once(teams, channel):
    await channel.show_typing(channel.target(SAM))
    teams.tokens.clear()
    await deliver(channel, SAM, "hi")
    assert (teams.texts(SAM), len(teams.tokens)) == (["hi"], 1)


@pytest.mark.parametrize(
    ("status", "code", "error"),
    [
        (412, "PreconditionFailed", Deferred),
        (401, "BotNotRegistered", BadCredentials),
        (403, "BotDisabledByAdmin", Refused),
        (403, "BotNotInConversationRoster", Refused),
    ],
)
async def test_an_answer_has_its_meaning(teams, channel, status, code, error):
    teams.refuse(code, status=status, times=2)
    with pytest.raises(error, match=code) as caught:
        await deliver(channel, SAM, "hi")
    assert type(caught.value) is error


async def test_a_block_is_named_though_it_has_another_shape(teams, channel):
    teams.blockers.add(SAM)
    with pytest.raises(Refused, match="blocked or removed"):
        await deliver(channel, SAM, "hi")


async def test_the_stop_button_ends_the_turn_and_leaves_what_was_shown(teams, monkeypatch):
    monkeypatch.setattr(Sending, "draft_interval_s", 0.01)
    cancelled = asyncio.Event()

    async def agent(turn):
        if turn.text != "Count":
            return f"After {[each.text for each in turn.history]}"
        turn.stream("One")
        await teams.wait_until(lambda: teams.streams)
        teams.stopped.update(teams.streams)
        turn.stream(" two")
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    async with running(teams, agent, pace_sends=False) as case:
        await case.deliver(case.message("Count"))
        await asyncio.wait_for(cancelled.wait(), 30)
        await case.deliver(case.message("Next"))
        assert await teams.wait_for_texts(SAM, 2) == ["One", "After ['Count']"]
        assert (await statuses(case.chat, SAM))[0] == "cancelled"
    assert not teams.called("delete")


async def test_a_reply_that_was_finished_follows_a_stream_that_the_person_stopped(teams, channel):
    teams.stopped.add(draft := await channel.show_draft(channel.target(SAM), "One", None))
    await deliver(channel, SAM, "One two", draft=draft)
    assert teams.texts(SAM) == ["One", "One two"]


async def test_a_person_without_the_app_cannot_be_written_to(teams, channel):
    teams.strangers.add(SAM)
    with pytest.raises(Refused, match="not installed"):
        await deliver(channel, SAM, "hi")


# Setting up


@pytest.mark.parametrize(
    ("typed", "address"),
    [
        (f"8:orgid:{SAM.upper()}", SAM),
        (f" {THREAD}\r\n", f"{CHANNEL}:17"),
        (f"{CHANNEL}:17", f"{CHANNEL}:17"),
        (
            "https://teams.microsoft.com/l/channel/19%3Aa_B%40thread.tacv2/All?a=1",
            "19:a_B@thread.tacv2",
        ),
        ("https://teams.cloud.microsoft/l/message/19:ab@thread.v2/17?context=1", "19:ab@thread.v2"),
    ],
)
def test_every_spelling_of_an_address_is_one(channel, typed, address):
    assert channel.target(typed).address == address


def test_a_mail_address_and_a_secrets_id_are_refused_by_name(teams, channel):
    with pytest.raises(InvalidRequestError, match="not looked up"):
        channel.target("sam@example.com")
    with pytest.raises(ValidationError, match="Secret ID"):
        TeamsConfig(**teams.config() | {"client_secret": ELSEWHERE})


async def test_the_check_says_what_to_mend(teams, open_channel):
    url = "https://bridge.example/hooks/support"
    assert await open_channel(url).check() == []
    for changes, word in [
        ({"client_secret": "old"}, "client_secret is wrong"),
        ({"app_id": ELSEWHERE}, "no such app"),
        ({"tenant_id": ELSEWHERE}, "no such tenant"),
        ({"keys_url": f"{teams.url}/none"}, "signing keys"),
        ({"url": None}, "BRIDGE_PUBLIC_URL"),
    ]:
        [problem] = await open_channel(**{"url": url} | changes).check()
        assert word in problem
