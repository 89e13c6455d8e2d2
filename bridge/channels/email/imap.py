"""The few IMAP commands that reading one mailbox takes (RFC 3501, 2177).

`imaplib` blocks, dials by itself and has no IDLE before Python 3.14.
"""

import asyncio
import base64
import re
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from email.utils import format_datetime, parsedate_to_datetime
from functools import partial
from typing import NamedTuple

from bridge.channels.base import BadCredentials, Deferred, Refused
from bridge.channels.email.servers import TOKEN_REFUSED, Server, unreachable, with_token
from bridge.channels.oauth import AccessToken
from bridge.values import times

_OPENING_S = 15
_SILENCE_S = 60
_MAX_LINE_BYTES = 8 * 2**20
_MAX_LITERAL_BYTES = 100 * 2**20
_LITERAL = re.compile(rb"\{(\d{1,12})\}\r?\n\Z")
_NEW_MAIL = re.compile(rb"(?i)\* \d+ EXISTS")
_FOR_NOW = re.compile(rb"(?i)\[(?:UNAVAILABLE|INUSE|LIMIT|SERVERBUG)\]")
_MEANINGS = {
    "LOGIN": (BadCredentials, "the username or password is wrong"),
    "AUTHENTICATE PLAIN": (BadCredentials, "the username or password is wrong"),
    "AUTHENTICATE XOAUTH2": (BadCredentials, TOKEN_REFUSED),
    "EXAMINE": (Refused, "there is no such mailbox, or this login may not open it"),
}


class Listed(NamedTuple):
    uid: int
    size: int
    arrived_at: int


class _Line(NamedTuple):
    text: bytes
    literal: bytes | None


@asynccontextmanager
async def connect(server: Server) -> AsyncIterator["Imap"]:
    """A session that has logged in."""
    writer = None
    await server.prepare()
    try:
        async with asyncio.timeout(_OPENING_S):
            reader, writer = await _open(server)
            imap = Imap(reader, writer)
            await imap.log_in(server)
        yield imap
    except (OSError, EOFError, asyncio.LimitOverrunError) as error:
        raise unreachable("IMAP", error) from None
    finally:
        if writer:
            writer.transport.abort()


