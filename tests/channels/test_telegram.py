import asyncio
import inspect
import json
import traceback
from contextlib import asynccontextmanager, suppress

import pytest
import telegram as library
from pydantic import ValidationError
from structlog.testing import capture_logs

from bridge.channels import base
from bridge.channels.base import (
    BadCredentials,
    Deferred,
    Refused,
    ServerFault,
    UnknownOutcome,
    Webhook,
)
from bridge.channels.telegram import TelegramConfig, content
from bridge.values.errors import InvalidRequestError, UnauthorizedError, UnavailableError
from bridge.values.messages import Choice, File, Moved, Reply, Sender, Target
from tests.support.driving import deliver
from tests.support.telegram import BOT, HEADERS, SECRET, TOKEN, FakeTelegram

HOOK = "https://bridge.example/hooks/support"


@pytest.fixture
async def telegram():
    async with FakeTelegram() as fake:
        yield fake


@pytest.fixture
def open_channel(telegram, open_config):
    def opened(*, polling=False, webhook_url=None, **changes):
        config = TelegramConfig(**telegram.config(polling=polling) | changes)
        return open_config(config, webhook_url)

    return opened


@pytest.fixture
def channel(open_channel):
    return open_channel()


def webhook(update):
    return Webhook(body=json.dumps(update).encode(), headers=HEADERS)


async def read(channel, update):
    """The update's event. An outside library must agree that the update is Telegram's."""
    assert library.Update.de_json(update).effective_chat
    events = (await channel.receive(webhook(update))).events
    return events[0] if events else None


class TestConfig:
    @pytest.mark.parametrize(
        ("fields", "cause"),
        [
            ({"webhook_secret": ""}, "leave it out to poll"),
            ({"webhook_secret": "violet otter"}, "1 to 256 of"),
            ({"token": "violet"}, "BotFather"),
            ({"token": TOKEN + "/x"}, "BotFather"),
            ({"api_url": "violet"}, "valid URL"),
        ],
    )
    def test_a_bad_value_is_named_and_never_shown(self, fields, cause):
        with pytest.raises(ValidationError, match=cause) as caught:
            TelegramConfig(**{"token": TOKEN} | fields)
        assert "violet" not in str(caught.value)

    async def test_pasted_values_work(self, open_channel, telegram):
        await deliver(open_channel(token=f" {TOKEN}\n", api_url=telegram.url + "/"), 7, "hi")
        assert telegram.texts(7) == ["hi"]

    async def test_abilities_follow_the_config(self, open_channel):
        def ways_in(channel):
            for ability in (base.Checks, base.ShowsTyping, base.ShowsDrafts, base.FetchesFiles):
                assert isinstance(channel, ability)
            ways = (base.TakesWebhooks, base.Registers, base.Listens)
            return [way for way in ways if isinstance(channel, way)]

        assert ways_in(open_channel()) == [base.TakesWebhooks]
        assert ways_in(open_channel(webhook_url=HOOK)) == [base.TakesWebhooks, base.Registers]
        assert ways_in(open_channel(polling=True, webhook_url=HOOK)) == [base.Listens]

    async def test_every_spelling_of_an_address_gives_one_target(self, channel):
        assert channel.target(" 007 ") == Target("7")
        assert channel.target("-100 : 5") == Target("-100:5")
        assert channel.target("-100:1") == Target("-100")
        for typed in ("@sam", "+15550001", "", "7:"):
            with pytest.raises(InvalidRequestError, match="numeric chat id"):
                channel.target(typed)


