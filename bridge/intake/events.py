"""What each kind of event means. A new kind is one more case in `meaning_of`."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from bridge.intake import steering
from bridge.intake.admission import Accepted, Arrival, Verdict
from bridge.store import Tx
from bridge.threads.generations import Place
from bridge.values.errors import BridgeError
from bridge.values.messages import (
    DeliveryReport,
    Edit,
    Event,
    Inbound,
    Moved,
    Press,
    Retraction,
    Unreadable,
)

Act = Callable[[Tx, Place, Arrival | None], Accepted | BridgeError]


@dataclass(slots=True)
class Meaning:
    address: str
    """The conversation that it is in."""
    message: Inbound | None = None
    """What it may store. An event with none passes no allow list, for it brings nothing new."""
    written: bool = False
    """Whether `message` is the sender's new words, which may be a command or an opt-out."""
    verdict: Verdict | None = None
    act: Act | None = None
    """What it does at once to its located thread, in place of joining the line."""
    moves_to: str | None = None


Told = Meaning | DeliveryReport
"""A report is about a part, and has no thread."""


def meaning_of(event: Event) -> Told:
    match event:
        case Inbound():
            return Meaning(event.target.address, event, written=True)
        case Edit(original=original, message=message):
            return Meaning(
                message.target.address, message, act=_with_arrival(steering.edit, original)
            )
        case Press(value=value, group=group):
            message = replace(_wordless(event), group=group, mentioned=group)
            answer = _with_arrival(steering.answer_or_admit, value or "-")
            return Meaning(message.target.address, message, act=answer)
        case Unreadable(notice=notice):
            verdict = Verdict("refused", "the channel cannot read it", notice, once=True)
            return Meaning(event.target.address, _wordless(event), verdict=verdict)
        case Retraction(original=original, address=address):
            return Meaning(address, act=lambda tx, place, _: steering.retract(tx, place, original))
        case Moved(old=old, new=new):
            return Meaning(
                old, act=lambda tx, place, _: steering.follow(tx, place, new), moves_to=new
            )
        case DeliveryReport():
            return event


def _wordless(event: Press | Unreadable) -> Inbound:
    return Inbound(id=event.id, target=event.target, sender=event.sender, text="")


def _with_arrival(steer: Callable[[Tx, Arrival, str], Accepted | BridgeError], detail: str) -> Act:
    def act(tx: Tx, _: Place, arrival: Arrival | None) -> Accepted | BridgeError:
        assert arrival is not None
        return steer(tx, arrival, detail)

    return act
