"""Finding the turn that kills workers, among those that were running when they died.

Suspects run in groups, one after another on a worker, beside ordinary turns. Those of a group that
dies run next in groups of half its size. A turn fails only once it has died again and again with no
other suspect running, and its worker has lived through the waits between.

Most poisons kill at once, so a first group starts in single file. If it dies, the last few to start
are kept for another such file, and all the rest run together. Should those die too, the poison is
a slow one, and only halving is left.

A group that hangs must not keep the others back, so each waits only so long for the one ahead. That
time doubles with each of its deaths: a newcomer goes on soon, and a poison that takes its time is
left alone for long enough in the end. One whose run has reported back counts as a newcomer. The
time counts from the last start on its own route, so many that hang hold up only their own.

A wait starts again with each lost lease, so workers that keep dying would never let it end. One
that has not run for that long therefore counts as a newcomer beside other routes' groups.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from bridge.store import Tx
from bridge.threads.records import amend_records, live_records
from bridge.threads.work import Filed, Trial, Work
from bridge.values.frozen import replace

DEATHS_TO_SUSPECT = 2
DEATHS_ALONE_TO_FAIL = 3
# The lanes of a dead worker come back together, but not in one claim.
_GATHER_S = 0.25
# In leases: the longest that a file takes to start, and how soon a poison must kill to be noticed.
_FILE, _AT_ONCE = 1 / 2, 1 / 20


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

    def tried_in(self, group: "Group", now: float) -> Trial:
        return Trial(self.deaths, group.size, group.alone, self.deaths_alone, group.filed, now)


@dataclass(frozen=True, slots=True)
class Group:
    size: int
    alone: bool
    joins: list[int]
    """The records of suspects that were running alone until now."""
    filed: Filed | None = None


@dataclass(eq=False, slots=True)
class _Member:
    suspect: Suspect
    route: str
    width: int | None
    in_file: bool
    has_waited: bool
    start: asyncio.Future[Group] = field(default_factory=asyncio.Future)
    timer: asyncio.TimerHandle = field(init=False)


class Groups:
    def __init__(self, lease_s: float, slots: int) -> None:
        self._lease_s, self._slots = lease_s, slots
        self._waiting: dict[_Member, None] = {}
        self._running: dict[_Member, Group] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._joined_at = 0.0
        self._waiting_since: dict[str, float] = {}

    @contextmanager
    def waiting(self, suspect: Suspect, route: str, now: float) -> Iterator[asyncio.Future[Group]]:
        """The future gives its group, when that is to start."""
        in_file = not suspect.fatal_trial or bool(suspect.fatal_trial.filed)
        ran_at = (suspect.trial and suspect.trial.began_at) or now
        has_waited = now > ran_at + suspect.patience * self._lease_s
        member = _Member(suspect, route, suspect.width, in_file, has_waited)
        loop = asyncio.get_running_loop()
        # If something else is killing workers, it does so meanwhile, and this turn is not blamed.
        member.timer = loop.call_later(suspect.deaths_alone * self._lease_s, self._join, member)
        try:
            yield member.start
        finally:
            member.timer.cancel()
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
        as_newcomer = member.has_waited and all(m.route != member.route for m in self._running)
        leases = 1 if as_newcomer else member.suspect.patience
        return self._waiting_since[member.route] + leases * self._lease_s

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
        self._clear_early_starters()
        first = min(self._waiting, key=lambda m: (self._out_of_patience_at(m), -self._width(m)))
        alike = [m for m in self._waiting if (m.width, m.in_file) == (first.width, first.in_file)]
        alike.sort(key=self._out_of_patience_at)
        members = alike[: self._width(first)]
        joins = [each.suspect.record_id for each, group in self._running.items() if group.alone]
        # A guess that was wrong costs no extra death: it counts as a halving.
        size = len(members) if first.in_file or first.width else _half(len(members))
        group = Group(size, len(members) == 1 and not self._running, joins)
        gap = min(_AT_ONCE, _FILE / len(members)) * first.in_file
        loop = asyncio.get_running_loop()
        for place, member in enumerate(members):
            self._waiting_since[member.route] = loop.time()
            del self._waiting[member]
            self._running[member] = group
            filed = Filed(members[0].suspect.record_id, place * gap) if first.in_file else None
            own = replace(group, filed=filed)
            member.timer = loop.call_later(
                place * gap * self._lease_s, member.start.set_result, own
            )
        self._set_timer()

    def _width(self, member: _Member) -> int:
        return min(member.width or self._slots, self._slots)

    def _clear_early_starters(self) -> None:
        """Those that started well ahead of their file's death go together, with the untried."""
        trials = ((member, member.suspect.fatal_trial) for member in self._waiting)
        files = {member: trial.filed for member, trial in trials if trial and trial.filed}
        latest = dict(sorted(files.values()))
        early = [m for m, own in files.items() if own.after < latest[own.leader] - _AT_ONCE]
        untried = [member for member in self._waiting if files and not member.suspect.fatal_trial]
        for member in (*early, *untried):
            member.width, member.in_file = None, False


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
