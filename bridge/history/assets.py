"""Inline bytes, from upload to erasure.

Bytes for the database are written with their message. For an outside store a row is committed
before the upload, so that whatever crashes there is never an object that no row names.
"""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import bindparam, delete, null, or_, select, update

from bridge.history.codec import Asset, NewMessage, StoredMedia, invalid
from bridge.history.storage import MARKS, Objects, Storage
from bridge.history.tree import deleted, history_row
from bridge.store import Row, Tx, contents
from bridge.store.contents import size_of, value_of
from bridge.store.sql import among
from bridge.store.tables.history import DOOMED, KEPT, STAGED, assets
from bridge.values.errors import BridgeError
from bridge.values.history import Content, ContentPart, MediaPart, ThreadCommitError, ThreadError

UPLOAD_S = 3600
"""How long a staged asset waits for its message before it counts as abandoned."""
_DOWNLOADS_AT_ONCE = 8

_OF_HISTORY = assets.c.history == bindparam("history_id")
_WITH_KEYS = _OF_HISTORY & among(assets.c.key, "keys")
_IS_STAGED = assets.c.state == STAGED
_SETTLED = assets.c.settled_at <= bindparam("now")

_KEEP = update(assets).where(_WITH_KEYS, _IS_STAGED).values(state=KEPT, settled_at=null())
_DOOM = update(assets).values(state=DOOMED)
_DOOM_ALL = _DOOM.where(_OF_HISTORY)
_DOOM_OF_MESSAGES = _DOOM.where(_OF_HISTORY, among(assets.c.message, "ids"))
_DOOM_ABANDONED = _DOOM.where(_OF_HISTORY, _IS_STAGED, _SETTLED)
_DOOM_STAGED = _DOOM.where(_WITH_KEYS, _IS_STAGED)
_IS_DOOMED = _OF_HISTORY & (assets.c.state == DOOMED)
_DOOMED = select(assets.c.key, assets.c.mark).where(_IS_DOOMED)
_DROP_INSIDE = (
    delete(assets).where(_IS_DOOMED, assets.c.mark.is_(None)).returning(assets.c.data_ref)
)
_DROP = delete(assets).where(_WITH_KEYS)
_DROP_SETTLED = _DROP.where(or_(assets.c.settled_at.is_(None), _SETTLED))
_KEPT = select(assets.c.key, assets.c.mark, value_of(assets.c.data_ref).label("data")).where(
    _WITH_KEYS, assets.c.state == KEPT
)
_KEPT_KEYS = _KEPT.with_only_columns(assets.c.key)
_SIZES = _KEPT.with_only_columns(
    assets.c.key, assets.c.mark, size_of(assets.c.data_ref).label("size")
)
UNSETTLED = select(assets.c.history).where(_SETTLED).limit(bindparam("most"))


def files_of(group: Iterable[NewMessage]) -> list[tuple[str, Asset]]:
    return [(each.id, asset) for each in group if each.encoded for asset in each.encoded.assets]


def check_storable(storage: Storage, group: Iterable[NewMessage]) -> None:
    if not storage.takes_assets and files_of(group):
        raise invalid("inline bytes need an asset store, and this storage has none")


async def upload(
    storage: Storage, history_id: int, group: Sequence[NewMessage]
) -> list[NewMessage]:
    """Put the bytes of encoded messages in the outside store, if there is one."""
    objects, files = storage.objects, files_of(group)
    if objects is None or not files:
        return list(group)
    mark = await objects.mark()
    await storage.store.transact(_announce, history_id, files, mark)
    try:
        for _, asset in files:
            await objects.put(object_key(asset.key), asset.data)
    except BaseException:
        # The interrupted upload may yet land, so the rows stay until they are settled.
        with suppress(BridgeError):
            keys = [asset.key for _, asset in files]
            await _delete(objects, await storage.store.transact(_doom_staged, history_id, keys))
        raise
    return [_marked(message, mark) for message in group]


def _marked(message: NewMessage, mark: str) -> NewMessage:
    if not (encoded := message.encoded):
        return message
    marked = tuple(Asset(asset.key, b"", mark) for asset in encoded.assets)
    return message._replace(encoded=encoded._replace(assets=marked))


def _announce(tx: Tx, history_id: int, files: Sequence[tuple[str, Asset]], mark: str) -> None:
    if (history := history_row(tx, history_id)) and history.digest:
        tx.lock([history.digest])
        history = history_row(tx, history_id)
    if history is None or history.gone:
        raise deleted()
    row = {"history": history_id, "state": STAGED, "mark": mark, "settled_at": tx.now + UPLOAD_S}
    tx.insert(assets, [row | {"key": asset.key, "message": owner} for owner, asset in files])


def keep(tx: Tx, files: Sequence[tuple[int, str, Asset]]) -> None:
    """Bind (history, message id, asset) triples to their messages, as those are published."""
    inside = [file for file in files if file[2].mark is None]
    refs = contents.put(tx, [(history, asset.data) for history, _, asset in inside])
    rows = [
        {"history": history, "key": asset.key, "message": message, "state": KEPT, "data_ref": ref}
        for (history, message, asset), ref in zip(inside, refs, strict=True)
    ]
    tx.insert(assets, rows)
    for history, _, asset in files:
        if asset.mark and not tx.run(_KEEP, history_id=history, keys=[asset.key]):
            raise ThreadCommitError("a file was cleaned up before its message was published")


