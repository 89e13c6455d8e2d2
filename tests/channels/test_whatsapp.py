import asyncio
import dataclasses
import json

import httpx
import pytest
import pywa
from aiohttp import web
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
from bridge.channels.http import Origins
from bridge.channels.whatsapp import WhatsAppConfig
from bridge.values.errors import InvalidRequestError, UnauthorizedError
from bridge.values.messages import (
    Choice,
    DeliveryReport,
    Edit,
    File,
    Moved,
    Press,
    Reaction,
    Reply,
    Retraction,
    Sender,
)
from tests.support.driving import deliver
from tests.support.whatsapp import (
    ACCOUNT_ID,
    NUMBER,
    PHONE_NUMBER_ID,
    SECRET,
    TEMPLATE,
    TOKEN,
    VERIFY_TOKEN,
    FakeWhatsApp,
    item,
    user_id,
    value,
)

SAM = "+14155550107"
HOOK = "https://bridge.example/hooks/support"
YESTERDAY_S = 25 * 3600


@pytest.fixture
async def whatsapp():
    async with FakeWhatsApp() as fake:
        yield fake


@pytest.fixture
def open_channel(whatsapp, open_config):
    return lambda **changes: open_config(WhatsAppConfig(**whatsapp.config() | changes), HOOK)


@pytest.fixture
def channel(open_channel):
    return open_channel()


@pytest.fixture
def library(whatsapp):
    with httpx.Client(verify=False, trust_env=False) as session:
        client = pywa.WhatsApp(phone_id=PHONE_NUMBER_ID, token=TOKEN, session=session)
        session.base_url = f"{whatsapp.url}/v26.0"
        yield client


@pytest.fixture
def receive(whatsapp, channel):
    async def received(*payloads):
        body, headers = whatsapp.request(*payloads)
        assert pywa.utils.webhook_updates_validator(SECRET, body, headers["x-hub-signature-256"])
        return list((await channel.receive(Webhook(body=body, headers=headers))).events)

    return received


@pytest.fixture
def read(whatsapp, library, receive):
    async def one(payload, kind=pywa.types.Message):
        """The payload's event. An outside library must read the payload as a `kind`."""
        raw = pywa.types.RawUpdate(json.dumps(payload).encode(), hmac_header=None, update_hash="0")
        assert kind.from_update(library, raw).id
        [event] = await receive(payload) or [None]
        return event

    return one


def choices(*labels):
    return tuple(Choice(label, f"v{n}") for n, label in enumerate(labels))


class TestConfig:
    @pytest.mark.parametrize(
        ("fields", "cause"),
        [
            ({"app_secret": " "}, "not empty"),
            ({"verify_token": ""}, "not empty"),
            ({"token": "violet\notter"}, "one line"),
            ({"phone_number_id": "+1 violet"}, "not a phone number"),
            ({"region": "violet"}, "two-letter"),
            ({"number": "violet"}, "country code"),
        ],
    )
    async def test_a_bad_value_is_named_and_never_shown(self, open_channel, fields, cause):
        with pytest.raises(ValidationError, match=cause) as caught:
            open_channel(**fields)
        assert "violet" not in str(caught.value)

    async def test_abilities_and_pace(self, channel):
        for ability in (base.TakesWebhooks, base.Checks, base.ShowsTyping, base.FetchesFiles):
            assert isinstance(channel, ability)
        pace = channel.pace(channel.target(SAM))
        assert (pace.address.interval_s, pace.account.burst) == (6, 80)

    async def test_addresses_are_found_as_typed_and_stay_as_they_are(self, open_channel):
        channel = open_channel(number=NUMBER)
        known = {"(415) 555-0107": SAM, " zz.1000abc": "ZZ.1000abc", "group:Y2Fw=": "group:Y2Fw="}
        for typed, address in known.items():
            assert channel.target(typed).address == channel.target(address).address == address
        assert open_channel(region="uk").target("020 7946 0000").address == "+442079460000"


