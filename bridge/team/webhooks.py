"""Making a webhook's events of what happened."""

from collections.abc import Iterator, Mapping, Sequence

from pydantic_core import to_json

from bridge.delivery.queueing import Bulletin
from bridge.runtime.routing import Subscriber
from bridge.store import Tx, contents
from bridge.threads.generations import GenerationRow
from bridge.values.happenings import Happening
from bridge.values.messages import Part, Target
from bridge.values.times import moment

_NOWHERE = Target("")


def events_for(
    tx: Tx,
    subscribers: Mapping[str, Subscriber],
    happenings: Sequence[Happening],
    live: Mapping[int | None, GenerationRow],
) -> Iterator[Bulletin]:
    """`live` has those of their generations that are still open."""
    thread_ids = contents.get(tx, [row.thread_id_ref for row in live.values()])
    for each in happenings:
        generation = live.get(each.generation_id)
        # Of an erased thread, only the end of a question is told, so that nobody waits on it.
        if each.generation_id and not generation and each.type != "question.closed":
            continue
        # An endpoint that fails would otherwise be told so, and fail again.
        if each.route in subscribers:
            continue
        data = {
            "route": each.route,
            "thread_id": generation and thread_ids[generation.thread_id_ref].decode(),
            **({"message_id": str(each.record_id)} if each.record_id else {}),
            **each.facts,
        }
        body = to_json({"type": each.type, "timestamp": moment(tx.now), "data": data}).decode()
        # By the generation's number, so that a queue which outlives a thread leads to nobody.
        line = str(each.generation_id or next(tx.new_ids(1)))
        for name, subscriber in subscribers.items():
            if each.type in subscriber.events:
                yield Bulletin(
                    id=next(tx.new_ids(1)),
                    route=subscriber.route,
                    queue=tx.digest("webhook", name, line),
                    generation_id=generation.id if generation else None,
                    target=_NOWHERE,
                    part=Part(body),
                )
