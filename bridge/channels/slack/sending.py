"""The outbound half of the channel, which the Events API and Socket Mode share."""

import re
import time
from collections.abc import Sequence
from typing import Any, ClassVar

from bridge.channels import drawing, formatting
from bridge.channels.base import ChannelError, Pace, Rate, Refused
from bridge.channels.drafting import EditedDrafts
from bridge.channels.parts import fit_buttons
from bridge.channels.slack import blocks, forms
from bridge.channels.slack.status import Statuses
from bridge.channels.slack.web import SCOPES, WebApi
from bridge.values.errors import InvalidRequestError
from bridge.values.forms import ShownForm
from bridge.values.frozen import replace
from bridge.values.messages import Attachment, Choice, File, Part, Reply, Target

_PACE = Pace(address=Rate(interval_s=1, burst=3))
# All of a workspace's drafts and the replies that end them share about 50 edits a minute.
_EDIT_GAP_S = 1.5
# A new message's limit is in characters, and an edit's in bytes.
_EDIT_BYTES = 4000
_IN_BYTES = replace(formatting.SLACK, size=lambda part: len(part.text.encode(errors="replace")))
_ADDRESS = re.compile(r"(?:<?[@#])?([UWCG][A-Z0-9]+)(?:\|[^>]*)?>?(?:\s*:\s*(\d+\.\d+))?", re.ASCII)


class SlackChannel(EditedDrafts):
    dialect = formatting.SLACK
    text_limit = 4000
    typing_lasts_s = 120.0
    draft_interval_s = 1.5
    no_buttons: ClassVar[dict[str, object]] = {"blocks": []}

    def __init__(self, api: WebApi, link_previews: bool) -> None:
        self._api, self._statuses = api, Statuses(api)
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
        await self.show_progress(target, "")

    async def show_progress(self, target: Target, text: str) -> None:
        # Slack has a status for threads, and nothing for the top level.
        if thread := thread_of(target):
            await self._statuses.show(await self._channel(target), thread, text)

    async def end_typing(self, target: Target) -> None:
        if thread := thread_of(target):
            await self._statuses.clear(await self._channel(target), thread)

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
        channel, thread = await self._channel(target), thread_of(target)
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
        if _IN_BYTES.size(part) > _EDIT_BYTES:
            part = _in_blocks(part)
        self._next_edit_at = time.monotonic() + _EDIT_GAP_S
        fields = {"channel": await self._channel(target), "ts": message, "text": part.text}
        await self._api.post("chat.update", {**fields, **(part.extra or {})})

    def _drafted(self, text: str) -> Sequence[Part]:
        parts = super()._drafted(text)
        if parts and _IN_BYTES.size(parts[0]) > _EDIT_BYTES:
            # The latest words, so that the draft goes on moving.
            return formatting.render(text, _IN_BYTES, _EDIT_BYTES)[-1:]
        return parts

    def _may_edit(self, target: Target) -> bool:
        return time.monotonic() >= self._next_edit_at

    async def _channel(self, target: Target) -> str:
        if channel := target.details.get("channel"):
            return channel
        name = target.address.partition(":")[0]
        if name.startswith(("U", "W")):
            return str((await self._api.ask("conversations.open", users=name))["channel"]["id"])
        return name


def thread_of(target: Target) -> str:
    return target.details.get("thread") or target.address.partition(":")[2]


def _in_blocks(part: Part) -> Part:
    """Beside blocks, the text is only what a notification shows."""
    if not part.extra or "blocks" not in part.extra:
        raise Refused("the text is too long for an edit")
    start = part.text.encode(errors="replace")[:_EDIT_BYTES].decode(errors="ignore")
    return Part(
        start, {**part.extra, "blocks": part.extra["blocks"] or [blocks.section(part.text)]}
    )


def _blocks(text: str, choices: Sequence[Choice]) -> list[dict[str, Any]]:
    buttons = [
        blocks.button(f"choice-{number}", choice.label, value=choice.value)
        for number, choice in enumerate(choices)
    ]
    return [blocks.section(text), {"type": "actions", "elements": buttons}]
