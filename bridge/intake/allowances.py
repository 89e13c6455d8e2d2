"""Senders' hourly caps. The hour starts with a sender's first message."""

from typing import Any

from sqlalchemy import select

from bridge.store import Tx
from bridge.store.sql import among, upsert
from bridge.store.tables.threads import allowances

_HOUR_S = 3600
_READ = select(allowances).where(among(allowances.c.sender, "senders"))
_WRITE = upsert(allowances)


class Allowances:
    """The allowances of one batch's senders."""

    def __init__(self, tx: Tx, senders: list[str]) -> None:
        self._tx = tx
        # One sender can write in several threads at once.
        tx.lock(senders)
        rows = tx.all(_READ, senders=senders) if senders else []
        self._rows: dict[str, dict[str, Any]] = {
            sender: {"sender": sender, "renews_at": tx.now + _HOUR_S, "used": 0, "told": False}
            for sender in senders
        }
        self._rows.update({row.sender: row._asdict() for row in rows if row.renews_at > tx.now})

    def spend(self, sender: str, cap: int) -> float:
        """Use one turn, or else return the seconds until there is one."""
        row = self._rows[sender]
        if row["used"] >= cap:
            return float(row["renews_at"] - self._tx.now)
        row["used"] += 1
        return 0

    def first_refusal(self, sender: str) -> bool:
        told, self._rows[sender]["told"] = self._rows[sender]["told"], True
        return not told

    def save(self) -> None:
        self._tx.each(_WRITE, list(self._rows.values()))


def spend_one(tx: Tx, name: str, cap: int) -> bool:
    allowances = Allowances(tx, [name])
    wait_s = allowances.spend(name, cap)
    allowances.save()
    return not wait_s
