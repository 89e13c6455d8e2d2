"""Instagram's token, which lasts 60 days unless it is exchanged for the next."""

import base64
import hashlib
import time

from cryptography.fernet import Fernet, InvalidToken

from bridge.channels.base import ChannelContext, Refused
from bridge.channels.meta.config import AppSettings
from bridge.channels.meta.graph import Codes, Graph, bearer

# Meta renews no token that is less than a day old.
_RENEW_AFTER_S = 25 * 3600
_REREAD_S = 3600


class RenewingGraph(Graph):
    """The latest token is kept sealed under the configured one. So the database alone does not
    give it away, and a newly configured token takes its place."""

    def __init__(
        self, context: ChannelContext, settings: AppSettings, codes: Codes, node: str
    ) -> None:
        super().__init__(context.network, settings, codes, node)
        self._keeper, self._token = context.keeper, settings.token.get_secret_value()
        key = hashlib.sha256(f"instagram token:{self._token}".encode()).digest()
        self._seal = Fernet(base64.urlsafe_b64encode(key))
        self._kept_at: int | None = None
        self._read_at = 0.0

    async def renew(self) -> None:
        if not self._keeper:
            return
        await self._read()
        if self._kept_at and time.time() - self._kept_at < _RENEW_AFTER_S:
            return
        try:
            token = await self._next()
        except Refused:
            if self._kept_at:
                raise
            # Its age is not known. If it works it may be too young, which tomorrow will tell.
            await self.get("me", fields="user_id")
            token = self._token
        await self._keeper.write(self._seal.encrypt(token.encode()).decode())
        await self._read()

    async def _next(self) -> str:
        query = {"grant_type": "ig_refresh_token", "access_token": self._token}
        url = self._base.with_path("/refresh_access_token").with_query(query)
        token = self._answer(await self._network.call("GET", url)).get("access_token")
        if not (token and isinstance(token, str)):
            raise Refused("Instagram's answer has no token")
        return token

    async def _authorized(self) -> dict[str, str]:
        # Another process may have renewed it. The one before works until its own 60 days end.
        if abs(time.time() - self._read_at) > _REREAD_S:
            await self._read()
        return bearer(self._token)

    async def _read(self) -> None:
        sealed = (self._keeper and await self._keeper.read()) or ""
        try:
            self._token = self._seal.decrypt(sealed).decode()
            self._kept_at = self._seal.extract_timestamp(sealed)
        except InvalidToken:
            self._kept_at = None
        self._read_at = time.time()
