"""Verifying the bearer token of a provider's request against the keys that it publishes."""

import asyncio
import contextvars
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import structlog
from joserfc.errors import BadSignatureError, JoseError
from joserfc.jwk import RSAKey
from joserfc.jws import JWSRegistry
from joserfc.jwt import JWTClaimsRegistry
from joserfc.util import urlsafe_b64decode
from pydantic import BaseModel

from bridge.channels.base import ChannelError, Unavailable
from bridge.channels.network import Network
from bridge.values.errors import UnauthorizedError, UnavailableError
from bridge.values.frozen import frozen
from bridge.values.json_text import json_object

HEADER, CLAIMS = 0, 1

_LEEWAY_S = 300
_FRESH_S = 3600
_STALE_S = 24 * 3600
_BETWEEN_FETCHES_S = 60
_AFTER_FAILURE_S = 5
_FETCH_S = 10
_MAX_REMEMBERED = 1024
_RULES = JWSRegistry(algorithms=["RS256"], strict_check_header=False)
_RS256 = _RULES.get_alg("RS256")

log = structlog.get_logger()


@frozen()
class Verified:
    claims: Mapping[str, Any]
    key: Mapping[str, Any]
    """The JWK that signed it, as published."""


class _Published(BaseModel):
    keys: list[dict[str, Any]] = []
    jwks_uri: str | None = None


class Verifier:
    """Takes RS256 tokens of `issuers` for `audience`. `keys_url` is a JWK set, or an OpenID
    document that names one.

    Keys are renewed in the background. A request waits for them only if it names a key that we
    lack, or they are a day old, and no number of requests fetches them more than once a minute.
    """

    def __init__(
        self, network: Network, keys_url: str, *, issuers: Sequence[str], audience: str
    ) -> None:
        self._network, self._url = network, keys_url
        self._claims = JWTClaimsRegistry(
            now=lambda: int(time.time()),
            leeway=_LEEWAY_S,
            iss={"essential": True, "values": list(issuers)},
            aud={"essential": True, "value": audience},
            exp={"essential": True},
        )
        self._keys: dict[str, tuple[RSAKey, Mapping[str, Any]]] = {}
        self._verified: dict[str, Verified] = {}
        self._fetching: asyncio.Task[None] | None = None
        self._fetched_at = self._next_fetch_at = -math.inf
        self._failed = False

    async def verify(self, authorization: str | None) -> Verified:
        """Check an `Authorization` header, once for as long as its token lasts.

        Raises UnauthorizedError, or UnavailableError if the keys that would tell cannot be had.
        """
        scheme, _, token = (authorization or "").partition(" ")
        if scheme.lower() != "bearer":
            raise UnauthorizedError("the bearer token is missing")
        now = time.time()
        fresh = now - self._fetched_at < _FRESH_S
        if fresh and (known := self._verified.get(token)) and now < _end(known):
            return known
        if (name := _key_name(token.partition(".")[0])) is None:
            raise UnauthorizedError("the bearer token is wrong: it names no RS256 key")
        key, published = (fresh and self._keys.get(name)) or await self._key(name)
        # The library's three checks are called one by one, so that a header is checked only once.
        # Its `decode` takes half as long again, on every message of some providers.
        try:
            header, payload, signature = token.encode().split(b".")
            if not _RS256.verify(b"%b.%b" % (header, payload), urlsafe_b64decode(signature), key):
                raise BadSignatureError
            self._claims.validate(claims := json_object(urlsafe_b64decode(payload)) or {})
        except (JoseError, ValueError) as error:
            raise UnauthorizedError(f"the bearer token is wrong: {type(error).__name__}") from None
        # Some providers never repeat a token, so keeping the most used would be work for nothing.
        if len(self._verified) >= _MAX_REMEMBERED:
            self._verified.clear()
        self._verified[token] = verified = Verified(claims, published)
        return verified

    def has_key_for(self, authorization: str) -> bool:
        """Only to pick a verifier: it checks nothing."""
        return _key_name(authorization.partition(".")[0].partition(" ")[2]) in self._keys

    async def fetch(self) -> None:
        """Read the keys now. Raises a ChannelError."""
        published = await self._read(self._url)
        if published.jwks_uri:
            published = await self._read(published.jwks_uri)
        keys: dict[str, tuple[RSAKey, Mapping[str, Any]]] = {}
        for each in published.keys:
            with suppress(JoseError, AttributeError, KeyError, TypeError, ValueError):
                # Some publishers pad these, which the library refuses.
                key = RSAKey.import_key(each | {part: each[part].rstrip("=") for part in "ne"})
                _RS256.check_key(key)
                keys[each["kid"]] = key, each
        if not keys:
            raise Unavailable("the provider published no signing keys")
        # A key that was withdrawn vouches for nothing any more.
        self._verified.clear()
        self._keys, self._fetched_at = keys, time.time()

    async def _key(self, name: str) -> tuple[RSAKey, Mapping[str, Any]]:
        now = time.time()
        age = now - self._fetched_at
        if (name not in self._keys or age >= _FRESH_S) and now >= self._next_fetch_at:
            self._next_fetch_at = now + _BETWEEN_FETCHES_S
            # It outlives this request, so takes none of its context.
            self._fetching = asyncio.create_task(self._renew(), context=contextvars.Context())
        if self._fetching and (name not in self._keys or (age >= _STALE_S and not self._failed)):
            await asyncio.shield(self._fetching)
        if name in self._keys:
            return self._keys[name]
        if self._failed:
            raise UnavailableError("the provider's signing keys could not be fetched")
        raise UnauthorizedError("the bearer token is signed with an unknown key")

    async def _renew(self) -> None:
        try:
            async with asyncio.timeout(_FETCH_S):
                await self.fetch()
        except (ChannelError, TimeoutError) as error:
            log.warning("webhook.keys_unavailable", reason=str(error) or "no answer")
            self._failed = True
            if not self._keys:
                self._next_fetch_at = time.time() + _AFTER_FAILURE_S
        else:
            self._failed = False
        finally:
            self._fetching = None

    async def _read(self, url: str) -> _Published:
        got = await self._network.call("GET", url)
        if got.status != 200 or not (published := got.parsed(_Published)):
            raise Unavailable(f"HTTP {got.status} and no signing keys")
        return published


def unverified(token: str, segment: int) -> dict[str, Any]:
    """Only to pick a key or a verifier."""
    try:
        return json_object(urlsafe_b64decode(token.split(".", 2)[segment].encode())) or {}
    except (IndexError, ValueError):
        return {}


@lru_cache(maxsize=16)
def _key_name(encoded: str) -> str | None:
    """None for a header that we do not take. All the tokens that one key signs have the same."""
    try:
        _RULES.check_header(header := unverified(encoded, HEADER))
        _RULES.get_alg(header["alg"])
    except (JoseError, TypeError):
        return None
    return header.get("kid")


def _end(verified: Verified) -> float:
    return int(verified.claims["exp"]) + _LEEWAY_S
