"""The provider's account that each opt-out is with."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("opt_outs", sa.Column("account", sa.Text(), nullable=False, server_default=""))
    op.create_index("opt_outs_by_account", "opt_outs", ["account", "route"])
