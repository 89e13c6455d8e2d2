"""When a part leaves as a template, and how its text is fitted in: the same at Meta and Twilio."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping

from bridge.channels import formatting, whatsapp_rules
from bridge.channels.base import Outgoing, Refused, SentInPart
from bridge.channels.whatsapp_rules import as_variable
from bridge.values.messages import Part, Target
from bridge.values.templates import (
    BODY_CHARS,
    REPLY,
    InvalidTemplateError,
    NamedTemplate,
    unmarked,
    with_fallback,
)

_LEAST_ROOM = 100
_VARIABLE_NAME = re.compile(r"\w{1,64}", re.ASCII)


class Templates(ABC):
    """Gives a WhatsApp channel `check_template`, and the sending of any part that is no file."""

    _own_template: NamedTemplate | None = None
    """The route's, which carries any text that has none of its own."""

    def check_template(self, template: NamedTemplate) -> None:
        variables = template.by_name
        if not all(map(_VARIABLE_NAME.fullmatch, variables)):
            raise InvalidTemplateError("template.variables: a name is letters, digits and _")
        if not all(value.strip() for value in variables.values()):
            raise InvalidTemplateError("template.variables: WhatsApp takes no blank one")
        if not _LEAST_ROOM <= template.max_chars <= BODY_CHARS:
            raise InvalidTemplateError(f"template.max_chars: is {_LEAST_ROOM} to {BODY_CHARS}")
        if _room(template) < (_LEAST_ROOM if template.carries else 0):
            raise InvalidTemplateError(
                f"template.variables: they have at most max_chars ({template.max_chars}) "
                f"characters in all, of which {REPLY} needs {_LEAST_ROOM}"
            )
        self._check_name(template)

    async def _send_text(self, outgoing: Outgoing) -> str:
        (part, named, always), target = unmarked(outgoing.part), outgoing.target
        template = named or self._own_template
        # With no template the text is tried regardless: a later message may have opened a window.
        if template is None or (not always and whatsapp_rules.window_is_open(target)):
            try:
                return await self._send_in_window(target, part)
            except Refused as refusal:
                if template is None or not self._says_window_closed(refusal):
                    raise
        if always or not template.carries:
            return await self._send_template(target, template, _filled(template, REPLY))
        if whatsapp_rules.DRAWN in (part.extra or {}):
            # Such a part has a form in plain text, which the template can carry.
            raise Refused("buttons and cards go only within 24 hours of the person's last message")
        rest = as_variable(whatsapp_rules.in_words(part))
        while True:
            piece, rest = _cut(rest, _room(template))
            provider_id = await self._send_template(target, template, _filled(template, piece))
            if not rest:
                return provider_id
            if outgoing.may_divide:
                halves = [Part(piece), Part(rest)]
                halves = with_fallback(halves, named, answer=True) if named else halves
                raise SentInPart(provider_id, *halves)

    @abstractmethod
    def _check_name(self, template: NamedTemplate) -> None:
        """Raises InvalidTemplateError."""

    @abstractmethod
    def _says_window_closed(self, refusal: Refused) -> bool: ...

    @abstractmethod
    async def _send_in_window(self, target: Target, part: Part) -> str: ...

    @abstractmethod
    async def _send_template(
        self, target: Target, template: NamedTemplate, variables: Mapping[str, str]
    ) -> str: ...


def _filled(template: NamedTemplate, text: str) -> dict[str, str]:
    return {name: text if v == REPLY else as_variable(v) for name, v in template.by_name.items()}


def _room(template: NamedTemplate) -> int:
    """For the text, each time that it stands in the template."""
    values = list(template.by_name.values())
    taken = sum(_units(as_variable(value)) for value in values if value != REPLY)
    return (template.max_chars - taken) // max(1, values.count(REPLY))


def _cut(text: str, room: int) -> tuple[str, str]:
    """The start of a text of one line, up to its last space that fits; and the rest."""
    if _units(text) <= room:
        return text, ""
    start = text.encode("utf-16-le", "replace")[: 2 * room].decode("utf-16-le", "ignore")
    end = space if (space := text.rfind(" ", 0, len(start) + 1)) > 0 else len(start)
    return text[:end], text[end:].lstrip()


def _units(text: str) -> int:
    return formatting.WHATSAPP.size(Part(text))
