"""The inbox, with all that already waits for an operator; assignments; and notes."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

Id = sa.BigInteger().with_variant(sa.Integer, "sqlite")

_ADD = "INSERT INTO waits (id, generation_id, kind, route, since)"
_LIVE = """generation_id IN (SELECT id FROM generations WHERE closed_at IS NULL)
    AND route NOT LIKE '% (deleted)'"""


def upgrade() -> None:
    op.create_table(
        "waits",
        sa.Column("id", Id, primary_key=True, autoincrement=False),
        sa.Column("generation_id", Id, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("route", sa.Text, nullable=False),
        sa.Column("since", sa.Double, nullable=False),
    )
    op.create_index("waits_by_age", "waits", ["kind", "since", "id", "route"])
    op.create_index("waits_by_generation", "waits", ["generation_id", "kind", "route", "id"])
    op.create_table(
        "assignments",
        sa.Column("generation_id", Id, primary_key=True, autoincrement=False),
        sa.Column("assignee", sa.Text),
        sa.Column("change_id", Id, nullable=False),
    )
    op.create_index("ix_assignments_change_id", "assignments", ["change_id"])
    where = sa.text("assignee IS NOT NULL")
    op.create_index(
        "assignments_by_assignee",
        "assignments",
        ["assignee"],
        sqlite_where=where,
        postgresql_where=where,
    )
    op.create_table(
        "notes",
        sa.Column("id", Id, primary_key=True, autoincrement=False),
        sa.Column("generation_id", Id, nullable=False),
        sa.Column("text_ref", Id, nullable=False),
        sa.Column("author", sa.Text, nullable=False),
        sa.Column("written_at", sa.Double, nullable=False),
    )
    op.create_index("notes_by_generation", "notes", ["generation_id", "id"])
    fill_waits(op.get_bind())


def fill_waits(connection: sa.Connection) -> None:
    """No time was kept of a question, a hand-off or a refusal, so the nearest one stands in."""
    for rows in (
        f"""SELECT id, generation_id, 'failed_turn', route, closed_at FROM records
        WHERE status = 'failed' AND {_LIVE}""",
        f"""SELECT id, generation_id, 'undelivered', route, queued_at FROM outbox
        WHERE status IN ('failed', 'held') AND record_id IS NOT NULL AND {_LIVE}""",
        """SELECT id, id, CASE (
            SELECT kind FROM records WHERE generation_id = generations.id AND due_at IS NULL
            ORDER BY id DESC LIMIT 1
        ) WHEN 'operator' THEN 'attended' ELSE 'handoff' END, route, active_at
        FROM generations JOIN thread_index ON generation_id = id
        WHERE mode = 'manual' AND closed_at IS NULL AND context_of IS NULL AND route = (
            SELECT route FROM thread_index WHERE generation_id = generations.id
            ORDER BY position DESC LIMIT 1
        )""",
    ):
        connection.execute(sa.text(f"{_ADD} {rows}"))
    paused = "SELECT id, work FROM records WHERE closed_at IS NULL AND status = 'paused'"
    question = "SELECT id, generation_id, 'question', route, accepted_at FROM records"
    for record_id, work in connection.execute(sa.text(paused)).all():
        if json.loads(work)["asked"][-1]["to"] == "operator":
            connection.execute(sa.text(f"{_ADD} {question} WHERE id = :id"), {"id": record_id})
