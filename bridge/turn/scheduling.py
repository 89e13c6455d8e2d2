"""A turn's schedules: reading them as it begins, and storing its changes as it commits."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from bridge.agents.agenda import Change, pending
from bridge.runtime.news import News
from bridge.store import Tx
from bridge.threads.envelopes import Envelope
from bridge.threads.event_records import cancel_schedules
from bridge.threads.ids import record_of
from bridge.threads.records import live_records
from bridge.threads.schedules import (
    NewSchedule,
    add_schedules,
    erase_of_turns,
    read_schedules,
    schedules_in,
)

if TYPE_CHECKING:
    from bridge.turn.beginning import Begun


def load_schedules(tx: Tx, turns: Sequence["Begun"]) -> None:
    """An application's are left out: a participant could talk the agent into showing them."""
    ids = [each for turn in turns for each in _generations(turn)]
    rows = [row for row in schedules_in(tx, ids) if row.made_in]
    found = defaultdict(list)
    for row, (schedule, _) in zip(rows, read_schedules(tx, rows), strict=True):
        found[row.generation_id].append((row.made_in, schedule))
    for turn in turns:
        replaced = _replaced_turn(tx, turn)
        turn.schedules = [
            schedule
            for generation_id in _generations(turn)
            for made_in, schedule in found[generation_id]
            if made_in != replaced
        ]


def save_schedules(tx: Tx, turns: Sequence[tuple["Begun", Sequence[Change], News]]) -> None:
    rows = schedules_in(tx, [each for turn, _, _ in turns for each in _generations(turn)])
    new = []
    for turn, changes, news in turns:
        record, said = turn.record, turn.inputs.said[-1].envelope
        if replaced := _replaced_turn(tx, turn):
            erase_of_turns(tx, record.generation_id, [replaced])
        own = [row for row in rows if row.generation_id in _generations(turn)]
        added = {each.id: each for each in pending(changes)}
        # A correction makes the ids of the turn that it corrects, and so replaces its schedules.
        keys = {each for each in changes if isinstance(each, str)}
        if keys := keys | {row.key for row in own if row.key in added}:
            cancel_schedules(tx, record.thread, own, keys, news)
        for each in added.values():
            envelope = Envelope(said.target, said.sender, said.group, kind="event", value=each.id)
            new.append(
                NewSchedule(
                    each,
                    record.generation_id,
                    record.route,
                    record.sender,
                    envelope,
                    news,
                    record.id,
                )
            )
    if new:
        add_schedules(tx, new)


def _generations(turn: "Begun") -> list[int]:
    return [turn.record.generation_id, *turn.context]


def _replaced_turn(tx: Tx, turn: "Begun") -> int | None:
    """The record whose turn this one takes the place of, after an edit or to regenerate it."""
    if not (first := record_of(turn.inputs.work.beside or "")):
        return None
    found = live_records(tx, [first]).get(first)
    return (found and found.merged_into) or first
