"""A part of a reply as a mail, handing that to the SMTP server, and what its refusals mean."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from email import policy
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import formatdate
from functools import partial

from aiosmtplib import SMTP, SMTPException, SMTPResponseException

from bridge.channels.base import (
    BadCredentials,
    ChannelError,
    Deferred,
    Outgoing,
    Refused,
    Unavailable,
    UnknownOutcome,
)
from bridge.channels.email import addresses, copies
from bridge.channels.email.addresses import Stamp
from bridge.channels.email.headers import one_line
from bridge.channels.email.servers import TOKEN_REFUSED, Server, unreachable, with_token
from bridge.channels.oauth import AccessToken
from bridge.values.messages import File

# Refolding would turn a long Message-ID into encoded words, which no mail program threads on.
_POLICY = policy.SMTP.clone(cte_type="7bit", refold_source="none")
_NAME_CHARS = 200
_MEDIA_TYPE = re.compile(r"(?!multipart/|message/)([\w.+-]{1,64})/([\w.+-]{1,128})", re.ASCII)

# Under the gateway's own limit on a send, so that a stall before DATA is known to be harmless.
_OPENING_S = 10
_DATA_S = 600
_QUIT_S = 1
_STATUS = re.compile(r"[45]\.\d{1,3}\.\d{1,3}\b")
_LOGGED_IN, _PROMPT = 235, 334
_BAD_LOGIN = {530, 534, 535}
_OUT_OF_SERVICE = {421, 454}
_MEANINGS = {
    421: "the server is busy",
    450: "the mailbox is unavailable for now",
    452: "the server is out of room, or a limit is reached",
    530: "the server wants a login or TLS",
    535: "the username or password is wrong",
    550: "the mailbox does not exist, or the mail is not allowed",
    552: "the mail is too large",
    553: "the address is not allowed",
}


@dataclass(frozen=True, slots=True)
class Letter:
    message_id: str
    sender: str
    recipient: str
    data: bytes


@dataclass(frozen=True, slots=True)
class Author:
    address: str
    name: str
    subject: str | None

    def write(self, outgoing: Outgoing) -> Letter:
        details, part = outgoing.target.details, outgoing.part
        person, token = addresses.split(outgoing.target.address)
        recipient = details.get("to", person)
        local, _, domain = self.address.rpartition("@")
        html = (part.extra or {}).get("html", "")
        since, replies = int(details.get("since", 0)), int(details.get("replies", 0))
        stamp = Stamp(token, since, replies, copies.prints_of(part.text, html))
        message_id = stamp.write(outgoing.key, domain)

        message = EmailMessage(_POLICY.clone(utf8=not recipient.isascii()))
        message["From"] = Address(_header(self.name), local, domain)
        message["To"] = recipient
        message["Subject"] = _header(self._subject(details.get("subject")))
        message["Date"] = formatdate(usegmt=True)
        message.set_raw("Message-ID", message_id)
        for name, key in (("In-Reply-To", "parent"), ("References", "references")):
            if details.get(key):
                message.set_raw(name, "\n ".join(details[key].split()))
        message["Auto-Submitted"] = "auto-replied" if "subject" in details else "auto-generated"
        # Not "All", which would silence Exchange's bounces too.
        message["X-Auto-Response-Suppress"] = "OOF, AutoReply"
        message.set_content(part.text)
        if html:
            message.add_alternative(f"<!DOCTYPE html><html><body>{html}</body></html>", "html")
        if part.file:
            _attach(message, part.file)
        return Letter(message_id, self.address, recipient, message.as_bytes())

    def _subject(self, answered: str | None) -> str:
        if answered is None:
            return self.subject or f"A message from {self.name or self.address}"
        return answered if answered.lower().startswith("re:") else f"Re: {answered}"


def _attach(message: EmailMessage, file: File) -> None:
    named = _MEDIA_TYPE.match(file.media_type.strip().lower())
    maintype, subtype = named.groups() if named else ("application", "octet-stream")
    name = _header(file.name)[-_NAME_CHARS:] or "file"
    message.add_attachment(file.data, maintype=maintype, subtype=subtype, filename=name)


def _header(text: str) -> str:
    # The library decodes encoded words in what it is given, and one can hide a line break.
    return one_line(text).replace("=?", "= ?")


async def submit(server: Server, letter: Letter) -> None:
    async with _session(server, letter.sender) as (client, opening):
        options = [f"SIZE={len(letter.data)}"] if client.supports_extension("size") else []
        if not letter.recipient.isascii():
            if not client.supports_extension("smtputf8"):
                raise Refused("the SMTP server takes only addresses in ASCII")
            options += ["SMTPUTF8", "BODY=8BITMIME"]
        await client.mail(letter.sender, options=options, encoding="utf-8")
        await client.rcpt(letter.recipient, encoding="utf-8")
        opening.reschedule(None)
        try:
            await client.data(letter.data, timeout=_DATA_S)
        except (SMTPException, OSError) as error:
            if isinstance(error, SMTPResponseException) and error.code >= 400:
                raise
            raise UnknownOutcome(f"no answer to the mail: {type(error).__name__}") from None


async def check(server: Server, sender: str) -> None:
    async with _session(server, sender) as (client, _):
        await client.mail(sender)


@asynccontextmanager
async def _session(server: Server, sender: str) -> AsyncIterator[tuple[SMTP, asyncio.Timeout]]:
    await server.prepare()
    try:
        async with asyncio.timeout(_OPENING_S) as opening:
            link = await server.network.connect(server.host, server.port)
            client = SMTP(
                sock=link,
                hostname=server.host,
                local_hostname=sender.rpartition("@")[2],
                use_tls=server.security == "tls",
                start_tls=False,
                tls_context=server.tls,
            )
            with closing(client):
                await client.connect()
                await _log_in(client, server)
                yield client, opening
                opening.reschedule(None)
                with suppress(SMTPException, OSError):
                    await client.quit(timeout=_QUIT_S)
    except SMTPResponseException as error:
        raise _refusal(error) from None
    except (SMTPException, OSError) as error:
        raise unreachable("SMTP", error) from None


async def _log_in(client: SMTP, server: Server) -> None:
    await client.ehlo()
    if server.security == "starttls":
        if not client.supports_extension("starttls"):
            raise Refused("the SMTP server offers no STARTTLS: check smtp_port and smtp_security")
        await client.starttls()
        await client.ehlo()
    # A relay that trusts its network offers no login.
    if not client.supports_extension("auth"):
        return
    if isinstance(server.secret, AccessToken):
        if "xoauth2" not in client.server_auth_methods:
            raise BadCredentials("the SMTP server takes no OAuth tokens: check smtp_host")
        await with_token(server.username, server.secret, partial(_show_token, client))
    elif client.supported_auth_methods:
        await client.login(server.username, server.secret.get_secret_value())
    else:
        raise BadCredentials("the SMTP server takes no passwords: set oauth")


async def _show_token(client: SMTP, proof: bytes) -> None:
    # Not on the command's own line, as the library would: Microsoft's tokens are too long for it.
    answer = await client.execute_command(b"AUTH XOAUTH2")
    # Gmail explains a bad token in a second prompt, and refuses it once that is answered.
    for line in (proof, b""):
        if answer.code == _PROMPT:
            answer = await client.execute_command(line)
    if answer.code != _LOGGED_IN:
        error = SMTPResponseException(answer.code, answer.message)
        raise BadCredentials(f"{_answered(error)}: {TOKEN_REFUSED}") if error.code >= 500 else error


def _answered(error: SMTPResponseException) -> str:
    # The server's own words quote the recipient.
    status = _STATUS.match(error.message)
    return f"the SMTP server answered {error.code} {status[0] if status else ''}".strip()


def _refusal(error: SMTPResponseException) -> ChannelError:
    message = _answered(error)
    if meaning := _MEANINGS.get(error.code):
        message += f": {meaning}"
    if error.code in _BAD_LOGIN:
        return BadCredentials(message)
    if error.code in _OUT_OF_SERVICE:
        return Unavailable(message)
    return Refused(message) if error.code >= 500 else Deferred(message)
