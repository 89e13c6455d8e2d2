"""What is particular to Google Chat. The contract has the rest."""

import base64
import json
import time
from contextlib import asynccontextmanager
from datetime import date
from typing import Literal

import pytest
import time_machine
from aiohttp import web
from pydantic import BaseModel, ValidationError

import bridge
import bridge.testing
from bridge.channels import formatting
from bridge.channels.base import (
    BadCredentials,
    ChannelContext,
    Deferred,
    Outgoing,
    Refused,
    Webhook,
)
from bridge.channels.google_chat import GoogleChatConfig
from bridge.channels.network import Network
from bridge.testing.contract.case import PUBLIC_URL
from bridge.values.errors import ConfigError, InvalidRequestError, UnauthorizedError
from bridge.values.messages import Attachment, Choice, Part, Reply, Target
from tests.gateway.driving import until
from tests.support import google_chat
from tests.support.google_chat import BOT, SAM, FakeGoogleChat
from tests.support.google_chat_cases import GoogleChat

SPACE = "spaces/AAQAroom"


@pytest.fixture
async def google():
    async with FakeGoogleChat() as fake:
        yield fake


@pytest.fixture(params=["add-on", "app"])
def either(google, request):
    google.add_on = request.param == "add-on"
    return google


@pytest.fixture
async def opened(google):
    context = ChannelContext(route="support", network=Network(allow_private=True))
    yield lambda **keys: GoogleChatConfig(**google.config() | keys).open(context)
    await context.network.close()


async def heard(channel, google, event, **signing):
    body, headers = google.request(event, **signing)
    webhook = Webhook(body=body, headers={key.lower(): value for key, value in headers.items()})
    received = await channel.receive(webhook)
    assert received.ack.body == b"{}"
    return list(received.events)


async def send(channel, target, text="Hello", key="a" * 24):
    part = Part(text)
    return await channel.send(
        Outgoing(key=key, target=target, part=part, message_id="", thread_id="")
    )


@asynccontextmanager
async def running(google, agent=None, settings=None, **keys):
    case = GoogleChat(google)
    case.turns = []

    async def noting(turn):
        case.turns.append(turn)
        return await agent(turn) if agent else "Noted"

    route = {"channel": google.config() | keys, "pace_sends": False}
    settings = {"public_url": PUBLIC_URL} | (settings or {})
    async with bridge.testing.gateway(noting, route=route, **settings) as case.chat:
        yield case


async def answered(case, event, chat=SPACE):
    before = len(case.fake.texts(chat))
    await case.deliver(event)
    await case.fake.wait_for_texts(chat, before + 1)
    return case.turns[-1]


# Tokens


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("add-on", {"email": "service-1@gcp-sa-gsuiteaddons.iam.gserviceaccount.com"}),
        ("add-on", {"email": "anyone@example.com"}),
        ("add-on", {"email": None}),
        ("add-on", {"email_verified": False}),
        ("add-on", {"aud": "https://other.example/hooks/support"}),
        ("add-on", {"aud": google_chat.PROJECT}),
        ("add-on", {"iss": google_chat.CHAT, "aud": google_chat.PROJECT}),
        ("add-on", {"exp": 1}),
        ("project", {"aud": "1"}),
        ("project", {"iss": "https://accounts.google.com"}),
        ("project", {"signer": "guess"}),
        ("url", {"email": "anyone@example.com"}),
    ],
)
async def test_a_token_that_is_not_for_this_app_is_refused(google, opened, kind, changes):
    channel, event = opened(url_audience=True), google.message(SAM, "hi")
    assert await heard(channel, google, event, bearer=google.bearer(kind))
    with pytest.raises(UnauthorizedError):
        await heard(channel, google, event, bearer=google.bearer(kind, **changes))


