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
    data_dir: TypedPath = Path("bridge-data")
    database_url: str | None = Field(None, repr=False)
    redis_url: str | None = Field(None, repr=False, pattern=r"^(rediss?|unix)://")
    files_url: str | None = Field(None, repr=False)
    admin_key: SecretStr | None = None
    secret_key: SecretStr | None = None
    old_secret_keys: SecretStr | None = None
    public_url: BaseUrl | None = None
    proxies: Annotated[int, Field(ge=0, le=10)] = 0
    allow_private_urls: bool = False
    sync_door_wait_seconds: Seconds = 30
    thread_queue_depth: PositiveInt = 100
    lease_seconds: Seconds = 10
    turn_timeout_seconds: Seconds = 300
    settle_seconds: Seconds = 15
    shutdown_grace_seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 25
    stranded_grace_seconds: Seconds = 600
    max_concurrent_turns: PositiveInt = 500
    max_concurrent_sends: PositiveInt = 500
    max_connections: Annotated[int, Field(ge=16)] = 10_000
    max_request_megabytes: Annotated[int, Field(ge=16)] = 128
    max_file_megabytes: PositiveInt = 96
    request_read_seconds: Seconds = 20
    answer_retention_seconds: Seconds = 30 * 86_400
    log_level: LogLevel = "info"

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
