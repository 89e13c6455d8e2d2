"""The outbound half of the channel, which the Events API and Socket Mode share."""

import re
import time
from collections.abc import Sequence
from typing import Any, ClassVar

from bridge.channels import drawing, formatting
from bridge.channels.base import ChannelError, Pace, Rate
from bridge.channels.drafting import EditedDrafts
from bridge.channels.parts import fit_buttons
from bridge.channels.slack import blocks, forms
from bridge.channels.slack.web import SCOPES, WebApi
from bridge.values.errors import InvalidRequestError
from bridge.values.forms import ShownForm
from bridge.values.messages import Attachment, Choice, File, Part, Reply, Target

_PACE = Pace(address=Rate(interval_s=1, burst=3))
# All of a workspace's drafts and the replies that end them share about 50 edits a minute.
_EDIT_GAP_S = 1.5
_ADDRESS = re.compile(r"(?:<?[@#])?([UWCG][A-Z0-9]+)(?:\|[^>]*)?>?(?:\s*:\s*(\d+\.\d+))?", re.ASCII)


class SlackChannel(EditedDrafts):
    dialect = formatting.SLACK
    text_limit = 4000
    typing_lasts_s = 120.0
    draft_interval_s = 1.5
    no_buttons: ClassVar[dict[str, object]] = {"blocks": []}

    def __init__(self, api: WebApi, link_previews: bool) -> None:
        self._api = api
        self._previews = {"unfurl_links": link_previews, "unfurl_media": link_previews}
        self._next_edit_at = 0.0

    def target(self, typed: str) -> Target:
        typed = typed.strip()
        # An id in lower case has a digit, which tells it from a name such as #general.
        found = _ADDRESS.fullmatch(typed.upper() if re.search(r"\d", typed) else typed)
        if not found:
            raise InvalidRequestError(
                "a Slack address is a member id (U…) or a channel id (C…), with :timestamp for a "
                "thread; names are not looked up, and a direct message goes by its member's id"
            )
        return Target(f"{found[1]}:{found[2]}" if found[2] else found[1])

    def render(self, reply: Reply) -> Sequence[Part]:
        if fit_buttons(reply, most=blocks.MAX_BUTTONS, label_units=blocks.LABEL_CHARS):
            parts = formatting.render(reply.text, self.dialect, blocks.SECTION_CHARS)
            parts[-1] = Part(parts[-1].text, {"blocks": _blocks(parts[-1].text, reply.choices)})
        else:
            markdown = formatting.with_numbered_choices(reply)
            parts = formatting.render(markdown, self.dialect, self.text_limit)
        return parts + [Part("", file=file) for file in reply.files]

    def draw(self, reply: Reply) -> Sequence[Part]:
        return drawing.in_messages(reply, blocks.draw, self.render)

    def draw_form(self, form: ShownForm) -> Sequence[Part] | None:
        return forms.draw(form)

    def pace(self, target: Target) -> Pace:
        return _PACE

    async def show_typing(self, target: Target) -> None:
        await self._set_status(target, "is typing…")

    async def show_progress(self, target: Target, text: str) -> None:
        await self._set_status(target, f"is working: {text}")

    async def _set_status(self, target: Target, status: str) -> None:
        # Slack has a status for threads, and nothing for the top level. Its successor,
        # agents.sessions.setStatus, does not clear itself, and would outlast a crashed turn.
        if thread := _thread(target):
            channel = await self._channel(target)
            fields = {"channel_id": channel, "thread_ts": thread, "status": status}
            await self._api.post("assistant.threads.setStatus", fields)

    async def drop_draft(self, target: Target, draft: str) -> None:
        await self._api.post("chat.delete", {"channel": await self._channel(target), "ts": draft})

    async def fetch(self, attachment: Attachment) -> File:
        return await self._api.download(attachment.ref)

    async def check(self) -> Sequence[str]:
        try:
            granted = await self._api.scopes()
        except ChannelError as error:
            return [f"token: {error}"]
        if granted is not None and (missing := [each for each in SCOPES if each not in granted]):
            return [f"the app lacks {', '.join(missing)}: add each, and install the app again"]
        return []

    async def _post(self, target: Target, part: Part, key: str | None) -> str:
        channel, thread = await self._channel(target), _thread(target)
        place = {"thread_ts": thread} if thread else {}
        if part.file:
            file_id = await self._api.upload(part.file)
            shared = {"channel_id": channel, "files": [{"id": file_id}], **place}
            await self._api.post("files.completeUploadExternal", shared)
            return file_id
        fields = {"channel": channel, "text": part.text, **place, **self._previews}
        answer = await self._api.post("chat.postMessage", {**fields, **(part.extra or {})})
        return str(answer.get("ts", ""))

    async def _edit(self, target: Target, part: Part, message: str) -> None:
        self._next_edit_at = time.monotonic() + _EDIT_GAP_S
        fields = {"channel": await self._channel(target), "ts": message, "text": part.text}
        await self._api.post("chat.update", {**fields, **(part.extra or {})})

    def _may_edit(self, target: Target) -> bool:
        return time.monotonic() >= self._next_edit_at

    async def _channel(self, target: Target) -> str:
        if channel := target.details.get("channel"):
            return channel
        name = target.address.partition(":")[0]
        if name.startswith(("U", "W")):
            return str((await self._api.ask("conversations.open", users=name))["channel"]["id"])
        return name


def _thread(target: Target) -> str:
    return target.details.get("thread") or target.address.partition(":")[2]


def _blocks(text: str, choices: Sequence[Choice]) -> list[dict[str, Any]]:
    buttons = [
        blocks.button(f"choice-{number}", choice.label, value=choice.value)
        for number, choice in enumerate(choices)
    ]
    return [blocks.section(text), {"type": "actions", "elements": buttons}]
