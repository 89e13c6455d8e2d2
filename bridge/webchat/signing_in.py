"""Carrying a conversation that began anonymously over to the visitor who has signed in.

It moves to the end of their own thread, and the anonymous one is erased. So the site's id alone
finds, exports and erases all of it, and the token that is left in a browser opens nothing.
"""

from contextlib import suppress
from dataclasses import dataclass

from bridge.config.settings import Settings
from bridge.erasure.closing import close_generations
from bridge.erasure.eraser import Eraser, TeardownIncompleteError
from bridge.history import assets, hosted
from bridge.history.codec import NewMessage, encode
from bridge.history.storage import Storage
from bridge.history.tree import MessageRow, as_message, history_row
from bridge.runtime.news import WHOLE_THREAD, News
from bridge.store import Store, Tx
from bridge.threads.generations import (
    GenerationRow,
    Place,
    add_aliases,
    locate,
    lock_open_generation,
    open_records,
    sender_digest,
    thread_digest,
)
from bridge.threads.links import linked, lock_people
from bridge.threads.moving import Heir, interim_file_bytes, move_generation, selected_groups
from bridge.threads.names import open_thread
from bridge.values.errors import ConflictError, ForbiddenError, TooLargeError
from bridge.webchat.visitors import Visitor

# It is all held in memory, and written in one transaction.
MAX_MESSAGES, MAX_FILE_BYTES = 2000, 32 * 2**20

_Staged = list[list[tuple[MessageRow, NewMessage]]]


class StillAnsweringError(ConflictError):
    code = "turn_in_flight"

    def __init__(self) -> None:
        super().__init__("a message in one of the two conversations is still being answered")


@dataclass(frozen=True, slots=True)
class _Plan:
    old: GenerationRow
    revision: int
    heir: Heir
    groups: list[list[MessageRow]]
    interim_bytes: int


@dataclass(eq=False, repr=False)
class SignIns:
    settings: Settings
    store: Store
    storage: Storage
    eraser: Eraser

    async def carry_over(self, visitor: Visitor, anonymous: str) -> None:
        """It does nothing if that address has no conversation, so it can be repeated."""
        if not (plan := await self.store.transact(_plan, visitor, anonymous)):
            return
        staged: _Staged = []
        try:
            await self._stage(plan, staged)
            news = await self.store.transact(self._move, visitor, anonymous, plan, staged)
        except BaseException:
            messages = [message for group in staged for _, message in group]
            await hosted.unstage(self.storage, plan.heir.generation_id, messages)
            raise
        # The sweep finishes it.
        with suppress(TeardownIncompleteError):
            await self.eraser.finish([plan.old.id], news)

    async def _stage(self, plan: _Plan, staged: _Staged) -> None:
        storage, old_id = self.storage, plan.old.id
        groups = [[(row, as_message(row)) for row in group] for group in plan.groups]
        keys = [key for group in groups for _, m in group for key in assets.stored_keys(m.content)]
        sizes = (await assets.locate(storage, old_id, keys)).values()
        if plan.interim_bytes + sum(each.size for each in sizes) > MAX_FILE_BYTES:
            raise TooLargeError(f"at most {MAX_FILE_BYTES // 2**20} MB of files are carried over")
        files = await assets.load(storage, old_id, keys)
        for group in groups:
            whole = [
                encode(NewMessage(m.id, m.role, assets.filled(m.content, files), m.metadata))
                for _, m in group
            ]
            uploaded = await assets.upload(storage, plan.heir.generation_id, whole)
            staged.append(list(zip((row for row, _ in group), uploaded, strict=True)))

    def _move(
        self, tx: Tx, visitor: Visitor, anonymous: str, plan: _Plan, staged: _Staged
    ) -> list[News]:
        if not (found := _lock(tx, visitor, anonymous)):
            return []
        old, revision, heir = found
        planned = plan.old.id, plan.revision, plan.heir.generation_id
        if (old.id, revision, heir.generation_id) != planned:
            raise StillAnsweringError
        move_generation(tx, old, heir, staged)
        # An application may have noted the old id. A person's thread is not one route's to name.
        if not heir.place.person_id:
            add_aliases(tx, [(old.thread, heir.generation_id)])
        closed = close_generations(tx, [old.id], self.settings.turn_timeout_seconds)
        return [*closed, News(heir.place.thread, changed=(WHOLE_THREAD,))]


def _plan(tx: Tx, visitor: Visitor, anonymous: str) -> _Plan | None:
    found = _lock(tx, visitor, anonymous)
    if not found:
        return None
    return _Plan(*found, selected_groups(tx, found[0].id), interim_file_bytes(tx, found[0].id))


def _lock(tx: Tx, visitor: Visitor, anonymous: str) -> tuple[GenerationRow, int, Heir] | None:
    """The anonymous generation with its history's revision, and who is to have it."""
    route, address = visitor.route, visitor.address
    thread = thread_digest(tx, route.name, anonymous)
    lock_people(tx)
    tx.lock([thread, *visitor.threads(tx)])
    if linked(tx, [thread]):
        raise ForbiddenError("the anonymous conversation is linked to a person, and stays theirs")
    if not (old := lock_open_generation(tx, thread)) or not (history := history_row(tx, old.id)):
        return None
    if history.length > MAX_MESSAGES:
        raise TooLargeError(f"at most {MAX_MESSAGES:,} messages are carried over")
    locate(tx, [place := Place(route, address, sender=address)])
    heads = [line[0] for each in (thread, place.thread) if (line := open_records(tx, each))]
    # A question may stay open, such as "Please sign in, and then press Continue". Two may not.
    if len(heads) > 1 or any(head.status != "paused" for head in heads):
        raise StillAnsweringError
    heir = Heir(place, sender_digest(tx, route.name, address), open_thread(tx, place))
    return old, history.revision, heir
