"""Settings from the environment, and the admin key and the secret key."""

import os
import re
import secrets
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveInt,
    SecretStr,
    StringConstraints,
    ValidationError,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from bridge.values.errors import ConfigError
from bridge.values.validation import explain, fold

Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
BaseUrl = Annotated[
    str, StringConstraints(pattern=r"(?i)^https?://"), AfterValidator(lambda url: url.rstrip("/"))
]
# No shell has expanded a path that comes from .env.
TypedPath = Annotated[Path, AfterValidator(Path.expanduser)]
LogLevel = Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(fold)]

ADMIN_KEY_FILE = "admin-key"
_SECRET_KEY_FILE = "secret-key"
_BETWEEN_KEYS = re.compile(r"(?<!\\),|\n")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="BRIDGE_", env_ignore_empty=True, frozen=True, str_strip_whitespace=True
    )

    config: TypedPath | None = None
    """The route file. By default it is `bridge.toml`, if that exists, or else one `api` route,
    `demo`, which `echo` answers."""
    data_dir: TypedPath = Path("bridge-data")
    """Holds the SQLite database and generated keys. It is made if it is missing."""
    database_url: str | None = Field(None, repr=False)
    """`sqlite:///…`, `postgres://…` or `postgresql://…`; by default SQLite, in the data folder.
    With `sslmode=verify-full` it trusts `sslrootcert`, or else `~/.postgresql/root.crt`, or else
    the system's authorities."""
    redis_url: str | None = Field(None, repr=False, pattern=r"^(rediss?|unix)://")
    """`redis://…`, `rediss://…` or `unix://…`, which more than one process needs. Cluster mode is
    refused."""
    files_url: str | None = Field(None, repr=False)
    """Where files go: a folder that all hosts share, or `s3://bucket/prefix` with the `s3` extra.
    By default they are kept in the database."""
    admin_key: SecretStr | None = None
    """Opens every door. On SQLite it is generated into the data folder, as `admin-key` with mode
    0600, unless you set it."""
    secret_key: SecretStr | None = None
    """Encrypts the routes that are made at the doors, and seals links to files and web chat
    visitors' tokens. On SQLite it is generated as `secret-key`, unless you set it."""
    old_secret_keys: SecretStr | None = None
    """Keys that still open what they sealed, with commas between. A comma within a key takes a
    backslash before it."""
    public_url: BaseUrl | None = None
    """Where providers reach the gateway. It is used to register webhooks, check signed URLs and
    link to outgoing files."""
    proxies: Annotated[int, Field(ge=0, le=10)] = 0
    """How many proxies on a private network append to `X-Forwarded-For`, which only the web chat
    reads. The default is 1 on Heroku, Cloud Run, Railway and Render, and 2 on Fly.io."""
    allow_private_urls: bool = False
    """Lets routes that are made at the doors call private addresses. Those in the route file always
    may."""
    sync_door_wait_seconds: Seconds = 30
    """How long a delete or an operator's send waits for its thread to come free."""
    thread_queue_depth: PositiveInt = 100
    """Messages of one thread that may be waiting, running or paused."""
    lease_seconds: Seconds = 10
    """How long a dead worker keeps its threads. Twice in this time, workers look for work that was
    left, and processes report their figures."""
    turn_timeout_seconds: Seconds = 300
    """A turn's deadline."""
    settle_seconds: Seconds = 15
    """The longest that sending one text may take. An upload or a mail gets eight times as long."""
    shutdown_grace_seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 25
    """How long running turns and requests may go on after SIGTERM. Then turns go to another worker,
    and requests get 503."""
    stranded_grace_seconds: Seconds = 600
    """How long work waits for a route that no worker has, before it fails. A worker that restarts
    begins this time again."""
    max_concurrent_turns: PositiveInt = 500
    """Turns that one worker runs at once. If one route takes them all, the worker runs up to half
    as many again, shared evenly among the other routes."""
    max_concurrent_sends: PositiveInt = 500
    """Sends that one process has on the wire. If one route takes them all, each other route may
    still have an eighth as many."""
    max_connections: Annotated[int, Field(ge=16)] = 10_000
    """Connections that one process keeps open, at about 15 KB each; visitors' event streams may
    take half. Past it, the one that has been idle or sending without a key for longest is closed,
    or else the new one gets 503. The process raises its limit on open files to twice this, or takes
    fewer and logs `doors.fewer_connections`."""
    max_request_megabytes: Annotated[int, Field(ge=16)] = 128
    """Bytes of requests that one process holds. Calls with a checked key have 3/8, those with none
    1/8 up to 64 KB and 3/8 above, and the headers of visitors' event streams 1/8. Past a share, its
    oldest unfinished request gets 503 `overloaded`, or else the new one does."""
    max_file_megabytes: PositiveInt = 96
    """Bytes of files that one worker's turns hold, of which one route has at most three quarters. A
    file that goes on to a model or an `http` agent counts twice, and the oldest turn and an agent's
    own files may pass it. Files that are being sent have a second budget of this size. So have
    downloads and exports with a key, and downloads with none, which wait 10 s for room and then get
    503 `overloaded`."""
    request_read_seconds: Seconds = 20
    """How long a client may stall, in sending a request (408) or in taking an answer. A request
    earns a second back for each 4 KB, so a slow but steady upload gets through. While untaken
    answers pass 3/8 of `BRIDGE_MAX_REQUEST_MEGABYTES`, their clients get only 2 s."""
    answer_retention_seconds: Seconds = 30 * 86_400
    """How long a message's record is kept once it has ended: 30 days. The history stays."""
    log_level: LogLevel = "info"
    """The least level that the gateway and your own code log. Libraries log only warnings and
    above."""

    @classmethod
    def load(cls, **overrides: Any) -> Self:
        try:
            return cls(**overrides)
        except ValidationError as error:
            raise ConfigError(explain(error, lambda key: f"BRIDGE_{key.upper()}")) from None

    @property
    def store_url(self) -> str:
        return self.database_url or f"sqlite:///{self.data_dir / 'bridge.db'}"

    @property
    def on_sqlite(self) -> bool:
        return self.store_url.lower().startswith("sqlite")

    @property
    def sweep_seconds(self) -> float:
        return self.lease_seconds / 2


