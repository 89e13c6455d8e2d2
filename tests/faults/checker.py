"""Leases a run's recorded history against the promises."""

import re
from collections import Counter, defaultdict

from bridge.config.routes import Notices
from tests.faults.acts import check_acts
from tests.faults.journal import TOKEN
from tests.faults.steps import check_keys, check_steps, have_causes

DIED = "workers died every time that it ran"
NOTICES = {"failed": Notices().failed, "cancelled": Notices().stopped}
MOST_BYTES = 500 * 10**6
MOST_KILLS = 11
"""Two make a suspect, six halve a group of 64, and three are alone."""
_DOOMED = {"fail", "stall", "hang", "exit"}


def check(ledger, lease_s, *, finished=True):
    """Before a run has `finished`, only messages that have been erased are sure to be settled."""
    put_back = defaultdict(list)
    for message in ledger.messages.values():
        if message.journal["put back"] and not message.ended:
            put_back[message.conversation].append(message)
    for message in ledger.messages.values():
        if message.acknowledged and (finished or message.erased_at):
            _failed_for_a_reason(ledger, message)
            _got_its_turn(ledger, message, lease_s, put_back[message.conversation])
            check_steps(ledger, message, lease_s)
            check_acts(ledger, message, may_be_passed=_may_be_passed(message))
            _was_contained(ledger, message, lease_s)
            _committed_once(ledger, message)
            _saw_its_history(ledger, message)
            _stayed_erased(ledger, message)
    check_keys(ledger)
    if ledger.most_bytes > MOST_BYTES:
        ledger.violate("Bounded", "memory", f"a process took {ledger.most_bytes:,} bytes")
    for (chat, text), count in unsent_notices(ledger).items() if finished else ():
        ledger.violate("Answered", "no notice", f"chat {chat} is owed {count} of {text!r}")
    for chat, answered in ledger.arrivals.items():
        numbers = [message.number for message in answered if not _may_be_passed(message)]
        if numbers != sorted(numbers) or any(message.chat != chat for message in answered):
            ledger.violate("In order", "out of order", f"chat {chat} got {numbers}")


def _may_be_passed(message):
    """A held reply has left the line, and one on the wire at a delete may land at any time."""
    return message.held or message.raced or (message.erased_at and _unknown_sends(message))


def unsent_notices(ledger):
    """A notice names no message, so they are counted by chat. An event gets none."""
    owed = Counter(
        (message.chat, NOTICES[message.status])
        for message in ledger.messages.values()
        if message.status in NOTICES and not message.erased_at and message.kind != "event"
    )
    return owed - ledger.notices


def _failed_for_a_reason(ledger, message):
    for failure in message.journal["failed"]:
        if failure["reason"] != DIED and _DOOMED.isdisjoint(message.moods):
            # Nothing is wrong with the message, so a model's error can only be from an outage.
            outage = message.journal["put back"] or "model" in failure["reason"]
            promise = "Answered" if outage else "Apart"
            ledger.violate(promise, "failed", f"{message.token}: {failure['reason']}")
    if message.status not in (None, "stranded", *NOTICES):
        ledger.violate("Answered", "silence", f"{message.token} ended as {message.status}")


def _got_its_turn(ledger, message, lease_s, put_back):
    """`put_back` are those of its conversation that were waiting for their agent to the last."""
    if message.ended or message.raced or (message.maker and message.maker.status):
        return
    if not message.erased_at and message.journal["put back"]:
        ledger.violate("Answered", "never tried again", message.token)
        return
    # A turn that is put back is not in flight, so a delete may take it and those behind it.
    if message.erased_at and any(
        each.number <= message.number and (each.erased_at or 0) > message.posted_at
        for each in put_back
    ):
        return
    # A delete may take a reply that has not left, or a message whose lease has run out.
    overdue = message.erased_at and message.erased_at - message.posted_at >= lease_s
    if not (overdue or (message.erased_at and message.journal["ended"])):
        ledger.violate(
            "Nothing lost", "lost", f"{message.token}{' to a delete' * bool(message.erased_at)}"
        )


def _was_contained(ledger, message, lease_s):
    if (kills := len(message.journal["killed"])) > MOST_KILLS:
        ledger.violate("Bounded", "kills", f"{message.token} ended {kills} workers")
    blocks = sorted(message.journal["blocked"], key=lambda run: run["attempt"])
    if not have_causes(ledger, blocks, lease_s):
        ledger.violate("Apart", "blocked again with no fault", f"{message.token}: {blocks}")


def _unknown_sends(message):
    """By text, the sends whose outcome was unknown, or was not stored before their deadline."""
    sent, known = (Counter(e["text"] for e in message.journal[k]) for k in ("send", "known"))
    return sent - known


def _committed_once(ledger, message):
    if len(set(message.answers)) > 1:
        ledger.violate("Once", "committed twice", message.answers)
    for text, copies in Counter(message.replies).items():
        if copies > 1 and copies - 1 > _unknown_sends(message)[text]:
            ledger.violate("Once", "repeated with no unknown outcome", f"{copies} of {text}")


def _saw_its_history(ledger, message):
    if message.kind == "operator" or not message.answers:
        return
    seen = [int(number) for number in message.answers[0].partition(" saw")[2].split()]
    if seen in message.sees:
        return
    rightly = message.sees[0]
    if len(set(seen)) < len(seen):
        promise, kind = "Once", "committed twice"
    elif any(number < message.number and number not in rightly for number in seen):
        promise, kind = "Forgotten", "revived"
    else:
        promise, kind = "In order", "out of order"
    ledger.violate(promise, kind, f"{message.token} saw {seen}, not {rightly}")


def _stayed_erased(ledger, message):
    sends = message.journal["send"] if message.erased_at else ()
    if any(send["claimed_at"] > message.erased_at for send in sends):
        ledger.violate("Forgotten", "revived", f"{message.token} was sent after it was erased")


def remembered(ledger, memories):
    """The agent's own memories of generations that have been deleted."""
    deleted = {
        run["generation"]
        for message in ledger.messages.values()
        for run in message.journal["began"] * message.deleted
    }
    return deleted & {path.name for path in memories}


def check_traces(ledger, place, data, *, holds_content):
    """`holds_content`: the place may hold what has not been erased."""
    text = data.decode("latin-1")
    tokens = {found[0] for found in TOKEN.finditer(text)}
    states = set(re.findall(r"VIOLET\d+X\d+Z", text))
    chats = {int(digits) for digits in re.findall(r"(?=(5550\d{6}))", text)} & ledger.chats
    if holds_content:
        # A conversation that is stuck may have buttons that it never pressed.
        tokens = {
            token for token in tokens & {*ledger.messages} if ledger.messages[token].erased_at
        }
        states = {state for state in states if ledger.messages[state.lower()].deleted}
        chats &= ledger.erased_chats
    for trace in (*tokens, *states, *chats):
        ledger.violate("No trace", "left behind", f"{trace} in {place}")
