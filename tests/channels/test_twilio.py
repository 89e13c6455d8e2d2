import asyncio
import json
import time
from dataclasses import replace

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from twilio.base.exceptions import TwilioRestException
from twilio.rest import Client

from bridge.channels import base, catching_up
from bridge.channels.base import (
    BadCredentials,
    Deferred,
    Refused,
    ServerFault,
    UnknownOutcome,
    Webhook,
)
from bridge.channels.twilio import TwilioConfig, rest
from bridge.channels.twilio.messaging import Verifier
from bridge.testing import gateway
from bridge.values.errors import ConfigError, InvalidRequestError, TooLargeError, UnauthorizedError
from bridge.values.messages import Choice, DeliveryReport, File, Reply, Sender, Target
from tests.gateway.driving import hook
from tests.support.driving import deliver
from tests.support.listening import listening
from tests.support.twilio import (
    ACCOUNT_SID,
    HOOK,
    NUMBER,
    TEMPLATE_SID,
    TOKEN,
    TWO_BUTTONS_SID,
    FakeTwilio,
)

SAM = "+14155550107"
YES_OR_NO = (Choice("yes", "v0"), Choice("no", "v1"))
FILE_URL = "https://bridge.example/files/abc"


@pytest.fixture
async def twilio(request):
    async with FakeTwilio(whatsapp=request.cls is TestWhatsApp) as fake:
        yield fake


@pytest.fixture
def open_channel(twilio, open_config):
    def opened(public=None, **changes):
        return open_config(TwilioConfig(**twilio.config() | changes), public)

    return opened


@pytest.fixture
def channel(open_channel):
    return open_channel()


@pytest.fixture
def read(twilio, channel):
    async def one(form, via=channel, query="", **signing):
        body, headers = twilio.request(form, **signing)
        received = await via.receive(Webhook(body=body, headers=headers, query=query))
        assert (received.ack.body, received.ack.media_type) == (b"<Response/>", "text/xml")
        [event] = received.events or [None]
        return event

    return one


class TestConfig:
    @pytest.mark.parametrize(
        ("fields", "cause"),
        [
            ({"token": " "}, "not be empty"),
            ({"account_sid": "SKviolet"}, "AC"),
            ({"number": "violet"}, "country code"),
            ({"template": {"content_sid": TEMPLATE_SID}}, "for WhatsApp"),
        ],
    )
    async def test_a_bad_value_is_named_and_never_shown(self, open_channel, fields, cause):
        with pytest.raises(ValidationError, match=cause) as caught:
            open_channel(**fields)
        assert "violet" not in str(caught.value)

    async def test_a_route_needs_a_public_url(self, open_channel, read, twilio):
        with pytest.raises(ConfigError, match="BRIDGE_PUBLIC_URL"):
            open_channel(webhook_url=None)
        assert await read(twilio.message(SAM, "hi"), open_channel(HOOK, webhook_url=None))

    async def test_pasted_values_work(self, open_channel, twilio):
        channel = open_channel(number="+1 (415) 555-0100", token=f"{TOKEN}\n")
        await deliver(channel, "415-555-0107", "hi")
        assert twilio.texts(SAM) == ["hi"]

    async def test_the_pace_follows_the_kind_of_number(self, open_channel):
        def per_second(**changes):
            return round(1 / open_channel(**changes).pace(Target(SAM)).account.interval_s)

        numbers = (NUMBER, "+18885550100", "+447700900000", "12345", f"WhatsApp:{NUMBER}")
        assert [per_second(number=number) for number in numbers] == [1, 3, 10, 100, 80]
        assert per_second(messages_per_second=25) == 25


