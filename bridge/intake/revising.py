"""A sender's edits and unsends.

As in `steering`, the thread is located and locked, and the arrival is never changed.
"""

from sqlalchemy import bindparam, update

from bridge.delivery.notices import end_with_notice
from bridge.history import erasing, hosted
from bridge.history.publishing import Group
from bridge.intake.admission import (
    Accepted,
    Arrival,
    Verdict,
    admit,
    already_seen,
    charge,
    seen_digest,
)
from bridge.intake.listening import overheard
from bridge.intake.reactions import unreact
from bridge.intake.steering import (
    MAX_CARRIED,
    Result,
    ignored,
    is_senders,
    refuse_if_capped,
    start_over,
)
from bridge.runtime.news import News
from bridge.store import Tx, contents
from bridge.store.contents import encode_text
from bridge.store.tables.threads import seen
from bridge.threads import schedules
from bridge.threads.closing import end_turn
from bridge.threads.copies import note_copy, with_copies
from bridge.threads.envelopes import Envelope, read_envelope
from bridge.threads.generations import (
    GENERATIONS,
    Place,
    open_records,
)
from bridge.threads.ids import history_id, record_of
from bridge.threads.inputs import EDITED, has_acted, read_inputs
from bridge.threads.overheard import OVERHEARD, drop_unread
from bridge.threads.records import (
    RETRACTED,
    RecordRow,
    amend_records,
    live_records,
    lock_record,
)
from bridge.threads.staleness import Stale, mark_stale
from bridge.threads.unquoting import unquote_unsent
from bridge.threads.work import NO_WORK, Work
from bridge.values.frozen import replace
from bridge.values.messages import Inbound, Sender

_REPOINT = (
    update(seen)
    .where(seen.c.digest == bindparam("digest"))
    .values(record_id=bindparam("record_id"))
)
CORRECTION = "an edit of an earlier message"


def edit(tx: Tx, arrival: Arrival, original_id: str) -> Result:
    """Replace a message that has no answer yet, answer the latest one again as a branch, or tell
    the agent how an earlier one now reads."""
    route, message = arrival.place.route.name, arrival.message
    digest, original_digest = (
        seen_digest(tx, route, message.id),
        seen_digest(tx, route, original_id),
    )
    original = _record_seen_as(tx, original_digest, arrival.place)
    if already_seen(tx, [digest]) or not original or not is_senders(tx, original, arrival):
        return ignored(arrival.place)
    text = encode_text(message.text)
    # Providers also report link previews as edits. A redacted message is not brought back.
    if contents.get(tx, [original.text_ref]).get(original.text_ref, text) == text:
        return ignored(arrival.place)
    arrival = replace(arrival, message=_by_the_same_sender(tx, message, original))
    if original.reason == OVERHEARD:
        return _edit_talk(tx, overheard(arrival), original, original_digest)
    if message.group and not message.mentioned and arrival.place.route.config.groups == "listen":
        return ignored(arrival.place)
    if earlier := original.thread != arrival.place.thread:
        if not (place := _earlier_place(tx, arrival.place, original)):
            return ignored(arrival.place)
        arrival = replace(arrival, place=place)
    line = open_records(tx, original.thread)
    carrier = _carrier(line, original)
    if not earlier and (turn := _acted_on(tx, original, carrier, line)):
        return _correct(tx, arrival, original, original_digest, turn)
    if carrier:
        if _has_begun(carrier) and (refused := refuse_if_capped(tx, arrival)):
            return refused
        result = ignored(arrival.place)
        contents.erase(tx, [original.text_ref])
        ref = contents.put_one(tx, original.generation_id, text)
        amend_records(tx, "text_ref", {original.id: ref})
        tx.insert(seen, [{"digest": digest, "record_id": original.id, "at": tx.now}])
        start_over(tx, carrier, result.news)
        _unsay(tx, carrier)
        return result
    found = hosted.find_message(tx, original.generation_id, history_id(original.id))
    latest = found and found.opens_group and found.in_head_group and not original.merged_into
    if latest and not line and not earlier and original.reason != CORRECTION:
        [newer] = admit(tx, [replace(arrival, work=Work(beside=history_id(original.id)))])
        if not (isinstance(newer, Accepted) and newer.news.wake):
            return newer
    else:
        if (remembered := is_remembered(tx, original)) and (no := refuse_if_capped(tx, arrival)):
            return no
        [newer] = admit(tx, [replace(arrival, verdict=Verdict("silent", CORRECTION))])
        if not (remembered and isinstance(newer, Accepted) and newer.record_id):
            return newer
        add_correction(tx, original, newer.record_id)
        _read_history_again(tx, line, newer.news)
    # The provider goes on naming the first version in later edits and deletes.
    tx.run(_REPOINT, digest=original_digest, record_id=newer.record_id)
    mark_stale(tx, original.generation_id, Stale.AT_THE_END)
    return newer


