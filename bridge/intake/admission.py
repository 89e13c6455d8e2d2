"""Storing messages: dedupe, the depth of a line, and senders' hourly caps.

The hour starts with a sender's first message."""

import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import Struct, field
from sqlalchemy import bindparam, select

from bridge.config.notices import Notices
from bridge.config.routes import RouteConfig
from bridge.delivery.queueing import Queued, queue_notice
from bridge.runtime.news import News
from bridge.store import Tx, contents
from bridge.store.contents import encode_text
from bridge.store.sql import among, upsert
from bridge.store.tables.threads import allowances, authors, records, seen
from bridge.threads import waits
from bridge.threads.envelopes import Envelope
from bridge.threads.generations import (
    OpenGeneration,
    Place,
    ensure_generations,
    list_under_routes,
    open_generations,
    sender_digest,
)
from bridge.threads.overheard import OVERHEARD, trim
from bridge.threads.pieces import album_of
from bridge.threads.provider_ids import already_seen as already_seen
from bridge.threads.provider_ids import seen_digest as seen_digest
from bridge.threads.quotes import keep_quotes
from bridge.threads.records import Status, insert_records, record_row
from bridge.threads.work import NO_WORK, Work
from bridge.values.errors import BridgeError, QueueFullError, RateLimitedError
from bridge.values.frozen import replace
from bridge.values.messages import Inbound

_LATEST_REASON = (
    select(records.c.reason)
    .where(records.c.generation_id == bindparam("generation_id"))
    .order_by(records.c.id.desc())
    .limit(1)
)

_HOUR_S = 3600
_READ = select(allowances).where(among(allowances.c.sender, "senders"))
_WRITE = upsert(allowances)


@dataclass(frozen=True, slots=True)
class Verdict:
    """Closes a message as it arrives, with no turn."""

    status: Status
    reason: str | None = None
    notice: str = ""
    once: bool = False
    """Leave the notice out if the thread's previous message was closed for the same reason."""
    merged_into: int | None = None


class Arrival(Struct):
    place: Place
    message: Inbound
    depth: int
    retries_full: bool = False
    """Whether the caller will come back after an error for a full queue."""
    retries_capped: bool = False
    verdict: Verdict | None = None
    work: Work = NO_WORK
    trace: str | None = None
    arrived: float = field(default_factory=time.monotonic)

    @property
    def notices(self) -> Notices:
        return self.place.route.config.notices_in(self.message.sender.language)


class Accepted(Struct):
    record_id: int | None
    """None if the event made no record."""
    thread_id: str
    news: News
    repeated: bool = False
    stalled: bool = False
    """Whether it waits behind a question, which a caller should hear of now, and not in a day."""
    unstored_notice: str | None = None
    """For the sender's eyes, this once. It is stored nowhere."""
    afterwards: Callable[[], Awaitable[None]] | None = None
    """The rest of a command's work, which later events need not wait for."""
    too_early: bool = False
    """The event may be about a part whose send is still to be settled."""


class _New(Struct):
    arrival: Arrival
    sender: str
    verdict: Verdict | None
    news: News


class _Gate:
    def __init__(
        self,
        tx: Tx,
        found: dict[str, OpenGeneration],
        arrivals: Sequence[Arrival],
        senders: list[str],
    ) -> None:
        self._tx, self._found = tx, found
        self._waiting = Counter({thread: row.waiting for thread, row in found.items()})
        self._latest_reason: dict[str, str | None] = {}
        pairs = zip(arrivals, senders, strict=True)
        self.allowances = Allowances(
            tx, [s for a, s in pairs if a.place.route.config.turns_per_hour]
        )

    def judge(self, arrival: Arrival, sender: str) -> Verdict | BridgeError | None:
        """None lets a message into the line."""
        thread = arrival.place.thread
        verdict = arrival.verdict or self._refusal(arrival, sender)
        if isinstance(verdict, BridgeError):
            return verdict
        if verdict is None:
            self._waiting[thread] += 1
        elif verdict.once and self._previous_reason(thread) == verdict.reason:
            verdict = replace(verdict, notice="")
        self._latest_reason[thread] = verdict.reason if verdict else None
        return verdict

    def _refusal(self, arrival: Arrival, sender: str) -> Verdict | BridgeError | None:
        config = arrival.place.route.config
        if self._waiting[arrival.place.thread] >= arrival.depth:
            reason = f"the thread already has {arrival.depth} messages waiting"
            if arrival.retries_full:
                return QueueFullError(reason)
            return Verdict("refused", reason, arrival.notices.queue_full, once=True)
        if config.turns_per_hour:
            language = arrival.message.sender.language
            return _spend(self.allowances, sender, config, arrival.retries_capped, language)
        return None

    def _previous_reason(self, thread: str) -> str | None:
        if thread in self._latest_reason or thread not in self._found:
            return self._latest_reason.get(thread)
        latest = self._tx.first(_LATEST_REASON, generation_id=self._found[thread].id)
        return latest.reason if latest else None