class TestVerification:
    async def test_a_missing_forged_or_altered_signature_is_refused(self, channel, twilio):
        form = twilio.message(SAM, "hi")
        body, headers = twilio.request(form)
        for sent, sent_headers in (
            (body, {}),
            (body, dict.fromkeys(headers, "")),
            (body, dict.fromkeys(headers, "é")),
            (body + b"&Extra=", headers),
            (b"\xff&" * 1000, headers),
            twilio.request(form, secret="other"),
        ):
            with pytest.raises(UnauthorizedError):
                await channel.receive(Webhook(body=sent, headers=sent_headers))

    async def test_a_huge_form_is_refused_before_it_is_unescaped(self, channel, twilio):
        _, headers = twilio.request(twilio.message(SAM, "hi"))
        with pytest.raises(TooLargeError, match="256 KB"):
            await channel.receive(Webhook(body=b"%41" * 2**20, headers=headers))

    async def test_every_field_and_the_query_are_signed(self, read, twilio):
        form = twilio.message(SAM, "hé + 1/2 & 😀=%41\r\n", New="", a="1")
        assert (await read(form, url=f"{HOOK}?x=%2F", query="x=%2F")).text == form["Body"]

    @given(st.dictionaries(st.text(min_size=1), st.text(), max_size=5))
    @pytest.mark.slow
    def test_any_form_that_the_sdk_signs_is_read_back(self, form):
        verifier = Verifier(TwilioConfig(account_sid=ACCOUNT_SID, token=TOKEN, number=NUMBER), HOOK)
        form |= {"MessageSid": "SM1"}
        body, headers = FakeTwilio().request(form)
        assert verifier.verified_form(Webhook(body=body, headers=headers)) == form

    @pytest.mark.parametrize("port", ["", ":443", ":8443"])
    async def test_the_public_url_counts_with_or_without_its_port(
        self, open_channel, read, twilio, port
    ):
        channel = open_channel(webhook_url=f"https://chat.example.com{port}/in/sms#rc=3")
        for signed in ("", port or ":443"):
            url = f"https://chat.example.com{signed}/in/sms"
            assert await read(twilio.message(SAM, "hi"), channel, url=url)

    async def test_forwarded_headers_are_not_trusted(self, channel, twilio):
        body, headers = twilio.request(twilio.message(SAM), url="https://a.example/hooks/support")
        headers |= {"host": "a.example", "x-forwarded-host": "a.example"}
        with pytest.raises(UnauthorizedError, match="public URL"):
            await channel.receive(Webhook(body=body, headers=headers))

    async def test_a_shared_key_signs_with_its_own_hash(self, open_channel, read, twilio):
        form, signing = twilio.message(SAM, "hi"), {"secret": "key", "algorithm": "HMAC_SHA256"}
        assert await read(form, open_channel(signing_key="key"), **signing)
        with pytest.raises(UnauthorizedError, match="signing_key"):
            await read(form, **signing)

    async def test_what_is_not_for_this_route_is_refused_aloud(self, read, twilio):
        others = (twilio.message(SAM, "hi", To=to) for to in (SAM, f"whatsapp:{NUMBER}"))
        for form in ({"CallSid": "CA1"}, *others):
            with pytest.raises(InvalidRequestError):
                await read(form)


