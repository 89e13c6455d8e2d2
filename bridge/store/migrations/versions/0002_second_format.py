"""From the format of 0.1.0 to the next."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

Id = sa.BigInteger().with_variant(sa.Integer, "sqlite")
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
    _audit_and_keys()
    _senders()
    _writers()
    _retries()
    op.add_column("generations", _counter("stale"))
    _reclaiming()
    _reports()
    _sending()


def _audit_and_keys() -> None:
    """Revoked keys keep their names, and the audit log has every route that an action reached."""
    op.add_column(
        "keys", sa.Column("revoked", sa.Boolean(), server_default=sa.false(), nullable=False)
    )
    op.create_table(
        "route_deletions",
        sa.Column("route", sa.Text(), nullable=False),
        sa.Column("last_id", Id, nullable=False),
        sa.PrimaryKeyConstraint("route"),
    )
    op.add_column("audit", sa.Column("code", sa.Text()))
    op.create_index("audit_by_action", "audit", ["action", "id"])
    op.create_index("audit_by_key", "audit", ["key_id", "id"])
    audit_routes = op.create_table(
        "audit_routes",
        sa.Column("route", sa.Text(), nullable=False),
        sa.Column("entry_id", Id, nullable=False),
        sa.PrimaryKeyConstraint("route", "entry_id"),
    )
    op.create_index("ix_audit_routes_entry_id", "audit_routes", ["entry_id"])
    op.execute(
        "INSERT INTO route_deletions SELECT route, max(id) FROM audit "
        "WHERE action = 'delete_route' AND status = 200 GROUP BY route"
    )
    _refile_deleted_routes()
    op.bulk_insert(audit_routes, _routes_of_erasures())


def _refile_deleted_routes() -> None:
    """What they left in people's threads must not show in later routes of the same names."""
    connection = op.get_bind()
    left = "WHERE route = :route AND id < :last_id"
    for deletion in connection.execute(sa.text("SELECT * FROM route_deletions")).mappings().all():
        for statement in (
            f"UPDATE outbox SET status = 'discarded' {left} AND status IN ('failed', 'held')",
            f"UPDATE outbox SET route = route || ' (deleted)' {left} AND due_at IS NULL",
            f"UPDATE records SET route = route || ' (deleted)' {left} AND closed_at IS NOT NULL",
        ):
            connection.execute(sa.text(statement), dict(deletion))


def _routes_of_erasures() -> list[dict[str, object]]:
    erasures = op.get_bind().execute(
        sa.text(
            "SELECT audit.id, audit.route, receipt FROM audit JOIN erasures ON erasures.key = ids "
            "WHERE action IN ('request_erasure', 'erase_person')"
        )
    )
    return [
        {"route": route, "entry_id": entry_id}
        for entry_id, named, receipt in erasures
        for route in json.loads(receipt)["routes"]
        if route != named
    ]


def _senders() -> None:
    """Pairings and opt-outs."""
    op.create_table(
        "pairings",
        sa.Column("id", Id, autoincrement=False, nullable=False),
        sa.Column("route", sa.Text, nullable=False),
        sa.Column("sender", Digest, nullable=False),
        sa.Column("holder", Digest),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("address_ref", Id),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("code", sa.Text),
        sa.Column("expires_at", sa.Double),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_pairings_sender", "pairings", ["sender"])
    op.create_index("pairings_by_route", "pairings", ["route", "status", "id"])
    _index_where("pairings_by_holder", "pairings", ["holder"], "holder IS NOT NULL")
    _index_where("pairings_by_code", "pairings", ["code"], "code IS NOT NULL", unique=True)
    _index_where("pairings_expiring", "pairings", ["expires_at"], "expires_at IS NOT NULL")
    op.create_table(
        "opt_outs",
        sa.Column("thread", Digest, nullable=False),
        sa.Column("id", Id, nullable=False),
        sa.Column("route", sa.Text, nullable=False),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("thread"),
    )
    op.create_index("ix_opt_outs_id", "opt_outs", ["id"])
    op.create_index("opt_outs_by_route", "opt_outs", ["route", "id"])


def _writers() -> None:
    """Which of a person's addresses each message and each value of their state is from."""
    op.add_column("states", sa.Column("writer", Digest))
    _index_where("states_by_writer", "states", ["writer"], "writer IS NOT NULL")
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


def _retries() -> None:
    """Retries, errors, usage and budgets."""
    op.add_column("records", sa.Column("retry_at", sa.Double()))
    op.add_column("records", sa.Column("error_ref", Id))
    op.add_column("records", sa.Column("input_tokens", sa.BigInteger()))
    op.add_column("records", sa.Column("output_tokens", sa.BigInteger()))
    _index_where("records_retrying", "records", ["route", "retry_at"], "retry_at IS NOT NULL")
    _index_where("records_failed", "records", ["route", "id"], "status = 'failed'")
    op.create_table(
        "outages",
        sa.Column("id", Id, autoincrement=False, nullable=False),
        sa.Column("route", sa.Text(), nullable=False),
        sa.Column("since", sa.Double(), nullable=False),
        sa.Column("failed", sa.Text(), nullable=False),
        sa.Column("probes", sa.Integer(), nullable=False),
        sa.Column("probe_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("route"),
    )
    op.create_table(
        "spending",
        sa.Column("digest", Digest, nullable=False),
        sa.Column("tokens", sa.BigInteger(), nullable=False),
        sa.Column("renews_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("digest"),
    )
    op.create_index("ix_spending_renews_at", "spending", ["renews_at"])


def _reclaiming() -> None:
    """SQLite's tables for reusing the space of erased contents. No content is moved here."""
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


def _reports() -> None:
    """A provider's id for a part is no receipt."""
    op.drop_index("outbox_by_receipt")
    for table in ("outbox", "early_reports"):
        op.execute(f"ALTER TABLE {table} RENAME COLUMN receipt TO reported_as")
    _index_where("outbox_reported", "outbox", ["reported_as"], "reported_as IS NOT NULL")


def _sending() -> None:
    """Outages of accounts, parts that wait for their route, and the time last seen."""
    op.add_column("outbox", _counter("precedence"))
    op.add_column("outbox", _counter("failures"))
    op.add_column("outbox", sa.Column("outage_id", Id))
    op.add_column("outbox", sa.Column("parked_at", sa.Double()))
    _index_where("outbox_parked", "outbox", ["route", "precedence", "id"], "parked_at IS NOT NULL")
    op.create_table(
        "account_outages",
        sa.Column("id", Id, autoincrement=False, nullable=False),
        sa.Column("route", sa.Text(), nullable=False),
        sa.Column("since", sa.Double(), nullable=False),
        sa.Column("failed", sa.Text(), nullable=False),
        sa.Column("cause", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("probe_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("route"),
    )
    op.add_column("installation", sa.Column("swept_at", sa.Double()))


def _index_where(
    name: str, table: str, columns: list[str], rows: str, unique: bool = False
) -> None:
    where = sa.text(rows)
    op.create_index(name, table, columns, unique=unique, sqlite_where=where, postgresql_where=where)


def _counter(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.Integer, nullable=False, server_default=sa.text("0"))
