"""The outbound half of the channel."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

from bridge.channels import drawing, formatting
from bridge.channels.base import Pace, Rate, Refused
from bridge.channels.discord import components, forms
from bridge.channels.discord.events import IN_SERVER
from bridge.channels.discord.rest import Rejection, Rest
from bridge.channels.drafting import EditedDrafts
from bridge.channels.parts import fit_buttons, mark_followers
from bridge.values.errors import InvalidRequestError
from bridge.values.forms import ShownForm
from bridge.values.limits import MAX_FILE_BYTES
from bridge.values.messages import Attachment, File, Part, Reply, Target

_SUPPRESS_EMBEDS = 1 << 2
_CANNOT_QUOTE = 160002
_PACE = Pace(address=Rate(interval_s=1, burst=3), account=Rate(interval_s=1 / 40, burst=10))
_USER = re.compile(r"(?:<?@!?)?(\d{1,20})>?", re.ASCII)
_CHANNEL = re.compile(
    r"(?:channel\s*:\s*|<?#|https://(?:\w+\.)?discord\.com/channels/\d+/)(\d{1,20})(?:>|/\d*)?",
    re.ASCII | re.IGNORECASE,
)


class DiscordChannel(EditedDrafts):
    dialect = formatting.DISCORD
    text_limit = components.TEXT_CHARS
    typing_lasts_s = 10.0
    draft_interval_s = 1.5
    no_buttons: ClassVar[dict[str, object]] = {"components": []}

    def __init__(self, rest: Rest, link_previews: bool) -> None:
        self._rest = rest
        self._flags = 0 if link_previews else _SUPPRESS_EMBEDS

    def target(self, typed: str) -> Target:
        if user := _USER.fullmatch(typed.strip()):
            return Target(str(int(user[1])))
        if channel := _CHANNEL.fullmatch(typed.strip()):
            return Target(f"{IN_SERVER}{int(channel[1])}")
        raise InvalidRequestError(
            "a Discord address is a numeric user id, or channel:ID for a server's channel or "
            "thread; a bot cannot look up a username"
        )

    def render(self, reply: Reply) -> Sequence[Part]:
        buttons = fit_buttons(
            reply, most=components.MAX_BUTTONS, label_units=components.LABEL_CHARS
        )
        markdown = reply.text if buttons else formatting.with_numbered_choices(reply)
        parts = formatting.render(markdown, self.dialect, self.text_limit)
        if buttons:
            drawn = [components.reply_button(each.label, each.value) for each in reply.choices]
            parts[-1] = Part(parts[-1].text, {"components": components.rows(drawn)})
        parts += [Part("", file=file) for file in reply.files]
        return mark_followers(parts)

    def draw(self, reply: Reply) -> Sequence[Part]:
        draw = partial(components.draw, link_previews=not self._flags)
        return mark_followers(drawing.in_messages(reply, draw, self.render))

    def draw_form(self, form: ShownForm) -> Sequence[Part] | None:
        parts = forms.draw(form)
        return parts and mark_followers(parts)

    def pace(self, target: Target) -> Pace:
        return _PACE

    async def show_typing(self, target: Target) -> None:
        await self._rest.call("POST", f"{await self._channel(target)}/typing")

    async def drop_draft(self, target: Target, draft: str) -> None:
        await self._rest.call("DELETE", f"{await self._channel(target)}/messages/{draft}")

    async def fetch(self, attachment: Attachment) -> File:
        if (attachment.size or 0) > MAX_FILE_BYTES:
            raise Refused(f"the file is larger than {MAX_FILE_BYTES // 2**20} MB")
        channel, message_id, upload_id = attachment.ref.split("/")
        message = await self._rest.get(f"channels/{channel}/messages/{message_id}")
        for body in (message, *(each["message"] for each in message.get("message_snapshots", ()))):
            for upload in body.get("attachments", ()):
                if upload["id"] == upload_id:
                    data = await self._rest.download(upload["url"])
                    return File(data=data, name=attachment.name, media_type=attachment.media_type)
        raise Refused("the file has been removed from its message")

    async def _post(self, target: Target, part: Part, key: str | None) -> str:
        path, fields = f"{await self._channel(target)}/messages", self._fields(part)
        if key:
            fields |= {"nonce": key, "enforce_nonce": True}
        quote = None if "follows" in (part.extra or ()) else target.details.get("quote")
        reply = {"message_reference": {"message_id": quote, "fail_if_not_exists": False}}
        try:
            sent = await self._rest.call(
                "POST", path, fields | reply if quote else fields, part.file
            )
        except Rejection as rejection:
            if rejection.number != _CANNOT_QUOTE:
                raise
            sent = await self._rest.call("POST", path, fields, part.file)
        return str(sent["id"])

    async def _edit(self, target: Target, part: Part, message: str) -> None:
        path = f"{await self._channel(target)}/messages/{message}"
        await self._rest.call("PATCH", path, self._fields(part))

    def _fields(self, part: Part) -> dict[str, Any]:
        # Every mention is live unless each create and each edit says otherwise.
        fields = {"content": part.text, "allowed_mentions": {"parse": []}, "flags": self._flags}
        if part.extra and "components" in part.extra:
            fields["components"] = part.extra["components"]
        if part.extra and "embeds" in part.extra:
            fields |= {"embeds": part.extra["embeds"], "flags": 0}
        return fields

    async def _channel(self, target: Target) -> str:
        """The path of the target's channel."""
        if target.address.startswith(IN_SERVER):
            return f"channels/{target.address.removeprefix(IN_SERVER)}"
        return f"channels/{await self._rest.direct_channel(target)}"
