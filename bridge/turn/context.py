"""What a turn needs beyond its own words, before it reads the history: what only the provider can
tell, and the talk that its group has had since the last turn."""

import asyncio
from collections.abc import Sequence

import structlog

from bridge.channels.base import Completes
from bridge.delivery.outbox import locked_parts, readdress_parts
from bridge.history import hosted
from bridge.store import Store, Tx, contents
from bridge.store.contents import encode_text
from bridge.threads import overheard
from bridge.threads.inputs import Said, read_inputs
from bridge.threads.quotes import keep_looked_up, read_quotes
from bridge.threads.records import RecordRow, amend_records, live_records, lock_record
from bridge.threads.work import Work
from bridge.turn.beginning import Begun
from bridge.turn.stepping import ShutOut
from bridge.values.failures import describe
from bridge.values.frozen import replace
from bridge.values.messages import Inbound

log = structlog.get_logger()

_LOOK_UP_S = 5


def needs_context(begun: Begun) -> bool:
    return bool(begun.route.completes or begun.inputs.quotes or _listens(begun))


async def gather_context(store: Store, begun: Begun) -> None:
    """Store it, and bring `begun` up to date. A provider that fails only leaves it out."""
    talk = await store.query(overheard.unread, begun.record) if _listens(begun) else []
    # The history shares the text of a failed turn that is running again.
    said = [*talk, *([] if begun.inputs.work.published else begun.inputs.said)]
    messages = list(map(_as_inbound, said))
    if (channel := begun.route.completes) and len(messages) == 1:
        messages = [await _complete(channel, messages[0])]
    elif channel:
        messages = await asyncio.gather(*(_complete(channel, each) for each in messages))
    # A quote of a reply may have come in before that reply's send was settled.
    learnt = [
        (old, new)
        for old, new in zip(said, messages, strict=True)
        if new != _as_inbound(old) or _lacks_text(old)
    ]
    if learnt or talk:
        begun.record, begun.revision, begun.inputs.said = await store.transact(
            _store, begun, learnt, bool(talk)
        )


def _listens(begun: Begun) -> bool:
    inputs = begun.inputs
    listening = begun.route.config.groups == "listen" and inputs.said[-1].envelope.group
    return listening and not inputs.work.beside


def _lacks_text(said: Said) -> bool:
    return any(quote.text is None and quote.id for quote in said.quotes)


def _as_inbound(said: Said) -> Inbound:
    envelope = said.envelope
    return Inbound(
        id="",
        target=envelope.target,
        sender=envelope.sender,
        text=said.text,
        group=envelope.group,
        attachments=envelope.attachments,
        quotes=tuple(said.quotes),
        handle=envelope.handle,
    )


async def _complete(channel: Completes, message: Inbound) -> Inbound:
    try:
        async with asyncio.timeout(_LOOK_UP_S):
            return await channel.complete(message)
    except Exception as error:
        log.warning("context.unavailable", error=describe(error))
        return message


def _store(
    tx: Tx, begun: Begun, learnt: Sequence[tuple[Said, Inbound]], has_talk: bool
) -> tuple[RecordRow, int | None, list[Said]]:
    if not begun.is_latest(lock_record(tx, begun.record.id)):
        raise ShutOut
    rows = live_records(tx, [said.record_id for said, _ in learnt])
    for said, message in learnt:
        # Talk may have been edited, redacted or unsent meanwhile.
        if (row := rows.get(said.record_id)) and row.text_ref == said.text_ref:
            _amend(tx, begun, row, said, message)
    if has_talk:
        overheard.remember(tx, begun.record)
    record = live_records(tx, [begun.record.id])[begun.record.id]
    [inputs] = read_inputs(tx, [record], [Work.decode(record.work)])
    revision = hosted.revisions(tx, [record.generation_id]).get(record.generation_id)
    # The commit compares the work and the count of runs with those that `begin` saw.
    amended = begun.record._replace(envelope_ref=record.envelope_ref, text_ref=record.text_ref)
    return amended, revision, inputs.said


def _amend(tx: Tx, begun: Begun, row: RecordRow, said: Said, message: Inbound) -> None:
    if _lacks_text(said) and read_quotes(tx, [row.id])[row.id] == list(said.quotes):
        keep_looked_up(tx, begun.route, row, message.quotes)
    if message.text != said.text:
        _replace(tx, row, "text_ref", encode_text(message.text))
    envelope = replace(said.envelope, sender=message.sender, attachments=message.attachments)
    if envelope != said.envelope:
        # A notice that it got while it waited shares the envelope.
        parts = locked_parts(tx, record_ids=[row.id])
        readdress_parts(tx, parts, _replace(tx, row, "envelope_ref", envelope.encode()))


def _replace(tx: Tx, row: RecordRow, column: str, value: bytes) -> int:
    contents.erase(tx, [getattr(row, column)])
    amend_records(tx, column, {row.id: (ref := contents.put_one(tx, row.generation_id, value))})
    return ref