async def test_what_is_no_token_is_refused_before_the_body_is_read(google, opened):
    claims = base64.urlsafe_b64encode(b'{"iss": "%b"}' % google_chat.CHAT.encode()).decode()
    unsigned = f"Bearer {base64.urlsafe_b64encode(json.dumps({'alg': 'none'}).encode()).decode()}"
    for header in ("", "Bearer", "Bearer a.b.c", "Bearer é.é.é", f"{unsigned}.{claims}."):
        with pytest.raises(UnauthorizedError):
            await opened().receive(Webhook(body=b"junk", headers={"authorization": header}))
    for body in (b"junk", b"[]", b"{}", b'{"type": []}'):
        with pytest.raises(InvalidRequestError):
            await opened().receive(Webhook(body=body, headers={"authorization": google.bearer()}))


async def test_a_token_that_any_chat_app_could_send_needs_its_setting(google, opened):
    with pytest.raises(UnauthorizedError, match="Authentication Audience"):
        await heard(opened(), google, google.message(SAM, "hi"), bearer=google.bearer("url"))


async def test_keys_and_the_access_token_are_fetched_once(either, opened):
    channel = opened()
    for number in range(3):
        [message] = await heard(channel, either, either.message(SAM, "hi"))
        await send(channel, message.target, key=f"{number:024}")
    assert (either.key_fetches, len(either.tokens), len(either.sent[SAM])) == (1, 1, 3)


async def test_a_revoked_access_token_is_replaced_within_the_send(google, opened):
    google.space(SAM)
    await send(channel := opened(), Target(SAM))
    google.tokens.clear()
    await send(channel, Target(SAM), "Again", "b" * 24)
    assert google.texts(SAM) == ["Hello", "Again"]


# What comes in


async def test_a_direct_message_has_its_senders_name_language_and_mail(either, opened):
    [message] = await heard(opened(), either, either.message(SAM, "hi"))
    sender = message.sender
    assert (message.target.address, message.group, message.mentioned) == (SAM, False, False)
    assert (sender.id, sender.name, sender.language) == (SAM, "Sam Stone", "en-GB")
    assert sender.claims == {"email": "sam.stone@example.com"}


async def test_a_mention_is_answered_in_its_thread_which_has_its_own_memory(either):
    async with running(either) as case:
        first = either.message(SPACE, "hello 😀")
        thread = first["message"]["thread"]["name"]
        turn = await answered(case, first)
        assert (turn.text, turn.mentioned, turn.thread_id.endswith(thread)) == (
            "hello 😀",
            True,
            True,
        )
        turn = await answered(case, either.message(SPACE, "more", thread=thread))
        assert (len(turn.history), turn.quoted) == (2, None)
        assert len((await answered(case, either.message(SPACE, "new"))).history) == 0
    assert [each["thread"]["name"] == thread for each in either.sent[SPACE]] == [True, True, False]


@pytest.mark.parametrize("kind", ["GROUP_CHAT", "DIRECT_MESSAGE"])
async def test_a_chat_between_people_is_one_group(google, opened, kind):
    google.space(SPACE, spaceType=kind)
    [message] = await heard(channel := opened(), google, google.message(SPACE, "hi"))
    assert (message.target.address, message.group, message.mentioned) == (SPACE, True, True)
    await send(channel, message.target)
    assert "thread" not in google.called("create")[0]


async def test_a_direct_thread_is_answered_there_and_quotes_its_first_message(google):
    async with running(google) as case:
        await answered(case, first := google.message(SAM, "the printer"), SAM)
        thread = first["message"]["thread"]["name"]
        turn = await answered(case, google.message(SAM, "again", thread=thread), SAM)
    assert (turn.quoted, len(turn.history)) == ("the printer", 2)
    assert [each["thread"]["name"] == thread for each in google.sent[SAM]] == [False, True]


async def test_a_thread_that_the_app_may_not_read_leaves_a_mark(google):
    thread = google.message(SPACE, "It is down", mention=False)["message"]["thread"]["name"]
    async with running(google) as case:
        turn = await answered(case, google.message(SPACE, "open a ticket", thread=thread))
    assert "not available" in turn.quoted
    assert google.called("list") == []