class TestReceiving:
    @pytest.mark.parametrize("secret", [None, "", SECRET + "x", "sécret"])
    async def test_the_secret_is_checked_before_the_body(self, channel, secret):
        headers = {} if secret is None else dict.fromkeys(HEADERS, secret)
        with pytest.raises(UnauthorizedError):
            await channel.receive(Webhook(body=b"junk", headers=headers))

    @pytest.mark.parametrize("body", [b"", b"junk", b"[]", b"{}", b"[" * 10_000])
    async def test_a_body_that_is_no_update_is_refused(self, channel, body):
        with pytest.raises(InvalidRequestError):
            await channel.receive(Webhook(body=body, headers=HEADERS))

    async def test_an_unknown_or_malformed_update_is_acknowledged(self, channel):
        for fields in ({"channel_post": {}}, {"message": {"text": "violet"}}):
            with capture_logs() as logs:
                assert await channel.receive(webhook({"update_id": 1} | fields)) == base.Received()
            assert "violet" not in str(logs)

    async def test_a_private_message_needs_no_call(self, channel, telegram):
        message = await read(channel, telegram.message(7, "/start@Desk_bot now @sam"))
        assert (message.text, message.group) == ("/start now @sam", False)
        assert (message.target, message.sender) == (Target("7"), Sender("7", "Sam", "en"))
        assert telegram.calls == []

    async def test_an_id_names_one_message_of_one_bot(self, channel, open_channel, telegram):
        update = telegram.message(7, "hi", message_id=5)
        first = (await read(channel, update)).id
        assert (await read(channel, update)).id == first
        others = [
            await read(open_channel(token="9:other"), update),
            await read(channel, telegram.message(8, "hi", message_id=5)),
            await read(channel, telegram.message(7, "hi") | {"update_id": update["update_id"]}),
            await read(channel, telegram.message(7, "hi", message_id=0)),
            await read(channel, telegram.message(7, "hi", message_id=0)),
        ]
        assert len({first, *(other.id for other in others)}) == 6

    @pytest.mark.parametrize(
        ("written", "text", "mentioned"),
        [
            ("lunch?", "lunch?", False),
            ("😀 ask @desk_BOT", "😀 ask @desk_BOT", True),
            ("@Desk_bot, yes", "yes", True),
            ("@Desk_bot", "@Desk_bot", True),
            ("@Desk_bot2 and a@Desk_bot", "@Desk_bot2 and a@Desk_bot", False),
            ("/stop", "/stop", True),
            ("/stop@desk_bot now", "/stop now", True),
            ("/stop@other_bot", "/stop@other_bot", False),
            ("/usr/bin is full", "/usr/bin is full", False),
        ],
    )
    async def test_a_group_message_says_if_it_is_for_us(
        self, channel, telegram, written, text, mentioned
    ):
        for _ in range(2):
            message = await read(channel, telegram.message(-40, written, user=7))
            assert (message.text, message.group, message.mentioned) == (text, True, mentioned)
        assert len(telegram.called("getMe")) <= 1

    async def test_a_reply_to_us_is_for_us_unless_it_only_sits_in_our_topic(
        self, channel, telegram
    ):
        async def mentioned(**quoted):
            original = telegram.message(-40, **quoted)["message"]
            update = telegram.message(-40, "ok", reply_to_message=original)
            return (await read(channel, update)).mentioned

        assert await mentioned(**{"from": BOT})
        assert not await mentioned(user=8)
        topic = {"name": "Help", "icon_color": 1}
        assert not await mentioned(**{"from": BOT}, forum_topic_created=topic)

    async def test_a_mention_is_redelivered_if_our_name_cannot_be_learnt(self, channel, telegram):
        telegram.refuse(502, method="getMe")
        update = telegram.message(-40, "@Desk_bot hi")
        with pytest.raises(UnavailableError):
            await read(channel, update)
        assert (await read(channel, update)).mentioned

    async def test_only_a_flagged_thread_is_a_topic(self, channel, telegram):
        for fields, address in [({"topic": 88}, "-40:88"), ({"message_thread_id": 88}, "-40")]:
            message = await read(channel, telegram.message(-40, "hi", **fields))
            assert message.target.address == address
            await deliver(channel, message.target, "hello")
        assert [sent.get("message_thread_id") for sent in telegram.sent[-40]] == [88, None]

    async def test_bots_and_service_messages_start_no_turn(self, channel, telegram):
        news = {"id": -50, "type": "channel", "title": "News"}
        for update in (
            telegram.message(-40, "@Desk_bot hi", **{"from": BOT | {"id": 9}}),
            telegram.message(-40, "post", sender_chat=news, is_automatic_forward=True),
            telegram.message(-40, new_chat_title="New"),
            telegram.message(7, pinned_message=telegram.message(7, "hi")["message"]),
        ):
            assert await read(channel, update) is None

    async def test_an_anonymous_admin_is_the_chat(self, channel, telegram):
        chat = {"id": -40, "type": "supergroup", "title": "Team"}
        update = telegram.message(-40, "hi", sender_chat=chat, **{"from": BOT | {"id": 1087968824}})
        assert (await read(channel, update)).sender == Sender("-40", "Team")

    async def test_either_half_of_a_migration_moves_the_thread(self, channel, telegram):
        for update in (
            telegram.message(-4001, migrate_to_chat_id=-1004001),
            telegram.message(-1004001, migrate_from_chat_id=-4001),
        ):
            assert await read(channel, update) == Moved(old="-4001", new="-1004001")

    async def test_an_edit_names_its_original(self, channel, telegram):
        update = telegram.message(7, "teh")
        original = await read(channel, update)
        first, second = [await read(channel, telegram.edit(update, text)) for text in ("a", "b")]
        assert first.original == second.original == original.id
        assert len({original.id, first.message.id, second.message.id}) == 3
        assert second.message.text == "b"

    async def test_a_press_is_answered_only_afterwards(self, channel, telegram):
        update = telegram.press(-40, "q1:0", user=8, topic=5)
        press = await read(channel, update)
        assert (press.target.address, press.sender.id, press.value) == ("-40:5", "8", "q1:0")
        received = await channel.receive(webhook(update))
        assert telegram.calls == []
        await received.afterwards()
        assert telegram.called("answerCallbackQuery") == [
            {"callback_query_id": update["callback_query"]["id"]}
        ]

    async def test_a_hidden_link_is_written_out(self, channel, telegram):
        link = {"type": "text_link", "offset": 3, "length": 4, "url": "https://a.example"}
        message = await read(channel, telegram.message(7, "😀 this one", entities=[link]))
        assert message.text == "😀 this (https://a.example) one"

    async def test_places_and_contacts_become_text_and_so_do_dice(self, channel, telegram):
        place = telegram.message(7, location={"latitude": 1.5, "longitude": 2.5})
        assert (await read(channel, place)).text == "[Location: 1.5, 2.5]"
        assert await read(channel, {"update_id": 2, "edited_message": place["message"]}) is None
        contact = telegram.message(7, contact={"phone_number": "+1555", "first_name": "Al"})
        assert (await read(channel, contact)).text == "[Contact: Al, +1555]"
        dice = telegram.message(7, dice={"emoji": "🎲", "value": 3})
        assert (await read(channel, dice)).text == "[Dice: 🎲, 3]"


