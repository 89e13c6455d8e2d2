"""WhatsApp, through Twilio."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from yarl import URL

from bridge.channels import drawing, formatting, marks, phones, whatsapp_rules
from bridge.channels.base import Outgoing, Pace, Refused
from bridge.channels.network import Network
from bridge.channels.twilio.config import CONTENT_SID, WHATSAPP, Settings
from bridge.channels.twilio.messaging import (
    OPT_OUT_TYPES,
    TEXT_LIMIT,
    Form,
    Messaging,
    attachments,
    withheld,
)
from bridge.channels.twilio.rest import WINDOW_CLOSED, Rejection, encode
from bridge.channels.whatsapp_templates import Templates
from bridge.values.json_text import json_object
from bridge.values.messages import Choice, Event, Inbound, Part, Press, Reply, Target
from bridge.values.quotes import Quote, forward
from bridge.values.templates import REPLY, InvalidTemplateError, NamedTemplate

# Tells our buttons from those of the account's other templates, whose presses are plain text.
_OURS = "choice:"
_FORWARDED = ("Forwarded", "FrequentlyForwarded")
_AD = {
    "ReferralSourceType": "source_type",
    "ReferralSourceId": "source_id",
    "ReferralSourceUrl": "source_url",
    "ReferralHeadline": "headline",
    "ReferralBody": "body",
}
# Twilio passes these on whole. Of any other, it may pass on a part or nothing.
_READ = {
    *(None, "text", "button", "interactive", "location"),
    *("image", "audio", "video", "document", "sticker", "contacts"),
}
_PLACE = ("Label", "Address", "Latitude", "Longitude")


class WhatsAppChannel(Messaging, Templates):
    typing_lasts_s = whatsapp_rules.TYPING_LASTS_S
    opt_out_words: tuple[str, ...] = ()

    def __init__(self, settings: Settings, network: Network, url: str) -> None:
        super().__init__(settings, network, url)
        if own := settings.template:
            self._own_template = NamedTemplate(
                own.content_sid, None, {own.variable: REPLY}, own.max_chars
            )
        self._typing = URL(str(settings.messaging_url)) / "v2" / "Indicators" / "Typing.json"
        account = self._rate(whatsapp_rules.MESSAGES_PER_SECOND, burst_s=1)
        self._pace = Pace(address=whatsapp_rules.PER_RECIPIENT, account=account)

    def target(self, typed: str) -> Target:
        typed = typed.strip()
        if typed.lower().startswith(WHATSAPP):
            typed = typed[len(WHATSAPP) :].strip()
        return whatsapp_rules.target(typed, self._settings.region, self._number)

    def render(self, reply: Reply) -> Sequence[Part]:
        buttons, numbered = self._buttons(reply.choices), self._settings.number_parts
        return whatsapp_rules.render(reply, TEXT_LIMIT, buttons, numbered=numbered)

    def draw(self, reply: Reply) -> Sequence[Part]:
        return drawing.in_messages(reply, self._draw, self.render)

    def pace(self, target: Target) -> Pace:
        return self._pace

    async def send(self, outgoing: Outgoing) -> str | None:
        if file := outgoing.part.file:
            return await self._send_file(outgoing, file)
        return await self._send_text(outgoing)

    async def show_typing(self, target: Target) -> None:
        if sid := target.details.get("id"):
            await self._rest.post(self._typing, encode({"channel": "whatsapp", "messageId": sid}))

    async def _send_in_window(self, target: Target, part: Part) -> str:
        if drawn := (part.extra or {}).get(whatsapp_rules.DRAWN):
            return await self._send_buttons(target, part.text, drawn)
        # A question that a variable would flatten keeps its lines, and does without buttons.
        if part.extra and whatsapp_rules.as_variable(part.text) == part.text:
            return await self._send_buttons(target, part.text, part.extra["buttons"])
        return await self._create(target, Body=whatsapp_rules.in_words(part))

    async def _send_template(
        self, target: Target, template: NamedTemplate, variables: Mapping[str, str]
    ) -> str:
        if not (sid := self._sid_of(template)):
            raise Refused("the route's templates no longer have this one")
        return await self._send_content(target, sid, variables)

    def _check_name(self, template: NamedTemplate) -> None:
        if not self._sid_of(template):
            raise InvalidTemplateError(
                "template: give a Content SID (HX…) as the name, or a name and a language that "
                "the channel's templates have"
            )

    def _sid_of(self, template: NamedTemplate) -> str | None:
        if re.fullmatch(CONTENT_SID, template.name):
            return template.name
        for name, sids in self._settings.templates.items():
            for language, sid in sids.items():
                listed = NamedTemplate(name, language)
                same_language = template.language == listed.language or (
                    not template.language and len(sids) == 1
                )
                if listed.name.lower() == template.name.lower() and same_language:
                    return sid
        return None

    def _says_window_closed(self, refusal: Refused) -> bool:
        return isinstance(refusal, Rejection) and refusal.twilio_code == WINDOW_CLOSED

    async def _send_buttons(self, target: Target, text: str, buttons: Mapping[str, Any]) -> str:
        return await self._send_content(target, buttons["sid"], {"1": text, **buttons["variables"]})

    async def _send_content(self, target: Target, sid: str, variables: Mapping[str, str]) -> str:
        filled = (
            {"ContentVariables": json.dumps(variables, ensure_ascii=False)} if variables else {}
        )
        return await self._create(target, ContentSid=sid, **filled)

    def _draw(self, piece: Reply) -> Part | None:
        """Twilio has buttons only in the route's templates, whose text is one line."""
        drawn = [each for each in piece.buttons if each.token]
        if piece.cards or not (buttons := self._buttons(whatsapp_rules.choices_of(drawn))):
            return None
        markdown = drawing.without_buttons(piece, drawn)
        part = drawing.one_part(markdown, formatting.WHATSAPP, whatsapp_rules.BODY_CHARS)
        if part is None or whatsapp_rules.as_variable(part.text) != part.text:
            return None
        return Part(part.text, {whatsapp_rules.DRAWN: buttons})

    def _buttons(self, choices: Sequence[Choice]) -> dict[str, Any] | None:
        sid = self._settings.button_templates.get(len(choices))
        if not sid or not (titles := whatsapp_rules.button_labels(choices)):
            return None
        variables: dict[str, str] = {}
        for n, (choice, title) in enumerate(zip(choices, titles, strict=True), 1):
            variables |= {str(2 * n): title, str(2 * n + 1): _OURS + choice.value}
        return {"sid": sid, "variables": variables}

    def _event(self, form: Form, sender: str, at: float) -> Event | None:
        number = sender if phones.E164.fullmatch(sender) else None
        user = form.get("ExternalUserId", "").removeprefix(WHATSAPP) if number else sender
        address, author, aliases = whatsapp_rules.identify(user, number, form.get("ProfileName"))
        sid = form["MessageSid"]
        target = Target(address, {"to": sender, "id": sid, "at": str(int(at))})
        if (payload := form.get("ButtonPayload", "")).startswith(_OURS):
            value, label = payload.removeprefix(_OURS), form.get("ButtonText")
            return Press(id=sid, target=target, sender=author, value=value, label=label)
        text, files = form.get("Body", ""), attachments(form, voice=True)
        if form.get("Latitude"):
            text = f"{text}\n{marks.mark('Location', *map(form.get, _PLACE))}".lstrip()
        about = form.get("OriginalRepliedMessageSid")
        if form.get("MessageType") == "reaction":
            return (
                whatsapp_rules.reaction(sid, target, author, about, text)
                if address and about
                else None
            )
        if not address:
            return None
        text = marks.lines(text, *_beside(form, text), withheld(form, files))
        text = text or ("" if files else marks.UNREADABLE)
        forwarded = any(form.get(name, "").lower() == "true" for name in _FORWARDED)
        ours = self._is_ours(form.get("OriginalRepliedMessageSender", "")) if about else False
        return Inbound(
            id=sid,
            target=target,
            sender=author,
            text=forward(text) if forwarded else text,
            attachments=files,
            aliases=aliases,
            quotes=(Quote(id=about, ours=ours),) if about else (),
            forwarded=forwarded,
            keyword=OPT_OUT_TYPES.get(form.get("OptOutType", "")),
        )

    def _largest_file_bytes(self, media_type: str) -> int:
        return (5 if media_type.startswith("image/") else 16) * 2**20

    async def _check_sender(self) -> list[str]:
        if (template := self._settings.template) is None:
            return []
        content = URL(str(self._settings.content_url)) / "v1" / "Content" / template.content_sid
        approval = (await self._rest.get(content / "ApprovalRequests")).get("whatsapp") or {}
        if approval.get("status") == "approved":
            return []
        return ["the template is not approved for WhatsApp: see the Content Template Builder"]


def _beside(form: Form, text: str) -> list[str]:
    """What a message has outside its body: a choice, a form's answers, the ad that led to it."""
    found = [form[name] for name in ("ButtonText", "ListTitle") if form.get(name, text) != text]
    if answers := form.get("FlowData") or form.get("InteractiveData"):
        found.append(marks.mark("Form", json_object(answers) or answers))
    if ad := {ours: form[name] for name, ours in _AD.items() if form.get(name)}:
        found.append(marks.referral(ad))
    if (kind := form.get("MessageType") or None) not in _READ:
        found.append(marks.unreadable(kind))
    return found