class TestSms:
    async def test_a_variant_number_is_one_thread_answered_as_spelled(self, read, channel, twilio):
        form = twilio.message("+5215500000001", "hola")
        message = await read(form)
        assert message.id == form["MessageSid"]
        assert message.target.address == channel.target("+52 55 0000 0001").address
        assert message.sender == Sender(message.target.address)
        await deliver(channel, message.target, "hola")
        assert twilio.texts("+5215500000001") == ["hola"]

    async def test_machines_and_our_own_number_start_no_turn(self, read, twilio):
        for sender in (NUMBER, "22395", "MyBank"):
            assert await read(twilio.message(sender, "Your code is 1")) is None

    async def test_keywords_that_twilio_acts_on_are_marked(self, read, twilio):
        marks = {"STOP": "out", " stop\n": "out", "Cancel": "out", "START": "in", "Yes": "in"}
        for word, mark in (marks | {"stop the order": None, "/stop": None}).items():
            assert (await read(twilio.message(SAM, word))).keyword == mark
        assert (await read(twilio.message(SAM, "BAJA", OptOutType="STOP"))).keyword == "out"
        assert await read(twilio.message(SAM, "help")) is None
        assert await read(twilio.message(SAM, "AIDE", OptOutType="HELP")) is None

    async def test_keywords_can_be_left_to_the_agent(self, open_channel, read, twilio):
        assert await read(twilio.message(SAM, "help"), open_channel(filter_keywords=False))

    async def test_a_send_after_stop_fails_with_the_reason(self, channel, twilio):
        twilio.opted_out.add(SAM)
        with pytest.raises(Refused, match="opted out"):
            await deliver(channel, SAM, "hi")

    @pytest.mark.parametrize("text", ["a" * 1700, "😀" * 900, "é+&=%" * 400])
    async def test_long_text_is_cut_to_the_limit(self, channel, twilio, text):
        assert len(await deliver(channel, SAM, text)) == 2
        assert "".join(twilio.texts(SAM)) == text

    async def test_parts_can_be_numbered(self, open_channel, twilio):
        await deliver(open_channel(number_parts=True), SAM, "a" * 1700)
        assert [text[-5:] for text in twilio.texts(SAM)] == ["(1/2)", "(2/2)"]

    async def test_text_is_plain_with_choices_listed(self, channel, twilio):
        await deliver(channel, SAM, Reply("**Sure?**", YES_OR_NO))
        assert twilio.texts(SAM) == ["Sure?\n\n1. yes\n2. no"]
        assert not isinstance(channel, base.ShowsTyping)

    async def test_reports_name_what_was_sent(self, read, channel, twilio):
        [sid] = await deliver(channel, SAM, "hi")
        assert twilio.sent[SAM][0]["StatusCallback"].startswith(f"{HOOK}#")
        assert await read(twilio.status(SAM, sid, "sent")) is None
        delivered = await read(twilio.status(SAM, sid, "delivered"))
        assert delivered == DeliveryReport(provider_id=sid, status="delivered")
        failed = await read(twilio.status(SAM, sid, "undelivered", 30007))
        assert (failed.status, "filtered" in failed.reason) == ("failed", True)

    @pytest.mark.parametrize(
        ("code", "status", "failure"),
        [
            (20429, 429, Deferred),
            (63038, 400, Deferred),
            (20500, 500, ServerFault),
            (20504, 504, UnknownOutcome),
            (21211, 400, Refused),
            (20003, 401, BadCredentials),
        ],
    )
    async def test_errors_are_sorted_by_code(self, channel, twilio, code, status, failure):
        twilio.refuse(code, status=status)
        with pytest.raises(failure, match=str(code)) as caught:
            await deliver(channel, SAM, "violet")
        assert not any(secret in str(caught.value) for secret in ("violet", SAM[1:]))

    async def test_no_clear_answer_is_an_unknown_outcome(self, channel, twilio):
        twilio.drop()
        twilio.answer_with(lambda: web.Response(text="<html>"))
        for _ in range(2):
            with pytest.raises(UnknownOutcome):
                await deliver(channel, SAM, "hi")
        assert twilio.texts(SAM) == ["hi"]


class TestFiles:
    async def test_every_file_of_a_message_is_fetched(self, read, channel, twilio):
        files = [twilio.file(b"jpg"), twilio.file(b"pdf", "application/pdf")]
        message = await read(twilio.message(SAM, files=files))
        fetched = [await channel.fetch(each) for each in message.attachments]
        assert [(f.name, f.data) for f in fetched] == [("file1.jpg", b"jpg"), ("file2.pdf", b"pdf")]

    async def test_only_a_listed_store_is_reached_and_without_credentials(
        self, read, open_channel, twilio
    ):
        async with FakeTwilio() as store:
            store.media = twilio.media
            url, media_type = twilio.file(b"jpg", redirect=store.url)
            files = [(url, media_type), (f"{store.url}/stored/{url[-34:]}", media_type)]
            for attachment in (await read(twilio.message(SAM, files=files))).attachments:
                with pytest.raises(Refused, match="provider's hosts"):
                    await open_channel().fetch(attachment)
                assert (await open_channel(media_origins=[store.url]).fetch(attachment)).data
            assert [headers.get("Authorization") for headers in store.downloads] == [None, None]

    async def test_a_file_goes_by_its_url_or_says_why_not(self, channel, twilio):
        photo = File(data=bytes(2**20), media_type="image/png")
        await deliver(channel, SAM, Reply("", files=(photo,)), file_url=FILE_URL)
        assert twilio.sent[SAM][0]["MediaUrl"] == FILE_URL
        with pytest.raises(Refused, match="BRIDGE_PUBLIC_URL"):
            await deliver(channel, SAM, Reply("", files=(photo,)))
        paper = replace(photo, media_type="application/pdf")
        with pytest.raises(Refused, match="500 KB"):
            await deliver(channel, SAM, Reply("", files=(paper,)), file_url=FILE_URL)


