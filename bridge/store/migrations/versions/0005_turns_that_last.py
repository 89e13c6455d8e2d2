"""Retries, errors, usage and budgets."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

Id = sa.BigInteger().with_variant(sa.Integer, "sqlite")
Digest = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("records", sa.Column("retry_at", sa.Double()))
    op.add_column("records", sa.Column("error_ref", Id))
    op.add_column("records", sa.Column("input_tokens", sa.BigInteger()))
    op.add_column("records", sa.Column("output_tokens", sa.BigInteger()))
    for name, columns, condition in (
        ("records_retrying", ["route", "retry_at"], "retry_at IS NOT NULL"),
        ("records_failed", ["route", "id"], "status = 'failed'"),
    ):
        where = sa.text(condition)
        op.create_index(name, "records", columns, sqlite_where=where, postgresql_where=where)
    op.create_table(
        "outages",
        sa.Column("id", Id, autoincrement=False, nullable=False),
        sa.Column("route", sa.Text(), nullable=False),
        sa.Column("since", sa.Double(), nullable=False),
        sa.Column("failed", sa.Text(), nullable=False),
        sa.Column("probes", sa.Integer(), nullable=False),
        sa.Column("probe_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("route"),
    )
    op.create_table(
        "spending",
        sa.Column("digest", Digest, nullable=False),
        sa.Column("tokens", sa.BigInteger(), nullable=False),
        sa.Column("renews_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("digest"),
    )
    op.create_index("ix_spending_renews_at", "spending", ["renews_at"])