def paragraph(*text):
    return {"type": "paragraph", "text": list(text)}


def cell(text, **spans):
    return {"text": text, "align": "left", "valign": "top", **spans}


class TestEveryKind:
    READ = """api_kwargs caption caption_entities chat date direct_messages_topic edit_date entities
        external_reply forward_origin from_user is_automatic_forward is_topic_message media_group_id
        message_id message_thread_id quote reply_to_message reply_to_story sender_chat text"""
    SAYS_NOTHING = """author_signature business_connection_id effect_id guest_bot_caller_chat
        guest_bot_caller_user guest_query_id has_media_spoiler has_protected_content is_from_offline
        is_paid_post link_preview_options paid_star_count reply_markup reply_to_checklist_task_id
        reply_to_poll_option_id sender_boost_count sender_business_bot sender_tag
        show_caption_above_media suggested_post_info via_bot"""

    def test_each_field_of_the_sdks_message_is_decided(self):
        decided = {*content.MEDIA, *content.WRITTEN, *content.SERVICE}
        decided |= {*self.READ.split(), *self.SAYS_NOTHING.split()}
        assert set(inspect.signature(library.Message).parameters) - decided == set()

    @pytest.mark.parametrize("kind", [*content.WRITTEN, "hologram"])
    async def test_a_shape_that_we_do_not_know_leaves_a_mark(self, channel, telegram, kind):
        [message] = (await channel.receive(webhook(telegram.message(7, **{kind: [1]})))).events
        assert message.text.startswith("[")

    async def test_a_rich_message_is_text_and_files(self, channel, telegram):
        photo = {"type": "photo", "photo": [telegram.file(b"jpg")], "caption": {"text": "Ours"}}
        link = {"type": "url", "text": {"type": "bold", "text": "this"}, "url": "https://a.example"}
        inner = {"type": "list", "items": [{"label": "1.", "blocks": [paragraph("oat"), photo]}]}
        items = [
            {"label": "•", "blocks": [paragraph("milk"), inner]},
            {"label": "•", "blocks": [paragraph("tea")], "has_checkbox": True, "is_checked": True},
        ]
        cells = [[cell("a", rowspan=2), cell("b|c", colspan=2)], [cell("1"), cell("2")]]
        blocks = [
            paragraph({"type": "mention", "text": "@Desk_bot"}, " see ", link),
            {"type": "list", "items": items},
            {"type": "table", "cells": cells, "caption": "Sizes"},
            {"type": "mathematical_expression", "expression": "x_i"},
            {"type": "hologram"},
        ]
        message = await read(channel, telegram.message(-40, rich_message={"blocks": blocks}))
        assert message.text.splitlines() == [
            "see this (https://a.example)",
            *("• milk", "  1. oat", "    Ours", "- [x] tea"),
            *("| a | b\\|c |  |", "|  | 1 | 2 |", "Sizes"),
            *("$$x_i$$", "[Something that cannot be read here]"),
        ]
        assert message.mentioned
        assert [(await channel.fetch(each)).data for each in message.attachments] == [b"jpg"]

    async def test_a_checklist_and_struck_words_keep_their_meaning(self, channel, telegram):
        tasks = [{"id": 1, "text": "a", "completion_date": 5}, {"id": 2, "text": "b"}]
        listed = await read(channel, telegram.message(7, checklist={"title": "Do", "tasks": tasks}))
        assert listed.text == "[Checklist: Do]\n- [x] a\n- [ ] b"
        struck = [{"type": "strikethrough", "offset": 0, "length": 3}]
        message = await read(channel, telegram.message(7, "Mon Tue", entities=struck))
        assert message.text == "~~Mon~~ Tue"

    async def test_each_subscriber_of_a_channel_has_a_conversation(self, channel, telegram):
        for user in (7, 2**40):
            message = await read(channel, telegram.to_channel(-90, user, "hi"))
            assert (message.target, message.group) == (channel.target(f"-90:direct:{user}"), False)
            await channel.show_typing(message.target)
            await deliver(channel, message.target, Reply("hello", files=(File(data=b"1"),)))
            assert [sent["direct_messages_topic_id"] for sent in telegram.sent[-90][-2:]] == [
                user
            ] * 2
        owner = {"id": -91, "type": "channel", "title": "News"}
        assert await read(channel, telegram.to_channel(-90, 7, "Yes", sender_chat=owner)) is None

    @pytest.mark.parametrize("text", ["see a.example", "[this](https://a.example)"])
    async def test_links_are_previewed_only_if_the_route_says(self, open_channel, telegram, text):
        channel = open_channel()
        await deliver(
            channel, -40, text, draft=await channel.show_draft(Target("-40"), "a.b", None)
        )
        await deliver(open_channel(link_previews=True), -40, text)
        off = {"is_disabled": True}
        calls = [*telegram.called("editMessageText"), *telegram.called("sendMessage")]
        assert [call.get("link_preview_options") for call in calls] == [off, off, None]


