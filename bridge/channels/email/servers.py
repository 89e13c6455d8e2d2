"""Where a mail server is, and how its connections are protected."""

import ssl
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from pydantic import SecretStr

from bridge.channels.base import Deferred, Unavailable
from bridge.channels.network import Network

Security = Literal["tls", "starttls", "none"]


@dataclass(frozen=True, repr=False)
class Server:
    network: Network
    host: str
    port: int
    security: Security
    ca_certificates: str | None
    username: str
    password: SecretStr

    @cached_property
    def tls(self) -> ssl.SSLContext:
        return ssl.create_default_context(cadata=self.ca_certificates)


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
