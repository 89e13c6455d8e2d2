"""The agent's reaction to a participant's message.

It has a queue of its own in the outbox, so that neither it nor a reply ever waits for the other."""

from bridge.delivery.outbox import Precedence
from bridge.delivery.queueing import Queued, queue_notice
from bridge.runtime.news import News
from bridge.store import Tx, contents
from bridge.store.contents import encode_text
from bridge.threads.records import amend_records, live_records
from bridge.threads.work import Work
from bridge.turn.beginning import Begun
from bridge.values.frozen import replace
from bridge.values.messages import Part


def reaction_part(begun: Begun, emoji: str) -> Part | None:
    """None if the provider cannot show it, or if the turn has no message to put it on."""
    channel, envelope = begun.route.reacts, begun.inputs.said[-1].envelope
    if channel is None or envelope.kind != "message" or not (spelled := channel.spell(emoji)):
        return None
    return Part(spelled, {"handle": envelope.handle})


def in_words(begun: Begun, emoji: str) -> str:
    """What to say where a reaction is the whole answer, and could not be seen."""
    return "" if begun.route.read_back or reaction_part(begun, emoji) else emoji


def commit_reaction(tx: Tx, begun: Begun, emoji: str, news: News) -> None:
    record = live_records(tx, [begun.record.id])[begun.record.id]
    work, value = Work.decode(record.work), encode_text(emoji)
    # A turn that has asked a question runs again from the start.
    if contents.get(tx, [work.reaction_ref]).get(work.reaction_ref) == value:
        return
    contents.erase(tx, [work.reaction_ref])
    work = replace(work, reaction_ref=contents.put_one(tx, record.generation_id, value))
    amend_records(tx, "work", {record.id: work.encode()})
    if part := reaction_part(begun, emoji):
        queued = Queued(
            route=begun.route,
            record_id=record.id,
            generation_id=record.generation_id,
            thread_id=begun.thread_id,
            target=begun.inputs.said[-1].envelope.target,
            envelope_ref=record.envelope_ref,
            parts=[part],
            precedence=Precedence.REACTION.value,
        )
        queue_notice(tx, queued, news)