@dataclass(frozen=True, slots=True)
class Secrets:
    admin_key: str | None = field(repr=False)
    secret_key: str | None = field(repr=False)
    old_secret_keys: tuple[str, ...] = field(default=(), repr=False)


def load_secrets(settings: Settings) -> Secrets:
    def load(given: SecretStr | None, file: str) -> str | None:
        if given:
            return given.get_secret_value().strip() or None
        # Beside PostgreSQL the disk may be ephemeral, and each host would make its own key.
        return _read_or_create(settings.data_dir / file) if settings.on_sqlite else None

    old = settings.old_secret_keys.get_secret_value() if settings.old_secret_keys else ""
    try:
        return Secrets(
            load(settings.admin_key, ADMIN_KEY_FILE),
            load(settings.secret_key, _SECRET_KEY_FILE),
            tuple(
                key
                for typed in _BETWEEN_KEYS.split(old)
                if (key := typed.strip().replace("\\,", ","))
            ),
        )
    except OSError as error:
        raise ConfigError(f"cannot keep keys in the data folder: {error}") from error


def _read_or_create(path: Path) -> str:
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
            draft.write(secrets.token_hex(24))
            draft.flush()
            os.fsync(draft.fileno())
            # A link appears whole and never replaces, so processes that start together agree.
            with suppress(FileExistsError):
                os.link(draft.name, path)
    if not (key := path.read_text().strip()):
        raise ConfigError(f"{path} is empty; remove it to have a new key made")
    return key