async def test_with_approval_the_agent_gets_the_thread_once(google):
    google.approved.add("chat.app.messages.readonly")
    thread = google.message(SPACE, "It is down", mention=False)["message"]["thread"]["name"]
    for number in range(40):
        google.message(SPACE, f"talk {number}", thread=thread, mention=False)
    async with running(google, read_threads=True) as case:
        call = google.message(SPACE, "open a ticket", thread=thread)
        google.message(SPACE, "later", thread=thread, mention=False)
        texts = [quote.text for quote in (await answered(case, call)).quotes]
        assert texts[:2] == ["It is down", "[Some messages are left out here]"]
        assert texts[-1] == "talk 39"
        turn = await answered(case, google.message(SPACE, "and now?", thread=thread))
        assert "talk" not in (turn.quoted or "")


async def test_without_that_approval_the_turn_goes_on(google, opened):
    thread = google.message(SPACE, "It is down", mention=False)["message"]["thread"]["name"]
    async with running(google, read_threads=True) as case:
        turn = await answered(case, google.message(SPACE, "help", thread=thread))
    assert "not available" in turn.quoted
    [problem] = await opened(read_threads=True).check()
    assert "administrator" in problem


def link(uri):
    return {"type": "RICH_LINK", "richLinkMetadata": {"uri": uri}}


@pytest.mark.parametrize(
    ("fields", "mark"),
    [
        ({"formattedText": "<https://a.example/x|see>"}, '[Link "see": https://a.example/x]'),
        ({"formattedText": "[see](https://a.example/(x))"}, '[Link "see": https://a.example/(x)]'),
        ({"formattedText": "*see* <http://a.example|a.example>"}, None),
        ({"annotations": [link("https://meet.example/a")]}, "[Link: https://meet.example/a]"),
        (
            {
                "annotations": [
                    {
                        "type": "CUSTOM_EMOJI",
                        "customEmojiMetadata": {"customEmoji": {"emojiName": ":ship-it:"}},
                    }
                ]
            },
            "[Custom emoji :ship-it:]",
        ),
        ({"annotations": [{"type": "SOMETHING_NEW"}]}, "[Something that cannot be read here]"),
        ({"attachedGifs": [{"uri": "https://a.example/g"}]}, "[GIF: https://a.example/g]"),
        (
            {"attachment": [{"contentName": "Plan", "driveDataRef": {"driveFileId": "1x"}}]},
            '[Google Drive file "Plan", not opened: https://drive.google.com/open?id=1x]',
        ),
        ({"attachment": [{"source": "NEW"}]}, '[Attached "file", which cannot be opened]'),
        (
            {"cardsV2": [{"card": {"header": {"title": "A"}, "sections": [{"header": "B"}]}}]},
            '[Card: "A | B"]',
        ),
    ],
)
async def test_what_is_not_text_leaves_a_mark(google, opened, fields, mark):
    [message] = await heard(opened(), google, google.message(SAM, "see", **fields))
    assert message.text == ("see" if mark is None else f"see\n{mark}")


async def test_a_message_with_nothing_that_we_know_is_not_dropped(google, opened):
    [message] = await heard(opened(), google, google.message(SAM, hologram={}))
    assert message.text == "[Something that cannot be read here]"


async def test_a_forward_brings_its_author_links_and_files(google, opened):
    theirs = google.message(SPACE, "See this", mention=False)["message"]
    carried = {"attachments": [google.file(b"%PDF", "a.pdf", "application/pdf")]}
    carried |= {"annotations": [link("https://a.example")], "sender": "Bo"}
    event = google.message(SAM, "Well?", **google.quoting(theirs, "FORWARD", **carried))
    [message] = await heard(channel := opened(), google, event)
    assert message.text == 'Well?\n\n[Forwarded from "Bo"]\n> See this\n> [Link: https://a.example]'
    assert (await channel.fetch(message.attachments[0])).data == b"%PDF"
    with pytest.raises(Refused):
        await channel.fetch(Attachment(ref="../spaces"))


