"""Encryption under `BRIDGE_SECRET_KEY`."""

from base64 import urlsafe_b64encode
from hashlib import sha256
from typing import TYPE_CHECKING

from bridge.values.errors import ConfigError

if TYPE_CHECKING:
    from cryptography.fernet import Fernet


class Sealer:
    """Makes URL-safe tokens that can be neither read nor forged without the key. One made for
    one `purpose` does not open for another."""

    def __init__(self, secret_key: str | None) -> None:
        self._secret_key = secret_key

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

    def _cipher(self, purpose: str) -> "Fernet":
        # Megabytes of memory that a gateway with only a route file never needs.
        from cryptography.fernet import Fernet

        if self._secret_key is None:
            raise ConfigError("set BRIDGE_SECRET_KEY, to the same value in every process")
        return Fernet(urlsafe_b64encode(sha256(f"{purpose}\0{self._secret_key}".encode()).digest()))
