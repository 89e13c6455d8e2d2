"""Quotes, feedback, and the talk that a group's next turn is still to read."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

Id = sa.BigInteger().with_variant(sa.Integer, "sqlite")
Digest = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "quotes",
        sa.Column("ref", Id, primary_key=True, autoincrement=False),
        sa.Column("generation_id", Id, nullable=False),
        sa.Column("record_id", Id, nullable=False),
        sa.Column("origin_id", Id),
        sa.Column("named", Digest),
        sa.Column("sender", Digest),
    )
    op.create_index("quotes_by_record", "quotes", ["record_id"])
    op.create_index("quotes_by_origin", "quotes", ["generation_id", "origin_id"])
    op.create_table(
        "feedback",
        sa.Column("ref", Id, primary_key=True, autoincrement=False),
        sa.Column("generation_id", Id, nullable=False, index=True),
        sa.Column("record_id", Id, nullable=False, index=True),
        sa.Column("sender", Digest, nullable=False, index=True),
        sa.Column("thumb", sa.SmallInteger, nullable=False),
    )
    for name, table, columns, rows in [
        ("quotes_by_name", "quotes", ["named"], "named IS NOT NULL"),
        ("quotes_by_sender", "quotes", ["sender"], "sender IS NOT NULL"),
        (
            "records_overheard",
            "records",
            ["generation_id", "id"],
            "reason = 'overheard' AND history_ids IS NULL",
        ),
    ]:
        where = sa.text(rows)
        op.create_index(name, table, columns, sqlite_where=where, postgresql_where=where)
