"""A sent reply's cards and buttons: storing them, and finding the button that a token names.

They are one content, in their JSON form. An answer's is also the metadata of its message in the
history, and so lasts as long as that does.

An offer finds that content by the digest of its tokens' random key, and notes which buttons went
out as numbered lines.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from pydantic_core import from_json, to_json
from sqlalchemy import Text, bindparam, select, update

from bridge.history.tree import Tree
from bridge.store import Tx, contents
from bridge.store.sql import among, typed_row
from bridge.store.tables.offers import offers
from bridge.store.tables.threads import generations
from bridge.threads.generations import IS_OPEN, OPEN_ID, Place
from bridge.threads.records import RecordRow
from bridge.values.cards import Button
from bridge.values.messages import Part, Reply
from bridge.values.tokens import Token, read_token, tokens_of

_IN_THREADS = offers.join(generations, generations.c.id == offers.c.generation_id)
_BY_KEY = offers.c.digest == bindparam("of")
# A person's thread goes on from those that their addresses had before the link.
_HERE = (generations.c.thread == bindparam("thread")) | (
    generations.c.context_of == bindparam("person_id")
)
_NAMED = select(offers).select_from(_IN_THREADS).where(_BY_KEY, IS_OPEN, _HERE)
_LATEST = (
    select(offers)
    .where(offers.c.generation_id == OPEN_ID.correlate(None).scalar_subquery())
    .order_by(offers.c.id.desc())
    .limit(1)
)
_latest_listed = (
    select(offers.c.listed)
    .where(offers.c.generation_id == generations.c.id)
    .order_by(offers.c.id.desc())
    .limit(1)
)
_LISTING = select(generations.c.thread).where(
    among(generations.c.thread, "threads"), IS_OPEN, _latest_listed.scalar_subquery() != ""
)
_OF_KEYS = select(offers).where(among(offers.c.digest, "digests"))
_MORE = bindparam("more", type_=Text)
_LIST = update(offers).where(_BY_KEY).values(listed=offers.c.listed + _MORE)
_NOTE_PRESS = (
    update(offers).where(offers.c.id == bindparam("id")).values(presses=offers.c.presses + _MORE)
)


@typed_row
class OfferRow(NamedTuple):
    """The table says what each column means."""

    id: int
    digest: str
    generation_id: int
    record_id: int
    route: str
    elements_ref: int
    listed: str
    presses: str


def store_elements(tx: Tx, generation_id: int, elements: Mapping[str, object]) -> int:
    return contents.put_one(tx, generation_id, to_json(elements))


def decode_reply(text: str, stored: bytes | None) -> Reply:
    return Reply.with_elements(text, from_json(stored, cache_strings=False) if stored else {})


def open_offer(
    tx: Tx, record: RecordRow, elements_ref: int, reply: Reply, parts: Sequence[Part]
) -> None:
    """Let the buttons be pressed of a reply that is being queued as these parts."""
    [row_id] = tx.new_ids(1)
    # One with links alone has a row too, since it ends the numbers of the reply before it.
    first = _first_token(reply)
    listed = _numbers(token for part in parts for token in part.listed)
    digest = _digest(tx, first) if first else ""
    where = record.generation_id, record.id, record.route
    tx.insert(offers, [OfferRow(row_id, digest, *where, elements_ref, listed, "")._asdict()])


def note_listed(tx: Tx, tokens: Sequence[str]) -> None:
    """These buttons of one reply go out as lines of text after all."""
    if first := read_token(next(iter(tokens), None)):
        tx.run(_LIST, of=_digest(tx, first), more=_numbers(tokens))


def note_press(tx: Tx, offer: OfferRow, record_id: int) -> None:
    tx.run(_NOTE_PRESS, id=offer.id, more=f"{record_id} ")


def find_offer(tx: Tx, place: Place, token: Token) -> OfferRow | None:
    """Only in the conversation that it was sent to."""
    offer: OfferRow | None = tx.first(
        _NAMED, of=_digest(tx, token), thread=place.thread, person_id=place.person_id or 0
    )
    return offer if offer and offer.route == place.route.name else None


def latest_offer(tx: Tx, thread: str) -> OfferRow | None:
    offer: OfferRow | None = tx.first(_LATEST, thread=thread)
    return offer


def threads_with_lists(tx: Tx, threads: list[str]) -> set[str]:
    """Those whose latest offer has buttons that were sent as numbered lines."""
    return set(tx.scalars(_LISTING, threads=threads)) if threads else set()


def offers_in(tx: Tx, generation_id: int, message_ids: Iterable[str]) -> list[OfferRow]:
    """Those whose buttons these messages of the history have."""
    rows = Tree(tx, generation_id).find_all(message_ids).values()
    stored = contents.get(tx, [row.metadata_ref for row in rows if row.role == "assistant"])
    replies = (Reply.in_metadata(from_json(each, cache_strings=False)) for each in stored.values())
    firsts = map(_first_token, replies)
    digests = [_digest(tx, token) for token in firsts if token]
    return tx.all(_OF_KEYS, digests=digests) if digests else []


def read_buttons(tx: Tx, offer: OfferRow) -> dict[int, Button]:
    """By number. There are none once the reply is erased."""
    stored = contents.get(tx, [offer.elements_ref]).get(offer.elements_ref)
    return dict(enumerate((b for b in decode_reply("", stored).buttons if b.token), 1))


def _first_token(reply: Reply) -> Token | None:
    return read_token(next(iter(tokens_of(reply)), None))


def _digest(tx: Tx, token: Token) -> str:
    return tx.digest("offer", token.key)


def _numbers(tokens: Iterable[str]) -> str:
    return "".join(f"{token.number} " for token in filter(None, map(read_token, tokens)))
