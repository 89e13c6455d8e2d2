"""One process's counts and timings. Their labels are route names and fixed words."""

from bisect import bisect_left
from collections import Counter, defaultdict
from typing import NamedTuple

BUCKETS_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)

Series = tuple[str, ...]
"""A metric's name, then the values of its labels."""


class Blocked(NamedTuple):
    """An agent's code kept the event loop, for `seconds` up to the time `at`."""

    record: int
    place: str
    seconds: float
    at: float


class Metrics:
    """Plain numbers, because every process reports them through the database: a worker has no
    port to be scraped on."""

    def __init__(self) -> None:
        self.counts: dict[Series, int] = defaultdict(int)
        # A count for each bucket, one for the rest, and last the sum.
        self.timings: dict[Series, list[float]] = defaultdict(lambda: [0] * (len(BUCKETS_S) + 2))
        self.running_turns = 0
        self.not_receiving: dict[str, str] = {}
        """The routes whose listener or registration keeps failing here, with the latest cause."""
        self.not_renewed: dict[str, str] = {}
        self.last_blocked: Blocked | None = None
        self.refusals: Counter[str] = Counter()
        """By route, those that are not yet stored."""

    def count_refusal(self, route: str) -> None:
        """Of a message that leaves no record."""
        self.counts["messages", route, "refused"] += 1
        self.refusals[route] += 1

    def count_lost_lease(self) -> None:
        self.counts["leases_lost",] += 1

    def observe(self, series: Series, seconds: float) -> None:
        timing = self.timings[series]
        timing[bisect_left(BUCKETS_S, seconds)] += 1
        timing[-1] += seconds if seconds > 0 else 0
