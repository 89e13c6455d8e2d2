"""The library's face: one thread in one storage."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from opentelemetry.trace import Span

from bridge.history import access, assets, erasing, owners, pages, turns, writes
from bridge.history.access import Access, storage_failures
from bridge.history.codec import check_id, invalid
from bridge.history.exchanges import estimate_tokens
from bridge.history.handle import Handle, revision_of
from bridge.history.projection import Projected
from bridge.history.publishing import select_message
from bridge.history.storage import Storage
from bridge.history.tree import Tree, head_of
from bridge.history.views import View
from bridge.store import Tx
from bridge.values.errors import BridgeError
from bridge.values.frozen import replace
from bridge.values.history import (
    ROOT,
    CountTokens,
    Message,
    MessageInput,
    ModelView,
    Outline,
    Owner,
    OwnerState,
    Projection,
    Receipt,
    Root,
    Snapshot,
    ThreadCommitError,
    ThreadError,
    ThreadInUseError,
    TurnResult,
)


def thread(thread_id: str, storage: Storage | None = None, *, owner: str | None = None) -> "Thread":
    """Name a thread. Nothing is read or created until it is used.

    With `owner`, reads, appends and turns use that owner's head, while edits and selection move the
    main one. An id has 1 to 512 characters, with no control character and no space at either end;
    any other raises ThreadError. Ids that start with `bridge:` are the gateway's: a write to one
    that it has not opened is `not_found`.
    """
    check_id(thread_id, "a thread id")
    if owner is not None:
        check_id(owner, "an owner id")
    return Thread(Handle(thread_id, owner), storage)


class Thread:
    """A tree of immutable messages with one selected path. Failures are `ThreadError`s.

    A group is the messages of one append, and the head is the end of the selected path.

    `append`, `read`, `edit`, `select`, `redact`, `delete` and `run` each emit an OpenTelemetry span
    named `thread.operation`. Its attributes are the operation, a digest of the thread's id, message
    ids, roles, counts, the commit's status and any error code.
    """

    def __init__(self, handle: Handle, storage: Storage | None) -> None:
        self.id = handle.thread_id
        self._handle, self._access = handle, Access(handle, storage)
        self.owners = Owners(self._access)

    async def append(
        self, messages: MessageInput | Sequence[MessageInput], *, after: str | Root | None = None
    ) -> Receipt:
        """Publish messages as one group, after `after` or else after the head as it is now.

        A message has a `role` and `content`, and may have an `id` and `metadata`. `after=ROOT`
        starts a new root. If the parent is no longer the head by then, the group is kept as an
        alternative: of appends that saw the same head, in any number of processes, exactly one is
        selected.

        With the same ids, the call is safe to repeat. Any other reuse of an id is
        `identity_conflict`.
        """
        with self._access.operation("append") as span:
            if not (batch := turns.as_batch(messages)):
                raise invalid("an append needs at least one message")
            write = writes.prepare(self._access.storage, self._handle, batch)
            return await self._publish(span, write._replace(after=after))

    async def edit(
        self,
        message_id: str,
        content: turns.Parts,
        *,
        id: str | None = None,  # noqa: A002
        metadata: Any = None,
    ) -> Receipt:
        """Publish a new version beside a live user message that is alone in its group, and
        select it. Any other message is `invalid_group`: revise its whole group with `append`
        instead."""
        with self._access.operation("edit") as span:
            message = {"id": id, "role": "user", "content": content, "metadata": metadata}
            write = writes.prepare(self._access.storage, Handle(self.id), [message])
            return await self._publish(span, write._replace(edit_of=check_id(message_id)))

    async def read(
        self, *, at: str | None = None, before: str | None = None, limit: int | None = None
    ) -> Snapshot:
        """Read the selected path, or with `at` the path that ends at that message, on any branch.

        `before` keeps what is older than that message, which must open a group on the path. `limit`
        keeps the newest whole groups that fit, and always at least one. When paging, pass the first
        page's head as `at`, so that the cursor stays valid if someone edits meanwhile.
        """
        with self._access.operation("read") as span:
            return await self._loaded(span, await self._access.query(pages.read, at, before, limit))

    async def select(self, message_id: str, *, limit: int | None = None) -> Snapshot:
        """Switch to a sibling of a group on the selected path, and read the path that results.

        What was last selected below that sibling is restored. A message that is already on the path
        changes nothing.
        """
        with self._access.operation("select") as span:
            pages.check_limit(limit)
            # The page is read afterwards, so that a long one does not hold up other writers.
            head = await self._access.change(_select, message_id)
            page = await self._access.query(_read_main, head, limit)
            return await self._loaded(span, page)

    async def redact(self, message_ids: str | Iterable[str]) -> None:
        """Erase these messages for good. If it fails with `commit_failed`, call it again. A
        thread of the gateway's is `in_use`."""
        with self._access.operation("redact") as span:
            given = [message_ids] if isinstance(message_ids, str) else message_ids
            if not (ids := list(given) if isinstance(given, Iterable) else []):
                raise invalid("name at least one message to redact")
            history_id = await self._access.change(_redact, ids)
            access.note_messages(span, ids)
            await erasing.finish_erasure(self._access.storage, history_id)

    async def delete(self) -> None:
        """Erase the thread and retire its id. If it fails with `commit_failed`, call it again. A
        thread that has an owner, or is the gateway's, is `in_use`."""
        with self._access.operation("delete"):
            history_id = await self._access.change(owners.delete_unowned)
            await erasing.finish_erasure(self._access.storage, history_id)

    async def inspect(self) -> Outline:
        """The whole tree, without content or metadata."""
        return await self._access.query(pages.outline)

    async def revision(self) -> str:
        """An opaque token that changes whenever the thread does, and never changes back."""
        return await self._access.query(lambda tx, handle: revision_of(handle.find(tx)))

    async def model_view(self, history: Projection = None) -> ModelView:
        """What a turn would send of this thread, for callers that manage their own turns."""
        request = turns.Request((), (), history, None, estimate_tokens)
        pinned, sent = await self._project(request)
        return ModelView(messages=tuple(sent.messages), head=pinned.head, revision=pinned.revision)

    async def run(
        self,
        model_call: turns.ModelCall,
        input: turns.Input | None = None,  # noqa: A002
        *,
        history: Projection = None,
        messages: Sequence[MessageInput] | None = None,
        instructions: str | None = None,
        max_input_tokens: int | None = None,
        count_tokens: CountTokens = estimate_tokens,
    ) -> TurnResult:
        """Send the history and `input` to `model_call`; commit `input` and the reply as one group.

        `model_call` gets a list of `Message`, and returns text, or the assistant and tool messages
        that it adds. Only live messages are sent: if a tool call or a result is redacted, the call
        and all its results are left out. `history` limits them, and None sends all. `instructions`
        are sent first. They, summaries and empty replies are never committed. `messages`, even
        `[]`, is a transcript of the caller's own, which takes the thread's place: nothing is then
        read or committed.

        Unless `count_tokens` is given, a token is four bytes of UTF-8, a message costs four more,
        and a file 1,000.

        - If the thread changes before the call, this raises `identity_conflict` or `deleted`, and
          nothing is sent.
        - Past `max_input_tokens`, it raises BridgeError with the code `too_large`, and nothing is
          sent.
        - What `model_call` raises reaches you, and nothing is committed.
        - If the head moves during the call, the turn is committed as an alternative.
        - If the commit fails, it raises ThreadCommitError, which has what is needed to repeat it.
        """
        if input is None and messages is None:
            raise invalid("a turn needs an input, or a transcript as `messages`")
        first = [{"role": "system", "content": instructions}] if instructions else []
        inputs = [] if input is None else [turns.user_message(input)]
        request = turns.Request(
            turns.checked(first), inputs, history, max_input_tokens, count_tokens
        )
        if messages is None:
            return await self._run(model_call, request)
        sent = await request.around(None, View(0, 0, turns.checked(turns.as_batch(messages))))
        return turns.result_of(turns.accepted(await turns.reply_of(model_call, sent)), sent)

    async def _run(self, model_call: turns.ModelCall, request: turns.Request) -> TurnResult:
        with access.traced("run", self._access.digest) as span:
            pinned, sent = await self._project(request)
            access.note_request(span, len(sent.messages), pinned.revision, sent.warning)
            write = writes.prepare(self._access.storage, self._handle, request.inputs)
            await self._access.query(turns.check_before_dispatch, pinned.revision, write)
            reply = await turns.reply_of(model_call, sent)
            group: tuple[Message, ...] = ()
            after = pinned.head or ROOT
            try:
                group = (*request.inputs, *turns.accepted(reply))
                receipt = await self.append(group, after=after)
            except ThreadError as error:
                failure = ThreadCommitError(f"the turn was not committed: {error}")
                failure.messages, failure.after = group, after
                raise failure from error
            access.note_receipt(span, receipt)
            return replace(turns.result_of(group[1:], sent), thread_commit=receipt)

    async def _project(self, request: turns.Request) -> tuple[turns.Pinned, Projected]:
        pinned = await self._access.query(turns.pin, request.projection, request.count)
        with storage_failures():
            return pinned, await request.around(self._access.storage, pinned.view)

    async def _loaded(self, span: Span, page: pages.Page) -> Snapshot:
        access.note_snapshot(span, page.snapshot)
        return await pages.with_files(self._access.storage, page)

    async def _publish(self, span: Span, write: writes.Write) -> Receipt:
        access.note_messages(span, write.ids, [message.role for message in write.group])
        # Appends that start together are looked at together, and so see the same head.
        begun = await self._access.storage.store.read(_begin_each, write)
        receipt = begun if isinstance(begun, Receipt) else await self._commit(write, begun)
        access.note_receipt(span, receipt)
        return receipt

    async def _commit(self, write: writes.Write, begun: writes.Begun) -> Receipt:
        storage, change = self._access.storage, self._access.change
        if not (storage.objects and assets.files_of(write.group)):
            return await change(lambda tx, _: writes.commit(tx, write, begun))
        history_id = begun.history_id or await change(lambda tx, at: at.find_or_create(tx).id)
        staged = write._replace(group=await assets.upload(storage, history_id, write.group))
        receipt = None
        try:
            receipt = await change(lambda tx, _: writes.commit(tx, staged, begun))
            return receipt
        finally:
            if receipt is None or receipt.replayed:
                # If this fails too, their rows remain for the next erasure or sweep to find.
                with suppress(BridgeError):
                    await assets.discard(storage, history_id, staged.group)