def _by_the_same_sender(tx: Tx, edited: Inbound, original: RecordRow) -> Inbound:
    """A provider may say less of who made an edit than it said with their message."""
    now, then = edited.sender, read_envelope(tx, original).sender
    if now.id != then.id:
        return edited
    known = Sender(
        now.id, now.name or then.name, now.language or then.language, now.claims or then.claims
    )
    return replace(edited, sender=known)


def _edit_talk(tx: Tx, arrival: Arrival, original: RecordRow, original_digest: str) -> Result:
    """What a turn has read stays as it was, and the next turn is told how it now reads."""
    if original.thread != arrival.place.thread:
        return ignored(arrival.place)
    if not original.history_ids:
        contents.erase(tx, [original.text_ref])
        ref = contents.put_one(tx, original.generation_id, encode_text(arrival.message.text))
        amend_records(tx, "text_ref", {original.id: ref})
        digest = seen_digest(tx, original.route, arrival.message.id)
        tx.insert(seen, [{"digest": digest, "record_id": original.id, "at": tx.now}])
        return ignored(arrival.place)
    message, work = replace(arrival.message, quotes=()), Work(corrects=(original.id,))
    [newer] = admit(tx, [replace(arrival, message=message, work=work)])
    if isinstance(newer, Accepted) and newer.record_id:
        note_copy(tx, original.generation_id, newer.record_id, [original.id])
        tx.run(_REPOINT, digest=original_digest, record_id=newer.record_id)
    return newer


def _acted_on(
    tx: Tx, original: RecordRow, carrier: RecordRow | None, line: list[RecordRow]
) -> RecordRow | None:
    """The turn that has taken steps for this message, if it is open or is the latest."""
    if carrier:
        work = Work.decode(carrier.work)
        # The history shares the text of a failed turn that is running again.
        fixed = work.published or work.alone  # And a press's value goes with its text.
        return carrier if fixed or has_acted(tx, carrier, work) else None
    for turn in () if line else live_records(tx, [original.merged_into or original.id]).values():
        ids = (turn.history_ids or "").split()
        if ids and (Work.decode(turn.work).corrects or any("-step" in each for each in ids)):
            found = hosted.find_message(tx, turn.generation_id, ids[-1])
            return turn if found and found.message and found.in_head_group else None
    return None


def _correct(
    tx: Tx, arrival: Arrival, original: RecordRow, original_digest: str, turn: RecordRow
) -> Result:
    """What was done cannot be branched away, so it stays in sight and the edit is a new turn."""
    earlier = (*Work.decode(turn.work).corrects, turn.id)[:MAX_CARRIED]
    [newer] = admit(tx, [replace(arrival, work=Work(corrects=earlier))])
    if isinstance(newer, Accepted) and newer.record_id and newer.news.wake:
        if turn.closed_at is None:
            end_turn(tx, turn, "cancelled", "corrected by the sender", newer.news)
        note_copy(tx, original.generation_id, newer.record_id, [original.id])
        tx.run(_REPOINT, digest=original_digest, record_id=newer.record_id)
    return newer


def retract(tx: Tx, place: Place, original_id: str) -> Accepted:
    unquote_unsent(tx, digest := seen_digest(tx, place.route.name, original_id))
    if (original := _record_seen_as(tx, digest, place)) is None:
        unreact(tx, digest)
    if original is None or original.reason == RETRACTED:
        return ignored(place)
    if original.reason == OVERHEARD and not original.history_ids:
        # It may be an edit of what the history has.
        remove_versions(tx, original)
        drop_unread(tx, [original])
        return ignored(place)
    result = Accepted(None, place.thread_id, News(original.thread))
    line, config = open_records(tx, original.thread), place.route.config
    if original.history_ids and (rerun := _carrier(line, original)):
        # A failed turn that is running again already has its messages in the history.
        end_turn(tx, rerun, "cancelled", RETRACTED, result.news)
        line = open_records(tx, original.thread)
    if original.closed_at is None and not original.history_ids:
        end_turn(tx, original, "cancelled", RETRACTED, result.news, retracted=True)
        _unsay(tx, original)
    elif original.history_ids:
        work = Work.decode(live_records(tx, [original.id])[original.id].work)
        amend_records(tx, "work", {original.id: replace(work, retracted=True).encode()})
        # The open turn may be someone else's, so the cap does not end it.
        if remove_versions(tx, original) and _read_history_again(tx, line, result.news):
            charge(tx, config, original.sender or "")
    elif carrier := _carrier(line, original):
        amend_records(tx, "reason", {original.id: RETRACTED})
        language = read_envelope(tx, carrier).sender.language
        capped = _has_begun(carrier) and charge(
            tx, config, original.sender or "", language=language
        )
        start_over(tx, carrier, result.news)
        _unsay(tx, carrier)
        if isinstance(capped, Verdict):
            # An unsend cannot be refused, and the turn may not go on with what was taken back.
            emptied = live_records(tx, [carrier.id])[carrier.id]
            end_with_notice(
                tx, place.route, emptied, capped.reason or "", capped.notice, result.news
            )
    return result


