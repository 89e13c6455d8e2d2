"""What the team's chat has been told."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

Id = sa.BigInteger().with_variant(sa.Integer, "sqlite")
Digest = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "posts",
        sa.Column("id", Id, primary_key=True, autoincrement=False),
        sa.Column("generation_id", Id),
        sa.Column("record_id", Id),
        sa.Column("route", sa.Text, nullable=False),
        sa.Column("team_route", sa.Text, nullable=False),
        sa.Column("queue", Digest, nullable=False),
        sa.Column("question", sa.Text),
        sa.Column("text_ref", Id),
        sa.Column("part_ids", sa.Text, nullable=False),
        sa.Column("message", sa.Text),
        sa.Column("posted_at", sa.Double, nullable=False),
        sa.Column("closed_at", sa.Double),
    )
    for column in ("generation_id", "record_id", "question"):
        op.create_index(f"ix_posts_{column}", "posts", [column])
    for name, column, present in (
        ("posts_by_message", "message", "message"),
        ("posts_by_chat", "closed_at", "question"),
    ):
        where = sa.text(f"{present} IS NOT NULL")
        op.create_index(
            name, "posts", ["queue", column], sqlite_where=where, postgresql_where=where
        )
