"""Checks of what a turn does beside answering: interim messages, presses, schedules, questions.

That each press and event has one turn, in its place, is checked as it is of any message.
"""

from tests.faults.journal import interim_of, typed_into, value_of
from tests.faults.routes import QUESTION_EVENTS


def check_acts(ledger, message, *, may_be_passed):
    """`may_be_passed`: a part of it may have left its line, so that later ones went first."""
    if not may_be_passed:
        _said_first(ledger, message)
    _came_as_itself(ledger, message)
    _fired_where_it_was_made(ledger, message)
    _was_filled_in(ledger, message)
    _team_was_told(ledger, message)


def was_said(message):
    return interim_of(message.token) in message.replies


def unsent_interims(ledger):
    """One that was held comes after its reply, once an operator has seen it."""
    said = (m for m in ledger.messages.values() if "say" in m.moods and not m.erased_at)
    return [message for message in said if message.answers and not was_said(message)]


def _said_first(ledger, message):
    if "say" not in message.moods or not message.answers:
        return
    if not was_said(message):
        ledger.violate("Nothing lost", "lost", interim_of(message.token))
    elif message.replies[0] != interim_of(message.token):
        ledger.violate("In order", "out of order", message.replies)


def _came_as_itself(ledger, message):
    kind = message.kind if message.kind in ("press", "event") else "message"
    for run in message.journal["began"]:
        # A schedule's value is its id, which only the gateway knows.
        value = value_of(message.token) if kind == "press" else message.maker and run["value"]
        if (run["kind"], run["value"]) != (kind, value) or (message.maker and not value):
            ledger.violate("Nothing lost", "changed", f"{kind} {message.token} came as {run}")


def _fired_where_it_was_made(ledger, message):
    """By generation and not by time, since a frozen worker may begin its run after a delete."""
    if not (message.maker and (runs := message.journal["began"])):
        return
    made_in = {run["generation"] for run in message.maker.journal["began"]}
    if message.maker.status:
        ledger.violate("Once", "never committed", f"{message.token} fired, but its turn had failed")
    elif any(run["generation"] not in made_in for run in runs):
        ledger.violate("Forgotten", "revived", f"{message.token} fired after its delete")


def _was_filled_in(ledger, message):
    if "form" not in message.moods:
        return
    word, _, count = typed = typed_into(message.token)
    given = [run["values"] for run in message.journal["filled"]]
    if any(values != [word, int(count)] for values in given):
        ledger.violate("Nothing lost", "changed", f"the form of {message.token} gave {given}")
    elif message.answers and len(prompts := {*message.replies} - {*message.answers}) != len(typed):
        ledger.violate("Once", "wrong prompts", sorted(prompts))


def _team_was_told(ledger, message):
    """A turn may fail before it asks. An event may come twice, but only under one id."""
    if "operator" not in message.moods or not (message.told or message.answers):
        return
    types = [event["type"] for event in message.told.values()]
    data = [event["data"] for event in message.told.values()]
    story = f"{message.token}: {list(message.told.values())}"
    if len(set(types)) < len(types):
        ledger.violate("Once", "told twice", story)
    elif len(types) < len(QUESTION_EVENTS):
        ledger.violate("Nothing lost", "not told", story)
    elif types != QUESTION_EVENTS:
        ledger.violate("In order", "out of order", story)
    elif data[1] != data[0] | {"outcome": "answered"}:
        ledger.violate("Nothing lost", "changed", story)
