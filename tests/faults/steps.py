"""Leases the journal of a message's steps against "Done once"."""

import itertools
from collections import Counter, defaultdict

from tests.faults.journal import RECEIPT

PROMISE = "Done once"


def check_steps(ledger, message, lease_s):
    stored = {entry["receipt"]: entry for entry in message.journal["stored"]}
    for name, runs in _runs_by_step(message).items():
        step = f"{name} of {message.token}"
        # A process may be killed between storing a result and noting that it has.
        kept = [run for run in runs if run["receipt"] in {*stored, *_receipts_seen(message)}]
        if kept and kept[0] is not runs[-1]:
            ledger.violate(PROMISE, "done twice", f"{step} ran again after it was stored")
        elif not have_causes(ledger, runs, lease_s):
            ledger.violate(PROMISE, "repeated with no fault", _story(ledger, step, runs))
        if len({run["key"] for run in runs}) > 1:
            ledger.violate(PROMISE, "key changed", step)
        if name == "refund" and not any(runs[0]["at"] > at for at in message.approved_at):
            ledger.violate(PROMISE, "not approved", step)
        if message.shown is not None:
            results = [result for called, result in message.shown if called == name]
            if len(results) != 1 or (kept and results != [kept[0]["receipt"]]):
                ledger.violate(PROMISE, "not in the history", f"{step} is there as {results}")
    for answer in message.answers[:1]:
        given = sorted(RECEIPT.findall(answer))
        if given != sorted(runs[-1]["receipt"] for runs in _runs_by_step(message).values()):
            ledger.violate(PROMISE, "wrong results", answer)


def _story(ledger, step, runs):
    """Its runs and the faults around them, in seconds from the first."""
    zero, last = runs[0]["since"], runs[-1]["since"]
    told = [
        f"run {run['attempt']} in {run['pid']} from {run['since'] - zero:.2f}, "
        f"called at {run['at'] - zero:.2f}"
        for run in runs
    ] + [
        f"{each.kind} of {each.pid} from {each.began - zero:.2f} to {each.ended - zero:.2f}"
        for each in ledger.strikes
        if each.began < last and zero - 6 < each.ended < last + 6
    ]
    return f"{step}: {'; '.join(told)}"


def have_causes(ledger, runs, lease_s):
    """Whether a fault matches each repeat among these."""
    return all(_cause(ledger, cut, again, lease_s) for cut, again in itertools.pairwise(runs))


def check_keys(ledger):
    """A service would skip the second of two steps that shared a key."""
    steps = defaultdict(set)
    for message in ledger.messages.values():
        for run in message.journal["step"]:
            steps[run["key"]].add((message.token, run["name"]))
    for sharing in steps.values():
        if len(sharing) > 1:
            ledger.violate(PROMISE, "key shared", sorted(sharing))


def repeats(ledger, lease_s):
    """How many runs of steps each kind of fault had cut short."""
    return Counter(
        _cause(ledger, cut, again, lease_s)
        for message in ledger.messages.values()
        for runs in _runs_by_step(message).values()
        for cut, again in itertools.pairwise(runs)
    )


def _runs_by_step(message):
    """In the order of their turn's runs, since a frozen worker makes its call when it wakes."""
    runs = defaultdict(list)
    for run in sorted(message.journal["step"], key=lambda run: run["attempt"]):
        runs[run["name"]].append(run)
    return runs


def _receipts_seen(message):
    return RECEIPT.findall(" ".join([*message.answers, *(r for _, r in message.shown or ())]))


def _cause(ledger, cut, again, lease_s):
    """The kind of a fault that can have taken the turn from the run that was `cut`."""
    if cut["attempt"] == again["attempt"]:
        return None
    # A worker learns that its lease is gone up to one lease after the fault.
    since, until = cut["since"] - lease_s, again["since"]
    causes = [
        strike
        for strike in ledger.strikes
        if strike.began < until and strike.ended > since
        if strike.cuts == "any" or (strike.cuts == "own" and strike.pid == cut["pid"])
    ]
    causes.sort(key=lambda strike: (strike.kind == "stall", strike.pid != cut["pid"]))
    return causes[0].kind if causes else None
