"""A thread's schedules as a run sees them, with the changes that it has yet to commit."""

import time
from collections.abc import Callable, Iterable, Sequence
from datetime import tzinfo

from msgspec import Struct

from bridge.values.frozen import replace
from bridge.values.schedules import (
    LEAST_PERIOD_S,
    MOST_SCHEDULES,
    Schedule,
    ScheduleError,
    When,
    at,
    next_run,
    plan,
)

Change = Schedule | str
"""A new schedule, or the id of one that is cancelled."""


class Agenda(Struct):
    standing: Sequence[Schedule] = ()
    most: int = MOST_SCHEDULES
    least_s: float = LEAST_PERIOD_S
    clock: Callable[[], float] = time.time
    changes: list[Change] = []
    """Their order does not matter, so steps that ran side by side can be redone in any."""

    @property
    def schedules(self) -> list[Schedule]:
        found = {each.id: each for each in pending([*self.standing, *self.changes])}
        return sorted(found.values(), key=lambda each: each.due_at.timestamp())

    def add(self, schedule_id: str, text: str, when: When, zone: tzinfo, *, woken: bool) -> None:
        """`woken` is for a turn that a schedule began, which must not wake itself in a loop."""
        now = self.clock()
        new = plan(schedule_id, text, when, now=now, zone=zone, least_s=self.least_s)
        if not self.most:
            raise ScheduleError("this route's max_schedules is 0")
        if sum(each.id != new.id for each in self.schedules) >= self.most:
            raise ScheduleError(f"a thread has at most {self.most} schedules; cancel one first")
        if woken and new.due_at.timestamp() < (soonest := now + self.least_s):
            later = new.cron and next_run(new.cron, new.zone, soonest)
            new = replace(new, due_at=at(later or soonest, new.zone))
        self.changes.append(new)

    def cancel(self, schedule_id: str) -> bool:
        if found := any(each.id == schedule_id for each in self.schedules):
            self.changes.append(schedule_id)
        return found

    def redo(self, changes: Iterable[Change]) -> None:
        self.changes += [each for each in changes if each not in self.changes]


def pending(changes: Sequence[Change]) -> list[Schedule]:
    cancelled = {each for each in changes if isinstance(each, str)}
    return [each for each in changes if isinstance(each, Schedule) and each.id not in cancelled]