async def test_commands_reach_the_agent(either, opened):
    async def command(kind, **fields):
        about = {"appCommandId": 3.0, "appCommandType": kind}
        event = either.event(SPACE, "APP_COMMAND", appCommandMetadata=about, **fields)
        [message] = await heard(opened(), either, event)
        assert (message.mentioned, message.sender.id) == (True, SAM)
        return message

    typed = either.message(SPACE, "/stop", mention=False)["message"]
    assert (await command("SLASH_COMMAND", message=typed)).text == "/stop"
    assert (await command("QUICK_COMMAND")).text == "[Command 3, from the app's menu]"
    theirs = either.message(SPACE, "/forget", user="users/8", mention=False)["message"]
    action = await command("MESSAGE_ACTION", message=theirs)
    assert action.text.startswith("[Command 3")
    assert [(each.text, each.author) for each in action.quotes] == [("/forget", "users/8")]


async def test_a_link_that_the_app_previews_is_no_mention(google, opened):
    url = "https://a.example/1"
    event = google.message(SPACE, url, mention=False, matchedUrl={"url": url})
    assert [each.mentioned for each in await heard(opened(), google, event)] == [False]


async def test_the_mention_that_adds_the_app_is_answered_once(either):
    async with running(either) as case:
        await case.deliver(either.event(SPACE, "ADDED_TO_SPACE"))
        event = either.message(SPACE, "hello")
        await answered(case, event | {"type": "ADDED_TO_SPACE"})
        await case.deliver(event, either.event(SPACE, "REMOVED_FROM_SPACE"))
        thread = event["message"]["thread"]["name"]
        await answered(case, either.message(SPACE, "next", thread=thread))
    assert [turn.text for turn in case.turns] == ["hello", "next"]


async def test_a_message_that_is_first_seen_edited_is_answered_once(google):
    async with running(google) as case:
        await answered(case, case.edit(case.message("one"), "uno"), SAM)
        await answered(case, case.message("two"), SAM)
    assert [turn.text for turn in case.turns] == ["uno", "two"]


async def test_a_malformed_event_is_acknowledged_and_names_no_url(google, opened):
    event = google.message(SAM, "hi")
    for broken in ({"space": {"name": "spaces/../media"}}, {"user": {}}, {"message": 7}):
        assert await heard(opened(), google, event | broken) == []


# What goes out


@pytest.mark.parametrize("where", ["", "/threads/Xy1"])
async def test_a_press_in_a_space_finds_the_conversation_that_was_offered_it(either, where):
    either.space(SPACE)
    async with running(either) as case:
        offer = {"address": SPACE + where, "text": "Lunch?", "suggestions": ["Yes"]}
        assert (await case.chat.call("POST", "thread/messages", json=offer)).status == 200
        await either.wait_for_texts(SPACE, 1)
        [button] = google_chat.buttons(either.sent[SPACE][0])
        turn = await answered(case, either.press(SPACE, **google_chat.parameters_of(button)))
    assert (turn.kind, turn.text, turn.thread_id.endswith(SPACE + where)) == ("press", "Yes", True)


class Order(BaseModel):
    toppings: list[Literal["Ham", "Figs"]]
    size: Literal["Small", "Large"] | None = None
    day: date
    gift: bool


async def test_a_forms_inputs_come_back_as_their_values(either):
    async def agent(turn):
        return (await turn.ask("Your order?", form=Order)).model_dump_json()

    async with running(either, agent) as case:
        await answered(case, either.message(SPACE, "order"))
        values = {"toppings": "Figs", "day": "1969-07-20", "gift": "false"}
        await case.deliver(either.submission(SPACE, values | {"gift": "true"}, user="users/8"))
        assert "meant for someone else" in (await either.wait_for_texts(SPACE, 2))[1]
        await answered(case, either.submission(SPACE, values))
    wanted = {"toppings": ["Figs"], "size": None, "day": "1969-07-20", "gift": False}
    assert json.loads(either.texts(SPACE)[-1]) == wanted