class TestFiles:
    async def test_an_album_shares_an_id_and_gives_its_largest_photos(self, channel, telegram):
        updates = [
            telegram.photo(7, b"one", media_group_id="g", caption="which is cheapest?"),
            telegram.photo(7, b"two", media_group_id="g"),
        ]
        messages = [await read(channel, update) for update in updates]
        assert [(m.album, m.text) for m in messages] == [("g", "which is cheapest?"), ("g", "")]
        files = [await channel.fetch(message.attachments[0]) for message in messages]
        assert [(f.data, f.media_type) for f in files] == [
            (b"one", "image/jpeg"),
            (b"two", "image/jpeg"),
        ]
        assert TOKEN not in repr([messages, files])

    async def test_a_voice_note_is_marked_and_a_document_keeps_its_name(self, channel, telegram):
        voice = await read(channel, telegram.message(7, voice=telegram.file(b"ogg", duration=1)))
        assert voice.attachments[0].voice
        document = telegram.file(b"%PDF", file_name="a.pdf", mime_type="application/pdf")
        message = await read(channel, telegram.message(7, document=document))
        assert await channel.fetch(message.attachments[0]) == File(
            data=b"%PDF", name="a.pdf", media_type="application/pdf"
        )

    async def test_a_file_past_the_download_limit_keeps_its_caption(self, channel, telegram):
        video = telegram.file(bytes(21 * 2**20), width=1, height=1, duration=1)
        message = await read(channel, telegram.message(7, video=video, caption="look"))
        assert message.text == "look"
        with pytest.raises(Refused, match="20 MB"):
            await channel.fetch(message.attachments[0])

    async def test_files_follow_the_text_each_in_its_own_form(self, channel, telegram):
        files = (
            File(data=b"png", name="a.png", media_type="image/png"),
            File(data=bytes(2**21), name='résumé "1"\r\n.pdf'),
        )
        await deliver(channel, "-40:5", Reply("here", files=files))
        text, photo, document = telegram.sent[-40]
        assert (text["text"], photo["photo"]["data"]) == ("here", b"png")
        assert document["document"] == {"name": "résumé _1___.pdf", "data": bytes(2**21)}
        assert document["message_thread_id"] == 5

    async def test_a_refused_photo_goes_as_a_document(self, channel, telegram):
        telegram.refuse(400, "Bad Request: PHOTO_INVALID_DIMENSIONS", method="sendPhoto")
        await deliver(channel, 7, Reply("", files=(File(data=b"png", media_type="image/png"),)))
        assert [sent["document"]["data"] for sent in telegram.sent[7]] == [b"png"]

    async def test_an_empty_file_is_refused_with_the_reason(self, channel):
        with pytest.raises(Refused, match="non-empty"):
            await deliver(channel, 7, Reply("", files=(File(data=b""),)))


