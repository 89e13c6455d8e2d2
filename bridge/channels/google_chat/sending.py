"""The outbound half of the channel."""

import math
import re
import time
from collections.abc import Sequence
from typing import Any

from cachetools import TTLCache

from bridge.channels import drawing, formatting
from bridge.channels.base import Outgoing, Pace, Rate, Refused, Reported, UnknownOutcome
from bridge.channels.drafting import EditedDrafts
from bridge.channels.google_chat import forms
from bridge.channels.google_chat.cards import LABEL_CHARS, MAX_WIDGETS, TEXT_CHARS, Cards
from bridge.channels.google_chat.payloads import ID
from bridge.channels.google_chat.rest import ChatApi
from bridge.channels.parts import fit_buttons, render_parts
from bridge.values.errors import InvalidRequestError
from bridge.values.forms import ShownForm
from bridge.values.frozen import replace
from bridge.values.json_text import json_object
from bridge.values.messages import Attachment, File, Part, Reply, Target

# A space takes a write a second from all apps together, and a project 3,000 a minute.
_PACE = Pace(address=Rate(interval_s=1), account=Rate(interval_s=0.02, burst=50))
_SPACE_EDIT_GAP_S, _EDIT_GAP_S = 1.5, 0.05
_PERSON = re.compile(r"<?(?:(?i:users)/)?([0-9]{1,40})>?")
_SPACE = re.compile(rf"(?i:spaces)/({ID})(?:/(?i:threads)/({ID}))?/?")
_SPACE_LINK = re.compile(
    r"https://(?:chat|mail)\.google\.com/\S*?\b(?:room|space|app/chat)/"
    rf"({ID})(?:/({ID}))?(?:[/?#]\S*)?"
)


class ChatChannel(EditedDrafts):
    dialect = formatting.GOOGLE_CHAT
    text_limit = TEXT_CHARS
    draft_interval_s = 2.0
    unreported = links_files = True

    def __init__(self, api: ChatApi, url: str) -> None:
        self._api, self._url, self._cards = api, url, Cards(url)
        self._just_edited = TTLCache[str, None](math.inf, _SPACE_EDIT_GAP_S)
        self._next_edit_at = 0.0

    def target(self, typed: str) -> Target:
        typed = typed.strip()
        if person := _PERSON.fullmatch(typed):
            return Target(f"users/{person[1]}")
        if not (found := _SPACE.fullmatch(typed) or _SPACE_LINK.fullmatch(typed)):
            raise InvalidRequestError(
                "a Google Chat address is users/NUMBER, spaces/ID, spaces/ID/threads/ID or a "
                "space's link; an app cannot look up names or mail addresses"
            )
        return Target(f"spaces/{found[1]}" + (f"/threads/{found[2]}" if found[2] else ""))

    def render(self, reply: Reply) -> Sequence[Part]:
        if fit_buttons(reply, most=MAX_WIDGETS - 1, label_units=LABEL_CHARS):
            *ahead, last = formatting.render(reply.text, self.dialect, self.text_limit)
            if asking := self._cards.with_choices(last.text, reply.choices):
                return [*ahead, asking, *(Part("", file=file) for file in reply.files)]
        return render_parts(reply, self.dialect, self.text_limit, numbered=False)

    def draw(self, reply: Reply) -> Sequence[Part]:
        return drawing.in_messages(reply, self._cards.draw, self.render)

    def draw_form(self, form: ShownForm) -> Sequence[Part] | None:
        return forms.draw(form, self._cards)

    def pace(self, target: Target) -> Pace:
        return _PACE

    async def send(self, outgoing: Outgoing) -> str | None:
        if file := outgoing.part.file:
            # Only a person's own credentials may upload.
            if not outgoing.file_url:
                raise Refused("a file goes as a link: set BRIDGE_PUBLIC_URL and BRIDGE_SECRET_KEY")
            outgoing = replace(outgoing, part=self._cards.file_link(file, outgoing.file_url))
        if "space" not in (target := outgoing.target).details:
            details = {"space": await self._space(target)}
            outgoing = replace(outgoing, target=Target(target.address, details))
        message = await super().send(outgoing)
        return Reported(message) if file else message

    async def drop_draft(self, target: Target, draft: str) -> None:
        await self._api.write("DELETE", f"{await self._space(target)}/messages/{draft}")

    async def fetch(self, attachment: Attachment) -> File:
        if ".." in attachment.ref:
            raise Refused("that is not the name of a file on Google Chat")
        data = await self._api.read(f"media/{attachment.ref}", {"alt": "media"})
        return File(data=data, name=attachment.name, media_type=attachment.media_type)

    async def _post(self, target: Target, part: Part, key: str | None) -> str:
        space, body = await self._space(target), _message(part)
        query = [f"requestId={key}"] if key else []
        if thread := target.details.get("thread") or target.address.partition("/threads/")[2]:
            body["thread"] = {"name": f"{space}/threads/{thread}"}
            query.append("messageReplyOption=REPLY_MESSAGE_FALLBACK_TO_NEW_THREAD")
        answer = await self._api.write("POST", f"{space}/messages?{'&'.join(query)}", body)
        if not (message := str(answer.get("name", "")).rpartition("/")[2]):
            raise UnknownOutcome("Google Chat did not name the message")
        return message

    async def _edit(self, target: Target, part: Part, message: str) -> None:
        # Cards that the part lacks are taken away.
        path = f"{await self._space(target)}/messages/{message}?updateMask=text,cards_v2"
        await self._api.write("PATCH", path, _message(part))

    def _named(self, target: Target, message: str) -> str:
        return f"{target.details['space'].removeprefix('spaces/')}:{message}"

    def _may_edit(self, target: Target) -> bool:
        space, now = target.details.get("space", target.address), time.monotonic()
        if now < self._next_edit_at or space in self._just_edited:
            return False
        self._just_edited[space], self._next_edit_at = None, now + _EDIT_GAP_S
        return True

    async def _space(self, target: Target) -> str:
        if space := target.details.get("space"):
            return space
        if target.address.startswith("spaces/"):
            return target.address.partition("/threads/")[0]
        found = await self._api.read("spaces:findDirectMessage", {"name": target.address})
        name = _SPACE.fullmatch(str((json_object(found) or {}).get("name")))
        if not name:
            raise Refused("that is not the Chat API; check api_url")
        return name[0]


def _message(part: Part) -> dict[str, Any]:
    # Left unsaid, the markup would be whichever the app's settings name.
    return {"text": part.text, "markupSyntax": "MARKUP_SYNTAX_CHAT", **(part.extra or {})}