def _read_history_again(tx: Tx, line: list[RecordRow], news: News) -> bool:
    """A request such as "do it" means what the history says. Say whether a turn had read that."""
    if begun := bool(line) and _has_begun(line[0]):
        start_over(tx, line[0], news)
    return begun


def _unsay(tx: Tx, turn: RecordRow) -> None:
    """A run that has been shut out may have put the old words in the agent's own memory."""
    if turn.attempt:
        mark_stale(tx, turn.generation_id, Stale.AT_THE_END)


def _earlier_place(tx: Tx, place: Place, record: RecordRow) -> Place | None:
    """A record's thread, if the sender's person reads it. One that they have left takes no more
    of their words."""
    [generation] = tx.all(GENERATIONS, ids=[record.generation_id])
    if not place.person_id or generation.context_of != place.person_id:
        return None
    return replace(place, thread=record.thread, member=place.member if generation.person_id else "")


def _has_begun(record: RecordRow) -> bool:
    """Whether starting this turn over costs a run that it would not have had."""
    return bool(record.unfinished_runs or record.due_at)


def _record_seen_as(tx: Tx, digest: str, place: Place) -> RecordRow | None:
    record_id = already_seen(tx, [digest]).get(digest)
    record = live_records(tx, [record_id]).get(record_id) if record_id else None
    if record is None or record.thread == place.thread:
        return record
    # The address wrote to another thread before it was linked, or unlinked.
    stored = contents.get(tx, [record.envelope_ref]).values()
    here = any(Envelope.decode(each).target.address == place.address for each in stored)
    return lock_record(tx, record.id) if here else None


def _carrier(line: list[RecordRow], record: RecordRow) -> RecordRow | None:
    """The open record whose turn reads this message, as its request or as an answer."""
    for each in line:
        work = Work.decode(each.work)
        if record.id in (each.id, *work.carried, *(asked.answer_record for asked in work.asked)):
            return each
    return None


def is_remembered(tx: Tx, record: RecordRow) -> bool:
    """Whether the agent sees this record's message in the history."""
    found = record.history_ids and hosted.find_message(tx, record.generation_id, _first_id(record))
    return bool(found and found.message and found.on_selected_path)


def add_correction(tx: Tx, original: RecordRow, edit_id: int) -> None:
    """What followed the original stays as it was, so its new text goes at the end."""
    record = live_records(tx, [edit_id])[edit_id]
    [inputs] = read_inputs(tx, [record], [NO_WORK])
    said = inputs.said[0].message()
    metadata = {**(said.metadata or {}), "edits": _first_id(original)}
    message = said._replace(content=EDITED + inputs.said[0].text, metadata=metadata, ref=None)
    hosted.append_groups(tx, [Group(record.generation_id, [message])])
    amend_records(tx, "history_ids", {edit_id: message.id})
    note_copy(tx, record.generation_id, edit_id, [original.id])


def remove_versions(tx: Tx, record: RecordRow) -> bool:
    """Hide a message's turn, its corrections and its reruns. Say whether any was showing."""
    history = record.generation_id
    ids = {_first_id(record), *map(history_id, with_copies(tx, history, [record.id]))}
    published = [each for each in sorted(ids) if hosted.has_message(tx, history, each)]
    found = filter(None, (hosted.find_message(tx, history, each) for each in published))
    buried = any(each.on_selected_path and not each.in_head_group for each in found)
    removed = [erasing.remove_group(tx, history, each) for each in published]
    if any(removed):
        schedules.erase_of_turns(tx, history, [record.merged_into, *map(record_of, published)])
        mark_stale(tx, history, Stale.THROUGHOUT if buried else Stale.AT_THE_END)
    return any(removed)


def _first_id(record: RecordRow) -> str:
    return (record.history_ids or "").partition(" ")[0]
