"""A route's `team`, resolved against the routes that a process has."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bridge.config.team import TeamConfig
from bridge.values.errors import ConfigError, InvalidRequestError
from bridge.values.messages import Sender, Target

if TYPE_CHECKING:
    from bridge.runtime.routing import Route


@dataclass(frozen=True, slots=True)
class Team:
    route: "Route"
    """The one that the chat is on."""
    target: Target
    approvers: frozenset[str]

    def meets_at(self, target: Target) -> bool:
        """Whether this is the chat, or a thread or a topic within it."""
        address = self.target.address
        return target.address == address or (
            target.address.startswith(address) and target.address[len(address)] in ":/#"
        )

    def approver(self, sender: Sender, aliases: tuple[str, ...] = ()) -> str | None:
        """The id under which the list names them, if it does."""
        return next((each for each in (sender.id, *aliases) if each in self.approvers), None)


def resolve_team(name: str, config: TeamConfig, routes: Mapping[str, "Route"]) -> Team:
    """Raises ConfigError."""
    key = f"routes.{name}.team"
    if (route := routes.get(config.route)) is None:
        raise ConfigError(f"{key}.route: there is no route named {config.route}")
    if route.read_back:
        raise ConfigError(
            f"{key}.route: {route.name} is of kind {route.config.channel.kind}, which has no chat "
            "for a team; name a route on Slack, Telegram or the like, or use [[webhooks]]"
        )

    def target(field: str, typed: str) -> Target:
        try:
            return route.channel.target(typed)
        except InvalidRequestError as error:
            raise ConfigError(f"{key}.{field}: {error}") from error

    approvers = frozenset(target("approvers", typed).address for typed in config.approvers)
    return Team(route, target("address", config.address), approvers)