class TestVerification:
    async def test_the_handshake_needs_the_verify_token(self, channel):
        def asking(token):
            query = f"hub.mode=subscribe&hub.challenge=1158&hub.verify_token={token}"
            return channel.receive(Webhook(body=b"", headers={}, method="GET", query=query))

        assert (await asking(VERIFY_TOKEN)).ack.body == b"1158"
        for wrong in ("", "é", SECRET):
            with pytest.raises(UnauthorizedError):
                await asking(wrong)

    async def test_the_signature_is_checked_before_the_body(self, channel, whatsapp):
        _, forged = whatsapp.request(b"junk", secret=VERIFY_TOKEN)
        for headers in ({}, forged, dict.fromkeys(forged, ""), dict.fromkeys(forged, "sha256=é")):
            with pytest.raises(UnauthorizedError):
                await channel.receive(Webhook(body=b"junk", headers=headers))

    async def test_the_bytes_are_signed_with_their_escapes(self, read, whatsapp):
        payload = whatsapp.message(SAM, "crème 1/2")
        assert rb"cr\u00e8me 1\/2" in whatsapp.request(payload)[0]
        assert (await read(payload)).text == "crème 1/2"

    @pytest.mark.parametrize("body", [b"", b"\xff", b"[]", b"{}", b"[" * 10_000])
    async def test_a_body_that_is_no_notification_is_refused(self, receive, body):
        with pytest.raises(InvalidRequestError):
            await receive(body)


