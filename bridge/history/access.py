"""How the library reaches the store, and its `thread.operation` spans.

Those carry digests, message ids, roles, counts and decisions."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Concatenate, ParamSpec, TypeVar

from opentelemetry import trace
from opentelemetry.trace import Span, StatusCode

from bridge.history.handle import Handle
from bridge.history.storage import Storage
from bridge.store import Tx
from bridge.values.errors import BridgeError, StoreUnavailableError
from bridge.values.history import Receipt, Snapshot, ThreadCommitError, ThreadError

R = TypeVar("R")
P = ParamSpec("P")

_MOST_LISTED = 64


class Access:
    """Runs operations on one thread, and turns the store's failures into the library's."""

    def __init__(self, handle: Handle, storage: Storage | None) -> None:
        self.handle, self._storage = handle, storage

    @property
    def storage(self) -> Storage:
        if not isinstance(self._storage, Storage) or self._storage.closed:
            raise ThreadError(
                "a thread needs a storage that is open: use bridge.open_storage(…)",
                "unsupported_capability",
            )
        return self._storage

    @property
    def digest(self) -> str:
        return self.storage.store.digest("thread", self.handle.thread_id)

    @contextmanager
    def operation(self, name: str) -> Iterator[Span]:
        with traced(name, self.digest) as span, storage_failures():
            yield span

    async def query(
        self, body: Callable[Concatenate[Tx, Handle, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        with storage_failures():
            return await self.storage.store.query(body, self.handle, *args, **kwargs)

    async def change(
        self, body: Callable[Concatenate[Tx, Handle, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """Run `body` under the thread's lock, in one commit with the other changes that wait."""
        change = (self.digest, lambda tx: body(tx, self.handle, *args, **kwargs))
        with storage_failures():
            result: R = await self.storage.store.write(_change_each, change)
        return result


@contextmanager
def storage_failures() -> Iterator[None]:
    try:
        yield
    except StoreUnavailableError as error:
        raise ThreadCommitError(str(error)) from error
    except BridgeError:
        raise
    except Exception as error:
        # A driver's or a decoder's own message may quote content.
        raise ThreadCommitError(f"the storage failed with {type(error).__name__}") from error


def _change_each(tx: Tx, changes: list[tuple[str, Callable[[Tx], Any]]]) -> list[Any]:
    # A refusal is raised and not returned, so that whatever it had begun is rolled back.
    tx.lock(digest for digest, _ in changes)
    return [body(tx) for _, body in changes]


@contextmanager
def traced(name: str, digest: str) -> Iterator[Span]:
    # An exception's message and its cause may quote content, so only its code is recorded.
    with trace.get_tracer("threadbridge").start_as_current_span(
        "thread.operation",
        attributes={"thread.operation": name, "thread.digest": digest},
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield span
        except Exception as error:
            code = error.code if isinstance(error, BridgeError) else type(error).__name__
            span.set_attribute("error.type", code)
            span.set_status(StatusCode.ERROR)
            raise


def note_messages(span: Span, ids: Sequence[str], roles: Sequence[str] = ()) -> None:
    span.set_attribute("thread.message_count", len(ids))
    span.set_attribute("thread.message_ids", ids[:_MOST_LISTED])
    if roles:
        span.set_attribute("thread.roles", roles[:_MOST_LISTED])


def note_receipt(span: Span, receipt: Receipt) -> None:
    _note(span, status=receipt.status, replayed=receipt.replayed)
    _note(span, parent_id=receipt.parent_id, head=receipt.selected_head)


def note_snapshot(span: Span, snapshot: Snapshot) -> None:
    _note(span, head=snapshot.head, revision=snapshot.revision, entry_count=len(snapshot.entries))


def note_request(span: Span, size: int, revision: str, warning: str | None) -> None:
    _note(span, sent_count=size, revision=revision, warning=warning)


def _note(span: Span, **values: str | int | None) -> None:
    span.set_attributes({f"thread.{k}": v for k, v in values.items() if v is not None})
