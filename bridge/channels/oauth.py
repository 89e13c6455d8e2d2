"""An OAuth access token, kept until shortly before it expires."""

import asyncio
import re
import time
from collections.abc import Callable, Mapping

from pydantic import BaseModel
from yarl import URL

from bridge.channels.base import BadCredentials, Refused, Unavailable, UnknownOutcome
from bridge.channels.http import Response
from bridge.channels.network import Network

_MARGIN_S = 300
_FETCH_S = 15


class _Answer(BaseModel):
    access_token: str = ""
    expires_in: int = 3600
    refresh_token: str | None = None
    error: str = ""
    error_codes: list[int] = []


class AccessToken:
    """`grant` gives the form that is posted to `url`, anew each time, since it may hold a signed
    assertion. A refresh token that the provider replaces is replaced here, in memory."""

    def __init__(self, network: Network, url: str, grant: Callable[[], Mapping[str, str]]) -> None:
        self._network, self._url, self._grant = network, url, grant
        self._token, self._renew_at = "", 0.0
        self._replaced: dict[str, str] = {}
        self._lock = asyncio.Lock()

    async def get(self) -> str:
        """Raises BadCredentials or Deferred, and never UnknownOutcome: whatever became of this
        request, the one that needed the token has not left."""
        if time.time() >= self._renew_at:
            async with self._lock:
                if time.time() >= self._renew_at:
                    await self._fetch()
        return self._token

    async def call(self, method: str, url: URL, json: bytes | None = None) -> Response:
        """A request that bears it. A token may be revoked before its time, so after a 401 it is
        made once more with another."""
        for _ in range(2):
            token = await self.get()
            headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
            got = await self._network.call(method, url, data=json, headers=headers)
            if got.status != 401:
                break
            self.forget(token)
        return got

    def forget(self, token: str) -> None:
        """The provider has refused this token, so the next `get` asks for another."""
        if token == self._token:
            self._renew_at = 0.0

    async def _fetch(self) -> None:
        form, asked_at = {**self._grant(), **self._replaced}, time.time()
        try:
            async with asyncio.timeout(_FETCH_S):
                got = await self._network.call("POST", self._url, data=form)
        except (UnknownOutcome, TimeoutError):
            raise Unavailable("no answer to the request for an access token") from None
        answer = got.parsed(_Answer) or _Answer()
        if got.status == 200 and answer.access_token:
            self._token = answer.access_token
            self._renew_at = asked_at + max(answer.expires_in - _MARGIN_S, answer.expires_in / 2)
            if answer.refresh_token and "refresh_token" in form:
                self._replaced = {"refresh_token": answer.refresh_token}
            return
        # The description may quote an address or a secret, so only the codes are kept.
        codes = [*re.findall(r"^[a-z_]{1,40}$", answer.error), *map(str, answer.error_codes[:3])]
        message = " ".join([f"no access token: HTTP {got.status}", *codes])
        failure = got.failure(message)
        if isinstance(failure, Refused) and got.status >= 400:
            raise BadCredentials(message)
        raise Unavailable(message, retry_after_s=failure.retry_after_s)
