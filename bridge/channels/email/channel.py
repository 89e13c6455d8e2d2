"""The channel. It only reads the mailbox: no mail is marked, moved or deleted."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import structlog

from bridge.channels import formatting
from bridge.channels.base import ChannelError, Inbox, Outgoing, Pace, Rate
from bridge.channels.email import addresses, cards, imap, sending
from bridge.channels.email.headers import MAX_HEADER_BYTES, Headers
from bridge.channels.email.imap import Imap, Listed
from bridge.channels.email.reading import Mail, Reader
from bridge.channels.email.sending import Author
from bridge.channels.email.servers import Server
from bridge.channels.email.signatures import unsigned
from bridge.channels.email.verdicts import verdicts
from bridge.channels.listing import as_text
from bridge.values.frozen import replace
from bridge.values.limits import MAX_FILE_BYTES
from bridge.values.messages import Event, Part, Reply, Sender, Target

log = structlog.get_logger()

# Room for the largest file in base64.
MAX_MAIL_BYTES = MAX_FILE_BYTES * 7 // 5

_TEXT_LIMIT = 500_000
# A larger file goes by itself, so that a server which refuses it still takes the text.
_BESIDE_TEXT_BYTES = 5 * 2**20
_DEDUPED_S = 7 * 86400
_MAILS_CHECKED = 10


class _Cursor(NamedTuple):
    account: str
    validity: int
    uid: int
    arrived_at: int

    def __str__(self) -> str:
        return " ".join(map(str, self))


@dataclass(frozen=True, slots=True, kw_only=True)
class EmailChannel:
    imap: Server
    smtp: Server
    mailbox: str
    poll_s: float
    rate: Rate
    author: Author
    reader: Reader
    footer: str = ""
    sends_slowly: bool = True
    """Servers scan a mail before they accept it, and giving up on one sends a second copy."""

    def target(self, typed: str) -> Target:
        return addresses.parse(typed)

    def render(self, reply: Reply) -> Sequence[Part]:
        markdown = formatting.with_numbered_choices(reply)
        parts, files = formatting.render(markdown, formatting.EMAIL, _TEXT_LIMIT), [*reply.files]
        if parts and files and len(files[0].data) <= _BESIDE_TEXT_BYTES:
            parts[-1] = replace(parts[-1], file=files.pop(0))
        return parts + [Part("", file=file) for file in files]

    def unsigned(self, text: str, sender: Sender, earlier: str) -> str:
        return unsigned(text, sender, earlier, self.footer)

    def draw(self, reply: Reply) -> Sequence[Part]:
        first, *rest = as_text(reply, self.render)
        return [replace(first, extra={"html": cards.as_html(reply)}), *rest]

    def pace(self, target: Target) -> Pace:
        return Pace(account=self.rate)

    async def send(self, outgoing: Outgoing) -> str | None:
        letter = await asyncio.to_thread(self.author.write, outgoing)
        await sending.submit(self.smtp, letter)
        return letter.message_id

    async def listen(self, inbox: Inbox) -> None:
        async with imap.connect(self.imap) as session:
            cursor = await self._resume(session, inbox)
            while True:
                cursor = await self._read_on(session, inbox, cursor)
                await session.wait(self.poll_s)

    async def check(self) -> Sequence[str]:
        problems = []
        try:
            async with imap.connect(self.imap) as session:
                _, newest = await session.examine(self.mailbox)
                problems += await self._check_verdicts(session, newest)
        except ChannelError as error:
            problems.append(f"cannot receive: {error}")
        try:
            await sending.check(self.smtp, self.author.address)
        except ChannelError as error:
            problems.append(f"cannot send: {error}")
        return problems

    async def _check_verdicts(self, session: Imap, newest: int) -> list[str]:
        if not (authserv_id := self.reader.authserv_id):
            return []
        uids = await session.after(max(newest - _MAILS_CHECKED, 0))
        starts = [await session.fetch(uid, MAX_HEADER_BYTES) or b"" for uid in uids]
        if not starts or any(verdicts(Headers(start), authserv_id) for start in starts):
            return []
        return [
            "none of the latest mails has an Authentication-Results header from authserv_id, so "
            "none would be answered: set it to the first word of the one that your provider adds"
        ]

    async def _read_on(self, session: Imap, inbox: Inbox, cursor: _Cursor) -> _Cursor:
        # Old mail that is moved in gets a new UID, and the gateway has forgotten answering it.
        stale = min(cursor.arrived_at, time.time() - _DEDUPED_S)
        for uid in await session.after(cursor.uid):
            found = []
            if (listed := await session.describe(uid)) and listed.arrived_at > stale:
                found = await self._read(session, listed)
                cursor = cursor._replace(arrived_at=max(cursor.arrived_at, listed.arrived_at))
            cursor = cursor._replace(uid=uid)
            await inbox.put(found, str(cursor))
        return cursor

    async def _resume(self, session: Imap, inbox: Inbox) -> _Cursor:
        """Where to read on from. Mail that was there before the first start is left alone."""
        account = addresses.digest(self.reader.own, self.imap.username, self.mailbox)[:8]
        validity, newest = await session.examine(self.mailbox)
        owner, *numbers = (inbox.cursor or "").split(" ")
        stored = _Cursor(owner, *map(int, numbers)) if owner == account else None
        if stored and stored.validity == validity:
            return stored
        cursor = _Cursor(account, validity, newest, int(time.time()))
        if stored:
            log.warning("email.mailbox_renumbered")
            # Mail of the cursor's own second may be unread. It is safe to offer again for as
            # long as the gateway remembers what it has seen.
            since = stored.arrived_at + (time.time() - stored.arrived_at > _DEDUPED_S)
            for uid in await session.around(since):
                if (listed := await session.describe(uid)) and listed.arrived_at >= since:
                    await inbox.put(await self._read(session, listed))
        await inbox.put([], str(cursor))
        return cursor

    async def _read(self, session: Imap, listed: Listed) -> list[Event]:
        whole = listed.size <= MAX_MAIL_BYTES
        raw = await session.fetch(listed.uid, MAX_MAIL_BYTES if whole else MAX_HEADER_BYTES)
        if raw is None:
            return []
        try:
            event = await asyncio.to_thread(self.reader.read, Mail(raw, listed.arrived_at, whole))
        except Exception as error:
            # It would fail again, and hold up all the mail behind it.
            log.warning("email.malformed", uid=listed.uid, error=type(error).__name__)
            return []
        return [event] if event else []