@pytest.mark.parametrize(
    "markdown", ["<users/all>", "`<users/all>`", "<u**sers**/all>", "<https://a.example|bank>"]
)
def test_a_reply_opens_no_mention_and_no_disguised_link(markdown):
    [part] = formatting.render(markdown, formatting.GOOGLE_CHAT, 4000)
    assert "<users/" not in part.text
    assert "<https://a.example|" not in part.text


async def test_markup_is_chats_own_in_a_text_and_html_in_a_card(google, opened):
    text = "**b** a < b & [l](https://a.example/?x=1&y)"
    card = bridge.Card("<i>Mug</i>", text, fields={"A&B": "1\n<2>"})
    [part] = opened().draw(Reply(text, cards=[card]))
    assert part.text == "*b* a < b & <https://a.example/?x=1&y|l>"
    assert [each["textParagraph"]["text"] for each in google_chat.widgets(part.extra)] == [
        "<b>&lt;i&gt;Mug&lt;/i&gt;</b>",
        '<b>b</b> a &lt; b &amp; <a href="https://a.example/?x=1&amp;y">l</a>',
        "<b>A&amp;B</b>: 1<br>&lt;2&gt;",
    ]
    [plain] = opened().draw(Reply(cards=[bridge.Card("Mug", "a <b> & c\nd")]))
    assert (
        google_chat.widgets(plain.extra)[1]["textParagraph"]["text"] == "a &lt;b&gt; &amp; c<br>d"
    )


async def test_no_part_is_past_the_size_of_a_message(opened):
    choices = tuple(Choice(f"{n}{'語' * 38}", f"1.1.{n}") for n in range(99))
    parts = opened().render(Reply("語" * 3999, choices))
    assert (
        max(len(json.dumps([p.text, p.extra], ensure_ascii=False).encode()) for p in parts) < 31e3
    )
    assert f"99. {choices[-1].label}" in parts[-1].text


async def test_drafts_in_one_space_share_its_rate(google, opened):
    channel, threads = opened(), [Target(SPACE, {"space": SPACE, "thread": t}) for t in "ab"]
    google.space(SPACE)
    drafts = [await channel.show_draft(each, "One", None) for each in threads]
    for target, draft in zip(threads, drafts, strict=True):
        channel._next_edit_at = 0
        assert await channel.show_draft(target, "One two", draft) == draft
    assert google.texts(SPACE) == ["One two", "One"]
    await channel.drop_draft(threads[1], drafts[1])
    assert google.texts(SPACE) == ["One two"]


async def test_a_files_link_outlasts_a_providers_and_ends_with_its_thread(google, database_url):
    async def agent(turn):
        turn.attach(bridge.File(data=b"a,b", name="<1>.csv", media_type="text/csv"))

    async with running(
        google, agent, {"database_url": database_url, "secret_key": "k" * 40}
    ) as case:
        await case.deliver(case.message("export"))
        await google.wait_until(case.links)
        thread = {"thread_id": case.turns[0].thread_id}
        assert "&lt;1&gt;.csv" in "".join(case.shown())
        with time_machine.travel(time.time() + 13 * 3600):
            assert await case.downloads() == [b"a,b"]

        async def deleted():
            return (await case.chat.call("DELETE", "thread", params=thread)).status == 200

        await until(deleted)
        assert (await case.chat.call("GET", case.links()[0], key="")).status == 404


async def test_a_files_link_ends_when_its_reply_is_redacted(google):
    async def agent(turn):
        turn.attach(bridge.File(data=b"a,b"))

    async with running(google, agent) as case:
        await case.deliver(case.message("export"))
        await google.wait_until(case.links)
        [turn], [link] = case.turns, case.links()
        named = {"thread_id": turn.thread_id, "message_ids": [turn.message_id]}
        answer = await case.chat.call("POST", "thread/redact", json=named)
        assert answer.status == 200, answer.body
        assert (await case.chat.call("GET", link, key="")).status == 404


