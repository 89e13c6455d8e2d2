"""Revoked keys keep their names, and the audit log has every route that an action reached."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

Id = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.add_column(
        "keys", sa.Column("revoked", sa.Boolean(), server_default=sa.false(), nullable=False)
    )
    op.create_table(
        "route_deletions",
        sa.Column("route", sa.Text(), nullable=False),
        sa.Column("last_id", Id, nullable=False),
        sa.PrimaryKeyConstraint("route"),
    )
    op.add_column("audit", sa.Column("code", sa.Text()))
    op.create_index("audit_by_action", "audit", ["action", "id"])
    op.create_index("audit_by_key", "audit", ["key_id", "id"])
    audit_routes = op.create_table(
        "audit_routes",
        sa.Column("route", sa.Text(), nullable=False),
        sa.Column("entry_id", Id, nullable=False),
        sa.PrimaryKeyConstraint("route", "entry_id"),
    )
    op.create_index("ix_audit_routes_entry_id", "audit_routes", ["entry_id"])
    op.execute(
        "INSERT INTO route_deletions SELECT route, max(id) FROM audit "
        "WHERE action = 'delete_route' AND status = 200 GROUP BY route"
    )
    _refile_deleted_routes()
    op.bulk_insert(audit_routes, _routes_of_erasures())


def _refile_deleted_routes() -> None:
    """What they left in people's threads must not show in later routes of the same names."""
    connection = op.get_bind()
    left = "WHERE route = :route AND id < :last_id"
    for deletion in connection.execute(sa.text("SELECT * FROM route_deletions")).mappings().all():
        for statement in (
            f"UPDATE outbox SET status = 'discarded' {left} AND status IN ('failed', 'held')",
            f"UPDATE outbox SET route = route || ' (deleted)' {left} AND due_at IS NULL",
            f"UPDATE records SET route = route || ' (deleted)' {left} AND closed_at IS NOT NULL",
        ):
            connection.execute(sa.text(statement), dict(deletion))


def _routes_of_erasures() -> list[dict[str, object]]:
    erasures = op.get_bind().execute(
        sa.text(
            "SELECT audit.id, audit.route, receipt FROM audit JOIN erasures ON erasures.key = ids "
            "WHERE action IN ('request_erasure', 'erase_person')"
        )
    )
    return [
        {"route": route, "entry_id": entry_id}
        for entry_id, named, receipt in erasures
        for route in json.loads(receipt)["routes"]
        if route != named
    ]
