"""Outages of accounts, parts that wait for their route, and the time last seen."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

Id = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    for name in ("precedence", "failures"):
        counter = sa.Column(name, sa.Integer(), nullable=False, server_default=sa.text("0"))
        op.add_column("outbox", counter)
    op.add_column("outbox", sa.Column("outage_id", Id))
    op.add_column("outbox", sa.Column("parked_at", sa.Double()))
    where = sa.text("parked_at IS NOT NULL")
    op.create_index(
        "outbox_parked",
        "outbox",
        ["route", "precedence", "id"],
        sqlite_where=where,
        postgresql_where=where,
    )
    op.create_table(
        "account_outages",
        sa.Column("id", Id, autoincrement=False, nullable=False),
        sa.Column("route", sa.Text(), nullable=False),
        sa.Column("since", sa.Double(), nullable=False),
        sa.Column("failed", sa.Text(), nullable=False),
        sa.Column("cause", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("probe_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("route"),
    )
    op.add_column("installation", sa.Column("swept_at", sa.Double()))
