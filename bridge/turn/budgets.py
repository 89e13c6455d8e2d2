"""Daily budgets of tokens, for a route and for each of its senders."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime, time, timedelta

from sqlalchemy import select

from bridge.runtime.routing import Route
from bridge.store import Tx
from bridge.store.sql import among, upsert
from bridge.store.tables.threads import spending

_READ = select(spending).where(among(spending.c.digest, "digests"))
_WRITE = upsert(spending)


def _budgets(tx: Tx, route: Route, sender: str | None) -> list[tuple[str, int, str]]:
    """Each that applies: its digest, its size and whose it is."""
    config, found = route.config, []
    if config.tokens_per_day:
        found.append((tx.digest("budget", route.name), config.tokens_per_day, "route"))
    if config.sender_tokens_per_day and sender:
        found.append((tx.digest("budget", sender), config.sender_tokens_per_day, "sender"))
    return found


def _spent(tx: Tx, digests: list[str]) -> Counter[str]:
    rows = tx.all(_READ, digests=digests) if digests else ()
    return Counter({row.digest: row.tokens for row in rows if row.renews_at > tx.now})


def refusals(tx: Tx, turns: Sequence[tuple[Route, str | None]]) -> list[str | None]:
    """For each (route, sender), why it may start no turn today, if it may not."""
    budgets = [_budgets(tx, route, sender) for route, sender in turns]
    spent = _spent(tx, [digest for each in budgets for digest, _, _ in each])
    return [
        next(
            (
                f"the {whose} has used today's {tokens:,} tokens"
                for digest, tokens, whose in each
                if spent[digest] >= tokens
            ),
            None,
        )
        for each in budgets
    ]


def spend(tx: Tx, runs: Sequence[tuple[Route, str | None, int]]) -> None:
    """Count each (route, sender, tokens) toward its budgets."""
    added, routes = Counter[str](), {}
    for route, sender, tokens in runs:
        for digest, _, _ in _budgets(tx, route, sender):
            added[digest] += tokens
            routes[digest] = route
    if added:
        tx.lock(added)
        spent = _spent(tx, list(added))
        rows = [
            {"digest": d, "tokens": spent[d] + n, "renews_at": _next_midnight(tx.now, routes[d])}
            for d, n in added.items()
        ]
        tx.each(_WRITE, rows)


def _next_midnight(now: float, route: Route) -> float:
    zone = route.config.timezone
    tomorrow = datetime.fromtimestamp(now, zone).date() + timedelta(days=1)
    return datetime.combine(tomorrow, time(), zone).timestamp()
