"""Every channel keeps the contract's promises on quotes, forwards and reactions."""

import pytest

from bridge.testing import contract
from tests.support import cases, context_cases
from tests.support.context_cases import EmailCase, MatrixCase

FAKED = [
    context_cases.Api,
    context_cases.TelegramWebhook,
    context_cases.TelegramPolling,
    context_cases.TelegramGroup,
    context_cases.SlackEvents,
    context_cases.SlackSocket,
    context_cases.WhatsApp,
    cases.TwilioSms,
    context_cases.TwilioWhatsApp,
    context_cases.Discord,
]


def checks(case):
    return [each for each in contract.checks(case) if each.__module__ == contract.context.__name__]


@pytest.mark.parametrize(("case", "check"), [(c, check) for c in FAKED for check in checks(c)])
async def test_against_a_fake(case, check):
    async with case.provider() as fake:
        await contract.run(check, case(fake))


@pytest.mark.parametrize("check", checks(MatrixCase))
async def test_against_synapse(matrix, check):
    await contract.run(check, MatrixCase(matrix, await matrix.user("sam")))


@pytest.mark.parametrize("check", checks(EmailCase))
async def test_against_dovecot_and_smtp(mail, check):
    await contract.run(check, EmailCase(mail))
