"""The web chat's anonymous visitors: their tokens and their caps."""

import secrets
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from ipaddress import IPv6Address, ip_address, ip_network

from bridge.channels.web import WebConfig
from bridge.intake.admission import Allowances, already_seen, seen_digest
from bridge.intake.events import is_stop
from bridge.runtime.routing import Route
from bridge.runtime.sealing import Sealer
from bridge.store import Store, Tx
from bridge.threads.generations import open_records, thread_digest
from bridge.threads.links import linked
from bridge.threads.names import person_digest
from bridge.values.errors import RateLimitedError, UnauthorizedError, UnavailableError
from bridge.values.messages import Inbound

_FILE_BYTES_A_MESSAGE = 256 * 2**10
# So short that thousands of addresses share each digest, and none can be worked back from it.
_NETWORK_DIGEST_CHARS = 5


@dataclass(frozen=True, slots=True)
class Visitor:
    route: Route
    config: WebConfig
    address: str
    network: str
    """Stands for where the request came from. A new token does not change it."""

    def threads(self, tx: Tx) -> list[str]:
        """Their own thread, then their person's if they are linked. They write to the last."""
        own = thread_digest(tx, self.route.name, self.address)
        return [own, *(person_digest(tx, key) for _, key in linked(tx, [own]).values())]


class Visitors:
    def __init__(self, store: Store, sealer: Sealer) -> None:
        self._store, self._sealer = store, sealer
        self._connections: Counter[str] = Counter()

    def new_token(self, route: Route) -> str:
        """Nothing is stored until the visitor writes."""
        return self._sealer.seal(self._purpose(route), secrets.token_hex(12).encode())

    def identify(self, route: Route, config: WebConfig, token: str, ip: str) -> Visitor:
        address = token.isascii() and self._sealer.unseal(self._purpose(route), token)
        if not address:
            raise UnauthorizedError(
                "send this chat's visitor token, as Authorization: Bearer TOKEN"
            )
        digest = self._store.digest("network", route.name, _network(ip))
        network = self._store.digest("network", route.name, digest[:_NETWORK_DIGEST_CHARS])
        return Visitor(route, config, address.decode(), network)

    async def charge(self, visitor: Visitor, message: Inbound) -> None:
        """Count a message against its network's cap and its route's, or raise RateLimitedError."""
        if wait_s := await self._store.transact(_charge, visitor, message):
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

    def _purpose(self, route: Route) -> str:
        if not self._sealer.ready:
            raise UnavailableError("the web chat needs BRIDGE_SECRET_KEY to be set")
        return f"visitor:{route.name}"


def _network(ip: str) -> str:
    """One IPv6 subscriber has a whole /64 to pick addresses from."""
    # Some proxies add the port.
    host = ip[1:].partition("]")[0] if ip.startswith("[") else ip
    try:
        address = ip_address(host.partition(":")[0] if host.count(":") == 1 else host)
    except ValueError:
        return ""
    if isinstance(address, IPv6Address):
        return str(address.ipv4_mapped or ip_network((int(address), 64), strict=False))
    return str(address)


def _charge(tx: Tx, visitor: Visitor, message: Inbound) -> float:
    route, config = visitor.route.name, visitor.config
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
