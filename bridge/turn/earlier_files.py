"""The files of a turn's history, which are read only as far as its agent needs them."""

import asyncio
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from bridge.agents.base import AgentConfig
from bridge.config.settings import Settings
from bridge.history import assets
from bridge.history.codec import StoredMedia
from bridge.history.storage import Storage
from bridge.runtime.file_budget import FileRoom
from bridge.store import Store
from bridge.store.database import open_engine
from bridge.turn.stepping import ShutOut
from bridge.values.history import ContentPart, MediaPart, Message, UnreadMedia

_READ_AHEAD_BYTES = 4 * 2**20


class EarlierFiles:
    def __init__(self, settings: Settings, storage: Storage, room: FileRoom) -> None:
        self._settings, self._storage, self._room = settings, storage, room
        self._loop, self._home = asyncio.get_running_loop(), threading.get_ident()
        self._locations: dict[str, assets.Location] = {}
        self._reading = asyncio.Lock()
        self._last: dict[str, bytes] = {}
        """Only this one is kept, so an agent can go through any number of them."""
        self._largest = 0

    async def offer(self, history_ids: Sequence[int], messages: Sequence[Message]) -> list[Message]:
        """The messages, with files that are read when they are asked for."""
        keys = [key for message in messages for key in assets.stored_keys(message.content)]
        for history_id in history_ids:
            self._locations |= await assets.locate(self._storage, history_id, keys)
        return [
            each._replace(content=tuple(filter(None, map(self._offered, each.content))))
            if not isinstance(each.content, str)
            else each
            for each in messages
        ]

    def _offered(self, part: ContentPart) -> ContentPart | None:
        if not isinstance(part, StoredMedia):
            return part
        if not (place := self._locations.get(part.key)):
            return None
        return UnreadMedia.of(part, place.size, _Source(self, part.key))

    async def read_ahead(self, messages: Sequence[Message], agent: AgentConfig) -> list[Message]:
        """Read what the kind will send. For any other, read the newest few if room is to spare.

        What is sent counts twice, for its encoded copies."""
        if not self._locations:
            return list(messages)
        files = [
            (message, part)
            for message in reversed(messages)
            if not isinstance(message.content, str)
            for part in reversed(message.content)
            if isinstance(part, UnreadMedia)
        ]
        if (chosen := agent.earlier_files_sent(files)) is not None:
            await self._room.take(2 * sum(part.size for part in chosen))
        else:
            chosen = UnreadMedia.within(_READ_AHEAD_BYTES, [part for _, part in files])
            if not self._room.take_spare(sum(part.size for part in chosen)):
                chosen = []
        keys = {id(p): p.source.key for p in chosen if isinstance(p.source, _Source)}
        found = await self._load(self._storage, list(keys.values()))

        def filled(part: ContentPart) -> ContentPart:
            if isinstance(part, UnreadMedia) and (key := keys.get(id(part))):
                return MediaPart(media_type=part.media_type, name=part.name, data=found[key])
            return part

        return [
            each
            if isinstance(each.content, str)
            else each._replace(content=tuple(map(filled, each.content)))
            for each in messages
        ]

    async def read(self, key: str) -> bytes:
        async with self._reading:
            if key not in (last := self._last):
                self._last = last = {}
                size = self._locations[key].size
                await self._room.take(size - self._largest)
                self._largest = max(size, self._largest)
                self._last = last = await self._load(self._storage, [key])
            return last[key]

    def read_now(self, key: str) -> bytes:
        if (data := self._last.get(key)) is not None:
            return data
        if threading.get_ident() != self._home:
            return asyncio.run_coroutine_threadsafe(self.read(key), self._loop).result()
        # The store's connections belong to the very loop that this call blocks. Nor can it wait
        # for room, so the bytes are let go as soon as the agent awaits anything.
        with ThreadPoolExecutor(1) as beside:
            self._last = beside.submit(asyncio.run, self._load_beside(key)).result()
        self._loop.call_soon(setattr, self, "_last", {})
        return self._last[key]

    async def _load_beside(self, key: str) -> dict[str, bytes]:
        settings, clock = self._settings, self._storage.store.clock
        store = Store(await open_engine(settings.store_url, clock), clock)
        try:
            return await self._load(Storage(store, settings.files_url or "database"), [key])
        finally:
            await store.close()

    async def _load(self, storage: Storage, keys: list[str]) -> dict[str, bytes]:
        found: dict[str, bytes] = {}
        for history_id in {self._locations[key].history_id for key in keys}:
            found |= await assets.load(storage, history_id, keys)
        if len(found) < len(keys):
            # Erased under the run, which therefore cannot commit.
            raise ShutOut
        return found


class _Source:
    def __init__(self, files: EarlierFiles, key: str) -> None:
        self._files, self.key = files, key

    async def read(self) -> bytes:
        return await self._files.read(self.key)

    def read_now(self) -> bytes:
        return self._files.read_now(self.key)
