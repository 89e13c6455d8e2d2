import pytest
from sqlalchemy import select

import bridge.testing
from bridge.store.tables.inbox import waits
from tests.inbox.desk import Desk, agent
from tests.support.callbacks import FakeApplication


@pytest.fixture
async def desk(database_url, tmp_path):
    """Routes `a`, `b` and `c`, whose replies go to `desk.application`."""
    async with FakeApplication() as application:
        route = {"agent": "desk", "channel": application.config(), "pace_sends": False}
        config = {
            "agents": {"desk": {"kind": "python", "target": agent}},
            "routes": dict.fromkeys("abc", route | {"turns_per_hour": 0}),
        }
        options = {
            "database_url": database_url,
            "data_dir": tmp_path / "data",
            "secret_key": "s" * 43,
        }
        async with bridge.testing.gateway(config=config, **options) as harness:
            yield Desk(harness, application)
            # Every wait that is left must be one that the inbox can show.
            left = await harness.gateway.store.query(lambda tx: tx.all(select(waits)))
            page = await harness.call("GET", "/api/inbox?limit=1000")
            if not page.json["next_cursor"]:
                assert sum(item["count"] for item in page.json["items"]) == len(left)
