"""What operators do with people: link, show, list, unlink, look up and export."""

from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, Literal

from pydantic_core import from_json
from sqlalchemy import bindparam, select

from bridge.agents.state import stored_json
from bridge.config.settings import Settings
from bridge.history.codec import StoredMedia
from bridge.history.storage import Storage
from bridge.history.tree import IN_HISTORY, LOADED, MessageRow, as_message
from bridge.people import candidates, linking, reach
from bridge.people.candidates import spellings
from bridge.people.linking import Participant
from bridge.people.reach import AUTHORS, Reach, former_members, left_behind
from bridge.people.views import (
    WRITTEN_IN_GROUPS,
    Address,
    Export,
    ExportedFile,
    ExportedMessage,
    ExportedNote,
    ExportedQuote,
    ExportedReaction,
    ExportedState,
    ExportedStep,
    ExportedThread,
    Found,
    Person,
    describe_person,
    person_states,
    require_person,
)
from bridge.runtime.callers import Caller
from bridge.runtime.news import Announcer, News
from bridge.runtime.routing import Routing
from bridge.senders.views import opt_outs_of, pairings_of
from bridge.store import Store, Tx, contents
from bridge.store.contents import value_of
from bridge.store.pages import NO_CURSOR, Page, newest_first, paginate
from bridge.store.tables.history import messages, summaries
from bridge.store.tables.people import people
from bridge.store.tables.threads import generations, records, states
from bridge.threads import feedback, quotes, unquoting
from bridge.threads.answers import RecordFile, interim_files_by_place, own_file, unsent_files
from bridge.threads.downloads import Placeholders, download_of
from bridge.threads.generations import IS_OPEN
from bridge.threads.ids import record_of
from bridge.threads.links import lock_people
from bridge.threads.notes import list_notes
from bridge.threads.records import RECORDS, RecordRow
from bridge.threads.schedules import describe_schedules, schedules_in
from bridge.threads.views import describe_records
from bridge.threads.work import Work
from bridge.values.errors import UnavailableError
from bridge.values.history import ContentPart, MediaPart
from bridge.values.threads import check_address
from bridge.values.times import moment

_PAGE = newest_first(select(people).where(people.c.merged_into.is_(None)), people.c.id)

_THREAD_ID = select(value_of(generations.c.thread_id_ref)).where(
    generations.c.id == bindparam("history_id"), IS_OPEN
)
# Expired records too: until retention has reached them, they are held.
_RECORDS = RECORDS.where(records.c.generation_id == bindparam("history_id")).order_by(records.c.id)
_MESSAGES = LOADED.where(IN_HISTORY).order_by(messages.c.created_at, messages.c.depth)
_SUMMARIES = select(value_of(summaries.c.text_ref)).where(
    summaries.c.history == bindparam("history_id")
)
_STATE = select(states.c.key, value_of(states.c.value_ref)).where(
    states.c.subject == bindparam("history_id"), states.c.sender == ""
)


