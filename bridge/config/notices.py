"""What the gateway itself says to a participant, and in which language."""

import tomllib
from dataclasses import fields
from functools import cache
from importlib.resources import files
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from bridge.agents.wording import Wording
from bridge.values.languages import language_tag
from bridge.values.validation import explain

BUILT_IN = ("de", "en", "es", "fr", "pt")

_ENGLISH = Wording()
_VARIANTS = {"failed": "failed_midway", "stopped": "stopped_midway"}
_NEVER_EMPTY = ("approval", "go_on", "yes_label", "no_label")


class Notices(BaseModel):
    """An empty one is not sent. Any other key is a language, with a table of the same keys."""

    model_config = ConfigDict(
        extra="allow", frozen=True, str_strip_whitespace=True, coerce_numbers_to_str=True
    )

    failed: str = "Sorry, something went wrong. Please try again."
    failed_midway: str = (
        "Sorry, something went wrong. Part of what you asked may have been done already, "
        "so please check before you ask again."
    )
    asked_operator: str = "I have asked a team member, and will answer when I hear back."
    delayed: str = "This is taking longer than usual. I will answer as soon as I can."
    over_budget: str = "I have reached my limit for today. Please try again tomorrow."
    queue_full: str = "Too many of your messages are waiting. Please send this one again later."
    capped: str = "You have reached the hourly limit. Please try again later."
    too_long: str = "That message is too long to read."
    stopped: str = "Stopped."
    stopped_midway: str = "Stopped. Part of what you asked may have been done already."
    nothing_to_stop: str = "There is nothing to stop."
    unreadable: str = "I could not read that message."
    cut_short: str = "(This reply was cut short.)"
    question_expired: str = "The question has expired."
    choose: str = "To go on, please answer with just one of the choices."
    answer_in_words: str = "To go on, please answer my question in words, without a file."
    question_dropped: str = "I could not take that as an answer, so I have dropped my question."
    passed_on: str = "Thank you. The team member will see that too."
    behind_question: str = "I am waiting for the answer to a question, and will then get to this."
    operator_silent: str = (
        "Sorry, nobody on the team has answered in time. Please ask again if you still need this."
    )
    handed_off: str = "A team member will take over, and will answer you here."
    handed_back: str = "Sorry, nobody on the team is free. I am back, and will help where I can."
    out_of_hours: str = "The team is away now, and is back on {day} at {time}."
    weekdays: str = "Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday"
    approval: str = _ENGLISH.approval
    approvals: dict[str, str] = {}
    """In place of `approval`, by the tool's name."""
    go_on: str = _ENGLISH.go_on
    yes_label: str = _ENGLISH.yes_label
    no_label: str = _ENGLISH.no_label
    form_open: str = "Fill in"
    form_submit: str = "Send"
    form_skip: str = "Skip"
    form_optional: str = "Optional: send {skip} to leave it out."
    form_default: str = "Send {skip} to keep: {value}"
    form_several: str = "You can choose several, with commas between."
    form_one_by_one: str = (
        "Let us go through it here, one question at a time. Send /stop to leave it."
    )
    form_by_typing: str = "Reply with any message, and I will ask you one question at a time."
    form_unopened: str = (
        "The form did not open. Press the button again, or write to me to answer here."
    )
    form_closed: str = "This form is closed, or is meant for someone else."
    form_check: str = "Please check:"
    form_which: str = "Which answer would you like to change?"
    form_stop: str = "Please try again, or send /stop to leave the form."
    form_required: str = "This needs an answer."
    form_ambiguous: str = "That could mean {first} or {second}. Please write one of those."
    form_not_a_choice: str = "That is not among the choices."
    form_not_integer: str = "That is not a whole number, such as 12."
    form_not_number: str = "That is not just a number, such as 12.5."
    form_not_date: str = "That is not a date with its year, such as 31 January 2030."
    form_not_time: str = "That is not a time, such as 14:30 or 2:30 pm."
    form_not_datetime: str = "That is not a date and a time, such as 31 January 2030 14:30."
    form_not_email: str = "That is not an email address."
    form_not_valid: str = "That does not have the expected format."
    form_at_least: str = "It must be at least {limit}."
    form_at_most: str = "It must be at most {limit}."
    form_above: str = "It must be more than {limit}."
    form_below: str = "It must be less than {limit}."
    form_too_short: str = "It must have at least {limit} characters."
    form_too_long: str = "It must have at most {limit} characters."
    form_too_few: str = "Please choose at least {limit}."
    form_too_many: str = "Please choose at most {limit}."
    link_code: str = (
        "Within 10 minutes, send this from your other account: `/link {code}`\n\n"
        "Give it to nobody: whoever sends it shares this conversation."
    )
    linked: str = "Linked. Your accounts now share one conversation. Send /unlink to leave it."
    link_refused: str = "That code does not work. Send /link on your other account for a new one."
    link_busy: str = "A message of yours is still being answered. Please send the code again."
    link_in_group: str = "Accounts can be linked and unlinked only in a direct conversation."
    unlinked: str = "Unlinked. This account has its own conversation again."
    forget_confirm: str = (
        "This erases our whole conversation, and cannot be undone. "
        "To go ahead, send `/forget confirm` within 10 minutes."
    )
    forgotten: str = "Our conversation has been erased."
    forgetting: str = "Our conversation is closed, and is being erased."
    forget_in_group: str = "Only a direct conversation can be erased with /forget."
    not_linked: str = "This account is not linked to another."
    pairing_code: str = (
        "I answer only people who have been let in. "
        "To ask, give my owner this code within an hour: {code}"
    )
    paired: str = "You have been let in. Please send your message again."
    opted_out: str = "You have opted out, and will get only replies. Send START to opt in again."
    opted_in: str = "You have opted in again. Send STOP to opt out."

    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, typed: object) -> object:
        if not isinstance(typed, dict):
            return typed
        own = {key: value for key, value in typed.items() if key in cls.model_fields}
        tables: dict[str, Any] = {}
        for key in (key for key in typed if key not in own):
            if not (isinstance(typed[key], dict) and (tag := language_tag(key))):
                raise ValueError(f"{key}: unknown key, and not a language with its table")
            if tag in tables:
                raise ValueError(f"{key}: this language is given twice")
            tables[tag] = _checked(key, typed[key])
        # A notice that was translated or turned off stands for its variant too.
        implied = {
            variant: own[key]
            for key, variant in _VARIANTS.items()
            if key in own and own[key] != cls.model_fields[key].default
        }
        if own.get("question_expired") == "":
            implied["operator_silent"] = ""
        return implied | own | tables

    @model_validator(mode="after")
    def _check_wording(self) -> Self:
        for key in (*_NEVER_EMPTY, *(k for k in type(self).model_fields if k.startswith("form_"))):
            if not getattr(self, key):
                raise ValueError(f"{key}: is part of a question, so it cannot be empty")
        if self.yes_label.casefold() == self.no_label.casefold():
            raise ValueError("yes_label and no_label must differ")
        if len(self.day_names) != 7 or not all(self.day_names):
            raise ValueError("weekdays: must be seven names from Monday on, with commas between")
        return self

    @property
    def day_names(self) -> list[str]:
        return [name.strip() for name in self.weekdays.split(",")]

    @property
    def wording(self) -> Wording:
        return Wording(**{each.name: getattr(self, each.name) for each in fields(Wording)})

    def translated(self, language: str | None, home: str, *, built_in: bool) -> "Notices":
        """For a reader of `language`, on a route whose own is `home`. Whatever the route has
        worded, in either language or in none, comes before any translation of ours."""
        tables, at_home = self.model_extra or {}, _widest_first(home)
        asked = _widest_first(language or "")
        layers = [_built_in(tag) for tag in at_home + asked * built_in if tag in BUILT_IN]
        # By value, since a route that was stored or read back names every default.
        layers.append(self.model_dump(exclude_defaults=True, exclude=set(tables)))
        layers += [tables[tag] for tag in at_home + asked if tag in tables]
        merged = {key: text for layer in layers for key, text in layer.items()}
        merged["approvals"] = {
            tool: text for layer in layers for tool, text in layer.get("approvals", {}).items()
        }
        return Notices.model_construct(**merged)


def _checked(language: str, table: dict[str, Any]) -> dict[str, Any]:
    """Only what the table itself words, so that the rest can fall back."""
    for key in table.keys() - Notices.model_fields.keys():
        raise ValueError(f"{language}.{key}: unknown key")
    try:
        return Notices.model_validate(table).model_dump(exclude_unset=True)
    except ValidationError as error:
        raise ValueError(f"{language}.{explain(error)}") from None


def _widest_first(tag: str) -> list[str]:
    parts = tag.split("-")
    return ["-".join(parts[:count]) for count in range(1, len(parts) + 1)]


@cache
def _built_in(language: str) -> dict[str, Any]:
    if language == "en":
        return Notices().model_dump()
    path = files("bridge.config") / "translations" / f"{language}.toml"
    return tomllib.loads(path.read_text(encoding="utf-8"))
