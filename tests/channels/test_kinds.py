"""What becomes of each kind of message, for providers whose Python SDK does not list them."""

import re
from pathlib import Path

import pytest

from bridge.channels import marks
from bridge.channels.base import Webhook
from bridge.channels.matrix import events
from bridge.channels.matrix.reading import Reader
from bridge.channels.matrix.rooms import Room
from bridge.channels.slack import SlackConfig, content
from bridge.channels.twilio import TwilioConfig
from bridge.values.messages import Inbound
from tests.support.matrix import find_synapse
from tests.support.slack import FakeSlack
from tests.support.twilio import FakeTwilio


def outcome(found):
    if not found:
        return "nothing"
    [event] = found
    if not isinstance(event, Inbound):
        return type(event).__name__
    parts = {"text": "violet" in event.text, "file": event.attachments, "mark": "[" in event.text}
    return " ".join(name for name, there in parts.items() if there)


def each(decided):
    return [(kind, result) for result, kinds in decided.items() for kind in kinds.split()]


async def received(channel, fake, payload):
    body, headers = fake.request(payload)
    return (await channel.receive(Webhook(body=body, headers=headers))).events


def test_no_detail_can_end_its_mark():
    assert marks.mark("Place", "Pier", None, 0, "") == "[Place: Pier, 0]"
    assert marks.mark("Place", "a]\n/stop") == '[Place: "a]\\n/stop"]'
    assert marks.mark("Place", {"name": "a\n", "url": None}) == '[Place: {"name":"a\\n"}]'
    assert marks.mark("Place", {"url": ""}) == "[Place]"


class TestMatrix:
    MSGTYPES = {
        "text": "m.text m.emote m.location m.hologram",
        "text file": "m.image m.file m.audio m.video",
        "nothing": "m.notice m.server_notice m.key.verification.request",
    }
    EVENTS = {
        "text": "m.room.message",
        "text file": "m.sticker",
        "mark": "m.call.invite",
        "text mark": "m.poll.start org.matrix.msc3381.poll.start m.hologram com.example.note",
        "Unreadable": "m.room.encrypted",
        "nothing": """m.call.answer m.call.candidates m.call.hangup m.call.negotiate m.call.reject
            m.call.select_answer m.call.sdp_stream_metadata_changed m.rtc.member m.beacon
            m.key.verification.ready m.key.verification.start m.key.verification.accept
            m.key.verification.key m.key.verification.mac m.key.verification.done
            m.key.verification.cancel m.poll.response m.poll.end org.matrix.dummy_event""",
    }
    ABOUT_ANOTHER = {"m.reaction", "m.room.redaction"}
    STATE = """m.room.member m.room.create m.room.tombstone m.room.join_rules m.room.power_levels
        m.room.aliases m.room.third_party_invite m.room.history_visibility m.room.canonical_alias
        m.room.avatar m.room.encryption m.room.guest_access m.room.topic m.room.name
        m.room.server_acl m.room.pinned_events m.room.retention m.room.policy m.space.child
        m.space.parent m.beacon_info"""
    WORDS = {"body": "violet", "filename": "a.png", "url": "mxc://a/b"}

    async def read(self, kind, said, **more):
        event = {"type": kind, "sender": "@sam:a", "event_id": "$1", "content": said, **more}
        return outcome(await Reader(None, "@bot:a", "").read(Room("!r:a"), *events.parse([event])))

    def test_each_of_synapses_event_types_is_decided(self):
        installed = Path(find_synapse()).resolve().parents[1]
        path, *_ = installed.glob("lib/*/*-packages/synapse/api/constants.py")
        listed = path.read_text().partition("class EventTypes:")[2].partition("\nclass ")[0]
        kinds = set(re.findall(r'= "(.+)"', listed))
        assert "m.room.message" in kinds
        assert kinds - {*dict(each(self.EVENTS)), *self.ABOUT_ANOTHER, *self.STATE.split()} == set()

    async def test_each_type_becomes_what_was_decided(self):
        for kind, result in each(self.MSGTYPES):
            assert await self.read("m.room.message", self.WORDS | {"msgtype": kind}) == result, kind
        for kind, result in each(self.EVENTS):
            assert await self.read(kind, self.WORDS) == result, kind
        for kind in self.STATE.split():
            assert await self.read(kind, self.WORDS, state_key="") == "nothing", kind

    async def test_an_unknown_event_is_marked_unless_it_is_redacted_or_between_apps(self):
        assert await self.read("m.hologram", {}) == "mark"
        assert await self.read("com.example.note", {"m.text": [{"body": "violet"}]}) == "text mark"
        assert await self.read("com.example.send_status", {"status": "SUCCESS"}) == "nothing"
        for kind in ("m.hologram", "m.poll.start", "m.room.message"):
            assert await self.read(kind, {}, unsigned={"redacted_because": {"a": 1}}) == "nothing"