@dataclass(eq=False, repr=False)
class People:
    settings: Settings
    store: Store
    storage: Storage
    announcer: Announcer
    routing: Routing

    async def link(self, caller: Caller, addresses: Sequence[Address]) -> Person:
        caller.require_routes(each.route for each in addresses)
        joining = []
        for each in addresses:
            route = await self.routing.get(each.route)
            address = check_address(route.channel.target(each.address).address)
            joining.append(Participant(route, address))

        def link(tx: Tx) -> Person:
            person = describe_person(tx, linking.link(tx, joining, self.routing.known))
            # Raising undoes the link.
            caller.require_routes(person.routes)
            return person

        return await self.store.transact(link)

    async def unlink(
        self, caller: Caller, person_id: str, address: Address
    ) -> tuple[Person, list[str]]:
        """Also gives the digests of the links that it has removed."""
        spelled = await spellings(self.store, self.routing, caller, address.address, address.route)

        def unlink(tx: Tx) -> tuple[Person, list[str], list[News]]:
            lock_people(tx)
            person = require_person(tx, caller, person_id)
            member = candidates.member_of(tx, person, spelled, address.address.strip())
            own = linking.lock_participant(tx, [member])
            news = linking.cancel_open(tx, person, own)
            news += linking.unlink(tx, own, self.settings.turn_timeout_seconds)
            return describe_person(tx, person), list(own.links), news

        person, unlinked, news = await self.store.transact(unlink)
        await self.announcer.tell(*news)
        # The unlink stands even if the address has to wait in the log for the next scrub.
        with suppress(UnavailableError):
            await self.store.scrub()
        return person, unlinked

    async def get(self, caller: Caller, person_id: str) -> Person:
        return await self.store.query(
            lambda tx: describe_person(tx, require_person(tx, caller, person_id))
        )

    async def page(self, caller: Caller, cursor: int | None, limit: int) -> Page[Person]:
        def read(tx: Tx) -> Page[Person]:
            found = tx.all(_PAGE, cursor=cursor or NO_CURSOR, most=limit + 1)
            rows, next_cursor = paginate(found, limit)
            described = (describe_person(tx, row) for row in rows)
            items = [each for each in described if all(map(caller.reaches, each.routes))]
            return Page(items=items, next_cursor=next_cursor)

        return await self.store.query(read)

    async def lookup(self, caller: Caller, typed: str, route: str | None = None) -> Found:
        spelled = await spellings(self.store, self.routing, caller, typed, route)
        return await self.store.query(candidates.look_up, caller, spelled)

    async def export_address(
        self,
        caller: Caller,
        files: Placeholders,
        typed: str,
        route: str | None = None,
        candidate: str | None = None,
    ) -> Export:
        spelled = await spellings(self.store, self.routing, caller, typed, route)
        chosen = await self.store.query(candidates.choose, caller, spelled, candidate)
        return await export(self.storage, files, chosen.reach)

    async def export_person(self, caller: Caller, files: Placeholders, person_id: str) -> Export:
        def find(tx: Tx) -> Reach:
            found = candidates.person_reach(tx, caller, person_id)
            caller.require_routes(reach.spanned_routes(tx, found))
            return found

        return await export(self.storage, files, await self.store.query(find))


@dataclass(frozen=True, slots=True)
class _Share:
    """Their part of a generation."""

    kind: Literal["own", "group", "left"]
    senders: set[str]
    others_until: int = 0
    """In their own: someone else may have written each record before this one."""
    summaries: bool = False

    @property
    def whole(self) -> bool:
        return self.kind == "own" and not self.others_until

    def has(self, record_id: int, author: str | None) -> bool:
        return author in self.senders or (self.kind == "own" and record_id > self.others_until)

    def shows(self, message: MessageRow) -> bool:
        # Where others write, the agent's steps may be about them.
        if self.kind == "group":
            return bool(message.role == "user")
        return not ("-step" in message.id and (self.kind == "left" or self.others_until))


async def export(storage: Storage, files: Placeholders, reach: Reach) -> Export:
    """A thread at a time, so that no one read keeps a scrub waiting for long. No file is read: its
    `base64` is a placeholder."""
    document, shares = await storage.store.query(_outline, reach)
    for generation_id, share in sorted(shares.items()):
        listed = document.threads if share.kind == "own" else document.shared_threads
        listed += await _thread(storage, files, generation_id, share)
    return document


def _outline(tx: Tx, reach: Reach) -> tuple[Export, dict[int, _Share]]:
    """The document without its threads, and their share of each generation."""
    rows = person_states(tx, reach)
    values = contents.get(tx, [ref for _, _, ref in rows])
    document = Export(
        exported_at=moment(tx.now),
        people=[describe_person(tx, person) for person in reach.survivors],
        threads=[],
        shared_threads=[],
        reactions=_reactions(tx, reach),
        quoted=_quoted(tx, reach),
        person_state=[
            ExportedState(route=route, key=key, value=stored_json(values[ref]))
            for route, key, ref in rows
        ],
        pairings=pairings_of(tx, reach.senders),
        opt_outs=opt_outs_of(tx, reach.threads),
    )
    in_groups = tx.all(WRITTEN_IN_GROUPS, senders=list(reach.senders))
    shares = {row.generation_id: _Share("group", reach.senders) for row in in_groups}
    shares |= {row.id: _Share("left", reach.senders) for row in left_behind(tx, reach)}
    return document, shares | _own_shares(tx, reach)


def _reactions(tx: Tx, reach: Reach) -> list[ExportedReaction]:
    rows = tx.all(feedback.OF_SENDERS, senders=list(reach.senders))
    given = feedback.read_feedback(tx, rows)
    return [
        ExportedReaction(message_id=str(row.record_id), emoji=each.emoji, at=each.at)
        for row in rows
        if (each := given.get(row.ref))
    ]


def _quoted(tx: Tx, reach: Reach) -> list[ExportedQuote]:
    return [
        ExportedQuote(message_id=str(row.record_id), text=text)
        for row in tx.all(quotes.OF_SENDERS, senders=list(reach.senders))
        if (text := unquoting.text_of(tx, row))
    ]