class TestSending:
    @pytest.mark.parametrize("text", ["😀" * 4500, "." * 4000, "a_b *c <d> & " * 700 + "e"])
    async def test_a_long_reply_arrives_whole(self, channel, telegram, text):
        await deliver(channel, 7, text)
        assert "".join(telegram.texts(7)).replace(" ", "") == text.replace(" ", "")

    async def test_an_outside_library_reads_our_entities(self, channel, telegram):
        await deliver(channel, 7, "😀 **b *i*** [l](https://a.example) `<c>`")
        sent = telegram.message(7)["message"] | telegram.sent[7][0]
        assert library.Message.de_json(sent).text_html == (
            '😀 <b>b <i>i</i></b> <a href="https://a.example">l</a> <code>&lt;c&gt;</code>'
        )

    async def test_the_first_part_quotes_and_the_last_has_the_buttons(self, channel, telegram):
        message = await read(channel, telegram.message(-40, "hi", message_id=9))
        choices = (Choice("Yes", "q:0"), Choice("No", "q:1"))
        await deliver(channel, message.target, Reply("word " * 1000, choices))
        first, last = telegram.sent[-40]
        assert set(first) == {"chat_id", "text", "reply_parameters"}
        assert first["reply_parameters"] == {"message_id": 9, "allow_sending_without_reply": True}
        assert set(last) == {"chat_id", "text", "reply_markup"}
        assert last["reply_markup"]["inline_keyboard"] == [
            [{"text": "Yes", "callback_data": "q:0"}, {"text": "No", "callback_data": "q:1"}]
        ]

    async def test_too_many_choices_are_listed_by_number(self, channel):
        (part,) = channel.render(Reply("Which?", tuple(Choice("a", str(n)) for n in range(101))))
        assert part.text.endswith("\n101. a")
        assert part.extra is None

    async def test_a_reply_follows_a_group_that_became_a_supergroup(self, channel, telegram):
        telegram.migrated[-4001] = -1004001
        photo = File(data=b"png", media_type="image/png")
        await deliver(channel, Target("-4001", {"quote": "9"}), Reply("hi", files=(photo,)))
        text, file = telegram.sent[-1004001]
        assert text == {"chat_id": -1004001, "text": "hi"}
        assert file["photo"]["data"] == b"png"

    async def test_refused_markup_goes_as_plain_text_with_its_links(self, channel, telegram):
        telegram.refuse(400, "Bad Request: can't parse entities")
        await deliver(channel, 7, "**see** [this](https://a.example)")
        assert telegram.sent[7] == [
            {"chat_id": 7, "text": text, "link_preview_options": {"is_disabled": True}}
            for text in ("see this", "https://a.example")
        ]

    @pytest.mark.parametrize(
        ("status", "description", "error", "reason"),
        [
            (403, "Forbidden: bot was blocked by the user", Refused, "blocked by the user"),
            (400, "Bad Request: 'violet' is odd", Refused, "400"),
            (401, "Unauthorized", BadCredentials, "token"),
            (502, "Bad Gateway", ServerFault, "502"),
            (504, "Gateway Timeout", UnknownOutcome, "504"),
        ],
    )
    async def test_a_refusal_is_classified_and_quotes_nothing(
        self, channel, telegram, status, description, error, reason
    ):
        telegram.refuse(status, description)
        with pytest.raises(error, match=reason) as caught:
            await deliver(channel, 7, "**hi**")
        assert "violet" not in str(caught.value)
        assert len(telegram.calls) == 1

    async def test_a_rate_limit_says_how_long_to_wait(self, channel, telegram):
        telegram.refuse(429, "Too Many Requests: retry after 140", retry_after=140)
        with pytest.raises(Deferred) as caught:
            await deliver(channel, 7, "hi")
        assert caught.value.retry_after_s == 140

    async def test_a_dropped_connection_is_unknown_and_hides_the_token(self, channel, telegram):
        telegram.drop()
        with pytest.raises(UnknownOutcome) as caught:
            await deliver(channel, 7, "hi")
        assert TOKEN not in "".join(traceback.format_exception(caught.value))
        assert telegram.texts(7) == ["hi"]

    async def test_a_hung_send_can_be_cancelled(self, channel, telegram):
        telegram.hang()
        sending = asyncio.create_task(deliver(channel, 7, "one"))
        await telegram.wait_for_texts(7, 1)
        sending.cancel()
        await deliver(channel, 7, "two")
        assert sending.cancelled()
        assert telegram.texts(7) == ["one", "two"]

    async def test_groups_are_paced_more_slowly(self, channel):
        assert channel.pace(Target("7")).address.interval_s == 1
        assert channel.pace(Target("-40:5")).address.interval_s == 3

    async def test_typing_shows_in_its_topic(self, channel, telegram):
        await channel.show_typing(Target("-40:5"))
        assert telegram.called("sendChatAction") == [
            {"chat_id": -40, "message_thread_id": 5, "action": "typing"}
        ]

    async def test_a_draft_keeps_its_id_and_leaves_no_message(self, channel, telegram):
        draft = None
        for text in (" ", "**Hel", "**Hello**", "word " * 5000):
            draft = await channel.show_draft(Target("7"), text, draft)
        shown = telegram.called("sendMessageDraft")
        assert [fields["draft_id"] for fields in shown] == [int(draft)] * 3
        assert [fields["text"] for fields in shown[:2]] == ["**Hel", "Hello"]
        assert not telegram.sent

    @pytest.mark.parametrize("reply", ["One", "One **two**"])
    async def test_a_groups_draft_becomes_the_reply_even_if_it_is_the_same(
        self, channel, telegram, reply
    ):
        draft = await channel.show_draft(Target("-40:5", {"quote": "9"}), "One", None)
        await deliver(channel, "-40:5", reply, draft=draft)
        [shown] = telegram.sent[-40]
        assert (shown["text"], shown["message_thread_id"]) == (reply.replace("*", ""), 5)
        assert shown["reply_parameters"]["message_id"] == 9

    async def test_a_groups_drafts_leave_room_for_its_replies(self, channel, telegram):
        draft = await channel.show_draft(Target("-40:5"), "One", None)
        assert await channel.show_draft(Target("-40:5"), "One two", draft) == draft
        assert await channel.show_draft(Target("-40:6"), "Other topic", None) is None
        assert await channel.show_draft(Target("-41"), "Other group", None)
        await channel.drop_draft(Target("-40:5"), draft)
        assert [method for method, _ in telegram.calls] == ["sendMessage"] * 2 + ["deleteMessage"]
        assert telegram.texts(-40) == []


