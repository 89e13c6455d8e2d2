"""Words that are redacted or unsent, or whose author is erased, go from wherever they are quoted.

The message that quoted them stays, and shows that it quoted something.

Summaries that drew on the quote go, and the agent is told to forget. What it said in reply stays.
An edit leaves a quote as it was made.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence

from bridge.history import erasing
from bridge.runtime.news import News
from bridge.store import Tx, contents
from bridge.threads.generations import lock_by_id, open_records, read_generations
from bridge.threads.ids import history_id
from bridge.threads.quotes import (
    IN_METADATA,
    NAMED,
    OF_ORIGINS,
    OF_RECORDS,
    OF_SENDERS,
    QuoteRow,
    decode_quote,
    erase_quotes,
)
from bridge.threads.records import shut_out
from bridge.threads.staleness import Stale, mark_stale
from bridge.threads.work import Work
from bridge.values.quotes import Quote


def unquote_records(tx: Tx, generation_id: int, record_ids: Collection[int]) -> None:
    """For a redaction, whose caller has the agent forget."""
    rows = tx.all(OF_ORIGINS, generation_id=generation_id, ids=list(record_ids))
    unquote(tx, generation_id, rows)


def unquote_unsent(tx: Tx, digest: str) -> None:
    """The message itself need never have been stored: most of a group's are not."""
    by_generation = defaultdict(list)
    for row in tx.all(NAMED, digests=[digest]):
        by_generation[row.generation_id].append(row)
    for generation_id, rows in by_generation.items():
        if lock_by_id(tx, generation_id):
            unquote(tx, generation_id, rows)
            mark_stale(tx, generation_id, Stale.THROUGHOUT)


def quotes_of(tx: Tx, sender: str, before_id: int) -> list[QuoteRow]:
    return [row for row in tx.all(OF_SENDERS, senders=[sender]) if row.ref < before_id]


def text_of(tx: Tx, row: QuoteRow) -> str | None:
    """A quote's text: its own, or the history's once its record has expired."""
    for stored in contents.get(tx, [row.ref]).values():
        return decode_quote(stored).text
    notes = erasing.metadata_of(tx, row.generation_id, history_id(row.record_id)) or {}
    pairs = zip(tx.all(OF_RECORDS, ids=[row.record_id]), notes.get(IN_METADATA, ()), strict=False)
    return next((quote["text"] for each, quote in pairs if each.ref == row.ref), None)


def unquote(tx: Tx, generation_id: int, rows: Sequence[QuoteRow]) -> None:
    """Erase these rows of a locked, open generation's quotes."""
    if not rows:
        return
    refs, quoting = {row.ref for row in rows}, {row.record_id for row in rows}
    erase_quotes(tx, list(refs))
    for record_id in sorted(quoting):
        notes = erasing.metadata_of(tx, generation_id, history_id(record_id))
        if notes and IN_METADATA in notes:
            pairs = zip(tx.all(OF_RECORDS, ids=[record_id]), notes[IN_METADATA], strict=False)
            notes[IN_METADATA] = [Quote().as_json() if r.ref in refs else q for r, q in pairs]
            erasing.replace_metadata(tx, generation_id, history_id(record_id), notes)
    erasing.owe_scrub(tx, generation_id)
    [generation] = read_generations(tx, [generation_id]).values()
    for head in open_records(tx, generation.thread)[:1]:
        # A run that has read them would commit them. Its worker runs it again, untold.
        if head.unfinished_runs and not quoting.isdisjoint(
            [head.id, *Work.decode(head.work).carried]
        ):
            shut_out(tx, head, head.work, News(head.thread))