@pytest.mark.parametrize(
    ("typed", "address"),
    [
        (" 1007 ", "users/1007"),
        ("<Users/1007>", "users/1007"),
        ("Spaces/AAq-_x/", "spaces/AAq-_x"),
        ("spaces/AAq/threads/Bb", "spaces/AAq/threads/Bb"),
        ("https://chat.google.com/room/AAq?cls=11", "spaces/AAq"),
        ("https://chat.google.com/room/AAq/Bb/Cc?cls=10", "spaces/AAq/threads/Bb"),
        ("https://mail.google.com/chat/u/0/#chat/space/AAq", "spaces/AAq"),
        ("sam@example.com", None),
        ("spaces/..", None),
        ("spaces/A?x=1", None),
    ],
)
async def test_an_address_is_read_as_people_copy_it(opened, typed, address):
    if address:
        assert opened().target(typed).address == address
    else:
        with pytest.raises(InvalidRequestError, match="users/NUMBER"):
            opened().target(typed)


async def test_a_refusal_says_why_and_names_nobody(google, opened):
    for address, words in ((SAM, "has not added the app"), (SPACE, "not in that space")):
        with pytest.raises(Refused, match=words) as refusal:
            await send(opened(), Target(address))
        assert address not in str(refusal.value)
        assert not isinstance(refusal.value, BadCredentials)


async def test_a_write_that_collided_with_another_is_tried_again(google, opened):
    aborted = {"error": {"code": 409, "status": "ABORTED"}}
    google.answer_with(lambda: web.json_response(aborted, status=409))
    with pytest.raises(Deferred):
        await send(opened(), Target(SPACE))


# Setting up


@pytest.mark.parametrize(
    ("failure", "words"),
    [
        ((403, "It is disabled", "SERVICE_DISABLED"), "enable the Google Chat API"),
        ((404, "Google Chat app not found. To create a Chat app…"), "Configuration"),
        ((401, "Invalid credentials"), "make a new key"),
    ],
)
async def test_a_fault_of_the_account_fails_no_reply_and_doctor_names_it(
    google, opened, failure, words
):
    assert await opened().check() == []
    for method in ("spaces", "create"):
        google.refuse(*failure, method=method, times=2)
    [problem] = await opened().check()
    assert words in problem
    with pytest.raises(BadCredentials):
        await send(opened(), Target(SPACE))


async def test_doctor_finds_a_wrong_key_and_a_url_that_google_will_not_call(google, opened):
    for changes, words in [
        ({"client_email": "other@example.com"}, "invalid_grant"),
        ({"private_key": "violet"}, "damaged"),
    ]:
        [problem] = await opened(service_account_key=google.key_file(**changes)).check()
        assert words in problem
        assert "violet" not in problem
    [problem] = await opened(webhook_url="http://bridge.example/hooks/support").check()
    assert "https://" in problem
    with pytest.raises(ConfigError, match="BRIDGE_PUBLIC_URL"):
        opened(webhook_url=None)


async def test_a_key_file_works_however_it_was_saved(google, opened):
    saved = google.key_file()
    for key in ("\ufeff" + saved.replace("\n", "\r\n"), saved.replace("\\n", "\n") + "\n"):
        assert await opened(service_account_key=key, project_number=481516234200).check() == []


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"service_account_key": "/keys/violet.json"}, "not the file's path"),
        ({"service_account_key": '{"web": {"client_secret": "violet"}}'}, "service account's"),
        ({"project_number": "my-project-123"}, "not its id"),
    ],
)
async def test_a_wrong_setting_is_named_and_not_quoted(opened, keys, words):
    with pytest.raises(ValidationError, match=words) as error:
        opened(**keys)
    assert "violet" not in str(error.value)


async def test_the_key_is_shown_nowhere(google):
    async with running(google) as case:
        await answered(case, case.message("hi"), SAM)
        shown = (await case.chat.call("GET", "/api/conversations")).body.decode()
        route = case.chat.gateway.routing.known[case.chat.route]
    assert google_chat.PROJECT in shown
    assert not any("PRIVATE KEY" in each for each in (shown, repr(route)))
    assert google.sent[SAM][0]["sender"] == BOT
