"""The web chat's visitors: their tokens and their caps."""

import math
import secrets
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

import structlog

from bridge.channels.web import SIGNED_IN, WebConfig
from bridge.config.notices import Notices
from bridge.config.settings import Settings
from bridge.intake.admission import Allowances, already_seen, seen_digest
from bridge.intake.events import is_stop
from bridge.runtime.metrics import Metrics
from bridge.runtime.routing import Route
from bridge.runtime.sealing import Sealer
from bridge.store import Store, Tx
from bridge.threads.generations import follow_aliases, open_records, thread_digest
from bridge.threads.links import linked
from bridge.threads.names import person_digest
from bridge.values.errors import RateLimitedError, UnauthorizedError, UnavailableError
from bridge.values.messages import Inbound, Sender, Target
from bridge.webchat.identity import is_identity, verified_claims

log = structlog.get_logger()

_FILE_BYTES_A_MESSAGE = 256 * 2**10
# So short that thousands of addresses share each digest, and none can be worked back from it.
_NETWORK_DIGEST_CHARS = 5
_ADDRESS_CHARS = 24
_NAME_CHARS = 256
_SEND_A_TOKEN = "send this chat's visitor token, as Authorization: Bearer TOKEN"


@dataclass(frozen=True, slots=True)
class Visitor:
    route: Route
    config: WebConfig
    sender: Sender
    network: str
    """Stands for where the request came from. A new token does not change it."""
    expires_at: float = math.inf
    renewed: str | None = None
    """A token under the secret key, if theirs is under an old one."""

    @property
    def address(self) -> str:
        return self.sender.id

    @property
    def signed_in(self) -> bool:
        return self.address.startswith(SIGNED_IN)

    @property
    def notices(self) -> Notices:
        return self.route.config.notices_in(self.sender.language)

    def threads(self, tx: Tx) -> list[str]:
        """Their own thread, then their person's if they are linked. They write to the last."""
        own = thread_digest(tx, self.route.name, self.address)
        return [own, *(person_digest(tx, key) for _, key in linked(tx, [own]).values())]

    def message(self, page_id: str, text: str, **details: str) -> Inbound:
        return Inbound(
            id=f"{self.address}\n{page_id}",
            target=Target(self.address, details),
            sender=self.sender,
            text=text,
        )


