"""Microsoft Teams, through the Bot Connector's REST API."""

import re
from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

from pydantic import AfterValidator, AnyHttpUrl, SecretStr

from bridge.channels.base import Channel, ChannelConfig, ChannelContext, credential
from bridge.channels.jwts import Verifier
from bridge.channels.network import Network
from bridge.channels.oauth import AccessToken
from bridge.channels.teams.addresses import GUID
from bridge.channels.teams.connector import Connector
from bridge.channels.teams.events import Reader
from bridge.channels.teams.files import Files
from bridge.channels.teams.graph import Graph
from bridge.channels.teams.receiving import FileReadingChannel, TeamsChannel

_ISSUER = "https://api.botframework.com"
_GRAPH = "https://graph.microsoft.com"
# Azure shows a secret's id beside its value, and only the id is shown again.
_SECRET = credential(rf"(?i)(?!{GUID}$)[!-~]+", "be the client secret's Value, not its Secret ID")


def guid(typed: str) -> str:
    if not re.fullmatch(GUID, bare := typed.strip().strip("{}").lower()):
        raise ValueError("must be an id like 0a1b2c3d-0a1b-0a1b-0a1b-0a1b2c3d4e5f, from Azure")
    return bare


Guid = Annotated[str, AfterValidator(guid)]


class TeamsConfig(ChannelConfig):
    kind: Literal["teams"] = "teams"
    app_id: Guid
    tenant_id: Guid
    client_secret: Annotated[SecretStr, _SECRET]
    old_client_secret: Annotated[SecretStr | None, _SECRET] = None
    other_tenants: tuple[Guid, ...] = ()
    multi_tenant: bool = False
    read_files: bool = False
    graph_url: AnyHttpUrl = AnyHttpUrl(_GRAPH)
    service_url: AnyHttpUrl = AnyHttpUrl("https://smba.trafficmanager.net/teams")
    login_url: AnyHttpUrl = AnyHttpUrl("https://login.microsoftonline.com")
    keys_url: AnyHttpUrl = AnyHttpUrl(
        "https://login.botframework.com/v1/.well-known/openidconfiguration"
    )

    def open(self, context: ChannelContext) -> Channel:
        network = context.network
        authority = "botframework.com" if self.multi_tenant else self.tenant_id
        connector = Connector(
            self._token(network, authority, _ISSUER),
            service_url=str(self.service_url),
            app_id=self.app_id,
            tenant_id=self.tenant_id,
        )
        files = Files(network, connector, self.client_secret, self.old_client_secret)
        kind: Callable[..., Channel] = TeamsChannel
        if self.read_files:
            token = self._token(network, self.tenant_id, _GRAPH)
            kind = partial(
                FileReadingChannel, Graph(network, connector, str(self.graph_url), token)
            )
        return kind(
            connector,
            files,
            Reader(files, listens=context.listens, reads_files=self.read_files),
            Verifier(network, str(self.keys_url), issuers=[_ISSUER], audience=self.app_id),
            tenants={self.tenant_id, *self.other_tenants},
            webhook_url=context.webhook_url,
        )

    def _token(self, network: Network, authority: str, resource: str) -> AccessToken:
        grant = {
            "grant_type": "client_credentials",
            "client_id": self.app_id,
            "client_secret": self.client_secret.get_secret_value(),
            "scope": f"{resource}/.default",
        }
        url = f"{str(self.login_url).rstrip('/')}/{authority}/oauth2/v2.0/token"
        return AccessToken(network, url, lambda: grant)