class Owners:
    """A thread's named holders. While any remains, open or closed, it cannot be deleted."""

    def __init__(self, access: Access) -> None:
        self._access = access

    async def register(
        self, owner_id: str, *, state: OwnerState = "open", head: str | None = None
    ) -> Thread:
        """Add an owner, and return the thread as it sees it. Its head is empty, or `head`, which
        must end a group."""
        await self._access.change(owners.register, owner_id, state, head)
        return thread(self._access.handle.thread_id, storage=self._access.storage, owner=owner_id)

    async def close(self, owner_id: str) -> None:
        """Mark an owner as finished. It still holds the thread."""
        await self._access.change(owners.close, owner_id)

    async def release(self, owner_id: str) -> None:
        """Drop an owner and its head. Its messages stay."""
        await self._access.change(owners.release, owner_id)

    async def list(self) -> tuple[Owner, ...]:
        """Every owner, open or closed."""
        return await self._access.query(owners.all_of)


def _begin_each(tx: Tx, batch: list[writes.Write]) -> list[writes.Begun | Receipt | Exception]:
    results: list[writes.Begun | Receipt | Exception] = []
    for write in batch:
        try:
            results.append(writes.begin(tx, write))
        except ThreadError as refusal:
            results.append(refusal)
    return results


def _select(tx: Tx, handle: Handle, message_id: str) -> str | None:
    history = handle.existing(tx)
    tree = Tree(tx, history.id)
    return tree.last_id(select_message(tree, head_of(history), tree.get(message_id)))


def _read_main(tx: Tx, handle: Handle, head: str | None, limit: int | None) -> pages.Page:
    return pages.read(tx, Handle(handle.thread_id), head, None, limit)


def _redact(tx: Tx, handle: Handle, message_ids: list[str]) -> int:
    history = handle.existing(tx)
    if history.hosted:
        raise ThreadInUseError(
            "the gateway owns this thread; use its redact door, which also reaches the records, "
            "the unsent replies and the agent's own memory"
        )
    erasing.redact_messages(tx, history.id, message_ids)
    return history.id
