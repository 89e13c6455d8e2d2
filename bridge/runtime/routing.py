"""The routes that a process knows: those of the file, and those made at the doors."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import structlog
from pydantic import ValidationError
from sqlalchemy import select
from yarl import URL

from bridge.agents.base import AgentConfig
from bridge.agents.python import ECHO
from bridge.channels.api import ApiConfig
from bridge.channels.base import (
    Channel,
    ChannelContext,
    Completes,
    DrawsCards,
    DrawsForms,
    EditsMessages,
    EndsTyping,
    HasOptOuts,
    HearsItself,
    Reacts,
    SendsSlowly,
    SendsTemplates,
    ShowsDrafts,
    ShowsProgress,
    ShowsTyping,
    TakesWebhooks,
    Unreported,
)
from bridge.channels.drawing import with_choices
from bridge.channels.endpoint import Endpoint
from bridge.channels.listing import as_text
from bridge.channels.network import Network
from bridge.channels.rotating import webhooks_of
from bridge.channels.signing import Signer
from bridge.config.routes import ALLOW_CHOICES, RouteConfig
from bridge.config.team import WebhookConfig
from bridge.runtime.keeping import StoredKeeper
from bridge.runtime.sealing import Sealer
from bridge.runtime.teams import Team, resolve_team
from bridge.runtime.unstored import note_unstored
from bridge.store import Row, Store, Tx, contents
from bridge.store.tables.routes import routes
from bridge.values.errors import ConfigError, InvalidRequestError, NotFoundError, UnavailableError
from bridge.values.failures import describe
from bridge.values.frozen import replace
from bridge.values.messages import Part, Reply
from bridge.values.templates import NamedTemplate
from bridge.values.threads import check_route_name
from bridge.values.validation import explain

log = structlog.get_logger()

SEAL_PURPOSE = "route"
_READ_BACK_KINDS = ("api", "web")
# A longer reply can take long enough to parse that other turns would feel it.
_RENDERED_ON_THE_LOOP = 8000
_BROKEN_RETRY_S = 30
_STORED = select(routes.c.name, routes.c.config_ref).where(~routes.c.deleting)


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Route:
    """A route, ready for use. Abilities are looked up once, since isinstance on a protocol is
    slow."""

    name: str
    config: RouteConfig
    agent: AgentConfig
    channel: Channel
    webhooks: TakesWebhooks | None
    ends_typing: EndsTyping | None
    typing: ShowsTyping | None
    progress: ShowsProgress | None
    drafts: ShowsDrafts | None
    cards: DrawsCards | None
    editor: EditsMessages | None
    sends_slowly: bool
    allowed: frozenset[str] | None
    pairing: bool
    opt_out_words: tuple[str, ...] | None
    """The channel's own. None on a channel where nobody opts out."""
    read_back: bool
    """Whether participants read their replies from our own doors, which must then be told."""
    config_ref: int | None
    """Set on a route made at the doors."""
    forms: DrawsForms | None = None
    reacts: Reacts | None = None
    completes: Completes | None = None
    unreported: bool = False
    note_unstored: Callable[[str], Awaitable[None]] | None = None
    """Set where the channel cannot tell the echoes of our own sends."""
    opt_out_account: str = ""

    @property
    def opt_outs(self) -> bool:
        return self.opt_out_words is not None and self.config.opt_outs

    @property
    def has_budget(self) -> bool:
        return bool(self.config.tokens_per_day or self.config.sender_tokens_per_day)

    async def render(self, reply: Reply) -> Sequence[Part]:
        """A reply with buttons has been through `with_tokens`."""
        if reply.cards or reply.suggestions:
            return await asyncio.to_thread(self._draw, reply)
        if len(reply.text) > _RENDERED_ON_THE_LOOP:
            return await asyncio.to_thread(self.write, reply)
        return self.write(reply)

    def write(self, reply: Reply) -> Sequence[Part]:
        """`render`, for a reply with no cards or suggestions."""
        if reply.choices and not self.read_back:
            return with_choices(reply, self.channel.render)
        return self.channel.render(reply)

    def _draw(self, reply: Reply) -> Sequence[Part]:
        return self.cards.draw(reply) if self.cards else as_text(reply, self.channel.render)

    def checked(self, template: NamedTemplate | None) -> NamedTemplate | None:
        if template is None:
            return None
        if not isinstance(self.channel, SendsTemplates):
            raise InvalidRequestError("only a WhatsApp route sends templates", code="wrong_channel")
        self.channel.check_template(template)
        return template

    def notice(self, text: str) -> Sequence[Part]:
        return self.channel.render(Reply(text)) if text else ()


