"""Read receipts. One receipt covers its event and all before it."""

from collections import defaultdict, deque

from bridge.channels.matrix.client import Json
from bridge.channels.matrix.events import RoomEvent
from bridge.values.messages import DeliveryReport

_UNREAD_KEPT = 100


class Receipts:
    def __init__(self, me: str) -> None:
        self._me = me
        # By room: each of our events, with the id that `send` gave for it.
        self._unread: defaultdict[str, deque[tuple[str, str]]] = defaultdict(
            lambda: deque(maxlen=_UNREAD_KEPT)
        )

    def read(
        self, room: str, found: list[RoomEvent], ephemeral: list[Json]
    ) -> list[DeliveryReport]:
        unread = self._unread[room]
        for event in found:
            if event.sender == self._me and event.content.msgtype:
                relation = event.content.relation
                edited = relation.event_id if relation.rel_type == "m.replace" else ""
                unread.append((event.event_id, edited or event.event_id))
        marked = {
            event_id
            for receipt in ephemeral
            for event_id, kinds in receipt.get("content", {}).items()
            if any(user != self._me for user in kinds.get("m.read", ()))
        }
        count = max((n for n, (own, _) in enumerate(unread, 1) if own in marked), default=0)
        read = dict.fromkeys(unread.popleft()[1] for _ in range(count))
        if not unread:
            del self._unread[room]
        return [DeliveryReport(provider_id=sent, status="read") for sent in read]
