"""Giving a thread to an operator, who is known by the name of their key."""

from pydantic import BaseModel

from bridge.admin.keys import operators_of
from bridge.admin.threads import tidy
from bridge.erasure.redaction import require_generation
from bridge.runtime.callers import Caller
from bridge.store import Tx
from bridge.threads.assignments import assignees, set_assignee
from bridge.threads.generations import OPEN_ID
from bridge.threads.names import ThreadName
from bridge.values.errors import ConflictError, InvalidRequestError

ME, NOBODY = "me", "none"


class Assignment(BaseModel):
    thread_id: str
    assignee: str | None
    key_id: str | None
    """The assignee's newest key, by which the audit log names them."""
    operators: list[str]
    """Those who can be given it."""


def operator_named(caller: Caller, names: list[str], typed: str | None) -> str | None:
    """Whom a typed name means, as their key spells it. An unknown one stays as it is."""
    if typed is None or typed in names:
        return typed
    if (word := tidy(typed).casefold()) in (ME, NOBODY):
        return caller.name if word == ME else None
    return next((name for name in names if tidy(name).casefold() == word), typed)


def read_assignment(tx: Tx, thread: ThreadName) -> Assignment:
    assigned = assignees(tx, tx.scalars(OPEN_ID, thread=thread.digest))
    name, operators = next(iter(assigned.values()), None), operators_of(tx, thread.routes)
    return Assignment(
        thread_id=thread.thread_id,
        assignee=name,
        key_id=operators.get(name or ""),
        operators=sorted(operators, key=str.casefold),
    )


def assign(
    tx: Tx, caller: Caller, thread: ThreadName, typed: str | None, expected: str | None
) -> Assignment:
    """Only if `expected` still has it, so that nobody takes a thread from another unawares."""
    generation = require_generation(tx, thread)
    now = read_assignment(tx, thread)
    names = [*now.operators, *filter(None, [now.assignee])]
    wanted = operator_named(caller, names, typed)
    if wanted is not None and wanted not in names:
        raise InvalidRequestError(
            "assignee: no key of that name may operate on this thread; "
            f"choose from {', '.join(now.operators)}",
            code="unknown_operator",
        )
    if wanted == now.assignee:
        return now
    if operator_named(caller, names, expected) != now.assignee:
        raise ConflictError(
            f"the thread is now assigned to {now.assignee or 'nobody'}", code="assignment_changed"
        )
    set_assignee(tx, generation.id, wanted)
    return read_assignment(tx, thread)
