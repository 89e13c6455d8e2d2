"""The replies whose buttons can be pressed."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

Id = sa.BigInteger().with_variant(sa.Integer, "sqlite")
Digest = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "offers",
        sa.Column("id", Id, primary_key=True, autoincrement=False),
        sa.Column("digest", Digest, nullable=False),
        sa.Column("generation_id", Id, nullable=False),
        sa.Column("record_id", Id, nullable=False),
        sa.Column("route", sa.Text, nullable=False),
        sa.Column("elements_ref", Id, nullable=False),
        sa.Column("listed", sa.Text, nullable=False),
        sa.Column("presses", sa.Text, nullable=False),
    )
    op.create_index("offers_by_digest", "offers", ["digest"])
    op.create_index("offers_by_generation", "offers", ["generation_id", "id"])
