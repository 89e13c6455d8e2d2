"""The history that a worker has just committed, kept for the thread's next turn.

A view is used only at the very revision that it was made for, and every change to a history,
erasures included, makes a new revision. Text stays in memory for two minutes at most.
"""

import asyncio
from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import cast

from bridge.history.codec import NewMessage
from bridge.history.exchanges import estimate_tokens, recent_start
from bridge.history.views import View
from bridge.values.history import Message, Projection, Recent, Summary

_AGE_S = 60
_MOST_BYTES = 8 * 2**20
_BYTES_A_MESSAGE = 200
_REF, _CONTENT = attrgetter("ref"), attrgetter("content")
_OF_A_MESSAGE, _as_message = attrgetter(*Message._fields), partial(tuple.__new__, Message)


class HistoryCache:
    """Two tables: when the young one is a minute old or full, the old one is dropped."""

    def __init__(self) -> None:
        self._young: dict[int, tuple[Projection, View]] = {}
        self._old: dict[int, tuple[Projection, View]] = {}
        self._young_bytes = 0
        self._timer: asyncio.TimerHandle | None = None

    def take(self, history_id: int, revision: int | None, projection: Projection) -> View | None:
        kept = self._young.pop(history_id, None)
        if kept:
            self._young_bytes -= kept[1].size
        kept = kept or self._old.pop(history_id, None)
        return kept[1] if kept and kept[0] is projection and kept[1].revision == revision else None

    def keep(self, seen: View, projection: Projection, added: Sequence[NewMessage]) -> None:
        """Keep what `seen` became when `added` was appended to it, if that is simple to tell."""
        # Parts may hold files.
        if not seen.plain or isinstance(projection, Summary) or not all(map(_REF, added)):
            return
        new = list(map(_as_message, map(_OF_A_MESSAGE, added)))
        size = (seen.size or _size(seen.messages)) + _size(new)
        # A view that has a size came from here, and `take` has left it no other owner.
        messages = cast("list[Message]", seen.messages) if seen.size else list(seen.messages)
        messages += new
        # Leading system messages count under no cap.
        if not messages or messages[0].role == "system":
            return
        cut = 0
        if isinstance(projection, Recent):
            cut, _ = recent_start(messages, projection, estimate_tokens)
            size -= _size(messages[:cut])
            del messages[:cut]
        if size > _MOST_BYTES // 8:
            return
        if self._timer is None or self._young_bytes + size > _MOST_BYTES:
            self._age(restart=True)
        # Had the commit changed anything else, its revision would be later, and this never used.
        revision = seen.revision + bool(added)
        view = View(seen.history_id, revision, messages, seen.whole and not cut, True, None, size)
        self._young[seen.history_id] = (projection, view)
        self._young_bytes += size

    def _age(self, restart: bool = False) -> None:
        if self._timer:
            self._timer.cancel()
        self._old, self._young, self._young_bytes, self._timer = self._young, {}, 0, None
        if restart or self._old:
            self._timer = asyncio.get_running_loop().call_later(_AGE_S, self._age)


def _size(messages: Sequence[Message]) -> int:
    return sum(map(len, map(_CONTENT, messages))) + _BYTES_A_MESSAGE * len(messages)