class Imap:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._tags = 0
        self._can_idle = False
        self._has_news = False

    async def log_in(self, server: Server) -> None:
        user, secret, offered = server.username, server.secret, await self._capabilities()
        if isinstance(secret, AccessToken):
            if b"AUTH=XOAUTH2" not in offered:
                raise Refused("the IMAP server takes no OAuth tokens: check imap_host")
            await with_token(user, secret, partial(self._authenticate, "XOAUTH2"))
        elif b"AUTH=PLAIN" in offered:
            proof = base64.b64encode(f"\0{user}\0{secret.get_secret_value()}".encode())
            await self._authenticate("PLAIN", proof)
        else:
            await self._command(f"LOGIN {_quoted(user)} {_quoted(secret.get_secret_value())}")
        self._can_idle = b"IDLE" in await self._capabilities()

    async def _authenticate(self, mechanism: str, proof: bytes) -> None:
        tag = self._send(name := f"AUTHENTICATE {mechanism}")
        await self._answer(name, tag, until_prompt=True)
        self._writer.write(proof + b"\r\n")
        await self._answer(name, tag)

    async def examine(self, mailbox: str) -> tuple[int, int]:
        """Open a mailbox for reading only. Returns its UIDVALIDITY and its last UID so far."""
        lines = await self._command(f"EXAMINE {_quoted(_utf7(mailbox))}")
        status = b" ".join(line.text for line in lines)
        if (validity := _number(b"UIDVALIDITY", status)) is None:
            raise Refused("the IMAP server gives the mailbox no UIDVALIDITY")
        if following := _number(b"UIDNEXT", status):
            return validity, following - 1
        return validity, max(await self._search("ALL"), default=0)

    async def after(self, uid: int) -> list[int]:
        self._has_news = False
        # The range holds the newest message even when its UID is lower.
        return [each for each in await self._search(f"UID {uid + 1}:*") if each > uid]

    async def around(self, moment: int) -> list[int]:
        """What was written and arrived since `moment`, or up to two days before: a search knows
        neither hours nor zones."""
        day = "-".join(format_datetime(times.moment(moment - 86400)).split()[1:4])
        return await self._search(f"SINCE {day} SENTSINCE {day}")

    async def describe(self, uid: int) -> Listed | None:
        """None if it has been deleted meanwhile."""
        for line in await self._command(f"UID FETCH {uid} (RFC822.SIZE INTERNALDATE)"):
            size = _number(b"RFC822.SIZE", line.text)
            date = re.search(rb'(?i)INTERNALDATE "([^"]+)"', line.text)
            if size is not None and date:
                arrived = parsedate_to_datetime(date[1].decode().replace("-", " ", 2))
                return Listed(uid, size, int(arrived.timestamp()))
        return None

    async def fetch(self, uid: int, limit: int) -> bytes | None:
        lines = await self._command(f"UID FETCH {uid} (BODY.PEEK[]<0.{limit}>)")
        return next((line.literal for line in lines if line.literal is not None), None)

    async def wait(self, longest_s: float) -> None:
        """Return when there may be new mail."""
        if self._has_news:
            return
        if not self._can_idle:
            await asyncio.sleep(longest_s)
            await self._command("NOOP")
            return
        tag = self._send("IDLE")
        await self._answer("IDLE", tag, until_prompt=True)
        with suppress(TimeoutError):
            async with asyncio.timeout(longest_s):
                while not self._has_news:
                    self._note(await self._reader.readuntil())
        self._writer.write(b"DONE\r\n")
        await self._answer("IDLE", tag)

    async def _capabilities(self) -> list[bytes]:
        return b" ".join(line.text for line in await self._command("CAPABILITY")).upper().split()

    async def _search(self, criteria: str) -> list[int]:
        lines = await self._command(f"UID SEARCH {criteria}")
        found = (line.text for line in lines if line.text.upper().startswith(b"* SEARCH"))
        return sorted(int(word) for text in found for word in text.split() if word.isdigit())

    async def _command(self, command: str) -> list[_Line]:
        return await self._answer(command.partition(" ")[0], self._send(command))

    def _send(self, command: str) -> bytes:
        self._tags += 1
        self._writer.write(f"t{self._tags} {command}\r\n".encode())
        return f"t{self._tags} ".encode()

    async def _answer(self, name: str, tag: bytes, *, until_prompt: bool = False) -> list[_Line]:
        lines: list[_Line] = []
        while not (line := await self._line()).text.startswith(tag):
            if line.text.startswith(b"+"):
                if until_prompt:
                    return lines
                # Gmail explains a bad token in a prompt, and refuses it once that is answered.
                self._writer.write(b"\r\n")
            self._note(line.text)
            lines.append(line)
        if line.text[len(tag) :].upper().startswith(b"OK") and not until_prompt:
            return lines
        if name in _MEANINGS and not _FOR_NOW.search(line.text):
            failure, meaning = _MEANINGS[name]
            raise failure(f"the IMAP server refused {name}: {meaning}")
        raise Deferred(f"the IMAP server could not do {name}")

    def _note(self, text: bytes) -> None:
        # The server announces a mail once, in the answer to whichever command is running.
        self._has_news |= bool(_NEW_MAIL.match(text))

    async def _line(self) -> _Line:
        loop = asyncio.get_running_loop()
        async with asyncio.timeout(_SILENCE_S) as silence:
            text, literal = await self._reader.readuntil(), None
            while announced := _LITERAL.search(text[-20:]):
                if (left := int(announced[1])) > _MAX_LITERAL_BYTES:
                    raise Deferred("the IMAP server sent more than was asked for")
                chunks = []
                while left:
                    chunks.append(await self._reader.readexactly(min(left, 2**16)))
                    left -= len(chunks[-1])
                    silence.reschedule(loop.time() + _SILENCE_S)
                literal = b"".join(chunks)
                text += await self._reader.readuntil()
        return _Line(text, literal)


async def _open(server: Server) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    link = await server.network.connect(server.host, server.port)
    if server.security == "none":
        return await asyncio.open_connection(sock=link, limit=_MAX_LINE_BYTES)
    if server.security == "starttls":
        try:
            await _ask_for_tls(link)
        except BaseException:
            link.close()
            raise
    return await asyncio.open_connection(
        sock=link, ssl=server.tls, server_hostname=server.host, limit=_MAX_LINE_BYTES
    )


async def _ask_for_tls(link: socket.socket) -> None:
    """On the bare socket, so that nothing sent in the clear is later read as protected."""
    loop, heard = asyncio.get_running_loop(), b""

    async def hear(pattern: bytes) -> re.Match[bytes]:
        nonlocal heard
        while not (found := re.search(pattern, heard)):
            if not (more := await loop.sock_recv(link, 4096)) or len(heard) > 2**16:
                raise EOFError
            heard += more
        return found

    await hear(rb"\n")
    await loop.sock_sendall(link, b"t0 STARTTLS\r\n")
    if (await hear(rb"\nt0 (\w+).*\n"))[1].upper() != b"OK":
        raise Refused("the IMAP server offers no STARTTLS: check imap_port and imap_security")


def _number(name: bytes, text: bytes) -> int | None:
    found = re.search(rb"(?i)" + re.escape(name) + rb" (\d+)", text)
    return int(found[1]) if found else None


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", re.sub(r"[\r\n\0]", "", text)) + '"'


def _utf7(name: str) -> str:
    """IMAP's own spelling of a mailbox name."""

    def shifted(run: re.Match[str]) -> str:
        return f"&{base64.b64encode(run[0].encode('utf-16-be'), b'+,').decode().rstrip('=')}-"

    return re.sub(r"[^ -~]+", shifted, name.replace("&", "&-"))
