"""New databases are copied from one that the migrations made, which is many times cheaper.

A test marked `migrates` starts from empty ones instead.
"""

import asyncio
import secrets
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from bridge.store import database, migrations, open_store


def _migrate_apart(url):
    """On a thread of its own, since the caller's may be running a loop."""

    async def migrate():
        async with open_store(url):
            pass

    with ThreadPoolExecutor() as pool:
        pool.submit(asyncio.run, migrate()).result()


@pytest.fixture(scope="session")
def sqlite_schema(tmp_path_factory):
    path = tmp_path_factory.mktemp("schema") / "bridge.db"
    _migrate_apart(f"sqlite:///{path}")
    with closing(sqlite3.connect(path)) as connection:
        return [line for line in connection.iterdump() if line.startswith(("CREATE", "INSERT"))]


@pytest.fixture(autouse=True)
def _copied_sqlite(request, sqlite_schema):
    """Gateways make their own SQLite files, so the copy takes the place of their migration."""

    def copy(tx):
        if not tx._connection.execute("SELECT 1 FROM sqlite_master").fetchall():
            for statement in sqlite_schema:
                tx._connection.execute(statement)
            tx._connection.execute("UPDATE installation SET salt = ?", [secrets.token_bytes(32)])

    async def migrate(engine):
        if engine.single_writer and await migrations.current_format(engine) is None:
            await engine.write(copy)
        await migrations.migrate(engine)

    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("migrates"):
            patch.setattr(database, "migrate", migrate)
        yield


@pytest.fixture(scope="session")
def postgres_template(postgres):
    _migrate_apart(postgres.new_database("migrated"))
    return "migrated"


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/data/bridge.db"


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, sqlite_url):
    """A new database of each kind."""
    if request.param == "sqlite":
        return sqlite_url
    migrates = request.node.get_closest_marker("migrates")
    template = None if migrates else request.getfixturevalue("postgres_template")
    return request.getfixturevalue("postgres").new_database(template=template)
