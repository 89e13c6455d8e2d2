"""Verifying the bearer token of a provider's request against the keys that it publishes."""

import asyncio
import base64
import contextvars
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jwt
import structlog
from pydantic import BaseModel

from bridge.channels.base import ChannelError, Unavailable
from bridge.channels.network import Network
from bridge.values.errors import UnauthorizedError, UnavailableError
from bridge.values.json_text import json_object

HEADER, CLAIMS = 0, 1

_LEEWAY_S = 300
_FRESH_S = 3600
_STALE_S = 24 * 3600
_BETWEEN_FETCHES_S = 60
_AFTER_FAILURE_S = 5
_FETCH_S = 10
_MAX_REMEMBERED = 1024

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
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
        self._issuers, self._audience = list(issuers), audience
        self._keys: dict[str, tuple[jwt.PyJWK, Mapping[str, Any]]] = {}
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
        known = self._verified.get(token)
        if known and now - self._fetched_at < _FRESH_S and now < _end(known):
            return known
        if (name := _key_name(token.partition(".")[0])) is None:
            raise UnauthorizedError("the bearer token is wrong: it names no key")
        key, published = await self._key(name)
        try:
            claims = jwt.decode(
                token,
                key,
                algorithms=["RS256"],
                audience=self._audience,
                issuer=self._issuers,
                leeway=_LEEWAY_S,
                options={"require": ["exp"]},
            )
        except (jwt.PyJWTError, UnicodeError) as error:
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
        keys: dict[str, tuple[jwt.PyJWK, Mapping[str, Any]]] = {}
        for each in published.keys:
            with suppress(jwt.PyJWTError, KeyError, TypeError, ValueError):
                keys[each["kid"]] = jwt.PyJWK(each, "RS256"), each
        if not keys:
            raise Unavailable("the provider published no signing keys")
        # A key that was withdrawn vouches for nothing any more.
        self._verified.clear()
        self._keys, self._fetched_at = keys, time.time()

    async def _key(self, name: str) -> tuple[jwt.PyJWK, Mapping[str, Any]]:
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


def unverified(token: str, segment: int) -> Mapping[str, Any]:
    """Only to pick a key or a verifier. PyJWT's own call reads all of a token, and takes almost
    as long as verifying it."""
    try:
        return json_object(base64.urlsafe_b64decode(token.split(".", 2)[segment] + "==")) or {}
    except (IndexError, ValueError):
        return {}


@lru_cache(maxsize=16)
def _key_name(header: str) -> str | None:
    """All the tokens that one key signs have the same header."""
    name = unverified(header, HEADER).get("kid")
    return name if isinstance(name, str) else None


def _end(verified: Verified) -> float:
    return int(verified.claims["exp"]) + _LEEWAY_S