class TestRegistration:
    async def test_our_webhook_is_registered_and_may_move(self, open_channel, telegram):
        channel = open_channel(webhook_url=HOOK)
        assert "BRIDGE_PUBLIC_URL" in (await channel.check())[0]
        telegram.webhook = {"url": "https://old-tunnel.example/hooks/support"}
        await channel.register()
        assert (telegram.webhook["url"], telegram.webhook["secret_token"]) == (HOOK, SECRET)
        assert await channel.check() == []

    async def test_another_webhook_is_left_alone(self, open_channel, telegram):
        theirs = telegram.webhook = {"url": "https://other.example/violet"}
        registering, polling = open_channel(webhook_url=HOOK), open_channel(polling=True)
        for attempt in (registering.register(), polling.listen(Inbox())):
            with pytest.raises(Refused, match="deleteWebhook"):
                await attempt
        for channel in (registering, polling):
            (problem,) = await channel.check()
            assert "deleteWebhook" in problem
            assert "violet" not in problem
        assert telegram.webhook is theirs

    async def test_an_http_url_is_refused_with_the_reason(self, open_channel):
        with pytest.raises(Refused, match="HTTPS"):
            await open_channel(webhook_url="http://bridge.example/hooks/support").register()

    async def test_a_check_names_a_bad_token_and_failed_deliveries(self, open_channel, telegram):
        for polling in (True, False):
            assert "token" in (await open_channel(polling=polling, token="1:bad").check())[0]
        telegram.webhook = {
            "url": HOOK,
            "allowed_updates": ["message", "edited_message"],
            "pending_update_count": 2,
            "last_error_message": "Connection refused",
        }
        missing, failing = await open_channel().check()
        assert "callback_query" in missing
        assert "Connection refused" in failing


