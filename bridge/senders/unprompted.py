"""Whether an agent may be woken to write to someone who has not written."""

from bridge.channels.phones import E164
from bridge.runtime.routing import Route
from bridge.senders import pairings
from bridge.senders.opt_outs import OPTED_OUT, has_opted_out
from bridge.store import Tx
from bridge.threads.envelopes import Envelope
from bridge.threads.generations import sender_digest

NOT_ALLOWED = "the recipient is not among those whom the route allows"


def refusal(tx: Tx, route: Route, envelope: Envelope, sender: str | None) -> str | None:
    """`sender` is a digest. With none the event is for a whole group, which `allow` cannot name."""
    if has_opted_out(tx, route, envelope.target):
        return OPTED_OUT
    return None if sender is None or _is_allowed(tx, route, envelope, sender) else NOT_ALLOWED


def _is_allowed(tx: Tx, route: Route, envelope: Envelope, sender: str) -> bool:
    name, address = envelope.sender.id, envelope.target.address
    if route.pairing:
        numbered = not envelope.group and name != address and E164.fullmatch(name)
        [row] = pairings.find(tx, [pairings.Who(route.name, name, address if numbered else None)])
        return bool(row and row.status == "approved")
    allowed = route.allowed
    if allowed is None or name in allowed or (not envelope.group and address in allowed):
        return True
    # Once its records have expired, a thread knows its participant only by a digest.
    return any(sender_digest(tx, route.name, each) == sender for each in allowed)
