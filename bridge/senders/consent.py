"""The words that opt out and in, as people type them, and what such a message does."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from bridge.agents.questions import Question
from bridge.intake.admission import Arrival, Verdict, already_seen, seen_digest, spend_one
from bridge.intake.events import accept_one
from bridge.runtime.audit import note_deed
from bridge.runtime.news import News
from bridge.runtime.routing import Route
from bridge.senders import opt_outs
from bridge.senders.opt_outs import OptOutRow
from bridge.store import Tx
from bridge.store.tables.threads import seen
from bridge.threads.closing import end_turn
from bridge.threads.generations import locate, open_records, sender_digest
from bridge.threads.questions import open_question
from bridge.threads.records import RecordRow
from bridge.values.actions import AuditAction
from bridge.values.frozen import replace
from bridge.values.messages import Inbound

Sense = Literal["out", "out, unless an answer", "in", "yes"]

_OUT = (
    *("stop", "stop all", "stop messages", "stop messaging me", "stop texting me"),
    # The label that Meta gives a marketing template's opt-out button.
    "stop promotions",
    *("unsubscribe", "unsubscribe me", "opt out", "opt me out", "arret", "stopp"),
)
_IN = ("start", "unstop", "opt in", "resubscribe")
_COURTESIES = re.compile(r"\b(please|pls|plz|thanks|thank you|thx)\b")
LONGEST_CHARS = 64

NOTICES_AN_HOUR = 6

_Change = Literal["out", "in"]


@dataclass(frozen=True, slots=True)
class Heeded:
    goes_on: bool
    """Whether it is also an ordinary message, or an answer, which is still to be stored."""
    news: tuple[News, ...] = ()
    unstored_notice: str = ""
    """The notice for a sender whose messages the route does not store."""


def meaning(route: Route, text: str) -> Sense | None:
    """A word counts only as the whole message. `/stop` is a command, which ends one turn."""
    if len(text := text.strip()) > LONGEST_CHARS or text.startswith("/"):
        return None
    config = route.config
    known = _known(route.opt_out_words or (), config.opt_out_words, config.opt_in_words)
    return known.get(bare(text))


def bare(text: str) -> str:
    """Its letters and digits, without case, accents or courtesies."""
    plain = _COURTESIES.sub("", unicodedata.normalize("NFKD", text).casefold())
    return "".join(filter(str.isalnum, plain))


@lru_cache(maxsize=256)
def _known(
    of_channel: tuple[str, ...], more_out: tuple[str, ...], more_in: tuple[str, ...]
) -> dict[str, Sense]:
    lists: list[tuple[tuple[str, ...], Sense]] = [
        (("yes",), "yes"),
        (of_channel, "out, unless an answer"),
        ((*_IN, *more_in), "in"),
        ((*_OUT, *more_out), "out"),
    ]
    return {bare(word): means for words, means in lists for word in words if bare(word)}


def heed(
    tx: Tx, route: Route, message: Inbound, meaning: Sense | None, arrival: Arrival | None
) -> Heeded:
    """There is no `arrival` if the sender may not write here. They may still be written to, so
    their word counts."""
    opt_outs.lock(tx, route)
    # A STOP that comes again must not undo a later START, nor the other way round.
    if already_seen(tx, [digest := seen_digest(tx, route.name, message.id)]):
        return Heeded(False)
    head, question = _asked(tx, arrival) if arrival else (None, None)
    chosen = question is not None and bare(message.text) in map(bare, question.shown)
    names = opt_outs.names_of(tx, route, message.target, message.aliases)
    standing = opt_outs.find(tx, names)
    if meaning == "yes":
        # It answers all sorts of things, so it lifts only what the provider has just lifted too.
        lifts = message.keyword and standing and standing.source == "provider"
        change: _Change | None = "in" if lifts else None
    elif message.keyword:
        change = message.keyword
    elif chosen or (question and meaning == "out, unless an answer"):
        change = None
    else:
        change = "out" if meaning != "in" else "in" if standing else None
    if change and route.opt_outs:
        _apply(tx, route, message, change, names, standing)
    if change is None or chosen or meaning == "yes":
        return Heeded(True)
    notice = "" if message.keyword else _notice(tx, route, message, change)
    if arrival is None:
        tx.insert(seen, [{"digest": digest, "record_id": None, "at": tx.now}])
        return Heeded(False, unstored_notice=notice)
    verdict = Verdict("answered" if notice else "silent", f"the sender opted {change}", notice)
    accepted = accept_one(tx, replace(arrival, verdict=verdict))
    if head and change == "out":
        end_turn(tx, head, "cancelled", "the sender opted out", accepted.news)
    return Heeded(False, (accepted.news,))


def _asked(tx: Tx, arrival: Arrival) -> tuple[RecordRow, Question] | tuple[None, None]:
    """The question that the sender has been put here. A linked person's may be on another route."""
    locate(tx, [place := arrival.place])
    for head in open_records(tx, place.thread)[:1]:
        if head.status == "paused" and head.route == place.route.name:
            question = open_question(tx, head)
            if question.to == "sender":
                return head, question
    return None, None


def _apply(
    tx: Tx,
    route: Route,
    message: Inbound,
    change: _Change,
    names: list[str],
    standing: OptOutRow | None,
) -> None:
    if change == "out":
        source: opt_outs.Source = "provider" if message.keyword else "sender"
        opt_outs.add(tx, route.name, opt_outs.account_of(tx, route), names, source)
    else:
        opt_outs.remove(tx, names)
    if (change == "out") != bool(standing):
        action = AuditAction.OPT_OUT_WORD if change == "out" else AuditAction.OPT_IN_WORD
        note_deed(tx, action, route.name, names)


def _notice(tx: Tx, route: Route, message: Inbound, change: _Change) -> str:
    """These words take no turn, so their notices have a cap of their own: each may cost money."""
    name = tx.digest("opt-out notices", sender_digest(tx, route.name, message.sender.id))
    capped = not spend_one(tx, name, NOTICES_AN_HOUR)
    notices = route.config.notices_in(message.sender.language)
    return "" if capped else notices.opted_out if change == "out" else notices.opted_in
