"""Email: IMAP in, SMTP out."""

import ssl
from ipaddress import ip_address
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, SecretStr, field_validator, model_validator

from bridge.channels.base import Channel, ChannelContext, Rate
from bridge.channels.email import addresses
from bridge.channels.email.authors import Relay
from bridge.channels.email.channel import EmailChannel
from bridge.channels.email.logins import LoginConfig
from bridge.channels.email.reading import Reader
from bridge.channels.email.sending import Author
from bridge.channels.email.servers import Security, Server
from bridge.channels.oauth import AccessToken

__all__ = ["EmailConfig"]


def _host(host: str) -> str:
    if name := addresses.domain(host):
        return name
    try:
        return str(ip_address(host))
    except ValueError:
        raise ValueError("must be a host's name alone, with no scheme and no port") from None


Host = Annotated[str, AfterValidator(_host)]
Port = Annotated[int, Field(ge=1, le=65535)]

_TLS_PORTS = {465, 993}
_BURST = 10


class EmailConfig(LoginConfig):
    kind: Literal["email"] = "email"
    address: str
    name: str = Field("", max_length=100)
    username: str | None = None
    imap_host: Host
    imap_port: Port = 993
    imap_security: Security | None = None
    mailbox: str = Field("INBOX", min_length=1)
    smtp_host: Host
    smtp_port: Port = 587
    smtp_security: Security | None = None
    smtp_username: str | None = None
    smtp_password: SecretStr | None = None
    ca_certificates: str | None = None
    authserv_id: Host | None = None
    verify_senders: bool = True
    relays: dict[str, Relay] = Field(default_factory=dict)
    threads: Literal["conversation", "sender"] = "conversation"
    subject: str | None = None
    footer: str = Field("", max_length=4000)
    replies_per_hour: int = Field(20, ge=1)
    messages_per_minute: float = Field(30, gt=0, allow_inf_nan=False)
    poll_seconds: float = Field(60, gt=0, le=25 * 60)

    @field_validator("address")
    @classmethod
    def _is_an_address(cls, address: str) -> str:
        if not (found := addresses.mailbox(address)) or not found.spelling.isascii():
            raise ValueError("must be one address in ASCII, such as desk@example.com")
        return found.spelling

    @field_validator("relays")
    @classmethod
    def _are_addresses(cls, relays: dict[str, Relay]) -> dict[str, Relay]:
        return {addresses.normal(cls._is_an_address(each)): kind for each, kind in relays.items()}

    @field_validator("password", "smtp_password")
    @classmethod
    def _is_one_line(cls, password: SecretStr | None) -> SecretStr | None:
        if password is None:
            return None
        value = password.get_secret_value().strip("\r\n")
        if not value or not value.isprintable():
            raise ValueError("must be one line of text")
        return SecretStr(value)

    @field_validator("ca_certificates")
    @classmethod
    def _is_pem(cls, pem: str | None) -> str | None:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
        except (ssl.SSLError, TypeError, ValueError):
            if pem is not None:
                raise ValueError("must be the text of PEM certificates, not a path") from None
        return pem

    @model_validator(mode="after")
    def _can_verify_senders(self) -> Self:
        if self.verify_senders and not self.authserv_id:
            raise ValueError(
                "anyone can forge a From line: set authserv_id to the first word of the "
                "Authentication-Results header that your provider adds to incoming mail "
                "(mx.google.com at Gmail), or set verify_senders = false"
            )
        return self

    def open(self, context: ChannelContext) -> Channel:
        username = self.username or self.address
        secret = self.password or self.access_token(context.network, username)
        assert secret

        def server(
            host: str, port: int, security: Security | None, user: str, key: SecretStr | AccessToken
        ) -> Server:
            security = security or ("tls" if port in _TLS_PORTS else "starttls")
            trusted = self.ca_certificates
            return Server(context.network, host, port, security, trusted, user, key)

        smtp_login = self.smtp_username or username, self.smtp_password or secret
        return EmailChannel(
            imap=server(self.imap_host, self.imap_port, self.imap_security, username, secret),
            smtp=server(self.smtp_host, self.smtp_port, self.smtp_security, *smtp_login),
            mailbox=self.mailbox,
            poll_s=self.poll_seconds,
            rate=Rate(interval_s=60 / self.messages_per_minute, burst=_BURST),
            footer=self.footer,
            author=Author(self.address, self.name, self.subject),
            reader=Reader(
                own=addresses.normal(self.address),
                authserv_id=self.authserv_id if self.verify_senders else None,
                by_sender=self.threads == "sender",
                replies_per_hour=self.replies_per_hour,
                relays=self.relays,
            ),
        )