class TestReceiving:
    async def test_a_thread_follows_the_user_id_and_is_found_by_number(self, read, whatsapp):
        message = await read(whatsapp.message(SAM, "hi"))
        assert (message.target.address, message.sender) == (user_id(SAM), Sender(SAM, "Sam"))
        assert SAM in message.aliases

    async def test_a_sender_with_no_number_is_answered(self, read, whatsapp, channel):
        message = await read(whatsapp.message("ZZ.1000abc", "hi"))
        assert (message.sender.id, message.aliases) == ("ZZ.1000abc", ())
        await deliver(channel, message.target, "hello")
        assert whatsapp.sent["ZZ.1000abc"][0]["recipient"] == "ZZ.1000abc"

    async def test_a_sender_with_no_user_id_is_known_by_number(self, receive, whatsapp):
        payload = whatsapp.message(SAM, "hi")
        del item(payload)["from_user_id"], value(payload)["contacts"]
        assert (await receive(payload))[0].target.address == SAM

    async def test_a_variant_number_is_one_key_and_answered_as_spelled(
        self, read, whatsapp, channel
    ):
        message = await read(whatsapp.message("+5215500000001", "hola"))
        assert channel.target("+52 55 0000 0001").address in message.aliases
        await deliver(channel, message.target, "hola")
        assert whatsapp.texts("+5215500000001") == ["hola"]

    async def test_bad_items_cost_only_themselves(self, receive, whatsapp):
        first, second = whatsapp.message(SAM, "two", age_s=5), whatsapp.message(SAM, "three")
        value(first)["messages"] += [
            {"text": "violet"},
            item(whatsapp.message(SAM, "one", age_s=9)),
        ]
        value(second)["statuses"] = [{"id": 7}, {"id": "wamid.x", "status": "read"}]
        second["entry"] += [7, {"changes": [{"field": "account_update", "value": {}}]}]
        with capture_logs() as logs:
            *messages, report = await receive(first, second)
        assert [message.text for message in messages] == ["one", "two", "three"]
        assert len({message.id for message in messages}) == 3
        assert report == DeliveryReport(provider_id="wamid.x", status="read")
        assert logs
        assert "violet" not in str(logs)

    async def test_half_an_emoji_loses_no_message(self, receive, whatsapp):
        [message] = await receive(whatsapp.message(SAM, "hi \ud83d", name="Sam\udc00"))
        assert (message.text, message.sender.name) == ("hi \ufffd", "Sam\ufffd")

    async def test_what_asks_for_no_answer_starts_no_turn(self, receive, whatsapp):
        elsewhere = whatsapp.message(SAM, "hi")
        value(elsewhere)["metadata"]["phone_number_id"] = "1"
        assert not await receive(
            elsewhere,
            whatsapp.message(NUMBER, "hi"),
            whatsapp.message(SAM, unsupported={"type": "reaction"}),
            whatsapp.message(SAM, unsupported={"type": "edit"}),
            whatsapp.status(SAM, "wamid.x", "sent"),
        )

    async def test_places_cards_and_template_buttons_become_text(self, read, whatsapp):
        place = whatsapp.message(SAM, location={"latitude": 0, "longitude": 2.5, "name": "Pier"})
        assert (await read(place)).text == "[Location: Pier, 0.0, 2.5]"
        card = {"name": {"formatted_name": "Al"}, "phones": [{"phone": "+1 555"}]}
        assert (await read(whatsapp.message(SAM, contacts=[card]))).text == "[Contact: Al, +1 555]"
        button = whatsapp.message(SAM, button={"text": "Go on", "payload": "p"})
        assert (await read(button, pywa.types.CallbackButton)).text == "Go on"

    async def test_edits_and_deletes_name_the_original(self, read, whatsapp):
        payload = whatsapp.message(SAM, "at 5")
        original = await read(payload)
        edit = await read(whatsapp.edit(payload, "at 6"), pywa.types.EditedMessage)
        assert (edit.original, edit.message.text) == (original.id, "at 6")
        assert edit.message.id != original.id
        gone = await read(whatsapp.deletion(payload), pywa.types.DeletedMessage)
        assert gone == Retraction(original=original.id, address=original.target.address)

    async def test_a_new_number_goes_on_in_the_old_thread(self, receive, whatsapp):
        change = {"type": "user_changed_number", "wa_id": "14155550199", "user_id": "US.2"}
        for extra, old in (({"previous_user_id": "US.1"}, "US.1"), ({}, SAM)):
            moves = await receive(whatsapp.message(SAM, user="US.2", system=change | extra))
            assert moves == [Moved(old=old, new="US.2"), Moved(old=old, new="+14155550199")]

    async def test_a_group_is_one_thread_and_hears_mentions(self, read, whatsapp, channel):
        chatter = await read(whatsapp.message(SAM, "lunch?", group="Y2Fw"))
        assert (chatter.group, chatter.mentioned, chatter.aliases) == (True, False, ())
        context = {"from": NUMBER[1:], "id": "wamid.x"}
        assert (await read(whatsapp.message(SAM, "no", group="Y2Fw", context=context))).mentioned
        asked = await read(whatsapp.message(SAM, f"@{NUMBER[1:]} yes", group="Y2Fw"))
        assert (asked.text, asked.mentioned, asked.sender.id) == ("yes", True, SAM)
        await deliver(channel, asked.target, Reply("Sure?", choices("yes", "no")))
        assert whatsapp.texts("Y2Fw") == ["Sure?\n\n1. yes\n2. no"]


