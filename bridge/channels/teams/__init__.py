"""Microsoft Teams, through the Bot Connector's REST API."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, AnyHttpUrl, SecretStr

from bridge.channels.base import Channel, ChannelConfig, ChannelContext, credential
from bridge.channels.jwts import Verifier
from bridge.channels.teams.addresses import GUID
from bridge.channels.teams.connector import Connector
from bridge.channels.teams.events import Reader
from bridge.channels.teams.files import Files
from bridge.channels.teams.receiving import TeamsChannel

_ISSUER = "https://api.botframework.com"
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
    service_url: AnyHttpUrl = AnyHttpUrl("https://smba.trafficmanager.net/teams")
    login_url: AnyHttpUrl = AnyHttpUrl("https://login.microsoftonline.com")
    keys_url: AnyHttpUrl = AnyHttpUrl(
        "https://login.botframework.com/v1/.well-known/openidconfiguration"
    )

    def open(self, context: ChannelContext) -> Channel:
        network = context.network
        authority = "botframework.com" if self.multi_tenant else self.tenant_id
        connector = Connector(
            network,
            service_url=str(self.service_url),
            token_url=f"{str(self.login_url).rstrip('/')}/{authority}/oauth2/v2.0/token",
            app_id=self.app_id,
            tenant_id=self.tenant_id,
            secret=self.client_secret,
        )
        files = Files(network, connector, self.client_secret, self.old_client_secret)
        return TeamsChannel(
            connector,
            files,
            Reader(files, listens=context.listens),
            Verifier(network, str(self.keys_url), issuers=[_ISSUER], audience=self.app_id),
            tenants={self.tenant_id, *self.other_tenants},
            webhook_url=context.webhook_url,
        )
