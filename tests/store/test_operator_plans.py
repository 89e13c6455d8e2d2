"""What an operator looks for among a few rows is not sought by walking a table that grows."""

import sqlite3
from contextlib import closing

from sqlalchemy.dialects import sqlite

from bridge.admin import deliveries, threads
from bridge.senders import deciding
from bridge.store import open_store
from bridge.store.sql import Prepared

BY_KEY = "SEARCH thread_index USING PRIMARY KEY (generation_id=? AND route=?)"
STEPS = {
    "manual threads": (threads._listing("manual", False, False), BY_KEY),
    "paused threads": (threads._listing(None, True, False), BY_KEY),
    "the agent's paused threads": (threads._listing("agent", True, False), BY_KEY),
    "a search's threads": (threads._listing(None, False, True), BY_KEY),
    "pending parts": (deliveries._PAGE_IN_LINE, "SCAN outbox USING INDEX outbox_in_line"),
    "a revoked sender's turns": (deciding._UNANSWERED, "SCAN records USING INDEX records_open"),
}


async def test_a_few_rows_are_found_by_their_own_index(tmp_path):
    async with open_store(f"sqlite:///{tmp_path}/bridge.db"):
        pass
    with closing(sqlite3.connect(tmp_path / "bridge.db")) as database:
        for name, (statement, step) in STEPS.items():
            prepared = Prepared(statement, sqlite.dialect(), ())
            values = [prepared.constants.get(each) for each in prepared.names]
            plan = [
                row[3] for row in database.execute(f"EXPLAIN QUERY PLAN {prepared.sql}", values)
            ]
            assert step in plan, (name, plan)