class TestSending:
    async def test_long_text_is_cut_to_the_limit(self, channel, whatsapp):
        assert len(set(await deliver(channel, SAM, "😀" * 4500))) == 3
        assert "".join(whatsapp.texts(SAM)) == "😀" * 4500

    async def test_parts_can_be_numbered(self, open_channel, whatsapp):
        channel = open_channel(number_parts=True)
        await deliver(channel, SAM, "a" * 5000)
        await deliver(channel, SAM, "**Done**")
        assert [text[-6:] for text in whatsapp.texts(SAM)] == ["\n(1/2)", "\n(2/2)", "*Done*"]

    @pytest.mark.parametrize(
        ("labels", "shown_as"),
        [
            (["yes", "no"], "button"),
            (["😀" * 11, "no"], "list"),
            (list("abcd"), "list"),
            (["x" * 72, "no"], "list"),
            (["x" * 73, "no"], None),
            (["same", "same"], None),
            (list("abcdefghijk"), None),
        ],
    )
    async def test_choices_take_the_form_that_fits(self, channel, whatsapp, labels, shown_as):
        await deliver(channel, SAM, Reply("word " * 300, choices(*labels)))
        last = whatsapp.sent[SAM][-1]
        assert last.get("interactive", {}).get("type") == shown_as
        assert all(label in json.dumps(last, ensure_ascii=False) for label in labels)

    async def test_a_press_brings_back_the_value(self, read, whatsapp):
        assert (await read(whatsapp.press(SAM, "v1"), pywa.types.CallbackButton)).value == "v1"
        picked = whatsapp.press(SAM, "v2", kind="list_reply")
        assert (await read(picked, pywa.types.CallbackSelection)).value == "v2"

    async def test_typing_names_the_message_being_answered(self, read, channel, whatsapp):
        message = await read(whatsapp.message(SAM, "hi"))
        await channel.show_typing(message.target)
        await channel.show_typing(channel.target(SAM))
        assert [call["message_id"] for call in whatsapp.called("typing")] == [message.id]

    @pytest.mark.parametrize(
        ("code", "status", "failure"),
        [
            (130429, 400, Deferred),
            (131056, 400, Deferred),
            (131000, 500, ServerFault),
            (999, 503, Deferred),
            (999, 504, UnknownOutcome),
            (131026, 400, Refused),
            (190, 401, BadCredentials),
            (999, 400, Refused),
        ],
    )
    async def test_errors_are_sorted_by_code(self, channel, whatsapp, code, status, failure):
        whatsapp.refuse(code, status=status)
        with pytest.raises(failure, match=str(code)) as caught:
            await deliver(channel, SAM, "violet")
        assert not any(secret in str(caught.value) for secret in ("violet", SAM[1:]))

    async def test_no_clear_answer_is_an_unknown_outcome(self, channel, whatsapp):
        whatsapp.drop()
        whatsapp.answer_with(lambda: web.Response(text="<html>"))
        whatsapp.answer_with(lambda: web.json_response({}))
        for _ in range(3):
            with pytest.raises(UnknownOutcome):
                await deliver(channel, SAM, "hi")
        assert whatsapp.texts(SAM) == ["hi"]


class TestWindow:
    async def test_a_late_reply_is_accepted_then_reported_failed(self, read, channel, whatsapp):
        whatsapp.closed_windows.add(SAM)
        message = await read(whatsapp.message(SAM, "hi", age_s=YESTERDAY_S))
        [sent] = await deliver(channel, message.target, "late")
        report = await read(whatsapp.status(SAM, sent, "failed", 131047), pywa.types.MessageStatus)
        assert (report.provider_id, report.status) == (sent, "failed")
        assert "24-hour window" in report.reason
        assert SAM not in report.reason

    async def test_the_template_is_used_only_outside_it(self, read, open_channel, whatsapp):
        channel = open_channel(template=TEMPLATE)
        for age_s in (60, YESTERDAY_S):
            await deliver(
                channel, (await read(whatsapp.message(SAM, "?", age_s=age_s))).target, "a"
            )
        await deliver(channel, SAM, "to someone who never wrote")
        assert [sent["type"] for sent in whatsapp.sent[SAM]] == ["text", "template", "template"]

    async def test_the_template_carries_every_word_and_choice(self, open_channel, whatsapp):
        whatsapp.closed_windows.add(SAM)
        reply = Reply("a line\tof      text\n\n" * 200, choices("yes", "no"))
        await deliver(open_channel(template=TEMPLATE), SAM, reply)
        assert " ".join(whatsapp.texts(SAM)) == "a line of text " * 200 + "1. yes 2. no"

    async def test_a_refusal_for_the_window_falls_back(self, read, open_channel, whatsapp):
        whatsapp.refuse(131047)
        channel = open_channel(template=TEMPLATE | {"parameter": "reply"})
        await deliver(channel, (await read(whatsapp.message(SAM, "?"))).target, "hello")
        [variable] = whatsapp.sent[SAM][0]["template"]["components"][0]["parameters"]
        assert variable == {"type": "text", "text": "hello", "parameter_name": "reply"}


