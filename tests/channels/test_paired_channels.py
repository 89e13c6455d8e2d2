"""Pairing works on every channel: the code arrives, then the welcome, and then replies."""

import pytest

import bridge.testing
from tests.senders.desk import code_in
from tests.support import cases
from tests.support.scripting import eventually
from tests.support.served_cases import EmailCase, MatrixCase


async def pair_and_talk(case):
    route = {"channel": case.config(), "allow": "pairing"}
    async with bridge.testing.gateway(lambda turn: f"Re: {turn.text}", route=route) as chat:
        case.chat = chat
        await case.ready()
        await case.deliver(case.message("before"))
        await eventually(case.texts)
        code = code_in(case.texts()[0])
        assert (await chat.call("POST", "/api/senders/approve", json={"code": code})).status == 200
        await case.deliver(case.message("after"))
        await eventually(lambda: len(case.texts()) >= 3)
        _, welcome, reply = case.texts()
    assert "You have been let in" in welcome
    assert reply.startswith("Re: ")
    assert "after" in reply


@pytest.mark.parametrize(
    "kind", [cases.TelegramPolling, cases.SlackSocket, cases.TwilioWhatsApp, cases.Discord]
)
async def test_against_a_fake(kind):
    async with kind.provider() as fake:
        await pair_and_talk(kind(fake))


async def test_against_synapse(matrix):
    await pair_and_talk(MatrixCase(matrix, await matrix.user("sam")))


async def test_against_dovecot_and_smtp(mail):
    await pair_and_talk(EmailCase(mail))
