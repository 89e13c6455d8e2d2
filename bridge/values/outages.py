"""What the outages of an agent and of a provider's account have in common."""

from collections.abc import Iterable

FAILURES_TO_BE_DOWN = 5
LONGEST_PROBE_GAP_S = 5


def backoff_s(waited_s: float) -> float:
    """A third of the wait so far, so that a short outage is not outlasted by much."""
    return min(0.5 + waited_s / 3, 60)


def with_failures(failed: str, names: Iterable[object]) -> str:
    """`failed` names the first few that have failed since the last success, each once."""
    return " ".join(list(dict.fromkeys([*failed.split(), *map(str, names)]))[:FAILURES_TO_BE_DOWN])


def too_many(failed: str) -> bool:
    return len(failed.split()) >= FAILURES_TO_BE_DOWN