class Visitors:
    def __init__(self, settings: Settings, store: Store, sealer: Sealer, metrics: Metrics) -> None:
        self._settings, self._store, self._sealer = settings, store, sealer
        self._metrics = metrics
        self._connections: Counter[str] = Counter()
        self._warned_of_proxy = False

    def new_token(self, route: Route, seed: str | None = None) -> str:
        """Nothing is stored until the visitor writes. Tabs that share a seed become one visitor."""
        address = self._store.digest("visitor", route.name, seed or secrets.token_hex(16))
        return self._sealer.seal(self._purpose(route), address[:_ADDRESS_CHARS].encode())

    def identify(
        self, route: Route, config: WebConfig, token: str, hops: list[str], language: str | None
    ) -> Visitor:
        """`hops` are the addresses in X-Forwarded-For, and then the connection's own."""
        digest = self._store.digest("network", route.name, self._network(config, hops))
        network = self._store.digest("network", route.name, digest[:_NETWORK_DIGEST_CHARS])
        if not is_identity(token):
            sender = Sender(self.address_in(route, token), language=language)
            return Visitor(route, config, sender, network, renewed=self._renewed(route, token))
        claims = verified_claims(route.name, config, token)
        name = claims["name"][:_NAME_CHARS] if isinstance(claims.get("name"), str) else None
        sender = Sender(SIGNED_IN + claims["sub"], name or None, language, claims)
        return Visitor(route, config, sender, network, int(claims["exp"]))

    def address_in(self, route: Route, token: str) -> str:
        """Whose anonymous token this is."""
        if not (address := token.isascii() and self._sealer.unseal(self._purpose(route), token)):
            raise UnauthorizedError(_SEND_A_TOKEN)
        return address.decode()

    async def charge(self, visitor: Visitor, message: Inbound) -> None:
        """Count a message against its network's cap and its route's, or raise RateLimitedError."""
        match await self._store.transact(_charge, visitor, message):
            case None:
                raise UnauthorizedError("this visitor has since signed in")
            case wait_s if wait_s:
                self._metrics.count_refusal(visitor.route.name)
                reason = "this chat has had too many messages this hour"
                raise RateLimitedError(reason, retry_after_s=wait_s)

    def check_room(self, visitor: Visitor) -> None:
        if self._connections[visitor.network] >= visitor.config.network_connections:
            raise RateLimitedError("too many chats are open on this network", retry_after_s=10)

    @contextmanager
    def connected(self, visitor: Visitor) -> Iterator[None]:
        self.check_room(visitor)
        self._connections[visitor.network] += 1
        try:
            yield
        finally:
            self._connections[visitor.network] -= 1
            if not self._connections[visitor.network]:
                del self._connections[visitor.network]

    def _renewed(self, route: Route, token: str) -> str | None:
        sealer, purpose = self._sealer, self._purpose(route)
        if not sealer.old or sealer.current.unseal(purpose, token):
            return None
        return sealer.seal(purpose, self.address_in(route, token).encode())

    def _purpose(self, route: Route) -> str:
        if not self._sealer.ready:
            raise UnavailableError("the web chat needs BRIDGE_SECRET_KEY to be set")
        return f"visitor:{route.name}"

    def _network(self, config: WebConfig, hops: list[str]) -> str:
        """Each proxy appends whom it heard from. Anything further left is the visitor's claim."""
        proxies, peer = config.proxies, _ip(hops[-1])
        if proxies is None:
            # A host's proxy is never out on the internet, where a visitor may be.
            inside = peer is None or not peer.is_global
            proxies = self._settings.proxies if inside else 0
            if inside and len(hops) > 1 and not proxies and not self._warned_of_proxy:
                self._warned_of_proxy = True
                why = "visitors behind a proxy share one cap until BRIDGE_PROXIES is set"
                log.warning("chat.proxy_ignored", why=why)
        ip = _ip(hops[-1 - proxies]) if len(hops) > proxies else peer
        # One IPv6 subscriber has a whole /64 to pick addresses from.
        return str(IPv6Network((int(ip), 64), strict=False) if isinstance(ip, IPv6Address) else ip)


def _ip(hop: str) -> IPv4Address | IPv6Address | None:
    # Some proxies add the port.
    host = hop[1:].partition("]")[0] if hop.startswith("[") else hop
    try:
        ip = ip_address(host.partition(":")[0] if host.count(":") == 1 else host)
    except ValueError:
        return None
    return (ip.ipv4_mapped or ip) if isinstance(ip, IPv6Address) else ip


def _charge(tx: Tx, visitor: Visitor, message: Inbound) -> float | None:
    """The seconds to wait, or None for a token that has been given up."""
    route, config = visitor.route.name, visitor.config
    # Their old address leads to the signed-in thread, which only the site's token may write to.
    if not visitor.signed_in and follow_aliases(tx, [thread_digest(tx, route, visitor.address)]):
        return None
    if already_seen(tx, [seen_digest(tx, route, message.id)]):
        return 0
    if is_stop(message) and open_records(tx, visitor.threads(tx)[-1]):
        return 0
    caps = {
        visitor.network: config.network_messages_per_hour,
        tx.digest("visitors", route): config.messages_per_hour,
    }
    allowances = Allowances(tx, list(caps))
    size = sum(len(each.data or b"") for each in message.attachments)
    for _ in range(1 + size // _FILE_BYTES_A_MESSAGE):
        for spender, cap in caps.items():
            # Nothing is saved, so one network's refusals cannot use up the route's cap.
            if cap and (wait_s := allowances.spend(spender, cap)):
                return wait_s
    allowances.save()
    return 0