class TestFiles:
    async def test_a_voice_note_and_a_document_are_fetched(self, read, channel, whatsapp):
        note = whatsapp.file(b"ogg", "audio/ogg; codecs=opus", voice=True)
        [voice] = (await read(whatsapp.message(SAM, audio=note))).attachments
        assert voice.voice
        assert await channel.fetch(voice) == File(
            data=b"ogg", name="audio.ogg", media_type="audio/ogg"
        )
        paper = whatsapp.file(b"pdf", "application/pdf", filename="é.pdf", caption="this?")
        message = await read(whatsapp.message(SAM, document=paper))
        assert (message.text, message.attachments[0].name) == ("this?", "é.pdf")

    async def test_a_link_to_another_host_is_not_followed(self, read, channel, whatsapp):
        async with FakeWhatsApp() as other:
            photo = whatsapp.file(b"jpg", url=f"{other.url}/v26.0/1")
            with pytest.raises(Refused, match="provider's hosts"):
                await channel.fetch((await read(whatsapp.message(SAM, image=photo))).attachments[0])
            assert not other.calls

    def test_only_https_on_a_listed_domain_counts_as_the_providers(self):
        origins = Origins([], ["cdn.example"])
        assert "https://a.cdn.example/x" in origins
        near = ("http://cdn.example", "https://xcdn.example", "https://cdn.example:8443", "//[")
        assert not any(url in origins for url in near)

    async def test_files_are_uploaded_as_their_kind(self, channel, whatsapp):
        photo = File(data=b"png", media_type="Image/PNG")
        table = File(data=b"a,b", name='é "1".csv', media_type="text/csv; charset=utf-8")
        await deliver(channel, SAM, Reply("", files=(photo, table)))
        image, document = whatsapp.sent[SAM]
        assert whatsapp.media[image["image"]["id"]]["data"] == b"png"
        assert document["document"]["filename"] == table.name

    async def test_a_file_that_cannot_go_is_refused_with_the_cause(self, channel):
        large = File(data=bytes(5 * 2**20 + 1), media_type="image/png")
        for file, cause in ((large, "5 MB"), (File(data=b"x"), "of this type")):
            with pytest.raises(Refused, match=cause):
                await deliver(channel, SAM, Reply("", files=(file,)))

    async def test_a_broken_upload_is_safe_to_repeat(self, channel, whatsapp):
        whatsapp.drop(method="media")
        with pytest.raises(Deferred):
            await deliver(channel, SAM, Reply("", files=(File(data=b"x", media_type="image/png"),)))


class TestCheck:
    async def test_a_sound_route_has_no_problems(self, open_channel):
        assert await open_channel(business_account_id=ACCOUNT_ID, template=TEMPLATE).check() == []

    async def test_wrong_credentials_are_named(self, open_channel):
        assert "token is wrong" in (await open_channel(token="x").check())[0]
        assert "app_secret" in (await open_channel(app_secret="x").check())[0]

    async def test_each_gap_in_the_setup_is_named(self, open_channel, whatsapp):
        whatsapp.callback_url, whatsapp.subscribed = "https://old.example/hooks/support", False
        template = TEMPLATE | {"language": "de"}
        problems = await open_channel(business_account_id=ACCOUNT_ID, template=template).check()
        for cause, problem in zip((HOOK, "subscribed_apps", "not approved"), problems, strict=True):
            assert cause in problem