class TestOutages:
    async def test_webhooks_that_twilio_gave_up_on_are_taken_once_and_in_order(
        self, twilio, channel, monkeypatch
    ):
        monkeypatch.setattr(catching_up, "_BEAT_S", 0.01)
        forms = [twilio.message(SAM, text) for text in ("one", "two & more", "three")]
        twilio.give_up(twilio.message(SAM, "theirs"), "https://other.example/hooks/support")
        twilio.give_up({"CallSid": "CA1"})
        for form in forms:
            twilio.give_up(form)
        hour_ago = time.time() - 3600
        async with listening(channel, f"{hour_ago} {hour_ago}") as inbox:
            taken = await inbox.take(3)
            twilio.give_up(twilio.message(SAM, "four"))
            assert (await inbox.next()).text == "four"
        assert [(m.id, m.text) for m in taken] == [(f["MessageSid"], f["Body"]) for f in forms]

    async def test_a_missed_message_is_answered_and_a_stored_one_is_not_answered_again(
        self, twilio, monkeypatch
    ):
        monkeypatch.setattr(catching_up, "_BEAT_S", 0.05)
        async with gateway(lambda turn: turn.text, route={"channel": twilio.config()}) as chat:
            await hook(chat, twilio, stored := twilio.message(SAM, "one"))
            await twilio.wait_until(lambda: twilio.alerts_read)
            twilio.give_up(stored)
            twilio.give_up(twilio.message(SAM, "two"))
            assert await twilio.wait_for_texts(SAM, 2) == ["one", "two"]

    async def test_nothing_from_before_the_first_run_is_taken(self, twilio, channel, monkeypatch):
        monkeypatch.setattr(catching_up, "_BEAT_S", 0.01)
        twilio.give_up(twilio.message(SAM, "old"))
        twilio.alerts[0][0]["date_generated"] = time.strftime(
            "%FT%TZ", time.gmtime(time.time() - 60)
        )
        async with listening(channel) as inbox:
            twilio.give_up(twilio.message(SAM, "new"))
            assert (await inbox.next()).text == "new"

    async def test_a_file_that_is_not_there_yet_is_waited_for(
        self, twilio, channel, read, monkeypatch
    ):
        monkeypatch.setattr(rest, "_FILE_WAITS_S", (0, 0))
        [attachment] = (await read(twilio.message(SAM, files=[twilio.file(b"jpg")]))).attachments
        twilio.not_found_times = 2
        assert (await channel.fetch(attachment)).data == b"jpg"
        twilio.not_found_times = 3
        with pytest.raises(Refused, match="404"):
            await channel.fetch(attachment)

    async def test_a_trial_accounts_refusal_is_explained(self, twilio, channel):
        twilio.refuse(572006)
        with pytest.raises(Refused, match="upgrade the account"):
            await deliver(channel, SAM, "hi")


