"""What each kind of event means, and the one store operation that takes them, in arrival order."""

import re
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from msgspec import Struct
from sqlalchemy import select

from bridge.intake import forms, presses, revising, steering
from bridge.intake.admission import Accepted, Arrival, Verdict, admit
from bridge.intake.answers import answer_or_admit
from bridge.intake.echoes import keep_echo
from bridge.intake.reactions import react
from bridge.store import Tx
from bridge.store.sql import among
from bridge.store.tables.threads import generations, records
from bridge.threads.generations import IS_OPEN, OPEN_HERE, Place, locate
from bridge.threads.names import deleted_routes
from bridge.threads.offers import threads_with_lists
from bridge.values.cards import MAX_LINE_CHARS
from bridge.values.errors import BridgeError, NotFoundError
from bridge.values.frozen import replace
from bridge.values.messages import (
    DeliveryReport,
    Echo,
    Edit,
    Event,
    FormPress,
    Inbound,
    Moved,
    Press,
    Reaction,
    Retraction,
    Submission,
    Unreadable,
)
from bridge.values.tokens import read_token

T = TypeVar("T")
Act = Callable[[Tx, Place, Arrival | None], Accepted | BridgeError]

STOP_COMMAND = "/stop"
_QUESTIONS_BUTTON = re.compile(r"[0-9]+\.[0-9]+\.[0-9]+")

_paused = select(records.c.id).where(OPEN_HERE, records.c.status == "paused").limit(1)
_PAUSED = select(generations.c.thread).where(
    among(generations.c.thread, "threads"), IS_OPEN, _paused.scalar_subquery().is_not(None)
)


class Meaning(Struct):
    address: str
    """The conversation that it is in."""
    message: Inbound | None = None
    """What it may store. An event with none passes no allow list, for it brings nothing new."""
    written: bool = False
    """Whether `message` is the sender's new words, which may be a command or an opt-out."""
    verdict: Verdict | None = None
    act: Act | None = None
    """What it does at once to its located thread, in place of joining the line."""
    moves_to: str | None = None


Told = Meaning | DeliveryReport
"""A report is about a part, and has no thread."""


class Item(Struct):
    place: Place
    arrival: Arrival | None
    """The message that the event would store."""
    act: Act | None = None


def meaning_of(event: Event) -> Told:
    match event:
        case Inbound():
            return Meaning(event.target.address, event, written=True)
        case Edit(original=original, message=message):
            return Meaning(
                message.target.address, message, act=_with_arrival(revising.edit, original)
            )
        case Press():
            return _pressed(event)
        case Submission(group=group) | FormPress(group=group):
            message = replace(_wordless(event), group=group, mentioned=group)
            # Opening a form stores nothing, so it is seen to ahead of intake.
            act = _with_arrival(forms.submit, event) if isinstance(event, Submission) else None
            return Meaning(message.target.address, message, act=act)
        case Reaction(group=group):
            message = replace(_wordless(event), group=group, mentioned=group)
            return Meaning(message.target.address, message, act=_with_arrival(react, event))
        case Unreadable(notice=notice):
            verdict = Verdict("refused", "the channel cannot read it", notice, once=True)
            return Meaning(event.target.address, _wordless(event), verdict=verdict)
        case Retraction(original=original, address=address):
            return Meaning(address, act=lambda tx, place, _: revising.retract(tx, place, original))
        case Moved(old=old, new=new):
            return Meaning(
                old, act=lambda tx, place, _: steering.follow(tx, place, new), moves_to=new
            )
        case Echo(address=address):
            return Meaning(address, act=lambda tx, place, _: keep_echo(tx, place, event))
        case DeliveryReport():
            return event


def _pressed(press: Press) -> Meaning:
    message = replace(_wordless(press), group=press.group, mentioned=press.group)
    address, label = press.target.address, (press.label or "").strip()[:MAX_LINE_CHARS]
    if token := read_token(press.value):
        act = _with_arrival(partial(presses.press, label=label), token)
    elif label and not _QUESTIONS_BUTTON.fullmatch(press.value):
        return Meaning(address, replace(message, text=label), written=True)
    else:
        act = _with_arrival(answer_or_admit, press.value or "-")
    return Meaning(address, message, act=act)


