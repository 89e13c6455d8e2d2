"""A Google service account's key file, and the grant that trades it for an access token."""

import json
import time
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from joserfc import jwt
from joserfc.jwk import RSAKey
from pydantic import SecretStr

from bridge.channels.base import BadCredentials

_TOKEN_URL = "https://oauth2.googleapis.com/token"
_ASSERTION_S = 3600


@dataclass(frozen=True)
class ServiceAccount:
    email: str
    token_url: str
    key_id: str = field(repr=False)
    pem: str = field(repr=False)

    @classmethod
    def read(cls, key_file: SecretStr) -> Self:
        """Raises a ValueError that quotes none of it."""
        try:
            # A shell or a .env file may have turned the key's \n into real line ends.
            key = json.loads(key_file.get_secret_value().strip().lstrip("\ufeff"), strict=False)
            email, pem = key["client_email"], key["private_key"]
        except (ValueError, LookupError, TypeError, RecursionError):
            raise ValueError(
                "must be the whole JSON of a service account's key file, with its client_email "
                "and private_key, and not the file's path"
            ) from None
        url, key_id = key.get("token_uri") or _TOKEN_URL, key.get("private_key_id") or ""
        return cls(str(email), str(url), str(key_id), str(pem))

    def grant(self, scope: str, *, subject: str = "") -> dict[str, str]:
        """`subject` is a user to act as, by domain-wide delegation."""
        now = int(time.time())
        claims = {"iss": self.email, "scope": scope, "aud": self.token_url}
        claims |= {"sub": subject} if subject else {}
        times = {"iat": now, "exp": now + _ASSERTION_S}
        named = {"kid": self.key_id} if self.key_id else {}
        return {
            "grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer",
            "assertion": jwt.encode({"alg": "RS256", **named}, claims | times, self._key),
        }

    @cached_property
    def _key(self) -> RSAKey:
        try:
            key = load_pem_private_key(self.pem.encode(), None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, RSAPrivateKey):
            raise BadCredentials("its private_key is damaged: make a new key")
        return RSAKey.import_key(key)