class Inbox:
    cursor = None

    def __init__(self):
        self.events = []

    async def put(self, events, cursor=None):
        self.events += events


@asynccontextmanager
async def listening(channel, inbox):
    task = asyncio.create_task(channel.listen(inbox))
    yield task
    task.cancel()
    with suppress(asyncio.CancelledError, Deferred):
        await task


class TestPolling:
    async def test_a_malformed_update_does_not_hold_up_the_rest(self, open_channel, telegram):
        inbox = Inbox()
        telegram.push(telegram.message(7, "hi"), telegram.message(7, 5 * "x", entities=1))
        telegram.push(telegram.press(7, "q:0"))
        async with listening(open_channel(polling=True), inbox):
            await telegram.wait_until(lambda: not telegram.pending)
        assert [type(event).__name__ for event in inbox.events] == ["Inbound", "Press"]
        assert len(telegram.called("answerCallbackQuery")) == 1

    async def test_nothing_is_confirmed_until_it_is_stored(self, open_channel, telegram):
        class Broken(Inbox):
            async def put(self, events, cursor=None):
                raise UnavailableError("down")

        telegram.push(telegram.message(7, "hi"))
        with pytest.raises(UnavailableError):
            await open_channel(polling=True).listen(Broken())
        async with listening(open_channel(polling=True), inbox := Inbox()):
            await telegram.wait_until(lambda: not telegram.pending)
        assert [event.text for event in inbox.events] == ["hi"]

    @pytest.mark.slow
    async def test_update_ids_may_restart_lower(self, open_channel, telegram):
        telegram.push(telegram.message(7, "before"))
        async with listening(open_channel(polling=True), inbox := Inbox()):
            await telegram.wait_until(lambda: len(telegram.called("getUpdates")) >= 3)
            telegram.push(telegram.message(7, "a week later") | {"update_id": 3})
            await telegram.wait_until(lambda: not telegram.pending)
        assert [event.text for event in inbox.events] == ["before", "a week later"]

    async def test_a_second_poller_is_named(self, open_channel, telegram):
        async with listening(open_channel(polling=True), Inbox()) as first:
            await telegram.wait_until(lambda: telegram.calls)
            async with listening(open_channel(polling=True), Inbox()):
                with pytest.raises(Deferred, match="another program is polling"):
                    await first


async def test_an_outside_library_can_drive_the_fake(telegram):
    urls = {"base_url": f"{telegram.url}/bot", "base_file_url": f"{telegram.url}/file/bot"}
    async with library.Bot(TOKEN, **urls) as bot:
        assert bot.username == BOT["username"]
        telegram.push(telegram.photo(7, b"jpeg"))
        (update,) = await bot.get_updates()
        file = await update.message.photo[-1].get_file()
        assert await file.download_as_bytearray() == b"jpeg"
        assert (await bot.send_message(7, "hi")).text == "hi"
        assert await bot.send_message_draft(7, 1, "h")
        assert await bot.send_document(7, b"pdf", filename="a.pdf")
        assert await bot.set_webhook(HOOK, secret_token=SECRET)
        assert (await bot.get_webhook_info()).url == HOOK
        telegram.migrated[-1] = -100
        for error, call in [
            (library.error.BadRequest, bot.send_message(7, "x" * 4097)),
            (library.error.ChatMigrated, bot.send_message(-1, "hi")),
            (library.error.Conflict, bot.get_updates()),
        ]:
            with pytest.raises(error):
                await call
