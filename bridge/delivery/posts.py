"""A post to the team's chat, and every change to one. `bridge.team` words them."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import bindparam, delete, null, select, update

from bridge.delivery.outbox import PartRow, read_parts, withdraw_parts
from bridge.runtime.happenings import happened
from bridge.store import Tx, contents
from bridge.store.sql import among, bound, typed_row
from bridge.store.tables.base import Time
from bridge.store.tables.posts import posts

_READ = {
    name: select(posts).where(among(posts.c[name], "keys"))
    for name in ("id", "generation_id", "record_id", "question")
}
_IN_CHAT = select(posts).where(posts.c.queue == bindparam("queue"), posts.c.question.is_not(None))
_BY_MESSAGE = select(posts).where(
    posts.c.queue == bindparam("queue"), posts.c.message == bindparam("message")
)
_OPEN = _IN_CHAT.where(posts.c.closed_at.is_(None)).limit(2)
_CLOSED_SINCE = _IN_CHAT.where(posts.c.closed_at > bindparam("since", type_=Time)).limit(2)
_ONE = update(posts).where(posts.c.id == bindparam("id"))
_NOTE_MESSAGE = _ONE.values(bound("message"))
_CLOSE = _ONE.values(text_ref=null(), **bound("closed_at", "part_ids"))
_EMPTY = _ONE.values(text_ref=null(), **bound("closed_at", "generation_id", "record_id"))
_DELETE = delete(posts).where(among(posts.c.id, "ids"))
_EXPIRE = delete(posts).where(
    posts.c.generation_id.is_(None), posts.c.posted_at <= bindparam("before", type_=Time)
)


@typed_row
class PostRow(NamedTuple):
    """The table says what each column means."""

    id: int
    generation_id: int | None
    record_id: int | None
    route: str
    team_route: str
    queue: str
    question: str | None
    text_ref: int | None
    part_ids: str
    message: str | None
    posted_at: float
    closed_at: float | None


def find_posts(tx: Tx, column: str, keys: Sequence[int | str]) -> list[PostRow]:
    """By `id`, `generation_id`, `record_id` or `question`."""
    return tx.all(_READ[column], keys=list(keys)) if keys else []


def post_shown_as(tx: Tx, queue: str, message: str) -> PostRow | None:
    return tx.first(_BY_MESSAGE, queue=queue, message=message)


def current_questions(tx: Tx, queue: str, since: float) -> list[PostRow]:
    """Enough of a chat's questions that have been open since then to tell one from several."""
    return tx.all(_OPEN, queue=queue) + tx.all(_CLOSED_SINCE, queue=queue, since=since)


def parts_of(tx: Tx, post: PostRow) -> list[PartRow]:
    """Those that are still in the outbox."""
    return read_parts(tx, list(map(int, post.part_ids.split())))


def insert_post(tx: Tx, post: PostRow) -> None:
    tx.insert(posts, [post._asdict()])


def note_message(tx: Tx, post_id: int, message: str) -> None:
    tx.run(_NOTE_MESSAGE, id=post_id, message=message)


def close_post(tx: Tx, post: PostRow, more_part_ids: Sequence[int]) -> None:
    contents.erase(tx, [post.text_ref])
    part_ids = " ".join([post.part_ids, *map(str, more_part_ids)])
    tx.run(_CLOSE, id=post.id, closed_at=tx.now, part_ids=part_ids)


def erase_posts(tx: Tx, rows: Sequence[PostRow], *, for_good: bool) -> None:
    """Erase our copies, and have a message that may still show buttons told of that.

    `for_good` is for a generation that ends. Otherwise the rows stay, for a later receipt.
    """
    if not rows:
        return
    tx.lock(row.queue for row in rows)
    contents.erase(tx, [row.text_ref for row in rows])
    done = []
    for row in rows:
        parts = parts_of(tx, row)
        never_left = sum(not part.attempt for part in parts) == len(row.part_ids.split())
        withdraw_parts(tx, parts)
        owed = row.question and not never_left and (parts or row.closed_at is None)
        if owed:
            happened(tx, "post.erased", row.route, question_id=row.question)
        if for_good and not owed:
            done.append(row.id)
        else:
            kept = row._replace(generation_id=None, record_id=None) if for_good else row
            closed_at = None if owed else row.closed_at or tx.now
            tx.run(_EMPTY, **kept._replace(closed_at=closed_at)._asdict())
    tx.run(_DELETE, ids=done)


def expire_posts(tx: Tx, before: float) -> None:
    """Those that outlived their thread, to say that it was erased."""
    tx.run(_EXPIRE, before=before)