class Allowances:
    """The allowances of one batch's senders."""

    def __init__(self, tx: Tx, senders: list[str]) -> None:
        self._tx = tx
        # One sender can write in several threads at once.
        tx.lock(senders)
        rows = tx.all(_READ, senders=senders) if senders else []
        self._rows: dict[str, dict[str, Any]] = {
            sender: {"sender": sender, "renews_at": tx.now + _HOUR_S, "used": 0, "told": False}
            for sender in senders
        }
        self._rows.update({row.sender: row._asdict() for row in rows if row.renews_at > tx.now})

    def spend(self, sender: str, cap: int) -> float:
        """Use one turn, or else return the seconds until there is one."""
        row = self._rows[sender]
        if row["used"] >= cap:
            return float(row["renews_at"] - self._tx.now)
        row["used"] += 1
        return 0

    def first_refusal(self, sender: str) -> bool:
        told, self._rows[sender]["told"] = self._rows[sender]["told"], True
        return not told

    def save(self) -> None:
        self._tx.together(_WRITE, list(self._rows.values()))


def admit(tx: Tx, arrivals: Sequence[Arrival]) -> list[Accepted | BridgeError]:
    """Store located arrivals, in order."""
    if not arrivals:
        return []
    digests = [seen_digest(tx, each.place.route.name, each.message.id) for each in arrivals]
    known = already_seen(tx, digests)
    found = open_generations(tx, {each.place.thread for each in arrivals})
    senders = [
        sender_digest(tx, each.place.route.name, each.message.sender.id) for each in arrivals
    ]
    gate = _Gate(tx, found, arrivals, senders)
    results: list[Accepted | BridgeError] = []
    new: dict[str, _New] = {}
    for arrival, digest, sender in zip(arrivals, digests, senders, strict=True):
        place = arrival.place
        result = Accepted(
            None, place.thread_id, News(place.thread), digest in known or digest in new
        )
        if not result.repeated:
            verdict = gate.judge(arrival, sender)
            if isinstance(verdict, BridgeError):
                results.append(verdict)
                continue
            new[digest] = _New(arrival, sender, verdict, result.news)
        results.append(result)
    gate.allowances.save()
    if new:
        known.update(zip(new, _store(tx, new, found), strict=True))
    for outcome, digest in zip(results, digests, strict=True):
        if isinstance(outcome, Accepted):
            outcome.record_id = known[digest]
    return results


def charge(
    tx: Tx, config: RouteConfig, sender: str, *, retries: bool = False, language: str | None = None
) -> Verdict | RateLimitedError | None:
    """Count a run that a sender causes with no new turn. Past their cap, give the refusal."""
    if not config.turns_per_hour:
        return None
    allowances = Allowances(tx, [sender])
    refusal = _spend(allowances, sender, config, retries, language)
    allowances.save()
    return refusal


def _spend(
    allowances: Allowances, sender: str, config: RouteConfig, retries: bool, language: str | None
) -> Verdict | RateLimitedError | None:
    if not (wait_s := allowances.spend(sender, config.turns_per_hour)):
        return None
    reason = f"the sender has had this hour's {config.turns_per_hour} turns"
    if retries:
        return RateLimitedError(reason, retry_after_s=wait_s)
    first = allowances.first_refusal(sender)
    return Verdict("refused", reason, config.notices_in(language).capped if first else "")


