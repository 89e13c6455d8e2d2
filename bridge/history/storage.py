"""Where histories live, and their files: in the database, in a folder or on S3."""

import asyncio
import os
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Hashable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from bridge.store import Store, open_store
from bridge.values.errors import ConfigError, StoreUnavailableError
from bridge.values.history import ThreadCommitError

if TYPE_CHECKING:
    from obstore.store import S3Store

MARKS = "threadbridge-marks"

AssetsLocation = str | os.PathLike[str] | None


class Objects(ABC):
    """A store carries a random mark, and each asset's row names the mark of its store. So the
    store can be moved, yet erasing from the wrong one is never taken for success."""

    async def mark(self) -> str:
        # Two processes may each add one; both are then this store's.
        if (mark := min(await self.marks(), default=None)) is None:
            mark = secrets.token_hex(16)
            await self.put(f"{MARKS}/{mark}", b"Keep this with the files beside it.\n")
        return mark

    async def marks(self) -> set[str]:
        # A file manager may drop hidden files of its own into any folder.
        return {name for name in await self._names(MARKS) if not name.startswith(".")}

    @abstractmethod
    async def put(self, key: str, data: bytes) -> None: ...

    @abstractmethod
    async def get(self, key: str) -> bytes | None: ...

    @abstractmethod
    async def size(self, key: str) -> int:
        """0 if it is missing."""

    @abstractmethod
    async def delete(self, keys: Sequence[str]) -> None:
        """A key that is missing counts as deleted."""

    @abstractmethod
    async def _names(self, folder: str) -> list[str]: ...


class Folder(Objects):
    def __init__(self, root: Path) -> None:
        self._root = root.expanduser().absolute()

    async def put(self, key: str, data: bytes) -> None:
        with _failures_translated():
            await asyncio.to_thread(self._write, self._root / key, data)

    async def get(self, key: str) -> bytes | None:
        with _failures_translated(), suppress(FileNotFoundError):
            return await asyncio.to_thread((self._root / key).read_bytes)
        return None

    async def size(self, key: str) -> int:
        with _failures_translated(), suppress(FileNotFoundError):
            return (await asyncio.to_thread((self._root / key).stat)).st_size
        return 0

    async def delete(self, keys: Sequence[str]) -> None:
        with _failures_translated():
            await asyncio.to_thread(_unlink, [self._root / key for key in keys])

    async def _names(self, folder: str) -> list[str]:
        with _failures_translated(), suppress(FileNotFoundError):
            return await asyncio.to_thread(os.listdir, self._root / folder)
        return []

    def _write(self, path: Path, data: bytes) -> None:
        if not path.parent.is_dir():
            self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.parent.mkdir(mode=0o700, exist_ok=True)
            _sync(self._root)
        path.touch(mode=0o600)
        path.write_bytes(data)
        # The commit that follows promises that these bytes are kept.
        _sync(path)
        _sync(path.parent)


class S3(Objects):
    """Credentials, region and endpoint come from the usual AWS_* variables."""

    def __init__(self, url: str) -> None:
        if find_spec("obstore") is None:
            raise ConfigError("files on S3 need an extra: pip install 'threadbridge[s3]'")
        self._url = url

    @cached_property
    def _bucket(self) -> "S3Store":
        from obstore.store import S3Store

        return S3Store.from_url(self._url, retry_config={"max_retries": 3})

    async def put(self, key: str, data: bytes) -> None:
        # The parts of an interrupted multipart upload would be out of a delete's reach.
        with _failures_translated():
            await self._bucket.put_async(key, data, use_multipart=False)

    async def get(self, key: str) -> bytes | None:
        with _failures_translated(), suppress(FileNotFoundError):
            return bytes(await (await self._bucket.get_async(key)).bytes_async())
        return None

    async def size(self, key: str) -> int:
        with _failures_translated(), suppress(FileNotFoundError):
            return (await self._bucket.head_async(key))["size"]
        return 0

    async def delete(self, keys: Sequence[str]) -> None:
        with _failures_translated():
            await self._bucket.delete_async(list(keys))

    async def _names(self, folder: str) -> list[str]:
        with _failures_translated():
            found = await self._bucket.list(folder).collect_async()
        return [each["path"].rpartition("/")[2] for each in found]


class Storage:
    """An open database and a place for files' bytes, as `open_storage` yields them."""

    def __init__(self, store: Store, assets: AssetsLocation = "database") -> None:
        self.store = store
        self.takes_assets = assets is not None
        location = "database" if assets is None else os.fspath(assets).strip()
        self.objects: Objects | None = None if location == "database" else objects_at(location)
        self.summaries_in_preparation: dict[Hashable, asyncio.Future[str | Exception]] = {}
        self.closed = False


@contextmanager
def _failures_translated() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise ThreadCommitError(f"the asset store failed: {error}") from error


def _unlink(paths: Sequence[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
    for folder in {path.parent for path in paths}:
        with suppress(FileNotFoundError):
            _sync(folder)


def _sync(path: Path) -> None:
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


def objects_at(location: str) -> Objects:
    url = urlsplit(location)
    if url.scheme == "s3" and url.netloc:
        return S3(url.geturl())
    if url.scheme == "file" and url.netloc in ("", "localhost"):
        return Folder(Path(unquote(url.path)))
    if "://" in location or not location:
        raise ConfigError('assets go to "database", a folder, or s3://bucket/prefix')
    return Folder(Path(location))


@asynccontextmanager
async def open_storage(
    url: str, *, assets: AssetsLocation = "database", clock: Callable[[], float] = time.time
) -> AsyncIterator[Storage]:
    """Open a `sqlite:///…` or `postgresql://…` database, creating its tables if need be.

    `assets` says where the bytes of files go:

    - `"database"`: into the same transaction as their message.
    - A folder: into files that only their owner can read.
    - `"s3://bucket/prefix"`: to S3, with the `s3` extra and the usual `AWS_*` variables.
    - None: nowhere, so that a message with bytes is `invalid_message`.

    Raises ThreadCommitError if the database cannot be reached, and BridgeError with the code
    `invalid_config` for a bad location.
    """
    async with AsyncExitStack() as stack:
        try:
            store = await stack.enter_async_context(open_store(url, clock=clock))
        except StoreUnavailableError as error:
            raise ThreadCommitError(str(error)) from error
        storage = Storage(store, assets)
        try:
            yield storage
        finally:
            storage.closed = True
