"""The outbound half of both channels."""

import io
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import aiohttp
from pydantic_core import to_json

from bridge.channels import drawing
from bridge.channels.base import Outgoing, Pace, Rate, Refused, UnknownOutcome
from bridge.channels.http import upload_name
from bridge.channels.messenger import cards
from bridge.channels.messenger.config import Settings
from bridge.channels.messenger.products import OURS, Product
from bridge.channels.meta.graph import Graph, WindowClosed, media_type_of
from bridge.channels.parts import render_parts
from bridge.values.errors import InvalidRequestError
from bridge.values.messages import File, Part, Reply, Target

_PERSON = re.compile(r"[0-9]{1,32}")
_FILE_MB = 25
_IN_WINDOW = {"messaging_type": "RESPONSE"}
_BY_A_PERSON = {"messaging_type": "MESSAGE_TAG", "tag": "HUMAN_AGENT"}


class Sending:
    product: ClassVar[Product]
    typing_lasts_s = 20.0

    def __init__(self, settings: Settings, graph: Graph) -> None:
        self._settings, self._graph = settings, graph
        rate = settings.messages_per_second
        self._pace = Pace(account=Rate(interval_s=1 / rate, burst=max(int(rate), 1)))

    def target(self, typed: str) -> Target:
        if not _PERSON.fullmatch(typed := typed.strip()):
            raise InvalidRequestError(
                "an address is the digits of the id that Meta gave the person when they wrote to "
                "this account, not a name or a phone number"
            )
        return Target(typed)

    def render(self, reply: Reply) -> Sequence[Part]:
        dialect, limit = self.product.dialect, self.product.text_limit
        if reply.choices and (quick := cards.quick_replies(reply.choices)):
            words = Reply(reply.text if reply.text.strip() else drawing.POINTER)
            *ahead, last = render_parts(words, dialect, limit, numbered=False)
            return [*ahead, *(Part("", file=file) for file in reply.files), Part(last.text, quick)]
        return render_parts(reply, dialect, limit, numbered=False)

    def draw(self, reply: Reply) -> Sequence[Part]:
        parts = drawing.in_messages(reply, partial(cards.draw, product=self.product), self.render)
        # Any later message takes quick replies away, so files go ahead of them.
        return sorted(parts, key=lambda part: "quick_replies" in (part.extra or {}))

    def pace(self, target: Target) -> Pace:
        return self._pace

    async def send(self, outgoing: Outgoing) -> str | None:
        part = outgoing.part
        message = dict(part.extra or {})
        if part.file:
            message["attachment"] = await self._attachment(part.file, outgoing.file_url)
        elif "attachment" not in message:
            message["text"] = part.text
        if self.product.has_metadata:
            message["metadata"] = OURS
        try:
            answer = await self._post(outgoing.target, {**_IN_WINDOW, "message": message})
        except WindowClosed:
            # Meta allows the tag on a person's own words alone, and restricts those who misuse it.
            if not (outgoing.by_operator and self._settings.human_agent):
                raise
            answer = await self._post(outgoing.target, {**_BY_A_PERSON, "message": message})
        if not isinstance(sent := answer.get("message_id"), str):
            raise UnknownOutcome("Meta's answer names no message")
        return sent

    async def show_typing(self, target: Target) -> None:
        await self._post(target, {"sender_action": "typing_on"})

    def spell(self, emoji: str) -> str:
        return emoji

    async def react(self, outgoing: Outgoing, handle: str) -> None:
        if not handle:
            raise Refused("the message has no id to react to")
        payload = {"message_id": handle, "reaction": outgoing.part.text}
        await self._post(outgoing.target, {"sender_action": "react", "payload": payload})

    async def _post(self, target: Target, fields: Mapping[str, Any]) -> Any:
        return await self._graph.post({"recipient": {"id": target.address}, **fields})

    async def _attachment(self, file: File, url: str | None) -> dict[str, Any]:
        product, media_type = self.product, media_type_of(file)
        name = product.codes.product
        if media_type not in product.file_kinds and not product.other_files:
            raise Refused(f"{name} takes only common pictures, audio and video, and PDF")
        kind = product.file_kinds.get(media_type, "file")
        most_mb = product.image_mb if kind == "image" else _FILE_MB
        if not 0 < len(file.data) <= most_mb * 2**20:
            raise Refused(f"the {kind} is empty, or over {name}'s {most_mb} MB")
        if url and product.files_by_link:
            return {"type": kind, "payload": {"url": url}}
        described = {"attachment": {"type": kind, "payload": {"is_reusable": True}}}
        form = aiohttp.FormData({"message": to_json(described).decode()}, quote_fields=False)
        data = io.BytesIO(file.data)
        form.add_field("filedata", data, filename=upload_name(file), content_type=media_type)
        uploaded = await self._graph.upload("message_attachments", form, "attachment_id")
        return {"type": kind, "payload": {"attachment_id": uploaded}}