def _store(tx: Tx, new: dict[str, _New], found: dict[str, OpenGeneration]) -> list[int]:
    items = list(new.values())
    generation_of = ensure_generations(tx, [(n.arrival.place, n.sender) for n in items], found)
    values = []
    for item in items:
        owner, message = generation_of[item.arrival.place.thread], item.arrival.message
        route = item.arrival.place.route
        envelope = Envelope(
            message.target,
            message.sender,
            message.group,
            message.attachments,
            message.kind,
            message.value,
            mentioned=message.mentioned,
            forwarded=message.forwarded,
            handle=message.handle if route.reacts or route.completes else "",
        )
        values += [(owner, envelope.encode()), (owner, encode_text(message.text))]
    refs = iter(contents.put(tx, values))
    rows, notices, quoting, listening = [], [], [], set()
    for item, record_id in zip(items, tx.new_ids(len(items)), strict=True):
        place, message, verdict = item.arrival.place, item.arrival.message, item.verdict
        generation_id, route = generation_of[place.thread], place.route
        row = record_row(tx, record_id, generation_id, route.name)
        row["sender"], row["envelope_ref"], row["text_ref"] = item.sender, next(refs), next(refs)
        rows.append(row)
        if verdict is None:
            item.news.wake, row["trace"] = route.name, item.arrival.trace
            row["work"] = _work_of(tx, generation_id, item.arrival).encode()
            row["album"] = album_of(tx, route.name, message)
        elif notice := _close(tx, row, item, verdict):
            notices.append((notice, item.news))
        elif verdict.reason == OVERHEARD:
            row["work"] = _work_of(tx, generation_id, item.arrival).encode()
            listening.add(generation_id)
        if message.quotes and row["work"]:
            quoting.append((route, generation_id, record_id, message.quotes))
    ids = _insert(tx, new, rows)
    # Only now, since one may quote another of the same batch.
    for each in quoting:
        keep_quotes(tx, *each)
    for generation_id in listening:
        trim(tx, generation_id)
    for notice, news in notices:
        queue_notice(tx, notice, news)
    return ids


def _close(tx: Tx, row: dict[str, Any], item: _New, verdict: Verdict) -> Queued | None:
    """Write the verdict on a record's row, and give the notice that goes with it."""
    row.update(status=verdict.status, reason=verdict.reason, closed_at=tx.now)
    if verdict.merged_into:
        album = album_of(tx, row["route"], item.arrival.message)
        row.update(merged_into=verdict.merged_into, album=album)
    item.news.changed += (row["id"],)
    if verdict.status == "refused":
        # It gets no run, which is what tells the operators of a manual thread that it came.
        waits.hear(tx, [(row["generation_id"], row["route"])])
    if not verdict.notice:
        return None
    place = item.arrival.place
    row["answer_ref"] = contents.put_one(tx, row["generation_id"], encode_text(verdict.notice))
    return Queued(
        route=place.route,
        record_id=row["id"],
        generation_id=row["generation_id"],
        thread_id=place.thread_id,
        target=item.arrival.message.target,
        envelope_ref=row["envelope_ref"],
        parts=place.route.notice(verdict.notice),
        text=verdict.notice,
        text_ref=row["answer_ref"],
    )


def _insert(tx: Tx, new: dict[str, _New], rows: list[dict[str, Any]]) -> list[int]:
    """Insert the records, and the rows by which they are found."""
    ids = [row["id"] for row in rows]
    insert_records(tx, rows)
    tx.insert(
        seen, [{"digest": d, "record_id": i, "at": tx.now} for d, i in zip(new, ids, strict=True)]
    )
    tx.insert(
        authors,
        [
            {"record_id": row["id"], "generation_id": row["generation_id"], "sender": author}
            for row, item in zip(rows, new.values(), strict=True)
            if (
                author := row["sender"] if item.arrival.message.group else item.arrival.place.member
            )
        ],
    )
    list_under_routes(tx, {(row["generation_id"], row["route"]): row["id"] for row in rows})
    return ids


def _work_of(tx: Tx, owner: int, arrival: Arrival) -> Work:
    attachments, work = arrival.message.attachments, arrival.work
    if arrival.message.kind != "message":
        work = replace(work, alone=True)
    if arrival.message.quotes:
        work = replace(work, has_quotes=True)
    if not attachments or all(each.data is None for each in attachments):
        return work
    refs = contents.put_some(tx, [(owner, each.data) for each in attachments])
    return replace(work, file_refs=tuple(refs))


def spend_one(tx: Tx, name: str, cap: int) -> bool:
    allowances = Allowances(tx, [name])
    wait_s = allowances.spend(name, cap)
    allowances.save()
    return not wait_s
