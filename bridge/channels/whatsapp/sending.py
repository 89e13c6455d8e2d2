"""The outbound half of the channel."""

import io
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import aiohttp

from bridge.channels import drawing, phones, whatsapp_rules
from bridge.channels.base import ChannelContext, Outgoing, Pace, Rate, Refused, UnknownOutcome
from bridge.channels.meta.graph import Graph, Rejection, WindowClosed, media_type_of
from bridge.channels.whatsapp import interactive
from bridge.channels.whatsapp.codes import CODES, NOT_ON_TEST_LIST
from bridge.channels.whatsapp.config import LANGUAGE, TEMPLATE_NAME, Settings
from bridge.channels.whatsapp.events import GROUP
from bridge.channels.whatsapp_templates import Templates
from bridge.values.messages import Attachment, File, Part, Reply, Target
from bridge.values.templates import REPLY, InvalidTemplateError, NamedTemplate

_PRODUCT = {"messaging_product": "whatsapp"}
_TEXT_LIMIT = 4096
_GROUP_ADDRESS = re.compile(rf"{GROUP}\S+")
_SHOWN_AS = {
    **dict.fromkeys(("image/jpeg", "image/png"), "image"),
    **dict.fromkeys(("video/mp4", "video/3gpp"), "video"),
    **dict.fromkeys(("audio/aac", "audio/amr", "audio/mp4", "audio/mpeg", "audio/ogg"), "audio"),
}
_LIMIT_MB = {"image": 5, "video": 16, "audio": 16, "document": 100}


class Sending(Templates):
    typing_lasts_s = whatsapp_rules.TYPING_LASTS_S
    opt_out_words: tuple[str, ...] = ()

    def __init__(self, settings: Settings, context: ChannelContext) -> None:
        self._settings, self.opt_out_account = settings, settings.phone_number_id
        self._graph = Graph(context.network, settings, CODES, settings.phone_number_id)
        if own := settings.template:
            self._own_template = NamedTemplate(
                own.name, own.language, {own.parameter or "1": REPLY}, own.max_chars
            )
        rate = settings.messages_per_second
        account = Rate(interval_s=1 / rate, burst=max(int(rate), 1))
        self._pace = Pace(address=whatsapp_rules.PER_RECIPIENT, account=account)

    def target(self, typed: str) -> Target:
        typed = typed.strip()
        if _GROUP_ADDRESS.fullmatch(typed):
            return Target(typed)
        return whatsapp_rules.target(typed, self._settings.region, self._settings.number)

    def render(self, reply: Reply) -> Sequence[Part]:
        numbered = self._settings.number_parts
        buttons = reply.choices and interactive.buttons_or_list(
            reply.choices, self._settings.list_button
        )
        return whatsapp_rules.render(reply, _TEXT_LIMIT, buttons, numbered=numbered)

    def draw(self, reply: Reply) -> Sequence[Part]:
        draw = partial(interactive.draw, list_button=self._settings.list_button)
        return drawing.in_messages(reply, draw, self.render)

    def pace(self, target: Target) -> Pace:
        return self._pace

    async def send(self, outgoing: Outgoing) -> str | None:
        if file := outgoing.part.file:
            return await self._post(outgoing.target, *await self._uploaded(file))
        return await self._send_text(outgoing)

    async def _send_in_window(self, target: Target, part: Part) -> str:
        in_group = target.address.startswith(GROUP)
        if drawn := (part.extra or {}).get(whatsapp_rules.DRAWN):
            if in_group and drawn[0] == "interactive":
                raise Refused("a WhatsApp group takes no buttons")
            return await self._post(target, *drawn)
        if part.extra and not in_group:
            question = {"body": {"text": part.text}, **part.extra["buttons"]}
            return await self._post(target, "interactive", question)
        return await self._post(target, "text", {"body": whatsapp_rules.in_words(part)})

    async def _send_template(
        self, target: Target, template: NamedTemplate, variables: Mapping[str, str]
    ) -> str:
        # Numbered ones go by their place.
        names = sorted(variables, key=lambda name: int(name) if name.isdigit() else 0)
        parameters = [
            {"type": "text", "text": variables[name]}
            | ({} if name.isdigit() else {"parameter_name": name})
            for name in names
        ]
        named = {"name": template.name.lower(), "language": {"code": template.language}}
        body = {"components": [{"type": "body", "parameters": parameters}]} if parameters else {}
        return await self._post(target, "template", named | body)

    def _check_name(self, template: NamedTemplate) -> None:
        if not re.fullmatch(TEMPLATE_NAME, template.name.lower()):
            raise InvalidTemplateError("template.name: is letters, digits and _")
        if not re.fullmatch(LANGUAGE, template.language or ""):
            raise InvalidTemplateError("template.language: is needed, as a code such as en_US")

    def _says_window_closed(self, refusal: Refused) -> bool:
        return isinstance(refusal, WindowClosed)

    async def show_typing(self, target: Target) -> None:
        if (message_id := target.details.get("id")) and not target.address.startswith(GROUP):
            read = {"status": "read", "message_id": message_id}
            await self._graph.post({**_PRODUCT, **read, "typing_indicator": {"type": "text"}})

    async def fetch(self, attachment: Attachment) -> File:
        # The link lasts five minutes, so every attempt asks for a new one.
        url = (await self._graph.get(attachment.ref)).get("url")
        if not isinstance(url, str):
            raise Refused("WhatsApp offers no download of the file")
        got = await self._graph.download(url, with_token=True)
        return File(data=got.body, name=attachment.name, media_type=attachment.media_type)

    async def _uploaded(self, file: File) -> tuple[str, dict[str, str]]:
        media_type = media_type_of(file)
        # WhatsApp takes one type of text file, and the name tells the phone what it really is.
        if media_type.startswith("text/") or media_type.endswith(("/json", "/xml")):
            media_type = "text/plain"
        kind = _SHOWN_AS.get(media_type, "document")
        if not 0 < len(file.data) <= _LIMIT_MB[kind] * 2**20:
            raise Refused(f"the {kind} is empty, or over WhatsApp's {_LIMIT_MB[kind]} MB")
        form = aiohttp.FormData(_PRODUCT | {"type": media_type})
        form.add_field("file", io.BytesIO(file.data), filename="file", content_type=media_type)
        media = {"id": await self._graph.upload("media", form, "id")}
        return kind, media | {"filename": file.name} if kind == "document" else media

    async def _post(self, target: Target, kind: str, content: dict[str, Any]) -> str:
        message = {**_PRODUCT, **_recipient(target), "type": kind, kind: content}
        try:
            answer = await self._graph.post(message)
        except Rejection as rejection:
            # A test number's list spells some countries' mobiles otherwise than its webhooks do.
            to = str(message.get("to", ""))
            if rejection.meta_code != NOT_ON_TEST_LIST or phones.key(to) == to:
                raise
            answer = await self._graph.post(message | {"to": phones.key(to)})
        try:
            return str(answer["messages"][0]["id"])
        except (LookupError, TypeError):
            raise UnknownOutcome("WhatsApp's answer names no message") from None


def _recipient(target: Target) -> dict[str, str]:
    to = target.details.get("to", target.address)
    if to.startswith(GROUP):
        return {"recipient_type": "group", "to": to.removeprefix(GROUP)}
    # The + stays: without it Meta may put our own country code in front.
    return {"to": to} if to.startswith("+") else {"recipient": to}
