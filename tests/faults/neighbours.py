"""What its neighbours' trouble costs the healthy route."""

import asyncio
import math
from collections import defaultdict
from dataclasses import replace

from tests.faults.routes import HEALTHY

QUIET = "quiet"
CROWD = "harmless crowd"
"""As many chats as hog the slots, well behaved, in one second. That load alone saturates two cores,
so the troubled crowds arrive more slowly."""
KINDS = (
    "agent_blocks",
    "agent_exits",
    "agent_hogs",
    "provider_stalls",
    "agent_kills",
    "agent_hangs",
)
"""The last outlasts its stretch, so no quiet one can follow it."""
HELD_UP_S = 2
"""Well short of the time for which slots are hogged, or a provider stalls."""
_PER_SECOND = 50
# The storm's own pace saturates two cores, and a quiet figure of seconds would hide any trouble.
CONVERSATIONS, _OTHERS_PER_SECOND = 32, 25
_WARM_UP_S, _QUIET_S, _AFTERMATH_S, _LAST_S, _ARRIVAL_S = 3, 1.5, 1, 4, 5


async def measure(traffic, faults, group):
    """Each kind of trouble alone, after a quiet stretch. Returns each stretch's timed messages."""
    timed, stretch = defaultdict(list), QUIET

    async def probe():
        # By the clock, since waiting for each answer would leave out the slow times.
        while True:
            timed[stretch].append(group.create_task(traffic.ask_once(HEALTHY)))
            await asyncio.sleep(1 / _PER_SECOND)

    usual = traffic.per_second, faults.arrival_s
    traffic.per_second = min(traffic.per_second, _OTHERS_PER_SECOND)
    await asyncio.sleep(_WARM_UP_S)
    probing = group.create_task(probe())
    stretch = CROWD
    await faults.outnumber_slots("")
    await asyncio.sleep(_AFTERMATH_S)
    faults.arrival_s = _ARRIVAL_S
    for kind in KINDS:
        stretch = QUIET
        await asyncio.sleep(_QUIET_S)
        stretch, fault = kind, group.create_task(faults.inject(kind))
        await asyncio.wait([fault], timeout=_LAST_S if kind == KINDS[-1] else traffic.patience_s)
        await faults.all_running()
        await asyncio.sleep(_AFTERMATH_S)
    probing.cancel()
    traffic.per_second, faults.arrival_s = usual
    return {name: await asyncio.gather(*tasks) for name, tasks in timed.items()}


def waits(ledger, timed):
    """By stretch, the seconds from each post to its reply, unless a worker was away meanwhile."""
    found = {}
    stalls = [strike for strike in ledger.strikes if strike.kind == "stall"]
    answered = [m for messages in timed.values() for m in messages if m and m.answered_at]
    absences = [_with_backlog(absence, answered) for absence in ledger.absences]
    for stretch, messages in timed.items():
        counted = [m for m in messages if m and m.answered_at and not _met(m, absences)]
        found[stretch] = [message.answered_at - message.posted_at for message in counted]
        for message, wait_s in zip(counted, found[stretch], strict=True):
            if stretch in KINDS and wait_s > HELD_UP_S and not _met(message, stalls):
                ledger.violate("Apart", "held up", f"{message.token}: {wait_s:.1f} s, {stretch}")
    return found


def p99(seconds):
    return sorted(seconds)[math.ceil(len(seconds) * 0.99) - 1] if seconds else math.nan


def _with_backlog(absence, messages):
    """It lasts until those that met it are answered, since later ones rightly wait behind them."""
    ends = (message.answered_at for message in messages if _met(message, [absence]))
    return replace(absence, ended=max([absence.ended, *ends]))


def _met(message, strikes):
    return any(s.began < message.answered_at and s.ended > message.posted_at for s in strikes)
