"""Logging in with tokens, at a real Dovecot and at aiosmtpd."""

import json

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from pydantic import ValidationError

import bridge.testing
from bridge.channels.base import BadCredentials, ChannelContext, Unavailable
from bridge.channels.email import EmailConfig
from bridge.channels.network import Network
from bridge.config.masking import masked, unmasked
from bridge.values.errors import InvalidRequestError
from bridge.values.messages import Target
from tests.support.driving import deliver
from tests.support.mail import MailService
from tests.support.mail_tokens import (
    CLIENT_ID,
    CLIENT_SECRET,
    REFRESH_TOKEN,
    TokenService,
    dovecot_with_tokens,
)
from tests.support.servers import free_port

SAM = "sam@example.com"
APP = {"oauth": "microsoft", "tenant_id": "t-1", "client_id": CLIENT_ID}
AS_APP = APP | {"client_secret": CLIENT_SECRET}
AS_USER = APP | {"refresh_token": REFRESH_TOKEN}
GMAIL = AS_APP | AS_USER | {"oauth": "google", "tenant_id": None}


@pytest.fixture(scope="module")
def key():
    return rsa.generate_private_key(65537, 2048)


@pytest.fixture(scope="module")
def dovecot_and_port():
    with dovecot_with_tokens(port := free_port()) as server:
        yield server, port


@pytest.fixture
async def mail(dovecot_and_port, key):
    dovecot, port = dovecot_and_port
    async with TokenService(port, key.public_key()) as tokens, MailService(dovecot, tokens) as mail:
        tokens.mailbox = mail.address
        yield mail


def table(mail, login):
    return (
        mail.config()
        | {"password": None, "token_url": f"{mail.tokens.url}/{login['oauth']}"}
        | login
    )


@pytest.fixture
async def opened(mail):
    context = ChannelContext(route="support", network=Network(allow_private=True))
    yield lambda login: EmailConfig(**table(mail, login)).open(context)
    await context.network.close()


async def test_a_route_reads_and_answers_with_one_token(mail):
    async with bridge.testing.gateway(
        lambda turn: turn.text, route={"channel": table(mail, AS_APP)}
    ):
        await mail.wait_until_listening()
        await mail.say(SAM, "hi")
        assert await mail.wait_for_texts(SAM, 1) == ["hi"]
    assert mail.tokens.issued == 1


@pytest.mark.parametrize("login", [AS_APP, AS_USER, AS_APP | AS_USER, GMAIL])
async def test_each_login_works_and_is_renewed_when_its_token_expires(mail, opened, login):
    mail.tokens.lasts_s = 0
    assert await opened(login).check() == []
    assert mail.tokens.issued > 1


async def test_a_service_account_acts_as_the_mailbox(mail, opened, key):
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    pem = key.private_bytes(*form, serialization.NoEncryption()).decode()
    file = {
        "client_email": "a@p.test",
        "private_key": pem,
        "token_uri": f"{mail.tokens.url}/google",
    }
    login = {"oauth": "google", "service_account_key": json.dumps(file), "token_url": None}
    assert await opened(login).check() == []


async def test_a_token_that_dies_early_is_replaced_at_once(mail, opened):
    channel = opened(GMAIL)
    await deliver(channel, Target(SAM), "one")
    mail.tokens.live.clear()
    await deliver(channel, Target(SAM), "two")
    mail.tokens.live.clear()
    assert await channel.check() == []
    assert (mail.texts(SAM), mail.tokens.issued) == (["one", "two"], 3)


async def test_a_revoked_grant_is_dead_credentials_until_it_works_again(mail, opened):
    channel = opened(GMAIL)
    await deliver(channel, Target(SAM), "one")
    mail.tokens.revoke()
    with pytest.raises(BadCredentials, match="invalid_grant") as caught:
        await deliver(channel, Target(SAM), "two")
    problems = await channel.check()
    assert ["invalid_grant" in each for each in problems] == [True, True]
    assert "violet" not in f"{caught.value}{problems}{channel}"
    mail.tokens.status = 503
    with pytest.raises(Unavailable):
        await deliver(channel, Target(SAM), "two")
    mail.tokens.status = 200
    await deliver(channel, Target(SAM), "two")
    assert mail.texts(SAM) == ["one", "two"]


async def test_a_token_without_the_mailbox_is_named_on_both_sides(mail, opened):
    mail.tokens.mailbox = "other@example.test"
    channel = opened(AS_APP)
    assert ["app's permissions" in each for each in await channel.check()] == [True, True]
    with pytest.raises(BadCredentials):
        await deliver(channel, Target(SAM), "hi")


async def test_servers_that_take_no_tokens_are_named(mail, opened, dovecot):
    async with MailService(dovecot) as plain:
        ports = ("imap_port", "smtp_port", "ca_certificates")
        problems = await opened(AS_APP | {key: plain.config()[key] for key in ports}).check()
    assert ["takes no OAuth" in each for each in problems] == [True, True]


@pytest.mark.parametrize(
    ("login", "cause"),
    [
        (APP, "client_secret; or"),
        (AS_APP | {"password": "violet"}, "the login is just"),
        (AS_APP | {"tenant_id": "violet/.."}, "tenant_id"),
        (AS_APP | {"client_secret": "violet x"}, "one word"),
        (GMAIL | {"refresh_token": None}, "service_account_key; or"),
        ({"oauth": "google", "service_account_key": "violet.json"}, "not the file's path"),
        ({"imap_host": "a.test", "smtp_host": "a.test"}, "just password"),
    ],
)
def test_a_login_that_cannot_work_is_refused_and_not_shown(login, cause):
    with pytest.raises(ValidationError, match=cause) as caught:
        EmailConfig(address="desk@example.test", **login)
    assert "violet" not in str(caught.value)


def test_the_provider_gives_the_servers_and_its_secrets_stay_masked():
    channel = {"kind": "email", "address": "desk@example.test"} | GMAIL | {"oauth": " Google"}
    _, config = unmasked({"agent": "echo", "channel": channel}, None)
    shown = masked(config)
    assert (shown["channel"]["imap_host"], "violet" in str(shown)) == ("imap.gmail.com", False)
    assert unmasked(shown, config)[1] == config
    shown["channel"]["token_url"] = "https://other.test/token"
    with pytest.raises(InvalidRequestError, match="where credentials are sent"):
        unmasked(shown, config)