def _wordless(event: Press | Submission | FormPress | Reaction | Unreadable) -> Inbound:
    return Inbound(id=event.id, target=event.target, sender=event.sender, text="")


def _with_arrival(steer: Callable[[Tx, Arrival, T], Accepted | BridgeError], detail: T) -> Act:
    def act(tx: Tx, _: Place, arrival: Arrival | None) -> Accepted | BridgeError:
        assert arrival is not None
        return steer(tx, arrival, detail)

    return act


def accept(tx: Tx, items: list[Item]) -> list[Accepted | BridgeError]:
    """Runs of plain messages are stored set-wise; anything else sees all that came before it."""
    gone = deleted_routes(tx, [item.place for item in items])
    locate(tx, [item.place for item in items])
    paused = set(tx.scalars(_PAUSED, threads=[item.place.thread for item in items]))
    items = _with_typed_presses(tx, items)
    results: list[Accepted | BridgeError] = []
    run: list[Arrival] = []
    for number, item in enumerate(items):
        if item.arrival and item.place.route.name not in gone and _is_plain(item, paused):
            run.append(item.arrival)
            continue
        results += _admit_run(tx, run)
        run = []
        if item.place.route.name in gone:
            results.append(NotFoundError(f"there is no route named {item.place.route.name}"))
            continue
        results.append(
            item.act(tx, item.place, item.arrival) if item.act else _steer(tx, item.arrival)
        )
        if item.arrival is None:
            # It may have changed where an address leads.
            locate(tx, [later.place for later in items[number + 1 :]])
    return results + _admit_run(tx, run)


def _with_typed_presses(tx: Tx, items: list[Item]) -> list[Item]:
    """A number may be a press, if its thread's latest buttons were listed by number."""
    numbers = {
        place: number
        for place, item in enumerate(items)
        if item.arrival
        and (number := presses.typed_number(item.arrival.message)) is not None
        and not (item.act or item.place.route.read_back)
        and _is_plain(item, set())
        and not (item.arrival.verdict or item.arrival.work.beside)
    }
    if not numbers:
        return items
    listing, items = threads_with_lists(tx, [items[n].place.thread for n in numbers]), list(items)
    for place, number in numbers.items():
        if items[place].place.thread in listing:
            items[place] = replace(items[place], act=_with_arrival(presses.press_or_admit, number))
    return items


def accept_one(tx: Tx, arrival: Arrival) -> Accepted:
    [accepted] = accept(tx, [Item(arrival.place, arrival)])
    if isinstance(accepted, BridgeError):
        raise accepted
    return accepted


def _is_plain(item: Item, paused: set[str]) -> bool:
    arrival = item.arrival
    if arrival is None or item.act or steering.trails_album(arrival):
        return False
    if arrival.verdict or arrival.work.beside or arrival.message.kind != "message":
        return True
    return item.place.thread not in paused and not is_stop(arrival.message)


def is_stop(message: Inbound) -> bool:
    text = message.text.strip()
    return (
        len(text) == len(STOP_COMMAND) and text.lower() == STOP_COMMAND and not message.attachments
    )


def _admit_run(tx: Tx, run: list[Arrival]) -> list[Accepted | BridgeError]:
    results = admit(tx, run)
    for arrival, result in zip(run, results, strict=True):
        interrupts = arrival.place.route.config.overlap == "interrupt" and not arrival.work.beside
        if interrupts and isinstance(result, Accepted) and result.news.wake:
            steering.interrupt(tx, arrival, result)
    return results


def _steer(tx: Tx, arrival: Arrival | None) -> Accepted | BridgeError:
    assert arrival is not None
    if steering.trails_album(arrival):
        return steering.join_album(tx, arrival)
    return (steering.stop if is_stop(arrival.message) else answer_or_admit)(tx, arrival)
