"""Route names, addresses and thread ids."""

import re

from bridge.values.errors import InvalidRequestError
from bridge.values.limits import MAX_ADDRESS_CHARS

UNVERIFIED_PREFIX = "unverified:"
"""Before a mailbox, it is the id of a sender who has only claimed to be its owner."""
PERSON_PREFIX = "bridge:@person:"
SLUG_PATTERN = "^[a-z0-9-]{1,64}$"
SLUG_RULE = "a route's name is 1 to 64 of a-z, 0-9 and -"

_SLUG = re.compile(SLUG_PATTERN)
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


def is_slug(name: str) -> bool:
    return _SLUG.fullmatch(name) is not None


def check_route_name(name: str) -> str:
    if not is_slug(name):
        raise InvalidRequestError(SLUG_RULE, code="invalid_route")
    return name


def check_address(address: str, code: str = "invalid_address") -> str:
    if not 0 < len(address) <= MAX_ADDRESS_CHARS:
        raise InvalidRequestError(f"an address has 1 to {MAX_ADDRESS_CHARS} characters", code=code)
    if _CONTROL.search(address):
        raise InvalidRequestError("an address has no control characters", code=code)
    return address


def thread_id_of(route: str, address: str) -> str:
    return f"bridge:{route}:{address}"


def address_in(route: str, thread_id: str) -> str:
    """The address in one of this route's thread ids.

    The prefix check is all that keeps one route from reaching another's threads.
    """
    prefix = thread_id_of(route, "")
    if not thread_id.startswith(prefix):
        raise InvalidRequestError(
            f"a thread id on this route is {prefix} and then an address", code="invalid_thread_id"
        )
    return check_address(thread_id.removeprefix(prefix).strip(), "invalid_thread_id")


def once_deleted(route: str) -> str:
    """What a deleted route's leavings are filed under. No route or key can have this name."""
    return f"{route} (deleted)"