@dataclass(frozen=True, slots=True, kw_only=True)
class BrokenRoute:
    """A stored route that this process cannot open."""

    name: str
    cause: str
    config: RouteConfig | None
    """None if even that cannot be read."""
    config_ref: int


@dataclass(frozen=True, slots=True)
class Subscriber:
    """An event webhook. To the outbox it is a route, which takes no messages."""

    route: Route
    events: frozenset[str]


class Routing:
    def __init__(
        self,
        store: Store,
        *,
        agents: Mapping[str, AgentConfig],
        sealer: Sealer,
        public_url: str | None,
        trusted: Network,
        guarded: Network,
    ) -> None:
        self._store, self._agents, self.sealer = store, agents, sealer
        self._public_url, self._trusted, self._guarded = public_url, trusted, guarded
        self._changed = asyncio.Event()
        self.from_file: dict[str, Route] = {}
        # Replaced whole, never changed, because transactions read it from other threads.
        self.known: Mapping[str, Route] = {}
        self.broken: Mapping[str, BrokenRoute] = {}
        self.teams: Mapping[str, Team] = {}
        """By the route that has each."""
        self.last_teams: Mapping[str, Team] = {}
        """Those too that routes have had, whose open posts are still to be closed."""
        self.team_routes: frozenset[str] = frozenset()
        """Those that the chats are on."""
        self.lost_teams: Mapping[str, str] = {}
        """Why a route's `team` leads to no chat."""
        self.subscribers: dict[str, Subscriber] = {}

    def subscribe(self, webhooks: Sequence[WebhookConfig]) -> None:
        for webhook in webhooks:
            name, url = webhook.filed_as, URL(str(webhook.url), encoded=True)
            bare = self.build(name, RouteConfig(agent=ECHO, channel=ApiConfig(), pace_sends=False))
            route = replace(bare, channel=Endpoint(self._trusted, url, Signer(webhook.secret)))
            self.subscribers[name] = Subscriber(route, frozenset(webhook.events))

    def add_from_file(self, configs: Mapping[str, RouteConfig]) -> None:
        for name, config in configs.items():
            self.from_file[name] = self.build(name, config, self._trusted)
        self._know({**self.known, **self.from_file})

    def check_teams_in_file(self) -> None:
        """Raises ConfigError. A route of the file cannot depend on one that a door could delete."""
        for name, route in self.from_file.items():
            if route.config.team:
                resolve_team(name, route.config.team, self.from_file)

    def _know(self, known: Mapping[str, Route]) -> None:
        teams, lost = {}, {}
        for name, route in known.items():
            try:
                if route.config.team:
                    teams[name] = resolve_team(name, route.config.team, known)
            except ConfigError as error:
                lost[name] = str(error)
        self.known, self.teams, self.lost_teams = known, teams, lost
        self.last_teams = {**self.last_teams, **teams}
        self.team_routes = frozenset(team.route.name for team in teams.values())

    async def get(self, name: str) -> Route:
        if route := await self.find(check_route_name(name)):
            return route
        self.check_not_broken(name)
        raise NotFoundError(f"there is no route named {name}")

    def check_not_broken(self, name: str) -> None:
        """Whoever calls may be a stranger, so the cause is left out."""
        if name in self.broken:
            raise UnavailableError(
                f"the route {name} is broken, and the list of routes says why",
                code="route_broken",
                retry_after_s=_BROKEN_RETRY_S,
            )

    async def find(self, name: str) -> Route | None:
        if name not in self.known:
            await self.refresh()
        return self.known.get(name)

    async def outlet(self, name: str) -> Route | None:
        """What sends the parts that are filed under this name."""
        if subscriber := self.subscribers.get(name):
            return subscriber.route
        return self.known.get(name) or await self.find(name)

    async def stored(self) -> dict[str, bytes]:
        """The sealed table of each route that was made at the doors."""
        return {row.name: sealed for row, sealed in await self._store.read(_read_stored, None)}

    async def refresh(self) -> None:
        """Catch up with routes that any process has made, changed or deleted."""
        stored = await self._store.read(_read_stored, None)
        known, broken = dict(self.from_file), {}
        for row, sealed in stored:
            if row.name in self.from_file:
                continue
            route = self.known.get(row.name) or self.broken.get(row.name)
            if route is None or route.config_ref != row.config_ref:
                route = self._unseal(row, sealed)
            if isinstance(route, Route):
                known[row.name] = route
            else:
                broken[row.name] = route
        self.broken = broken
        if known != self.known:
            self._know(known)
            self._changed.set()
            self._changed = asyncio.Event()

    def without_agent(self, name: str) -> Route | None:
        """A broken route that can still send, since it has lost only its agent."""
        broken = self.broken.get(name)
        if not (broken and broken.config):
            return None
        try:
            config = broken.config.model_copy(update={"agent": ECHO})
            return self.build(name, config, config_ref=broken.config_ref)
        except ConfigError:
            return None

    async def changed(self) -> None:
        await self._changed.wait()

    def build(
        self,
        name: str,
        config: RouteConfig,
        network: Network | None = None,
        config_ref: int | None = None,
    ) -> Route:
        """Raises ConfigError."""
        if config.agent not in self._agents:
            raise ConfigError(
                f"routes.{name}.agent: the route file has no such agent as {config.agent}"
            )
        read_back = config.channel.kind in _READ_BACK_KINDS
        # A route that is stored already was made under the rules of its day, and goes on working.
        unstated = config.allow is None and config_ref is None and not read_back
        if unstated and self._agents[config.agent].calls_tools:
            raise ConfigError(
                f"routes.{name}.allow: anyone who finds this account could use its agent's tools, "
                f"so say who may write: {ALLOW_CHOICES}"
            )
        url = f"{self._public_url}/hooks/{name}" if self._public_url else None
        context = ChannelContext(
            route=name,
            network=network or self._guarded,
            webhook_url=url,
            listens=config.groups == "listen",
            keeper=StoredKeeper(self._store, name),
        )
        try:
            channel = config.channel.open(context)
            webhooks = webhooks_of(channel, config.channel, context)
            listed = config.allow if isinstance(config.allow, tuple) else None
            allowed = listed and [channel.target(typed).address for typed in listed]
        except ConfigError as error:
            raise ConfigError(f"routes.{name}.channel: {error}") from error
        except InvalidRequestError as error:
            raise ConfigError(f"routes.{name}.allow: {error}") from error
        echoed = isinstance(channel, HearsItself) and channel.hears_itself
        return Route(
            name=name,
            config=config,
            agent=self._agents[config.agent],
            note_unstored=partial(note_unstored, self._store, name) if echoed else None,
            channel=channel,
            ends_typing=channel if isinstance(channel, EndsTyping) else None,
            webhooks=webhooks,
            typing=channel if isinstance(channel, ShowsTyping) else None,
            progress=channel if isinstance(channel, ShowsProgress) else None,
            drafts=channel if isinstance(channel, ShowsDrafts) else None,
            cards=channel if isinstance(channel, DrawsCards) else None,
            forms=channel if isinstance(channel, DrawsForms) else None,
            editor=channel if isinstance(channel, EditsMessages) else None,
            sends_slowly=isinstance(channel, SendsSlowly) and channel.sends_slowly,
            allowed=None if allowed is None else frozenset(allowed),
            pairing=config.allow == "pairing",
            opt_out_words=channel.opt_out_words if isinstance(channel, HasOptOuts) else None,
            opt_out_account=channel.opt_out_account if isinstance(channel, HasOptOuts) else "",
            read_back=read_back,
            reacts=channel if isinstance(channel, Reacts) and config.reactions != "off" else None,
            completes=channel if isinstance(channel, Completes) else None,
            unreported=isinstance(channel, Unreported) and channel.unreported,
            config_ref=config_ref,
        )

    def open_config(self, sealed: bytes) -> RouteConfig:
        """Raises ConfigError or ValidationError."""
        if (plain := self.sealer.unseal(SEAL_PURPOSE, sealed.decode())) is None:
            raise ConfigError(
                "it was stored under another BRIDGE_SECRET_KEY: add that to BRIDGE_OLD_SECRET_KEYS"
            )
        return RouteConfig.model_validate_json(plain)

    def _unseal(self, row: Row, sealed: bytes) -> Route | BrokenRoute:
        """One route that cannot be opened must not take the others with it."""
        config = None
        try:
            config = self.open_config(sealed)
            return self.build(row.name, config, config_ref=row.config_ref)
        except Exception as error:
            cause = explain(error) if isinstance(error, ValidationError) else describe(error)
            log.exception("route.broken", route=row.name)
            return BrokenRoute(name=row.name, cause=cause, config=config, config_ref=row.config_ref)


def _read_stored(tx: Tx, callers: list[None]) -> list[list[tuple[Row, bytes]]]:
    rows = tx.all(_STORED)
    sealed = contents.get(tx, [row.config_ref for row in rows])
    return [[(row, sealed[row.config_ref]) for row in rows]] * len(callers)