def _own_shares(tx: Tx, reach: Reach) -> dict[int, _Share]:
    others, rows = former_members(tx, reach), reach.generations.values()
    until = {
        row.id: max(
            (o.left_id for o in others if o.person_id == row.person_id and o.left_id > row.id),
            default=0,
        )
        for row in rows
    }
    # A person's summary draws on all their threads, and is filed under each.
    mixed = any(until.values())
    return {row.id: _Share("own", reach.senders, until[row.id], not mixed) for row in rows}


async def _thread(
    storage: Storage, files: Placeholders, generation_id: int, share: _Share
) -> list[ExportedThread]:
    """Nothing, if it has been deleted."""
    if not (found := await storage.store.query(_read, generation_id, share)):
        return []
    thread, rows, waiting = found

    async def placeholder(file: RecordFile | StoredMedia) -> str | None:
        download = await download_of(storage, generation_id, file)
        return await files.add(download) if download else None

    async def as_json(part: ContentPart) -> dict[str, Any] | None:
        if not isinstance(part, StoredMedia):
            return _part_as_json(part)
        fields = _part_as_json(MediaPart(media_type=part.media_type, name=part.name, data=b""))
        return fields | {"base64": base64} if (base64 := await placeholder(part)) else None

    for row in rows:
        message = as_message(row)
        content = message.content
        thread.history.append(
            ExportedMessage(
                id=message.id,
                role=message.role,
                content=content
                if isinstance(content, str)
                else [each for part in content if (each := await as_json(part))],
                metadata=message.metadata,
                timestamp=moment(row.created_at),
            )
        )
    thread.waiting_files = [
        ExportedFile(message_id=str(n), name=file.name, media_type=file.media_type, base64=base64)
        for n, file in waiting
        if (base64 := await placeholder(file))
    ]
    return [thread]


def _read(
    tx: Tx, generation_id: int, share: _Share
) -> tuple[ExportedThread, list[MessageRow], list[tuple[int, RecordFile]]] | None:
    if not (names := tx.scalars(_THREAD_ID, history_id=generation_id)):
        return None
    thread = ExportedThread(thread_id=names[0].decode())
    author = dict(tx.all(AUTHORS, generation_id=generation_id))

    def theirs(record_id: int) -> bool:
        return share.has(record_id, author.get(record_id))

    if share.summaries:
        texts = tx.scalars(_SUMMARIES, history_id=generation_id)
        thread.summaries = [text.decode() for text in texts if text]
    if share.whole:
        thread.state = {k: stored_json(v) for k, v in tx.all(_STATE, history_id=generation_id)}
    own = [row for row in tx.all(_RECORDS, history_id=generation_id) if theirs(row.id)]
    thread.records = describe_records(tx, own)
    planned = schedules_in(tx, [generation_id])
    thread.schedules = describe_schedules(tx, [r for r in planned if share.has(r.id, r.sender)])
    if share.whole:
        thread.steps = [step for row in own if row.work for step in _steps(tx, row)]
        noted = reversed(list_notes(tx, [generation_id]).items)
        thread.notes = [ExportedNote(text=each.text, written_at=each.written_at) for each in noted]
    else:
        # Like the agent's steps and operators' notes, an error may quote the others.
        for record in thread.records:
            record.error, record.feedback = None, []
    shown = [
        row
        for row in tx.all(_MESSAGES, history_id=generation_id)
        if row.content is not None and theirs(record_of(row.id) or 1) and share.shows(row)
    ]
    return thread, shown, [(r.id, file) for r in own if r.work for file in _waiting_files(tx, r)]


def _steps(tx: Tx, record: RecordRow) -> list[ExportedStep]:
    stored = contents.get(tx, refs := Work.decode(record.work).step_refs)
    return [
        ExportedStep(message_id=str(record.id), step=from_json(stored[ref], cache_strings=False))
        for ref in refs
        if ref in stored
    ]


def _waiting_files(tx: Tx, record: RecordRow) -> list[RecordFile]:
    said = [file for files in interim_files_by_place(tx, record) for file in files]
    if record.kind == "operator":
        return [*unsent_files(tx, record), *said]
    numbers = range(len(Work.decode(record.work).file_refs))
    return [*filter(None, (own_file(tx, record, number) for number in numbers)), *said]


def _part_as_json(part: ContentPart) -> dict[str, Any]:
    fields = asdict(part)
    if isinstance(part, MediaPart) and (data := fields.pop("data")) is not None:
        fields["base64"] = b64encode(data).decode()
    return fields