ORDER = {"product_retailer_id": "mug", "quantity": 2, "item_price": 9.5, "currency": "EUR"}
MEDIA = {"id": "7", "mime_type": "a/b", "sha256": "0"}
CARD = {
    "name": {"formatted_name": "Al"},
    "org": {"company": "Acme"},
    "phones": [{"phone": "+1 555"}],
    "emails": [{"email": "al@acme.example"}],
    "urls": [{"url": "acme.example"}],
    "addresses": [{"street": "1 Pier Rd", "city": "Hull", "type": "HOME"}],
    "birthday": "1990-01-02",
}
# For each type that pywa knows: its part, and the text, the file or the other event that it gives.
DECIDED = {
    "text": ({"body": "hi"}, "hi"),
    **dict.fromkeys(("image", "video", "audio", "document"), (MEDIA, File)),
    "sticker": (MEDIA | {"animated": False}, "[Sticker]"),
    "location": (
        {"latitude": 1, "longitude": 2, "name": "Pier", "address": "Hull", "url": "pier.example"},
        "[Location: Pier, Hull, 1.0, 2.0, pier.example]",
    ),
    "contacts": (
        [CARD],
        "[Contact: Al, Acme, +1 555, al@acme.example, acme.example, 1 Pier Rd, Hull, "
        "born 1990-01-02]",
    ),
    "order": (
        {"catalog_id": "5", "text": "By Friday", "product_items": [ORDER]},
        'By Friday\n[Order: {"catalog_id":"5","product_items":[{"product_retailer_id":"mug",'
        '"quantity":2,"item_price":9.5,"currency":"EUR"}]}]',
    ),
    "unknown": ({}, "[Something that cannot be read here: unknown]"),
    "unsupported": ({"type": "gif"}, "[Something that cannot be read here: gif]"),
    "button": ({"text": "Go on", "payload": "p"}, "Go on"),
    "interactive": ({"type": "button_reply", "button_reply": {"id": "v", "title": "A"}}, Press),
    "reaction": ({"message_id": "wamid.x", "emoji": "👍"}, Reaction),
    "edit": (
        {"original_message_id": "w", "message": {"type": "text", "text": {"body": "a"}}},
        Edit,
    ),
    "revoke": ({"original_message_id": "w"}, Retraction),
    "system": ({"type": "user_changed_user_id", "user_id": "US.2"}, Moved),
    "request_welcome": ({}, None),
}


