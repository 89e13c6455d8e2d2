"""Finding the turn that kills workers, among those that were running when they died.

Suspects run in groups, one after another on a worker, beside ordinary turns. Those of a group that
dies run next in groups of half its size. A turn fails only once it has died again and again with no
other suspect running, and its worker has lived through the waits between.

A group that hangs must not keep the others back, so each waits only so long for the one ahead. That
time doubles with each of its deaths: a newcomer goes on soon, and a poison that takes its time is
left alone for long enough in the end. One whose run has reported back counts as a newcomer. The
time counts from the last start on its own route, so many that hang hold up only their own.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from bridge.store import Tx
from bridge.threads.records import amend_records, live_records
from bridge.threads.work import Trial, Work

DEATHS_TO_SUSPECT = 2
DEATHS_ALONE_TO_FAIL = 3
# The lanes of a dead worker come back together, but not in one claim.
_GATHER_S = 0.25


@dataclass(frozen=True, slots=True)
class Suspect:
    record_id: int
    deaths: int
    trial: Trial | None

    @property
    def fatal_trial(self) -> Trial | None:
        """Its latest run in a group, if its worker died in that one."""
        return self.trial if self.trial and self.deaths > self.trial.deaths else None

    @property
    def width(self) -> int | None:
        """The size of the largest group that it may join, if it has been narrowed down."""
        return _half(self.fatal_trial.group) if self.fatal_trial else None

    @property
    def patience(self) -> int:
        """How many leases it waits for the group ahead."""
        return 1 << (self.deaths - DEATHS_TO_SUSPECT) if self.fatal_trial else 1

    @property
    def deaths_alone(self) -> int:
        earlier = self.trial.deaths_alone if self.trial else 0
        return earlier + bool(self.fatal_trial and self.fatal_trial.alone)

    @property
    def guilty(self) -> bool:
        return self.deaths_alone >= DEATHS_ALONE_TO_FAIL

    def tried_in(self, group: "Group") -> Trial:
        return Trial(self.deaths, group.size, group.alone, self.deaths_alone)


@dataclass(frozen=True, slots=True)
class Group:
    size: int
    alone: bool
    joins: list[int]
    """The records of suspects that were running alone until now."""


@dataclass(eq=False, slots=True)
class _Member:
    suspect: Suspect
    route: str
    width: int | None
    start: asyncio.Future[Group] = field(default_factory=asyncio.Future)


class Groups:
    def __init__(self, lease_s: float, slots: int) -> None:
        self._lease_s, self._slots = lease_s, slots
        self._waiting: dict[_Member, None] = {}
        self._running: dict[_Member, Group] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._joined_at = 0.0
        self._waiting_since: dict[str, float] = {}

    @contextmanager
    def waiting(self, suspect: Suspect, route: str) -> Iterator[asyncio.Future[Group]]:
        """The future gives its group, when that is to start."""
        member, loop = _Member(suspect, route, suspect.width), asyncio.get_running_loop()
        # If something else is killing workers, it does so meanwhile, and this turn is not blamed.
        calm = loop.call_later(suspect.deaths_alone * self._lease_s, self._join, member)
        try:
            yield member.start
        finally:
            calm.cancel()
            self._waiting.pop(member, None)
            self._running.pop(member, None)
            self._set_timer()

    def _join(self, member: _Member) -> None:
        now = asyncio.get_running_loop().time()
        if not self._waiting:
            self._joined_at = now
        if all(each.route != member.route for each in self._waiting):
            self._waiting_since[member.route] = now
        self._waiting[member] = None
        self._set_timer()

    def _out_of_patience_at(self, member: _Member) -> float:
        return self._waiting_since[member.route] + member.suspect.patience * self._lease_s

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        if not self._waiting:
            return
        due = self._joined_at + _GATHER_S
        if self._running:
            due = max(due, min(map(self._out_of_patience_at, self._waiting)))
        self._timer = asyncio.get_running_loop().call_at(due, self._start_group)

    def _start_group(self) -> None:
        """The least patient go first, and of those the widest, so that most are done before the
        next death."""
        untried = [member for member in self._waiting if not member.width]
        for member in untried:
            member.width = _half(len(untried))
        first = min(self._waiting, key=lambda m: (self._out_of_patience_at(m), -(m.width or 0)))
        alike = [member for member in self._waiting if member.width == first.width]
        alike.sort(key=self._out_of_patience_at)
        members = alike[: min(first.width or 1, self._slots)]
        joins = [each.suspect.record_id for each, group in self._running.items() if group.alone]
        group = Group(len(members), len(members) == 1 and not self._running, joins)
        now = asyncio.get_running_loop().time()
        for member in members:
            self._waiting_since[member.route] = now
            del self._waiting[member]
            self._running[member] = group
            member.start.set_result(group)
        self._set_timer()


def note_company(tx: Tx, ids: list[int]) -> list[None]:
    """Another suspect is about to run beside each of these, so a death is no longer its alone."""
    tx.lock(row.thread for row in live_records(tx, ids).values())
    works = {row.id: Work.decode(row.work) for row in live_records(tx, ids).values()}
    amended = {
        record_id: replace(work, trial=work.trial._replace(alone=False)).encode()
        for record_id, work in works.items()
        if work.trial and work.trial.alone
    }
    amend_records(tx, "work", amended)
    return [None] * len(ids)


def _half(count: int) -> int:
    return (count + 1) // 2
