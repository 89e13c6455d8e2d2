"""Logging in with OAuth (XOAUTH2): what each provider takes for an access token."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AnyHttpUrl, Field, SecretStr, field_validator, model_validator

from bridge.channels.base import ChannelConfig, credential
from bridge.channels.email.verdicts import MICROSOFT
from bridge.channels.network import Network
from bridge.channels.oauth import AccessToken
from bridge.channels.service_accounts import ServiceAccount

_DEFAULTS = {
    "google": {
        "imap_host": "imap.gmail.com",
        "smtp_host": "smtp.gmail.com",
        "authserv_id": "mx.google.com",
    },
    "microsoft": {
        "imap_host": "outlook.office365.com",
        "smtp_host": "smtp.office365.com",
        "authserv_id": MICROSOFT,
    },
}
_TOKEN_URLS = {
    "google": "https://oauth2.googleapis.com/token",
    "microsoft": "https://login.microsoftonline.com/{tenant}/oauth2/v2.0/token",
}
_GMAIL = "https://mail.google.com/"
_EXCHANGE_AS_APP = "https://outlook.office365.com/.default"
_EXCHANGE_AS_USER = (
    "https://outlook.office.com/IMAP.AccessAsUser.All https://outlook.office.com/SMTP.Send "
    "offline_access"
)

# Each set of keys that makes a login.
_WAYS: dict[str | None, list[tuple[str, ...]]] = {
    None: [("password",)],
    "google": [("service_account_key",), ("client_id", "client_secret", "refresh_token")],
    "microsoft": [
        ("tenant_id", "client_id", "client_secret"),
        ("tenant_id", "client_id", "refresh_token"),
        ("tenant_id", "client_id", "client_secret", "refresh_token"),
    ],
}
_KEYS = {key for ways in _WAYS.values() for way in ways for key in way}

Word = Annotated[SecretStr | None, credential(r"[!-~]+", "be one word, as the provider shows it")]


class LoginConfig(ChannelConfig):
    password: SecretStr | None = None
    oauth: Literal["google", "microsoft"] | None = None
    tenant_id: str | None = Field(None, pattern=r"^[A-Za-z0-9][A-Za-z0-9.-]*$")
    client_id: str | None = Field(None, min_length=1)
    client_secret: Word = None
    refresh_token: Word = None
    service_account_key: SecretStr | None = None
    token_url: AnyHttpUrl | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_the_providers_servers(cls, table: Any) -> Any:
        if not isinstance(table, dict) or not isinstance(table.get("oauth"), str):
            return table
        provider = table["oauth"].strip().lower()
        return _DEFAULTS.get(provider, {}) | table | {"oauth": provider}

    @field_validator("service_account_key")
    @classmethod
    def _is_a_key_file(cls, key_file: SecretStr | None) -> SecretStr | None:
        if key_file is not None:
            ServiceAccount.read(key_file)
        return key_file

    @model_validator(mode="after")
    def _has_one_way_in(self) -> Self:
        given, ways = {key for key in _KEYS if getattr(self, key) is not None}, _WAYS[self.oauth]
        if given not in map(set, ways):
            how = f'with oauth = "{self.oauth}"' if self.oauth else "unless oauth is set"
            raise ValueError(f"{how}, the login is just {'; or '.join(map(', '.join, ways))}")
        return self

    def access_token(self, network: Network, username: str) -> AccessToken | None:
        if not self.oauth:
            return None
        url, grant = self._grant(self.oauth, username)
        return AccessToken(network, str(self.token_url or url), grant)

    def _grant(self, provider: str, username: str) -> tuple[str, Callable[[], Mapping[str, str]]]:
        if self.service_account_key:
            account = ServiceAccount.read(self.service_account_key)
            return account.token_url, lambda: account.grant(_GMAIL, subject=username)
        kind = "refresh_token" if self.refresh_token else "client_credentials"
        form = {"grant_type": kind, "client_id": self.client_id or ""}
        for key in ("client_secret", "refresh_token"):
            if secret := getattr(self, key):
                form[key] = secret.get_secret_value()
        if provider == "microsoft":
            form["scope"] = _EXCHANGE_AS_USER if self.refresh_token else _EXCHANGE_AS_APP
        return _TOKEN_URLS[provider].format(tenant=self.tenant_id), lambda: form
