"""A provider's id for a part is no receipt."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.drop_index("outbox_by_receipt")
    for table in ("outbox", "early_reports"):
        op.execute(f"ALTER TABLE {table} RENAME COLUMN receipt TO reported_as")
    where = sa.text("reported_as IS NOT NULL")
    op.create_index(
        "outbox_reported", "outbox", ["reported_as"], sqlite_where=where, postgresql_where=where
    )