async def discard(storage: Storage, history_id: int, group: Sequence[NewMessage]) -> None:
    """Undo `upload`. Files whose message was published after all are left alone."""
    keys = [asset.key for _, asset in files_of(group) if asset.mark]
    if keys and storage.objects:
        unused = await storage.store.transact(_doom_staged, history_id, keys)
        await _delete(storage.objects, unused)
        await storage.store.transact(lambda tx: tx.run(_DROP, history_id=history_id, keys=unused))


def _doom_staged(tx: Tx, history_id: int, keys: list[str]) -> list[str]:
    # This and `keep` change the same rows from the same state, so only one of them can.
    tx.run(_DOOM_STAGED, history_id=history_id, keys=keys)
    return list(set(keys) - set(tx.scalars(_KEPT_KEYS, history_id=history_id, keys=keys)))


def doom(tx: Tx, history_id: int, message_ids: list[str] | None = None) -> None:
    """Erase the files of these messages, or of all, from the database; mark the rest to purge."""
    if message_ids is None:
        tx.run(_DOOM_ALL, history_id=history_id)
    else:
        tx.run(_DOOM_OF_MESSAGES, history_id=history_id, ids=message_ids)
    contents.erase(tx, tx.scalars(_DROP_INSIDE, history_id=history_id))


async def purge(storage: Storage, history_id: int) -> None:
    """Delete the doomed and the abandoned objects of a history."""
    if not (doomed := await storage.store.transact(_doomed, history_id)):
        return
    marks = await storage.objects.marks() if storage.objects else set()
    if storage.objects and (keys := [row.key for row in doomed if row.mark in marks]):
        began = storage.store.clock()
        await _delete(storage.objects, keys)
        await storage.store.transact(
            lambda tx: tx.run(_DROP_SETTLED, history_id=history_id, keys=keys, now=began)
        )
    if missing := {row.mark for row in doomed} - marks:
        raise _elsewhere(min(missing))


def _doomed(tx: Tx, history_id: int) -> list[Row]:
    tx.run(_DOOM_ABANDONED, history_id=history_id, now=tx.now)
    return tx.all(_DOOMED, history_id=history_id)


def stored_keys(content: Content | None) -> list[str]:
    if content is None or isinstance(content, str):
        return []
    return [part.key for part in content if isinstance(part, StoredMedia)]


class Location(NamedTuple):
    history_id: int
    size: int


async def locate(storage: Storage, history_id: int, keys: list[str]) -> dict[str, Location]:
    """Which of these keys the history has, and how large each is, without reading any."""
    rows = await storage.store.query(lambda tx: tx.all(_SIZES, history_id=history_id, keys=keys))
    sizes = {row.key: row.size for row in rows}
    if objects := storage.objects:
        outside = [row.key for row in rows if row.mark]
        for start in range(0, len(outside), _DOWNLOADS_AT_ONCE):
            some = outside[start : start + _DOWNLOADS_AT_ONCE]
            found = await asyncio.gather(*(objects.size(object_key(key)) for key in some))
            sizes.update(zip(some, found, strict=True))
    return {key: Location(history_id, size) for key, size in sizes.items()}


async def load(storage: Storage, history_id: int, keys: list[str]) -> dict[str, bytes]:
    """The bytes behind these keys. Those erased since their message was read are left out."""
    rows = await storage.store.query(_kept, history_id, keys)
    found = {row.key: row.data for row in rows}
    outside = [row for row in rows if row.mark]
    for start in range(0, len(outside), _DOWNLOADS_AT_ONCE):
        some = outside[start : start + _DOWNLOADS_AT_ONCE]
        fetched = await asyncio.gather(*(_fetch(storage, history_id, row) for row in some))
        found.update(zip((row.key for row in some), fetched, strict=True))
    return {key: data for key, data in found.items() if data is not None}


def _kept(tx: Tx, history_id: int, keys: list[str]) -> list[Row]:
    return tx.all(_KEPT, history_id=history_id, keys=keys)


async def _fetch(storage: Storage, history_id: int, row: Row) -> bytes | None:
    if storage.objects is None:
        raise _elsewhere(row.mark)
    if (data := await storage.objects.get(object_key(row.key))) is not None:
        return data
    if row.mark not in await storage.objects.marks():
        raise _elsewhere(row.mark)
    if await storage.store.query(_kept, history_id, [row.key]):
        raise ThreadCommitError(f"the asset store has lost {object_key(row.key)}")
    return None


def filled(content: Content, found: dict[str, bytes]) -> Content:
    """Content with its loaded bytes in place, and without the files that are gone."""
    if isinstance(content, str):
        return content
    parts: list[ContentPart] = []
    for part in content:
        if not isinstance(part, StoredMedia):
            parts.append(part)
        elif part.key in found:
            parts.append(
                MediaPart(media_type=part.media_type, name=part.name, data=found[part.key])
            )
    return tuple(parts)


async def _delete(objects: Objects, keys: Sequence[str]) -> None:
    if keys:
        await objects.delete([object_key(key) for key in keys])


def object_key(key: str) -> str:
    return f"{key[:2]}/{key}"


def _elsewhere(mark: str) -> ThreadError:
    return ThreadError(
        f"this thread has files in another asset store: the one that holds {MARKS}/{mark}",
        "unsupported_capability",
    )


def any_doomed(tx: Tx, history_id: int) -> bool:
    return bool(tx.all(_DOOMED, history_id=history_id))
