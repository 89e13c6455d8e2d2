"""Schedules."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

Id = sa.BigInteger().with_variant(sa.Integer, "sqlite")
Digest = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "schedules",
        sa.Column("id", Id, primary_key=True, autoincrement=False),
        sa.Column("generation_id", Id, nullable=False, index=True),
        sa.Column("route", sa.Text, nullable=False),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("made_in", Id),
        sa.Column("sender", Digest, index=True),
        sa.Column("envelope_ref", Id, nullable=False),
        sa.Column("plan_ref", Id, nullable=False),
        sa.Column("due_at", sa.Double, nullable=False),
        sa.Column("record_id", Id),
        sa.Index("schedules_due", "due_at", "route"),
    )
