"""Pairings and opt-outs."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

Id = sa.BigInteger().with_variant(sa.Integer, "sqlite")
Digest = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "pairings",
        sa.Column("id", Id, autoincrement=False, nullable=False),
        sa.Column("route", sa.Text, nullable=False),
        sa.Column("sender", Digest, nullable=False),
        sa.Column("holder", Digest),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("address_ref", Id),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("code", sa.Text),
        sa.Column("expires_at", sa.Double),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_pairings_sender", "pairings", ["sender"])
    op.create_index("pairings_by_route", "pairings", ["route", "status", "id"])
    for name, column in (
        ("pairings_by_holder", "holder"),
        ("pairings_by_code", "code"),
        ("pairings_expiring", "expires_at"),
    ):
        is_set = sa.text(f"{column} IS NOT NULL")
        op.create_index(
            name,
            "pairings",
            [column],
            unique=column == "code",
            sqlite_where=is_set,
            postgresql_where=is_set,
        )
    op.create_table(
        "opt_outs",
        sa.Column("thread", Digest, nullable=False),
        sa.Column("id", Id, nullable=False),
        sa.Column("route", sa.Text, nullable=False),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("thread"),
    )
    op.create_index("ix_opt_outs_id", "opt_outs", ["id"])
    op.create_index("opt_outs_by_route", "opt_outs", ["route", "id"])
