"""Whether an agent's own memory of a thread is out of date."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    stale = sa.Column("stale", sa.Integer, nullable=False, server_default=sa.text("0"))
    op.add_column("generations", stale)
