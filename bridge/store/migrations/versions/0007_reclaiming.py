"""SQLite's tables for reusing the space of erased contents. No content is moved here."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    if op.get_bind().dialect.name != "sqlite":
        return
    op.create_table(
        "moved_contents",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("owner", sa.Integer, nullable=False),
        sa.Column("erased", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("value", sa.LargeBinary, nullable=False),
    )
    op.create_index("moved_contents_by_owner", "moved_contents", ["owner"])
    op.create_table(
        "waste",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("bytes", sa.BigInteger, nullable=False),
    )
    op.execute(
        "INSERT INTO waste SELECT 1, ifnull(sum(length(value) + 32), 0) FROM contents WHERE erased"
    )
