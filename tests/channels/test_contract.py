"""Every channel, in every mode, keeps the contract through a real gateway."""

import pytest

from bridge.testing import contract
from tests.support import cases
from tests.support.served_cases import EmailCase, MatrixCase

pytestmark = pytest.mark.usefixtures("short_backoff")

FAKED = [
    cases.Api,
    cases.TelegramWebhook,
    cases.TelegramPolling,
    cases.TelegramGroup,
    cases.SlackEvents,
    cases.SlackSocket,
    cases.WhatsApp,
    cases.TwilioSms,
    cases.TwilioWhatsApp,
    cases.Discord,
]


def checks(case):
    """Those of quotes, forwards and reactions have cases of their own."""
    return [each for each in contract.checks(case) if each.__module__ != contract.context.__name__]


@pytest.mark.parametrize(
    ("case", "check"), [(case, check) for case in FAKED for check in checks(case)]
)
async def test_against_a_fake(case, check):
    async with case.provider() as fake:
        await contract.run(check, case(fake))


@pytest.mark.parametrize("check", checks(MatrixCase))
async def test_against_synapse(matrix, check):
    await contract.run(check, MatrixCase(matrix, await matrix.user("sam")))


@pytest.mark.parametrize("check", checks(EmailCase))
async def test_against_dovecot_and_smtp(mail, check):
    await contract.run(check, EmailCase(mail))
