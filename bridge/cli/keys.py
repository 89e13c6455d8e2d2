"""`threadbridge keys`."""

from collections.abc import Sequence
from typing import Any

import click

from bridge.cli.doors import call, json_option, paged, print_pages, segment, table_of, yes_option
from bridge.cli.terminal import Json, confirm, line, local_time, note, report


@click.group()
def keys() -> None:
    """Make, list and revoke keys."""


@keys.command()
@click.argument("name")
@click.option(
    "--grant",
    "grants",
    multiple=True,
    required=True,
    type=click.Choice(["send", "read", "operate", "write"], False),
    help="May be repeated.",
)
@click.option("--route", "routes", multiple=True, help="Only this route. May be repeated.")
@json_option
def create(name: str, grants: Sequence[str], routes: Sequence[str]) -> None:
    """Make a key, and print it this once."""
    made = call("POST", "/api/keys", {"name": name, "grants": grants, "routes": routes or None})
    note(f"Made key {made['id']}. It cannot be shown again.")
    report(made, made["key"])


@keys.command("list")
@paged
def list_keys(**query: Any) -> None:
    """List keys."""

    def row(key: Json) -> Json:
        shown = {name: key[name] for name in ("id", "name", "grants")}
        return shown | {"routes": key["routes"] or "all", "made": local_time(key["created_at"])}

    print_pages("/api/keys", table_of(row), "No keys but the admin key.", **query)


@keys.command()
@click.argument("key_id")
@yes_option
@json_option
def revoke(key_id: str) -> None:
    """Revoke a key, in every process at once."""
    confirm(f"Revoke key {key_id}?")
    call("DELETE", f"/api/keys/{segment(key_id)}")
    report({"id": key_id, "revoked": True}, f"Revoked key {key_id}.")


@keys.command()
@json_option
def whoami() -> None:
    """Show what the key in use may do."""
    own = call("GET", "/api/key")
    report(own, f"Grants: {line(own['grants'])}. Routes: {line(own['routes'] or 'all')}.")
