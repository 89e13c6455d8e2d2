"""WhatsApp's own rules, which hold whether it is reached through Meta or through Twilio."""

import re
import time
from collections.abc import Sequence

from pydantic import BaseModel, ConfigDict, Field

from bridge.channels import formatting, phones
from bridge.channels.base import Rate
from bridge.channels.parts import render_parts
from bridge.values.cards import Button
from bridge.values.emoji import as_emoji
from bridge.values.messages import Choice, Part, Reaction, Reply, Sender, Target

TYPING_LASTS_S = 25.0
PER_RECIPIENT = Rate(interval_s=6, burst=45)
MESSAGES_PER_SECOND = 80
BUTTON_CHARS = 20
BODY_CHARS = 1024
DRAWN = "drawn"
"""In the `extra` of a part with cards or suggestions: the provider's own form of it."""

_MAX_BUTTONS = 3
# A message sent in the window's last minutes may reach WhatsApp after it has closed.
_WINDOW_S = 24 * 3600 - 300
_LEAST_QUESTION_CHARS = 100
_USER_ID = re.compile(r"([A-Za-z]{2})(\.(?:ENT\.)?[A-Za-z0-9]{1,128})")


class Template(BaseModel):
    """An approved template whose body has one variable, which carries the text."""

    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)

    max_chars: int = Field(default=900, ge=_LEAST_QUESTION_CHARS, le=1024)
    """What the template's own words leave of WhatsApp's 1,024 characters."""


def target(typed: str, region: str | None, own_number: str | None) -> Target:
    """The target for a number, or for a business-scoped user id, which is never read as one."""
    if user := _USER_ID.fullmatch(typed):
        return Target(user[1].upper() + user[2])
    return phones.target(typed, region, own_number)


def identify(
    user: str | None, number: str | None, name: str | None
) -> tuple[str, Sender, tuple[str, ...]]:
    """The address, sender and aliases of someone with a user id, an E.164 number, or both.

    The thread follows the user id, which stays when the number is hidden. The sender is the
    number where there is one, since that is what allow lists and erasure requests hold.
    """
    known = number and phones.key(number)
    address = user or known or ""
    # An allow list is matched against the sender and the aliases, so the user id is among them.
    return address, Sender(known or address, name or None), (known, user) if known and user else ()


def reaction(
    event_id: str, target: Target, sender: Sender, to: str, emoji: str, *, group: bool = False
) -> Reaction:
    """A person has one reaction on a message, and an empty one takes it off."""
    added = (found,) if (found := as_emoji(emoji)) else ()
    return Reaction(
        id=event_id, target=target, sender=sender, to=to, added=added, replaces=True, group=group
    )


def window_is_open(target: Target) -> bool:
    """Whether the person is known to have written within the last 24 hours."""
    return time.time() - int(target.details.get("at", 0)) < _WINDOW_S


def as_variable(text: str) -> str:
    """A template's variable may hold no line break, tab or run of spaces."""
    return " ".join(text.split())


def labels(choices: Sequence[Choice], limit: int) -> list[str] | None:
    """The choices' labels, if they differ and each fits."""
    found = [as_variable(choice.label) for choice in choices]
    fit = all(0 < _units(label) <= limit for label in found)
    return found if fit and len(set(found)) == len(found) else None


def button_labels(choices: Sequence[Choice]) -> list[str] | None:
    return labels(choices, BUTTON_CHARS) if len(choices) <= _MAX_BUTTONS else None


def choices_of(buttons: Sequence[Button]) -> list[Choice]:
    return [Choice(each.label, each.token) for each in buttons if each.token]


def render(reply: Reply, limit: int, buttons: object, *, numbered: bool) -> list[Part]:
    """A reply's parts. `buttons` is the channel's own form of the choices, if they have one, and
    goes in the `extra` of the last text.

    Whether buttons can go is known only on sending, so that part also keeps the choices as a
    list, for `in_words`, and leaves room for it.
    """
    parts = []
    if buttons:
        listed = "\n\n" + formatting.with_numbered_choices(Reply("", reply.choices))
        room = min(BODY_CHARS, limit - _units(listed))
        if room >= _LEAST_QUESTION_CHARS:
            parts = render_parts(Reply(reply.text), formatting.WHATSAPP, room, numbered=numbered)
    if not parts:
        return render_parts(reply, formatting.WHATSAPP, limit, numbered=numbered)
    parts[-1] = Part(parts[-1].text, {"buttons": buttons, "listed": listed})
    return parts + [Part("", file=file) for file in reply.files]


def in_words(part: Part) -> str:
    """The part's text, with any choices listed by number."""
    return part.text + part.extra["listed"] if part.extra else part.text


def _units(text: str) -> int:
    return formatting.WHATSAPP.size(Part(text))