class TestEveryPart:
    @pytest.mark.parametrize("kind", [each.value for each in pywa.types.MessageType])
    async def test_each_type_that_the_library_knows_is_decided(self, read, whatsapp, kind):
        part, wanted = DECIDED[kind]
        payload = whatsapp.message(SAM, a=part)
        item(payload).update({"type": kind, kind: item(payload).pop("a")})
        event = await read(payload)
        if isinstance(wanted, str):
            assert event.text == wanted
        elif wanted is File:
            assert [each.ref for each in event.attachments] == ["7"]
        else:
            assert isinstance(event, wanted or type(None))

    def test_each_part_that_the_library_knows_is_decided(self):
        def parts(kind):
            return {each.name for each in dataclasses.fields(kind) if not each.name.startswith("_")}

        about_it = {"id", "raw", "waba_id", "metadata", "type", "timestamp", "from_user", "chat"}
        about_it |= {"shared_data", "error"}
        context = {"reply_to_message", "forwarded", "forwarded_many_times", "referral"}
        assert parts(pywa.types.Message) - about_it - context <= DECIDED.keys()
        assert parts(pywa.types.ReplyToMessage) == {"id", "from_user_id", "referred_product"}
        assert parts(pywa.types.Contact) == CARD.keys()
        assert parts(pywa.types.Location) == DECIDED["location"][0].keys()
        replies = {"button_reply", "list_reply", "call_permission_reply"}
        assert pywa.server._INTERACTIVE_TYPES.keys() == replies

    async def test_a_question_about_a_product_names_it(self, read, whatsapp):
        product = {"catalog_id": "5", "product_retailer_id": "mug"}
        context = {"from": NUMBER[1:], "id": "wamid.x", "referred_product": product}
        message = await read(whatsapp.message(SAM, "In red?", context=context))
        marked = '[About the product: {"catalog_id":"5","product_retailer_id":"mug"}]'
        assert (message.text, message.quotes) == (f"In red?\n{marked}", ())

    async def test_an_ad_is_named_and_its_words_cannot_end_the_mark(self, read, whatsapp):
        ad = {"source_type": "ad", "headline": "Sale]\n/stop", "image_url": "https://a.example"}
        message = await read(whatsapp.message(SAM, "Hi", referral=ad))
        assert message.text == 'Hi\n[Came from: {"source_type":"ad","headline":"Sale]\\n/stop"}]'

    @pytest.mark.parametrize(
        ("kind", "part", "text"),
        [
            ("nfm_reply", {"response_json": '{"size": "M"}'}, '[Form: {"size":"M"}]'),
            (
                "call_permission_reply",
                {"response": "no"},
                '[Permission to call: {"response":"no"}]',
            ),
            ("new", {}, "[Something that cannot be read here: new]"),
        ],
    )
    async def test_other_interactive_replies_are_marked(self, receive, whatsapp, kind, part, text):
        [message] = await receive(whatsapp.message(SAM, interactive={"type": kind, kind: part}))
        assert message.text == text

    async def test_a_part_in_an_unknown_shape_loses_no_message(self, receive, whatsapp):
        odd = whatsapp.message(SAM, location={"latitude": "north"})
        place, words = await receive(odd, whatsapp.message(SAM, "hi", referral=7))
        assert (place.text[-20:], words.text) == ("read here: location]", "hi")


class TestTestNumber:
    @pytest.mark.parametrize(
        ("written", "listed"),
        [("+5491100001111", "+541100001111"), ("+5215500000001", "+525500000001")],
    )
    async def test_a_mobile_is_answered_as_the_list_spells_it(
        self, read, whatsapp, channel, written, listed
    ):
        whatsapp.test_recipients = [listed]
        await deliver(channel, (await read(whatsapp.message(written, "hola"))).target, "hola")
        assert whatsapp.texts(listed) == ["hola"]

    async def test_someone_who_is_not_listed_is_tried_once(self, whatsapp, channel):
        whatsapp.test_recipients = [NUMBER]
        with pytest.raises(Refused, match="test number's list"):
            await deliver(channel, SAM, "hi")
        assert len(whatsapp.called("messages")) == 1

    async def test_metas_own_subscription_does_not_pass_for_ours(self, whatsapp, channel):
        whatsapp.subscribed = False
        [problem] = await channel.check()
        assert f"POST /{ACCOUNT_ID}/subscribed_apps" in problem


async def test_an_outside_library_drives_the_fake_as_we_do(library, channel, whatsapp):
    def drive():
        buttons = [pywa.types.Button("yes", "v0"), pywa.types.Button("no", "v1")]
        library.send_message(SAM, "Sure?", buttons=buttons)
        library.send_message("US.123", "hi")
        library.send_image(SAM, b"png", mime_type="image/png")
        assert library.indicate_typing("wamid.in1")
        assert library.get_media_bytes(library.get_media_url(photo["id"]).url) == b"jpg"
        with pytest.raises(pywa.errors.RateLimitHit):
            library.send_message(SAM, "again")

    photo = whatsapp.file(b"jpg")
    whatsapp.rate_limit(text="again")
    await asyncio.to_thread(drive)
    await deliver(channel, SAM, Reply("Sure?", choices("yes", "no")))
    await deliver(channel, "US.123", "hi")
    assert whatsapp.sent[SAM][0]["interactive"] == whatsapp.sent[SAM][-1]["interactive"]
    assert whatsapp.texts("US.123") == ["hi", "hi"]
