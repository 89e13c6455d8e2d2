"""Google's own libraries, on the channel's messages and on the fake.

They take a second to import, so each test imports them itself.
"""

import asyncio
import json
import re

import pytest
from structlog.testing import capture_logs

from bridge.channels.google_chat import content, events, payloads
from bridge.testing import contract
from tests.support import google_chat
from tests.support.google_chat import SAM, FakeGoogleChat
from tests.support.google_chat_cases import GoogleChat

pytestmark = pytest.mark.slow

# Why each field of a message that we do not read holds none of its sender's words.
PASSED_OVER = {
    "argumentText": "the text again",
    "slashCommand": "the text has the command",
    "space": "the event has it",
    "actionResponse": "only an app sets it",
    "accessoryWidgets": "only an app sets it",
    "clientAssignedMessageId": "only an app sets it",
    "markupSyntax": "how it was written",
    "privateMessageViewer": "who sees it",
    "silent": "who is notified",
    "emojiReactionSummaries": "others' reactions",
    "deleteTime": "no event has a deleted message",
    "deletionMetadata": "no event has a deleted message",
}
# The library has no interaction events. These are from the API's reference.
EVENTS = {"MESSAGE", "ADDED_TO_SPACE", "CARD_CLICKED", "APP_COMMAND"}
WORDLESS_EVENTS = {"REMOVED_FROM_SPACE", "WIDGET_UPDATED", "APP_HOME", "SUBMIT_FORM"}


@pytest.fixture
def sdk():
    from google.apps import chat_v1

    return chat_v1


def names(enum):
    return {each.name for each in enum if each.value}


def fields(message):
    return {each.json_name for each in message.pb().DESCRIPTOR.fields}


def test_every_part_of_a_message_is_decided_about(sdk):
    assert fields(sdk.Message) - payloads.Message.__annotations__.keys() == PASSED_OVER.keys()
    assert fields(sdk.QuotedMessageSnapshot) <= payloads.Snapshot.__annotations__.keys()
    assert names(sdk.QuotedMessageMetadata.QuoteType) == {"REPLY", "FORWARD"}
    assert names(sdk.Attachment.Source) == {"DRIVE_FILE", "UPLOADED_CONTENT"}
    assert names(sdk.Space.SpaceType) == {"SPACE", "GROUP_CHAT", "DIRECT_MESSAGE"}
    for kind in names(sdk.AnnotationType):
        assert "cannot be read" not in content.read({"annotations": [{"type": kind}]}, "")[0]
    for kind in names(sdk.RichLinkMetadata.RichLinkType):
        link = {"richLinkType": kind, "uri": "https://a.example"}
        annotations = [{"type": "RICH_LINK", "richLinkMetadata": link}]
        assert link["uri"] in content.read({"annotations": annotations}, "")[0]


def test_every_kind_of_event_is_decided_about_and_a_new_one_is_logged():
    assert events.WORDLESS == WORDLESS_EVENTS
    assert set(events.ADD_ON_TYPES.values()) <= EVENTS | WORDLESS_EVENTS
    fake, reader = FakeGoogleChat(), events.Reader(reads_threads=False)
    for kind in EVENTS:
        assert reader.read(fake.message(SAM, "hi") | {"type": kind})
    with capture_logs() as logged:
        assert reader.read(fake.event(SAM, "SOMETHING_NEW")) == ()
    assert [each["event"] for each in logged] == ["google_chat.unknown_event"]


@pytest.mark.parametrize(
    "check",
    [
        check
        for check in contract.checks(GoogleChat)
        if re.search(
            r"every_element|past_a_prov|_form|file_|draft|forward_is|button_once", check.__name__
        )
    ],
)
async def test_googles_types_read_all_that_the_channel_and_the_fake_write(sdk, check):
    async with FakeGoogleChat() as fake:
        await contract.run(check, GoogleChat(fake))
    in_query = {"requestId", "messageReplyOption", "updateMask"}
    written = fake.called("create") + fake.called("patch")
    assert written
    for message in (*written, *fake.said):
        # It refuses a field or an enum's value that it does not know.
        sdk.Message.from_json(json.dumps({k: message[k] for k in message.keys() - in_query}))


async def test_googles_client_drives_the_fake(sdk, monkeypatch):
    from google.api_core import exceptions
    from google.apps.chat_v1.services.chat_service.transports import ChatServiceRestTransport
    from google.oauth2.service_account import Credentials

    # Or it might ask Google's own hosts where the account may be used.
    monkeypatch.setattr(
        Credentials, "_is_regional_access_boundary_lookup_required", lambda _: False
    )

    def drive(fake, space):
        key, scopes = json.loads(fake.key_file()), ["https://www.googleapis.com/auth/chat.bot"]
        credentials = Credentials.from_service_account_info(key, scopes=scopes)
        transport = ChatServiceRestTransport(
            host=fake.url, credentials=credentials, always_use_jwt_access=False
        )
        with sdk.ChatServiceClient(transport=transport) as client:
            assert client.find_direct_message({"name": SAM}).name == space
            request = {"parent": space, "message": {"text": "one"}, "request_id": "r1"}
            first = client.create_message(request)
            assert client.create_message(request).name == first.name
            reply = {"parent": space, "message": {"text": "two", "thread": first.thread}}
            assert client.create_message(reply | {"message_reply_option": 1}).thread_reply
            apart = client.create_message(reply)
            assert not apart.thread_reply
            client.delete_message(name=apart.name)
            changed = {"name": first.name, "text": "uno"}
            client.update_message(message=changed, update_mask={"paths": ["text", "cards_v2"]})
            with pytest.raises(exceptions.Forbidden):
                client.create_message(request | {"parent": "spaces/Other"})

    async with FakeGoogleChat() as fake:
        await asyncio.to_thread(drive, fake, fake.space(SAM)["name"])
    assert fake.texts(SAM) == ["uno", "two"]


async def test_googles_verifier_takes_the_fakes_tokens():
    from google.auth.transport.requests import Request
    from google.oauth2.id_token import verify_token
    from requests import Session

    def verify(fake, kind, audience, keys):
        with Session() as session:
            token = fake.bearer(kind).removeprefix("Bearer ")
            return verify_token(token, Request(session), audience, f"{fake.url}/{keys}")

    async with FakeGoogleChat() as fake:
        own = google_chat.PROJECT, f"service_accounts/v1/jwk/{google_chat.CHAT}"
        assert (await asyncio.to_thread(verify, fake, "project", *own))["iss"] == google_chat.CHAT
        google = google_chat.WEBHOOK_URL, "oauth2/v3/certs"
        claims = await asyncio.to_thread(verify, fake, "add-on", *google)
        assert claims["email"] == google_chat.ADD_ON
