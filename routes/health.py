"""Liveness and readiness."""

from typing import Literal

from pydantic import BaseModel

from bridge.store import Tx

from .door import Call, Doors

doors = Doors()


class Health(BaseModel):
    status: Literal["ok"] = "ok"


@doors("GET", "/healthz")
async def get_health(call: Call) -> Health:
    """The process is running."""
    return Health()


@doors("GET", "/readyz")
async def get_readiness(call: Call) -> Health:
    """Intake can store a message. That needs the database, and not Redis."""
    await call.gateway.store.write(_write_something, None)
    return Health()


def _write_something(tx: Tx, probes: list[None]) -> list[None]:
    tx.new_ids(1)
    return probes
