"""Every Python name that the manual of 0.1.0 shows can still be imported."""

from pkgutil import resolve_name

import pytest

SHOWN = {
    "bridge": """
        BridgeError Entry File MediaPart Message ModelView Outline Owner ROOT ReasoningPart Receipt
        Recent Sender Snapshot Storage Summary SummaryError TextPart Thread ThreadCommitError
        ThreadError ThreadInUseError ToolCallPart ToolResultPart Turn TurnResult Variant
        open_storage thread""",
    "bridge.channels.base": """
        ChannelConfig Deferred FetchesFiles Listens Pace Rate Received Refused Registers
        ShowsDrafts ShowsTyping TakesWebhooks UnknownOutcome""",
    "bridge.channels.formatting": """
        DISCORD EMAIL MATRIX PLAIN SLACK TELEGRAM WHATSAPP render with_numbered_choices""",
    "bridge.channels.slack": "manifest",
    "bridge.testing": "gateway",
    "bridge.testing.contract": "Case WebhookCase checks run",
    "bridge.values.errors": "InvalidRequestError UnauthorizedError",
    "bridge.values.messages": """
        Attachment DeliveryReport Edit Inbound Moved Part Press Retraction Sender Target
        Unreadable""",
}


@pytest.mark.parametrize("module", SHOWN)
def test_a_name_that_was_shown_is_still_there(module):
    found = resolve_name(module)
    assert [name for name in SHOWN[module].split() if not hasattr(found, name)] == []


def test_a_star_import_gives_the_public_names():
    assert set(SHOWN["bridge"].split()) <= set(resolve_name("bridge").__all__)
