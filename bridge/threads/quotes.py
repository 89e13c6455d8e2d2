"""What a record's message quotes. No other module writes the table.

A quote is a content of its own until its record expires, and is copied into the metadata of its
message in the history. Its row says where the words came from, so that `unquoting` finds both
copies when those are taken back."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import Literal, NamedTuple

from pydantic_core import from_json, to_json
from sqlalchemy import bindparam, delete, null, select, update

from bridge.history import hosted
from bridge.runtime.routing import Route
from bridge.store import Tx, contents
from bridge.store.contents import encode_text
from bridge.store.sql import among, typed_row
from bridge.store.tables.context import quotes
from bridge.threads.envelopes import read_envelope
from bridge.threads.generations import sender_digest
from bridge.threads.ids import history_id
from bridge.threads.provider_ids import Sent, already_seen, find_sent, seen_digest
from bridge.threads.records import RETRACTED, RecordRow, amend_records, live_records
from bridge.threads.work import Work
from bridge.values.frozen import replace
from bridge.values.history import Message
from bridge.values.quotes import Quote, bounded, with_files

IN_METADATA = "quoted"

OF_RECORDS = select(quotes).where(among(quotes.c.record_id, "ids")).order_by(quotes.c.ref)
NAMED = select(quotes).where(among(quotes.c.named, "digests"))
OF_SENDERS = select(quotes).where(among(quotes.c.sender, "senders")).order_by(quotes.c.ref)
OF_ORIGINS = select(quotes).where(
    quotes.c.generation_id == bindparam("generation_id"), among(quotes.c.origin_id, "ids")
)
_DELETE = delete(quotes).where(among(quotes.c.ref, "refs"))
# `named` stays, so that the message is not fetched from the provider again.
_DISOWN = update(quotes).where(among(quotes.c.ref, "refs")).values(origin_id=null(), sender=null())


@typed_row
class QuoteRow(NamedTuple):
    """The table says what each column means."""

    ref: int
    generation_id: int
    record_id: int
    origin_id: int | None
    named: str | None
    sender: str | None


class _Origin(NamedTuple):
    """What our own store has of a quoted message."""

    state: Literal["unknown", "here", "elsewhere", "erased", "gone"] = "unknown"
    """`elsewhere` is another thread. What is `gone` was deleted with its thread."""
    record_id: int | None = None
    quote: Quote = Quote()


def keep_quotes(
    tx: Tx, route: Route, generation_id: int, record_id: int, given: Sequence[Quote]
) -> None:
    """Store what a new record quotes. Where only an id is given, the text is our own copy's."""
    # A thread's talk is for the turn to look up, when it knows what the agent has had.
    origins = {
        q.id: _Origin() if q.of_thread else _origin(tx, route, generation_id, q) for q in given
    }
    _put(tx, route, generation_id, record_id, [_filled(q, origins[q.id]) for q in given], origins)


def keep_looked_up(tx: Tx, route: Route, record: RecordRow, found: Sequence[Quote]) -> None:
    """Replace an open record's quotes with what its channel has asked the provider for.

    The provider still has what we were told to erase, and what the agent has been shown already.
    """
    _drop(tx, [row.ref for row in tx.all(OF_RECORDS, ids=[record.id])])
    # Where a whole channel is one conversation, each call must say which of its threads is meant.
    generation_id, shared = record.generation_id, route.config.groups == "listen"
    origins = {each.id: _origin(tx, route, generation_id, each) for each in found}
    digests = {seen_digest(tx, route.name, each.id): each.id for each in found if each.id}
    rows = [r for r in tx.all(NAMED, digests=list(digests)) if r.generation_id == generation_id]
    live = contents.get(tx, [row.ref for row in rows])
    told = {digests[row.named] for row in rows}
    erased = {digests[row.named] for row in rows if row.ref not in live}
    kept: list[Quote] = []
    for quote in found:
        origin = origins[quote.id]
        if quote.id in erased or origin.state == "gone":
            origin = _Origin("erased")
        if quote.of_thread and (
            origin.state == "erased"
            or (not shared and (origin.state == "here" or quote.id in told))
        ):
            # The call that it came with had all that was before it.
            kept = kept if shared and origins[quote.id].state != "gone" else []
        else:
            kept.append(_filled(quote, origin))
    _put(tx, route, generation_id, record.id, kept, origins)


def copy_quotes(tx: Tx, said: Sequence[Message], record: RecordRow) -> None:
    """Give a record that is made from these messages of the history the quotes that they have."""
    values, rows = [], []
    for message in said:
        shown = message.metadata.get(IN_METADATA, ()) if isinstance(message.metadata, dict) else ()
        own = tx.all(OF_RECORDS, ids=[int(message.id)]) if shown else []
        for row, quote in zip(own, shown, strict=False):
            values.append((record.generation_id, to_json(quote)))
            rows.append(row._asdict() | {"record_id": record.id})
    if rows:
        refs = contents.put(tx, values)
        tx.insert(quotes, [row | {"ref": ref} for row, ref in zip(rows, refs, strict=True)])
        work = replace(Work.decode(record.work), has_quotes=True)
        amend_records(tx, "work", {record.id: work.encode()})


