"""The outbound half of the channel."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

from cachetools import TTLCache

from bridge.channels import drawing, formatting
from bridge.channels.base import ChannelError, DraftStopped, Outgoing, Pace, Rate, Refused
from bridge.channels.drafting import EditedDrafts
from bridge.channels.formatting.markup import Html
from bridge.channels.formatting.styled import Kind
from bridge.channels.parts import fit_buttons
from bridge.channels.teams import addresses, cards, emoji, forms
from bridge.channels.teams.connector import Connector
from bridge.channels.teams.files import Files
from bridge.values.forms import ShownForm
from bridge.values.frozen import replace
from bridge.values.messages import Attachment, File, Part, Reply, Target

# A conversation takes 7 sends a second, 8 in two, and 1,800 an hour. An app has 50 calls a second.
_PACE = Pace(address=Rate(interval_s=2, burst=6), account=Rate(interval_s=1 / 40, burst=10))
_QUESTION_CHARS = 4000
_MOST_STREAMS, _LONGEST_STREAM_S = 10_000, 600


class _Xml(Html):
    markers: ClassVar[Mapping[Kind, str]] = {**Html.markers, "strike": "strike"}


# Teams' Markdown takes in HTML and pictures, and has no sure escape. Its XML shows text as it is.
XML = formatting.Dialect(
    write=lambda styled: Part(_Xml(styled).write().replace("<br>", "<br/>")),
    special=re.compile(r"[&<>\n]|^ |  |://"),
    links=re.compile(r"(?i)https?:|mailto:"),
)


@dataclass(slots=True)
class _Stream:
    text: str
    sequence: int = 1


class Sending(EditedDrafts):
    """In a direct chat, a draft starts as one of Teams' streams. A stream's text may only grow,
    and only for some minutes. Past either it is ended, and edited like any other message."""

    dialect = XML
    text_limit = 20_000
    typing_lasts_s = 3.0
    draft_interval_s = 2.0
    unreported = True

    def __init__(self, connector: Connector, files: Files) -> None:
        self._connector, self._files = connector, files
        self._streams = TTLCache[tuple[str, str], _Stream](_MOST_STREAMS, _LONGEST_STREAM_S)

    def target(self, typed: str) -> Target:
        return addresses.target(typed)

    def pace(self, target: Target) -> Pace:
        return _PACE

    def render(self, reply: Reply) -> Sequence[Part]:
        parts = self._written(formatting.with_numbered_choices(reply))
        if fit_buttons(reply, most=cards.MAX_BUTTONS, label_units=cards.LABEL_CHARS):
            parts = self._asked(reply) or parts
        return parts + [Part("", file=file) for file in reply.files]

    def draw(self, reply: Reply) -> Sequence[Part]:
        return drawing.in_messages(reply, cards.draw, self.render)

    def draw_form(self, form: ShownForm) -> Sequence[Part] | None:
        part = forms.draw(form)
        return [part] if part else None

    async def send(self, outgoing: Outgoing) -> str | None:
        target, part, draft = outgoing.target, outgoing.part, outgoing.draft
        if part.file:
            sent = await self._files.send(outgoing, part.file)
            if draft:
                with suppress(ChannelError):
                    await self.drop_draft(target, draft)
            return sent
        if draft and await self._end_stream(target, draft, part):
            return self._named(target, draft)
        return await super().send(outgoing)

    async def drop_draft(self, target: Target, draft: str) -> None:
        await self._end_stream(target, draft)
        await self._connector.call("DELETE", target, draft)

    async def show_typing(self, target: Target) -> None:
        await self._connector.post(target, {"type": "typing"})

    def spell(self, sign: str) -> str | None:
        return emoji.name_of(sign)

    async def react(self, outgoing: Outgoing, handle: str) -> None:
        if not handle:
            raise Refused("the message has no id to react to")
        await self._connector.call("PUT", outgoing.target, handle, "reactions", outgoing.part.text)

    async def fetch(self, attachment: Attachment) -> File:
        return await self._files.fetch(attachment)

    def _written(self, markdown: str) -> list[Part]:
        return formatting.render(markdown, XML, self.text_limit)

    def _asked(self, reply: Reply) -> list[Part]:
        ahead = reply.text if len(reply.text) > _QUESTION_CHARS else ""
        last = Reply(drawing.POINTER if ahead else reply.text, reply.choices)
        card = cards.question(last.text, last.choices)
        numbered = self._written(formatting.with_numbered_choices(last))
        if not card or len(numbered) > 1:
            return []
        return [*self._written(ahead), replace(card, instead=numbered[0])]

    async def _post(self, target: Target, part: Part, key: str | None) -> str:
        if key is None and not addresses.is_group(target):
            # Not every tenant has streams.
            with suppress(Refused):
                message = await self._stream(target, part.text, streamSequence=1)
                self._streams[target.address, message] = _Stream(part.text)
                return message
        return await self._connector.post(target, _activity(part))

    async def _edit(self, target: Target, part: Part, message: str) -> None:
        stream = self._streams.get((target.address, message))
        if stream and _extends(part, stream):
            stream.sequence += 1
            try:
                await self._stream(
                    target, part.text, streamId=message, streamSequence=stream.sequence
                )
            except DraftStopped:
                raise
            except Refused:
                pass
            else:
                stream.text = part.text
                return
        await self._end_stream(target, message)
        activity = _activity(part) | {"id": message}
        await self._connector.call("PUT", target, message, activity=activity)

    async def _end_stream(self, target: Target, message: str, part: Part | None = None) -> bool:
        """End it, if it is one. Says whether it now shows `part`."""
        if not (stream := self._streams.get((target.address, message))):
            return False
        last = part if part and _extends(part, stream) else None
        try:
            await self._stream(target, last.text if last else stream.text, streamId=message)
        except Refused:
            last = None
        self._streams.pop((target.address, message), None)
        return last is not None

    async def _stream(self, target: Target, text: str, **place: object) -> str:
        """The last of a stream's calls is the one with no `streamSequence`."""
        final = "streamSequence" not in place
        info = {"streamType": "final" if final else "streaming", **place}
        activity = _activity(Part(text)) | {
            "type": "message" if final else "typing",
            "entities": [{"type": "streaminfo", **info}],
            "channelData": info,
        }
        return await self._connector.post(target, activity)

    def _named(self, target: Target, message: str) -> str | None:
        return addresses.message_name(target, message) if message else None


def _extends(part: Part, stream: _Stream) -> bool:
    return not part.extra and part.text.startswith(stream.text)


def _activity(part: Part) -> dict[str, Any]:
    if part.extra and "attachments" in part.extra:
        return {"type": "message", "summary": part.text, **part.extra}
    return {"type": "message", "text": part.text, "textFormat": "xml"}
