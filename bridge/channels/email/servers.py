"""Where a mail server is, and how its connections are protected."""

import base64
import ssl
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from pydantic import SecretStr

from bridge.channels.base import BadCredentials, Deferred, Unavailable
from bridge.channels.network import Network
from bridge.channels.oauth import AccessToken

Security = Literal["tls", "starttls", "none"]

TOKEN_REFUSED = (
    "the access token is not good for this mailbox; check username, the app's permissions, "
    "and that the mailbox has this protocol turned on"
)


@dataclass(frozen=True, repr=False)
class Server:
    network: Network
    host: str
    port: int
    security: Security
    ca_certificates: str | None
    username: str
    secret: SecretStr | AccessToken

    @cached_property
    def tls(self) -> ssl.SSLContext:
        return ssl.create_default_context(cadata=self.ca_certificates)

    async def prepare(self) -> None:
        """Get a token ahead of connecting, so that a slow answer is not blamed on this server."""
        if isinstance(self.secret, AccessToken):
            await self.secret.get()


async def with_token(
    user: str, tokens: AccessToken, log_in: Callable[[bytes], Awaitable[None]]
) -> None:
    """A token can die before its time, so only the refusal of a second one is the account's."""

    def proof(token: str) -> bytes:
        return base64.b64encode(f"user={user}\1auth=Bearer {token}\1\1".encode())

    token = await tokens.get()
    try:
        await log_in(proof(token))
    except BadCredentials:
        tokens.forget(token)
        await log_in(proof(await tokens.get()))


def unreachable(protocol: str, error: BaseException) -> Unavailable:
    """Names the kind of failure alone, since a server's own words can quote an address."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLError):
        cause = cause.__cause__
    setting = protocol.lower()
    if isinstance(cause, ssl.SSLCertVerificationError):
        hint = f"its certificate is not trusted; check {setting}_host and ca_certificates"
    elif cause or isinstance(error, TimeoutError):
        hint = f"{type(cause or error).__name__}; check {setting}_port and {setting}_security"
    else:
        hint = str(error) if isinstance(error, Deferred) else type(error).__name__
    return Unavailable(f"the connection to the {protocol} server failed: {hint}")