class TestSlack:
    SUBTYPES = {
        "text": "file_share me_message thread_broadcast reply_broadcast",
        "nothing": """assistant_app_thread bot_message channel_archive channel_convert_to_private
            channel_convert_to_public channel_join channel_leave channel_name channel_purpose
            channel_posting_permissions channel_topic channel_unarchive document_mention
            ekm_access_denied file_comment file_mention group_archive group_join group_leave
            group_name group_purpose group_topic group_unarchive message_changed message_deleted
            message_replied pinned_item reminder_add unpinned_item huddle_thread tombstone""",
    }

    async def test_each_subtype_is_decided_and_an_unknown_one_is_marked(self, open_config):
        assert dict(each(self.SUBTYPES)).keys() <= content.WRITTEN | content.NOTICES
        async with FakeSlack() as slack:
            channel = open_config(SlackConfig(**slack.config()))

            async def read(text, **fields):
                return outcome(await received(channel, slack, slack.message("U7", text, **fields)))

            for kind, result in each(self.SUBTYPES):
                assert await read("violet", subtype=kind) == result, kind
            assert await read("violet", subtype="hologram") == "text mark"
            assert await read("", subtype="hologram") == "mark"
            assert await read("violet", subtype="hologram", hidden=True) == "nothing"
            assert await read("violet", subtype="hologram", bot_id="B1") == "nothing"


class TestTwilio:
    FILE = {"NumMedia": "1", "MediaUrl0": "https://api.twilio.com/a", "MediaContentType0": "a/b"}
    TYPES = {
        "text": ({"Body": "violet"}, "text"),
        "button": ({"ButtonText": "violet", "ButtonPayload": "theirs"}, "text"),
        "interactive": ({"ListTitle": "violet", "ListId": "2"}, "text"),
        "location": ({"Latitude": "1", "Longitude": "2", "Label": "violet"}, "text mark"),
        "reaction": ({"Body": "👍", "OriginalRepliedMessageSid": "SM1"}, "Reaction"),
        **dict.fromkeys(
            ("image", "audio", "video", "document", "sticker", "contacts"), (FILE, "file")
        ),
        **dict.fromkeys(("order", "unsupported", "hologram"), ({"Body": "violet"}, "text mark")),
    }
    HEARD = """Body ButtonText ListTitle FlowData InteractiveData Latitude Longitude Address Label
        ReferralBody ReferralHeadline ReferralSourceId ReferralSourceType ReferralSourceUrl"""
    # Ids, the carrier's guess at a place, an ad's picture, and what the fields above repeat.
    UNHEARD = """SmsSid SmsMessageSid AccountSid MessagingServiceSid NumSegments ApiVersion WaId
        FromCity FromState FromZip FromCountry ToCity ToState ToZip ToCountry ButtonPayload
        ButtonType ListId ChannelMetadata ReferralMediaId ReferralMediaContentType ReferralMediaUrl
        ReferralNumMedia ReferralCtwaClid"""

    @pytest.fixture
    async def read(self, request, open_config):
        async with FakeTwilio(whatsapp=getattr(request, "param", True)) as twilio:
            channel = open_config(TwilioConfig(**twilio.config()))
            yield lambda **fields: received(
                channel, twilio, twilio.message("+14155550107", **fields)
            )

    async def test_each_message_type_becomes_what_was_decided(self, read):
        for kind, (fields, result) in self.TYPES.items():
            assert outcome(await read(MessageType=kind, **fields)) == result, kind
            assert kind == "reaction" or outcome(await read(MessageType=kind)) == "mark", kind

    async def test_each_field_is_heard_or_left_out(self, read):
        for name in (*self.HEARD.split(), *self.UNHEARD.split()):
            [message] = await read(**{"Latitude": "1", name: "violet"})
            assert ("violet" in message.text) == (name in self.HEARD.split()), name

    @pytest.mark.parametrize("read", [True, False], indirect=True, ids=["whatsapp", "sms"])
    async def test_a_file_that_is_counted_and_not_named_leaves_a_mark(self, read):
        assert outcome(await read(NumMedia="1")) == "mark"
        assert outcome(await read(**self.FILE | {"NumMedia": "2"})) == "file mark"
