"""Events that act on a thread at once, instead of waiting in its line.

Each function takes one event whose thread is located and locked. None changes its arrival, because
the store runs a batch again when one of its items fails.
"""

from sqlalchemy import bindparam, select, update

from bridge.delivery.notices import end_with_notice
from bridge.delivery.outbox import withdraw_records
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
from bridge.runtime.news import News
from bridge.store import Tx, contents
from bridge.store.contents import encode_text
from bridge.store.tables.threads import records, seen
from bridge.threads import schedules
from bridge.threads.closing import end_turn
from bridge.threads.copies import note_copy, with_copies
from bridge.threads.envelopes import Envelope, read_envelope
from bridge.threads.generations import (
    GENERATIONS,
    Place,
    move,
    open_generations,
    open_records,
    sender_digest,
)
from bridge.threads.ids import history_id, record_of
from bridge.threads.inputs import EDITED, close_steps, has_acted, own_refs, read_inputs
from bridge.threads.overheard import OVERHEARD, drop_unread
from bridge.threads.pieces import album_of
from bridge.threads.questions import (
    close_question,
)
from bridge.threads.records import (
    RETRACTED,
    RecordRow,
    amend_records,
    live_records,
    lock_record,
    shut_out,
)
from bridge.threads.staleness import Stale, mark_stale
from bridge.threads.unquoting import unquote_unsent
from bridge.threads.work import NO_WORK, Work
from bridge.values.errors import BridgeError
from bridge.values.frozen import replace

MAX_CARRIED = 50
"""The most messages that one turn takes in besides its own."""


_REPOINT = (
    update(seen)
    .where(seen.c.digest == bindparam("digest"))
    .values(record_id=bindparam("record_id"))
)
_LATEST_ALBUMS = (
    select(records.c.album)
    .where(records.c.generation_id == bindparam("generation_id"))
    .order_by(records.c.id.desc())
    .limit(MAX_CARRIED)
)

Result = Accepted | BridgeError

STOPPED = "stopped by the sender"
CORRECTION = "an edit of an earlier message"


def stop(tx: Tx, arrival: Arrival) -> Result:
    """`/stop` ends the turn at the head of the line, if it is the sender's own."""
    notices = arrival.notices
    head = senders_head(tx, arrival)
    notice = notices.stopped if head else notices.nothing_to_stop
    if head and has_acted(tx, head, Work.decode(head.work)):
        notice = notices.stopped_midway
    [result] = admit(tx, [replace(arrival, verdict=Verdict("answered", notice=notice))])
    if head and isinstance(result, Accepted) and not result.repeated:
        end_turn(tx, head, "cancelled", STOPPED, result.news)
    return result


def trails_album(arrival: Arrival) -> bool:
    """Whether this is a group's album item that counts only if another item mentioned us."""
    message, groups = arrival.message, arrival.place.route.config.groups
    return bool(message.album) and message.group and not message.mentioned and groups != "all"


def join_album(tx: Tx, arrival: Arrival) -> Result:
    """An album starts no turn until one of its items has mentioned us."""
    album = album_of(tx, arrival.place.route.name, arrival.message)
    generation = open_generations(tx, [arrival.place.thread]).get(arrival.place.thread)
    if generation and album in tx.scalars(_LATEST_ALBUMS, generation_id=generation.id):
        return admit(tx, [arrival])[0]
    listens = arrival.place.route.config.groups == "listen"
    return admit(tx, [overheard(arrival)])[0] if listens else ignored(arrival.place)


def interrupt(tx: Tx, arrival: Arrival, accepted: Accepted) -> None:
    """Shut out the sender's running turn, so that the next run takes in the new message too."""
    line = open_records(tx, arrival.place.thread)
    head, work = line[0], Work.decode(line[0].work)
    same_voice = all((each.sender, each.route) == (head.sender, head.route) for each in line)
    mergeable = (
        not (work.asked or work.beside or work.published) and len(work.carried) < MAX_CARRIED
    )
    apart = any(Work.decode(each.work).alone for each in line)
    if len(line) > 1 and head.unfinished_runs and same_voice and mergeable and not apart:
        start_over(tx, head, accepted.news)


def edit(tx: Tx, arrival: Arrival, original_id: str) -> Result:
    """Replace a message that has no answer yet, answer the latest one again as a branch, or tell
    the agent how an earlier one now reads."""
    route, message = arrival.place.route.name, arrival.message
    digest, original_digest = (
        seen_digest(tx, route, message.id),
        seen_digest(tx, route, original_id),
    )
    original = _record_seen_as(tx, original_digest, arrival.place)
    if already_seen(tx, [digest]) or not original or not _is_senders(tx, original, arrival):
        return ignored(arrival.place)
    text = encode_text(message.text)
    # Providers also report link previews as edits. A redacted message is not brought back.
    if contents.get(tx, [original.text_ref]).get(original.text_ref, text) == text:
        return ignored(arrival.place)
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


def follow(tx: Tx, place: Place, address: str) -> Accepted:
    move(tx, place, address)
    return ignored(place)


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


def refuse_if_capped(tx: Tx, arrival: Arrival) -> Result | None:
    """An answer or an edit runs the agent as a message does, so it counts as one."""
    route, message = arrival.place.route, arrival.message
    if already_seen(tx, [seen_digest(tx, route.name, message.id)]):
        return None
    sender = sender_digest(tx, route.name, message.sender.id)
    refusal = charge(
        tx, route.config, sender, retries=arrival.retries_capped, language=message.sender.language
    )
    if isinstance(refusal, Verdict):
        return admit(tx, [replace(arrival, verdict=refusal)])[0]
    return refusal


def senders_head(tx: Tx, arrival: Arrival) -> RecordRow | None:
    line = open_records(tx, arrival.place.thread)
    return line[0] if line and _is_senders(tx, line[0], arrival) else None


def _is_senders(tx: Tx, record: RecordRow, arrival: Arrival) -> bool:
    sender = sender_digest(tx, arrival.place.route.name, arrival.message.sender.id)
    return not arrival.message.group or record.sender == sender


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


def ignored(place: Place) -> Accepted:
    return Accepted(None, place.thread_id, News(place.thread))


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


def start_over(tx: Tx, record: RecordRow, news: News) -> None:
    """Shut out a locked, open turn, whether it waits, runs or is paused, and let it run afresh.

    Its answers were given to another request, so they go, with its memo and its open question.
    Its steps stay.
    """
    work = close_steps(tx, record, close_question(tx, record, "cancelled"))
    if work.asked:
        withdraw_records(tx, [record.id])
    contents.erase(tx, [work.memo_ref, *(ref for each in work.asked for ref in own_refs(each))])
    fresh = record.work and replace(work, asked=(), noted=0, memo_ref=None).encode()
    shut_out(tx, record, fresh, news)
