"""Every channel, in every mode, keeps the contract through a real gateway."""

import pytest

from bridge.testing import contract
from tests.support import cases, context_cases, teams_cases
from tests.support.context_cases import EmailCase, MatrixCase
from tests.support.google_chat_cases import GoogleChat, GoogleChatApp

pytestmark = pytest.mark.usefixtures("short_backoff")

FAKED = [
    context_cases.Api,
    context_cases.TelegramWebhook,
    context_cases.TelegramPolling,
    context_cases.TelegramGroup,
    context_cases.SlackEvents,
    context_cases.SlackSocket,
    context_cases.WhatsApp,
    context_cases.FacebookMessenger,
    context_cases.Instagram,
    cases.TwilioSms,
    context_cases.TwilioWhatsApp,
    context_cases.Discord,
    teams_cases.Direct,
    teams_cases.InChannel,
    GoogleChat,
    GoogleChatApp,
]


@pytest.mark.parametrize(
    ("case", "check"), [(case, check) for case in FAKED for check in contract.checks(case)]
)
async def test_against_a_fake(case, check):
    async with case.provider() as fake:
        await contract.run(check, case(fake))


@pytest.mark.parametrize("check", contract.checks(MatrixCase))
async def test_against_synapse(matrix, check):
    await contract.run(check, MatrixCase(matrix, await matrix.user("sam")))


@pytest.mark.parametrize("check", contract.checks(EmailCase))
async def test_against_dovecot_and_smtp(mail, check):
    await contract.run(check, EmailCase(mail))
