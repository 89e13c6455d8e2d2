"""How many of a part's sends had no answer."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    zero = sa.text("0")
    op.add_column(
        "outbox", sa.Column("unanswered", sa.Integer(), nullable=False, server_default=zero)
    )