def read_quotes(tx: Tx, record_ids: list[int]) -> dict[int, list[Quote]]:
    """One that has been erased keeps its place, with nothing in it."""
    found = defaultdict(list)
    rows = tx.all(OF_RECORDS, ids=record_ids) if record_ids else []
    values = contents.get(tx, [row.ref for row in rows])
    for row in rows:
        found[row.record_id].append(decode_quote(values.get(row.ref, b"{}")))
    return found


def decode_quote(stored: bytes) -> Quote:
    return Quote(**from_json(stored, cache_strings=False))


def erase_quotes(tx: Tx, refs: list[int]) -> None:
    contents.erase(tx, refs)
    tx.run(_DISOWN, refs=refs)


def drop_quotes_of(tx: Tx, record_ids: list[int], *, in_history: bool) -> None:
    """Erase the records' own copies. The rows stay if the history may still have its."""
    if record_ids and (refs := [row.ref for row in tx.all(OF_RECORDS, ids=record_ids)]):
        contents.erase(tx, refs) if in_history else _drop(tx, refs)


def _drop(tx: Tx, refs: list[int]) -> None:
    contents.erase(tx, refs)
    tx.run(_DELETE, refs=refs)


def _put(
    tx: Tx,
    route: Route,
    generation_id: int,
    record_id: int,
    given: Sequence[Quote],
    origins: dict[str, _Origin],
) -> None:
    kept = bounded(given) if given else []
    refs = contents.put(tx, [(generation_id, _encode(each)) for each in kept])
    rows = [
        {
            "ref": ref,
            "generation_id": generation_id,
            "record_id": record_id,
            "origin_id": origins.get(quote.id, _Origin()).record_id,
            "named": seen_digest(tx, route.name, quote.id) if quote.id else None,
            "sender": sender_digest(tx, route.name, quote.author) if quote.author else None,
        }
        for quote, ref in zip(kept, refs, strict=True)
    ]
    tx.insert(quotes, rows)


def _encode(quote: Quote) -> bytes:
    # The id is kept only while it may yet be looked up.
    fields = asdict(quote) if quote.text is None else quote.as_json()
    return to_json(
        {k: encode_text(v).decode() if isinstance(v, str) else v for k, v in fields.items() if v}
    )


def _filled(quote: Quote, origin: _Origin) -> Quote:
    if origin.state == "erased":
        # The provider's copy does not bring back what was redacted or unsent.
        return Quote(ours=quote.ours or origin.quote.ours)
    own = origin.quote
    return replace(
        quote,
        text=(own.text if quote.abridged else None) or quote.text or own.text,
        name=quote.name or own.name,
        ours=quote.ours or own.ours,
        author=quote.author or own.author,
    )


def _origin(tx: Tx, route: Route, generation_id: int, quote: Quote) -> _Origin:
    if not quote.id:
        return _Origin()
    if sent := find_sent(tx, route, quote.id):
        record = live_records(tx, [sent.record_id]).get(sent.record_id)
        if record and record.generation_id == generation_id:
            return _our_message(tx, record, sent)
        state: Literal["elsewhere", "erased"] = (
            "elsewhere" if record and not sent.erased else "erased"
        )
        return _Origin(state, quote=Quote(ours=True))
    if not (known := already_seen(tx, [seen_digest(tx, route.name, quote.id)])):
        return _Origin()
    [record_id] = known.values()
    return _their_message(tx, generation_id, record_id) if record_id else _Origin("gone")


def _our_message(tx: Tx, record: RecordRow, sent: Sent) -> _Origin:
    """A part carries the latest of its record's texts that was there when it was queued."""
    work = Work.decode(record.work)
    asked = (each.text_ref for each in work.asked if each.to == "sender")
    refs = filter(None, [record.answer_ref, work.notice_ref, *work.interim_refs, *asked])
    ref = max((each for each in refs if not sent.part_id or each < sent.part_id), default=None)
    text = contents.get(tx, [ref]).get(ref, b"").decode() or None
    return _Origin("erased" if sent.erased else "here", record.id, Quote(text=text, ours=True))


def _their_message(tx: Tx, generation_id: int, record_id: int) -> _Origin:
    # The history outlives the record.
    found = hosted.find_message(tx, generation_id, history_id(record_id))
    record = live_records(tx, [record_id]).get(record_id)
    if record is None or record.generation_id != generation_id:
        if found is None and record:
            return _Origin("elsewhere" if record.text_ref else "erased")
        if found is None:
            # Ids rise, so a later one is talk of this generation's that no turn came to read.
            return _Origin("gone" if record_id < generation_id else "unknown")
        if found.message is None:
            return _Origin("erased", record_id)
        notes = found.message.metadata or {}
        quote = Quote(
            text=found.message.text, name=notes.get("name"), author=notes.get("sender", "")
        )
        return _Origin("here", record_id, quote)
    if record.kind == "operator":
        # An echo, which may have been unsent.
        kept = hosted.find_message(tx, generation_id, history_id(record_id, "reply"))
        return _our_message(tx, record, Sent(record_id, erased=not (kept and kept.message)))
    text = contents.get(tx, [record.text_ref]).get(record.text_ref)
    if text is None or record.reason == RETRACTED or (found and found.message is None):
        return _Origin("erased", record_id)
    envelope = read_envelope(tx, record)
    said = with_files(text.decode(), [each.name for each in envelope.attachments])
    quote = Quote(text=said, name=envelope.sender.name, author=envelope.sender.id)
    return _Origin("here", record_id, quote)
