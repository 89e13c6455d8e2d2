import pytest
from sqlalchemy import inspect

from bridge.store.tables import metadata
from bridge.store.tables.base import sqlite_metadata


def describe(connection):
    inspector = inspect(connection)

    def indexes(table):
        return sorted(
            (
                each["name"],
                each["column_names"],
                each["unique"],
                *map(str, each.get("dialect_options", {}).values()),
            )
            for each in inspector.get_indexes(table)
        )

    return {
        table: (
            [
                (c["name"], repr(c["type"]), c["nullable"], c["default"])
                for c in inspector.get_columns(table)
            ],
            inspector.get_pk_constraint(table)["constrained_columns"],
            inspector.get_table_options(table) if connection.dialect.name == "sqlite" else None,
            sorted(each["column_names"] for each in inspector.get_unique_constraints(table)),
            indexes(table),
        )
        for table in inspector.get_table_names()
    }


@pytest.mark.migrates
async def test_the_migrations_build_the_schema_that_the_code_expects(store):
    async with store.engine.exclusive() as connection:
        migrated = await connection.run_sync(describe)
        schemas = [metadata, *[sqlite_metadata] * (connection.dialect.name == "sqlite")]
        for schema in schemas:
            await connection.run_sync(schema.drop_all)
            await connection.run_sync(schema.create_all)
        assert migrated == await connection.run_sync(describe)
    assert migrated.keys() == {"alembic_version"}.union(*(each.tables for each in schemas))
