"""Picking out of a request, or its answer, what the audit log may keep."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from bridge.admin.deliveries import PartsRetried
from bridge.erasure.receipts import Erasure
from bridge.erasure.requests import read_receipt
from bridge.people.views import Export, Found, Person
from bridge.runtime.audit import Action
from bridge.store import Store
from bridge.values.errors import InvalidRequestError, UnavailableError
from bridge.values.threads import PERSON_PREFIX, check_route_name, thread_id_of

_ID_FIELDS = ("message_id", "delivery_id", "key_id", "answer_id", "note_id", "id")
_OWN_ID = re.compile(r"[0-9]{1,18}(\.[0-9]+)?(-[a-z]+[0-9]*)?|[0-9a-f]{24,32}")


def note_request(store: Store, action: Action, fields: Mapping[str, object] | BaseModel) -> None:
    """Whatever a caller typed may be an address, even in the wrong field, so it is digested."""
    given = {k: v.strip() for k, v in dict(fields).items() if isinstance(v, str)}
    if route := given.get("route"):
        with suppress(InvalidRequestError):
            action.route = check_route_name(route)
    names = [given.get("thread_id")]
    if person := given.get("person_id"):
        names.append(PERSON_PREFIX + person.removeprefix(PERSON_PREFIX).lower())
    if address := given.get("address"):
        names.append(thread_id_of(action.route or "", address))
    action.digests.update(store.digest("thread", name) for name in names if name)


def note_success(store: Store, action: Action, path: Mapping[str, str], answer: object) -> None:
    """Ids are kept only now, when they are known to be the gateway's own."""
    fields: dict[str, Any] = {**path, **(dict(answer) if isinstance(answer, BaseModel) else {})}
    note_request(store, action, fields)
    ids = [
        *map(fields.get, _ID_FIELDS),
        *fields.get("message_ids", ()),
        *fields.get("keys_revoked", ()),
        *fields.get("sender_ids", ()),
    ]
    if isinstance(answer, PartsRetried):
        ids += [part.id for part in answer.items]
    action.ids.update(each for each in ids if isinstance(each, str) and _OWN_ID.fullmatch(each))


async def note_reach(store: Store, action: Action, answer: object) -> None:
    """An address or a person names no route, and no thread, until it has been looked for."""
    people: Sequence[Person] = ()
    thread_ids: list[str] = []
    match answer:
        case Erasure():
            # The erasure stands, and its caller must hear so, even if this cannot be read.
            with suppress(UnavailableError):
                receipt = await store.query(read_receipt, answer.id)
                action.reached.update(receipt.routes)
                action.digests.update(receipt.digests.threads, receipt.digests.people)
        case Person():
            people = [answer]
        case Found():
            people, thread_ids = answer.people, [each.thread_id for each in answer.threads]
        case Export():
            people = answer.people
            thread_ids = [each.thread_id for each in (*answer.threads, *answer.shared_threads)]
    for person in people:
        action.reached.update(person.routes)
        thread_ids.append(person.thread_id)
    for thread_id in thread_ids:
        action.digests.add(store.digest("thread", thread_id))
        if not thread_id.startswith(PERSON_PREFIX):
            action.reached.add(thread_id.split(":")[1])