class TestWhatsApp:
    @pytest.mark.parametrize(
        ("body", "fields", "text"),
        [
            ("", {"FlowData": '{"size":"M"}'}, '[Form: {"size":"M"}]'),
            ("Hi", {"ReferralHeadline": "Sale"}, 'Hi\n[Came from: {"headline":"Sale"}]'),
            ("row_2", {"ListTitle": "Blue"}, "row_2\nBlue"),
            ("Yes", {"ButtonText": "Yes", "ButtonPayload": "theirs"}, "Yes"),
            ("", {"MessageType": "hologram"}, "[Something that cannot be read here: hologram]"),
        ],
    )
    async def test_what_is_outside_the_body_is_heard(self, twilio, read, body, fields, text):
        assert (await read(twilio.message(SAM, body, **fields))).text == text

    async def test_a_thread_follows_the_user_id_and_is_found_by_number(self, read, channel, twilio):
        message = await read(twilio.message(SAM, "STOP"))
        assert (message.target.address, message.sender) == ("US.914155550107", Sender(SAM, "Sam"))
        assert channel.target("WhatsApp: (415) 555-0107").address in message.aliases
        assert channel.target(message.target.address).address == message.target.address
        await deliver(channel, message.target, "**hi**")
        assert twilio.texts(SAM) == ["*hi*"]

    async def test_a_sender_with_no_number_is_answered(self, read, channel, twilio):
        await deliver(channel, (await read(twilio.message("ZZ.1000abc", "hi"))).target, "hello")
        assert twilio.texts("ZZ.1000abc") == ["hello"]

    async def test_places_and_voice_notes_are_read(self, read, twilio):
        place = await read(twilio.message(SAM, Latitude="1.5", Longitude="2", Label="Pier"))
        assert place.text == "[Location: Pier, 1.5, 2]"
        note = await read(twilio.message(SAM, files=[twilio.file(b"ogg", "audio/ogg")]))
        assert note.attachments[0].voice

    async def test_typing_names_the_message_being_answered(self, read, channel, twilio):
        message = await read(twilio.message(SAM, "hi"))
        await channel.show_typing(message.target)
        await channel.show_typing(channel.target(SAM))
        assert twilio.called("Typing") == [{"channel": "whatsapp", "messageId": message.id}]

    async def test_buttons_go_in_a_template_where_one_fits(self, read, open_channel, twilio):
        channel = open_channel(button_templates={"2": TWO_BUTTONS_SID})
        await deliver(channel, SAM, Reply("Sure?", YES_OR_NO))
        assert (await read(twilio.press(SAM, twilio.buttons(SAM)["no"]))).value == "v1"
        assert (await read(twilio.press(SAM, "campaign-7", "Tell me"))).text == "Tell me"
        await deliver(channel, SAM, Reply("Sure?", YES_OR_NO[:1]))
        await deliver(channel, SAM, Reply("One\ntwo?", YES_OR_NO))
        assert twilio.texts(SAM) == ["Sure?", "Sure?\n\n1. yes", "One\ntwo?\n\n1. yes\n2. no"]

    async def test_the_template_carries_text_outside_the_window(self, read, open_channel, twilio):
        channel = open_channel(template={"content_sid": TEMPLATE_SID})
        fresh = (await read(twilio.message(SAM, "hi"))).target
        stale = replace(fresh, details=fresh.details | {"at": "1700000000"})
        twilio.refuse(63016, text="refused")
        for target, text in ((fresh, "a\nb"), (stale, "a\nb"), (SAM, "new"), (fresh, "refused")):
            await deliver(channel, target, text)
        first, *rest = twilio.sent[SAM]
        assert first["Body"] == "a\nb"
        assert [json.loads(s["ContentVariables"])["1"] for s in rest] == ["a b", "new", "refused"]

    async def test_the_check_names_a_template_that_is_not_approved(self, open_channel):
        assert await open_channel(template={"content_sid": TEMPLATE_SID}).check() == []
        [problem] = await open_channel(template={"content_sid": TWO_BUTTONS_SID}).check()
        assert "not approved" in problem


class TestCheck:
    async def test_wrong_credentials_are_named(self, open_channel):
        assert await open_channel().check() == []
        assert "token is wrong" in (await open_channel(token="x").check())[0]

    @pytest.mark.parametrize(
        ("change", "cause"),
        [
            ({"phone_number": SAM}, "no such number"),
            ({"sms_url": "https://old.example"}, HOOK),
            ({"sms_method": "GET"}, "HTTP POST"),
            ({"sms_url": HOOK}, "would not repeat"),
        ],
    )
    async def test_each_gap_in_the_setup_is_named(self, channel, twilio, change, cause):
        twilio.number |= change
        assert cause in (await channel.check())[0]


async def test_twilios_sdk_drives_the_fake_as_we_do(channel, twilio):
    def drive():
        client = Client(ACCOUNT_SID, TOKEN)
        client.api.base_url = twilio.url
        with client.http_client.session as session:
            session.trust_env = False
            fields = {"to": SAM, "from_": NUMBER, "status_callback": f"{HOOK}#rc=3&rp=all"}
            assert client.messages.create(body="hé & 1+1", **fields).status == "queued"
            assert client.incoming_phone_numbers.list(phone_number=NUMBER)[0].sms_method == "POST"
            with pytest.raises(TwilioRestException) as caught:
                client.messages.create(body="a" * 1601, **fields)
            assert caught.value.code == 21617

    await asyncio.to_thread(drive)
    await deliver(channel, SAM, "hé & 1+1")
    theirs, ours = twilio.called("Messages")[::2]
    assert theirs == ours
