"""Encryption under `BRIDGE_SECRET_KEY`, and opening under `BRIDGE_OLD_SECRET_KEYS` too."""

from base64 import urlsafe_b64encode
from collections.abc import Sequence
from hashlib import sha256
from typing import TYPE_CHECKING

from bridge.values.errors import ConfigError

if TYPE_CHECKING:
    from cryptography.fernet import MultiFernet


class Sealer:
    """Makes URL-safe tokens that can be neither read nor forged without the key. One made for
    one `purpose` does not open for another."""

    def __init__(self, secret_key: str | None, old_keys: Sequence[str] = ()) -> None:
        self._secret_key, self._old_keys = secret_key, old_keys

    @property
    def current(self) -> "Sealer":
        """One that opens nothing of the old keys'."""
        return Sealer(self._secret_key)

    @property
    def old(self) -> list["Sealer"]:
        return [Sealer(key) for key in self._old_keys]

    @property
    def mark(self) -> str | None:
        """By which processes compare the keys that they seal under."""
        return sha256(f"mark\0{self._secret_key}".encode()).hexdigest()[:8] if self.ready else None

    @property
    def ready(self) -> bool:
        return self._secret_key is not None

    def seal(self, purpose: str, data: bytes) -> str:
        return self._cipher(purpose).encrypt(data).decode()

    def unseal(self, purpose: str, token: str, *, max_age_s: int | None = None) -> bytes | None:
        from cryptography.fernet import InvalidToken

        try:
            return self._cipher(purpose).decrypt(token.encode(), max_age_s)
        except InvalidToken:
            return None

    def _cipher(self, purpose: str) -> "MultiFernet":
        # Megabytes of memory that a gateway with only a route file never needs.
        from cryptography.fernet import Fernet, MultiFernet

        if self._secret_key is None:
            raise ConfigError("set BRIDGE_SECRET_KEY, to the same value in every process")
        return MultiFernet(
            Fernet(urlsafe_b64encode(sha256(f"{purpose}\0{key}".encode()).digest()))
            for key in (self._secret_key, *self._old_keys)
        )
