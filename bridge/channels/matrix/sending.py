"""The outbound half of the channel."""

import asyncio
import re
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress

from bridge.channels import formatting
from bridge.channels.base import ChannelError, Deferred, Outgoing, Pace, Rate
from bridge.channels.drafting import EditedDrafts
from bridge.channels.matrix import addresses
from bridge.channels.matrix.client import Client, Denied, Json
from bridge.channels.matrix.events import AUTOMATED
from bridge.channels.matrix.rooms import DirectRooms, load
from bridge.channels.parts import mark_followers
from bridge.values.frozen import replace
from bridge.values.messages import Attachment, File, Part, Reply, Target

# An event has 65,536 bytes, for the text, an edit's fallback, and the server's ids and signatures.
_TEXT_BYTES = 50_000
_FALLBACK_CHARS = 1000
_NAME_CHARS = 255
_COURTESY_S = 2
_DRAFTS_YIELD_S = 30
_MEDIA_TYPE = re.compile(r"[\w.+-]{1,64}/[\w.+-]{1,128}", re.ASCII)
_SHOWN_AS = {"image": "m.image", "audio": "m.audio", "video": "m.video"}


class MatrixChannel(EditedDrafts):
    dialect = formatting.MATRIX
    text_limit = _TEXT_BYTES
    typing_lasts_s = 10.0

    def __init__(self, client: Client, rate: Rate) -> None:
        self._client = client
        self._direct = DirectRooms(client)
        self._pace = Pace(account=rate)
        self.draft_interval_s = max(1.0, rate.interval_s)
        self._drafts_resume_at = 0.0
        self._typing_until: dict[str, float] = {}

    def target(self, typed: str) -> Target:
        return addresses.parse(typed)

    def render(self, reply: Reply) -> Sequence[Part]:
        markdown = formatting.with_numbered_choices(reply)
        parts = formatting.render(markdown, self.dialect, self.text_limit)
        parts += [Part("", file=file) for file in reply.files]
        return mark_followers(parts)

    def pace(self, target: Target) -> Pace:
        return self._pace

    async def send(self, outgoing: Outgoing) -> str | None:
        """Returns the event that a read receipt will name."""
        part, draft = outgoing.part, outgoing.draft
        room = await self._room(outgoing.target)
        target = replace(outgoing.target, details={**outgoing.target.details, "room": room})
        await self._stop_typing(room)
        if await self._no_longer_private(outgoing.target):
            if draft:
                with suppress(Denied):
                    await self.drop_draft(target, draft)
            return await self._post(Target(target.address), part, outgoing.key)
        if draft and not part.file:
            with suppress(Denied):
                await self._edit(target, part, draft)
                return draft
        if draft:
            with suppress(Denied):
                await self.drop_draft(target, draft)
        return await self._post(target, part, outgoing.key)

    async def show_typing(self, target: Target) -> None:
        room, now = await self._room(target), time.monotonic()
        self._typing_until = {key: end for key, end in self._typing_until.items() if end > now}
        self._typing_until[room] = now + self.typing_lasts_s
        await self._set_typing(room, {"typing": True, "timeout": int(self.typing_lasts_s * 1000)})

    async def show_draft(self, target: Target, text: str, draft: str | None) -> str | None:
        # Drafts count against the account's rate limit, so they give way once it is reached.
        if time.monotonic() >= self._drafts_resume_at:
            with suppress(Deferred):
                return await super().show_draft(target, text, draft)
        return draft

    async def drop_draft(self, target: Target, draft: str) -> None:
        room = await self._room(target)
        await self._client.put("rooms", room, "redact", draft, addresses.digest(draft), body={})

    async def fetch(self, attachment: Attachment) -> File:
        data = await self._client.download(attachment.ref)
        return File(data=data, name=attachment.name, media_type=attachment.media_type)

    async def _room(self, target: Target) -> str:
        if room := target.details.get("room"):
            return room
        if target.address.startswith("@"):
            return await self._direct.reach(target.address)
        return addresses.split(target.address)[0]

    async def _no_longer_private(self, target: Target) -> bool:
        """Whether the direct chat in which a person last wrote has since ceased to be one."""
        if not target.address.startswith("@") or "room" not in target.details:
            return False
        room, me = await load(self._client, target.details["room"]), await self._client.user()
        return me in room.names and room.partner(me) != target.address

    async def _post(self, target: Target, part: Part, key: str | None) -> str:
        content = await self._file(part.file) if part.file else _notice(part)
        content |= _placed(target, quotes=not (part.extra and part.extra.get("follows")))
        return await self._put(target, key or secrets.token_hex(12), content)

    async def _edit(self, target: Target, part: Part, message: str) -> None:
        content = _notice(Part(f"* {part.text[:_FALLBACK_CHARS]}")) | {
            "m.new_content": _notice(part),
            "m.relates_to": {"rel_type": "m.replace", "event_id": message},
        }
        await self._put(target, secrets.token_hex(12), content)

    async def _put(self, target: Target, key: str, content: Json) -> str:
        room = await self._room(target)
        try:
            sent = await self._client.put(
                "rooms", room, "send", "m.room.message", key, body=content
            )
        except Deferred:
            self._drafts_resume_at = time.monotonic() + _DRAFTS_YIELD_S
            raise
        return str(sent["event_id"])

    async def _file(self, file: File) -> Json:
        named = _MEDIA_TYPE.match(file.media_type.strip().lower())
        media_type = named[0] if named else "application/octet-stream"
        name = file.name[-_NAME_CHARS:] or "file"
        return {
            "msgtype": _SHOWN_AS.get(media_type.partition("/")[0], "m.file"),
            "body": name,
            "filename": name,
            "url": await self._client.upload(file, media_type),
            "info": {"mimetype": media_type, "size": len(file.data)},
            "m.mentions": {},
            AUTOMATED: True,
        }

    async def _stop_typing(self, room: str) -> None:
        """A message does not end the signal by itself."""
        if self._typing_until.pop(room, 0) > time.monotonic():
            with suppress(ChannelError, TimeoutError):
                async with asyncio.timeout(_COURTESY_S):
                    await self._set_typing(room, {"typing": False})

    async def _set_typing(self, room: str, state: Json) -> None:
        await self._client.put("rooms", room, "typing", await self._client.user(), body=state)


def _notice(part: Part) -> Json:
    # Without m.mentions, a name in the body would notify its owner.
    content: Json = {"msgtype": "m.notice", "body": part.text, "m.mentions": {}}
    if part.extra and (html := part.extra.get("html")):
        content |= {"format": "org.matrix.custom.html", "formatted_body": html}
    return content


def _placed(target: Target, *, quotes: bool) -> Json:
    quote = target.details.get("quote")
    root = target.details.get("root")
    if not root and target.address.startswith("!"):
        root = addresses.split(target.address)[1]
    if root:
        thread = {"rel_type": "m.thread", "event_id": root, "is_falling_back": True}
        return {"m.relates_to": thread | {"m.in_reply_to": {"event_id": quote or root}}}
    return {"m.relates_to": {"m.in_reply_to": {"event_id": quote}}} if quote and quotes else {}
