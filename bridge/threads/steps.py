"""A record's stored steps. Each is one of its generation's contents, listed in its work."""

from collections.abc import Sequence
from dataclasses import replace

from bridge.agents.steps import (
    NOT_RUN,
    UNFINISHED,
    Calls,
    Progress,
    Returned,
    Step,
    decode_step,
    encode_step,
)
from bridge.store import Tx, contents
from bridge.threads.records import RecordRow
from bridge.threads.work import Work
from bridge.values.history import ToolCallPart


def read_steps(tx: Tx, works: Sequence[Work]) -> list[list[Step]]:
    values = contents.get(tx, [ref for work in works for ref in work.step_refs])
    return [[decode_step(values[r]) for r in work.step_refs if r in values] for work in works]


def has_acted(tx: Tx, record: RecordRow, work: Work) -> bool:
    """Whether an open turn has made a call, or may be making one."""
    [steps] = read_steps(tx, [work])
    return any(isinstance(step, Calls | Returned) for step in _begun(steps, record))


def close_steps(tx: Tx, record: RecordRow, work: Work) -> Work:
    """What the turn was asked has changed. What it did stands, and it goes on with nothing else."""
    [steps] = read_steps(tx, [work])
    steps = _begun(steps, record)
    done = {step.key for step in steps if isinstance(step, Returned)}
    keys = [key for s in steps if isinstance(s, Calls) and s.by_model for key in s.keys]
    steps += [Returned(key, unfinished(record.status), True) for key in keys if key not in done]
    return _rewrite(tx, record, work, steps)


def strip_steps(tx: Tx, record: RecordRow, work: Work) -> Work:
    """Keep only the calls and their results, since the rest may quote an erased message."""
    [steps] = read_steps(tx, [work])
    bare = [
        Calls(tuple(p for p in s.parts if isinstance(p, ToolCallPart)), s.keys, None, s.within)
        if isinstance(s, Calls)
        else s
        for s in _begun(steps, record)
    ]
    return _rewrite(tx, record, work, bare)


def unfinished(status: str) -> str:
    """What the history says in place of a result, when a turn with this status ends."""
    return NOT_RUN if status == "paused" else UNFINISHED


def _begun(steps: list[Step], record: RecordRow) -> list[Step]:
    """Without a framework's progress, and without calls that have done nothing but wait."""
    done = {step.key for step in steps if isinstance(step, Returned)}
    done |= {step.within for step in steps if isinstance(step, Calls)}
    return [
        step
        for step in steps
        if not isinstance(step, Progress)
        and not (
            isinstance(step, Calls) and record.status == "paused" and done.isdisjoint(step.keys)
        )
    ]


def _rewrite(tx: Tx, record: RecordRow, work: Work, steps: Sequence[Step]) -> Work:
    if not work.step_refs:
        return work
    contents.erase(tx, work.step_refs)
    refs = contents.put(tx, [(record.generation_id, encode_step(step)) for step in steps])
    return replace(work, step_refs=tuple(refs))
