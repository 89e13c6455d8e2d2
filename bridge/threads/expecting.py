"""What an operator saw of a thread when they chose to act. If it has changed, nothing is done."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from sqlalchemy import bindparam, select

from bridge.history.handle import revision_of
from bridge.history.tree import history_row
from bridge.store import Tx
from bridge.store.tables.threads import records
from bridge.threads.generations import Mode, open_generations, open_records
from bridge.threads.handles import handle_of
from bridge.threads.questions import open_question
from bridge.values.errors import ConflictError
from bridge.values.validation import fold

_REPLY_SINCE = (
    select(records.c.id)
    .where(records.c.generation_id == bindparam("generation_id"), records.c.id > bindparam("seen"))
    .where(records.c.kind == "operator")
    .limit(1)
)


class Expected(BaseModel):
    """Only the fields that are given are checked."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    handle: str | None = None
    """The thread has not been deleted."""
    mode: Annotated[Mode, BeforeValidator(fold)] | None = None
    question_id: str | None = None
    """No question is open but this one. Empty if none was."""
    seen: Annotated[str, Field(pattern=r"^[0-9]{1,18}$")] | None = None
    """No operator has written since the record with this id."""
    revision: str | None = None
    """The history is as it was when it gave this."""

    def check(self, tx: Tx, thread: str) -> None:
        generation = open_generations(tx, [thread]).get(thread)
        if self.handle and self.handle != (generation and handle_of(generation.id, thread)):
            raise ConflictError("the thread has been deleted", code="thread_deleted")
        if self.mode not in (None, mode := generation.mode if generation else "agent"):
            what = "taken over" if mode == "manual" else "handed back"
            raise ConflictError(f"the thread has already been {what}", code="mode_changed")
        if self.revision:
            history = history_row(tx, generation.id) if generation else None
            if self.revision != revision_of(history):
                raise ConflictError(
                    "the conversation has changed since you looked at it", code="history_changed"
                )
        if self.question_id is not None:
            for head in open_records(tx, thread)[:1]:
                if head.status == "paused" and open_question(tx, head).id != self.question_id:
                    raise ConflictError(
                        "the agent has just asked a question", code="question_opened"
                    )
        if (
            self.seen
            and generation
            and tx.first(_REPLY_SINCE, generation_id=generation.id, seen=int(self.seen))
        ):
            raise ConflictError("an operator has just written here", code="already_replied")
