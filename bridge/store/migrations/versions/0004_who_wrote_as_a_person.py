"""Which of a person's addresses each message and each value of their state is from."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

Digest = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")

# A row that tells only its route is from the one address that the person has ever had there.
_ONLY_MEMBER = """(
    SELECT min(member.sender)
    FROM (
        SELECT sender, route, person_id FROM links
        UNION ALL SELECT sender, route, person_id FROM former_links
    ) AS member
    WHERE member.route = {route}
        AND member.person_id = (SELECT coalesce(merged_into, id) FROM people WHERE id = {person})
    HAVING count(DISTINCT member.sender) = 1
)"""


def upgrade() -> None:
    op.add_column("states", sa.Column("writer", Digest))
    written = sa.text("writer IS NOT NULL")
    op.create_index(
        "states_by_writer", "states", ["writer"], sqlite_where=written, postgresql_where=written
    )
    writer = _ONLY_MEMBER.format(route="states.route", person="states.subject")
    op.execute(f"UPDATE states SET writer = {writer} WHERE subject IN (SELECT id FROM people)")
    told = _ONLY_MEMBER.format(route="records.route", person="generations.person_id")
    op.execute(
        f"""INSERT INTO authors (record_id, generation_id, sender)
        SELECT * FROM (
            SELECT records.id, generation_id, coalesce(records.sender, {told}) AS sender
            FROM records JOIN generations ON generations.id = records.generation_id
            WHERE generations.person_id IS NOT NULL
        ) AS written
        WHERE sender IS NOT NULL"""
    )
