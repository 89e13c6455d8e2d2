"""`threadbridge routes`, `keys` and `audit`."""

import json
from collections.abc import Sequence
from typing import Any, TextIO

import click

from bridge.cli.doors import (
    at,
    call,
    client,
    json_option,
    paged,
    print_pages,
    segment,
    table_of,
    yes_option,
)
from bridge.cli.failures import Exit, Failure
from bridge.cli.terminal import (
    Json,
    confirm,
    counted,
    excerpt,
    line,
    local_time,
    note,
    print_json,
    print_table,
    progress,
    report,
    wants_json,
)
from bridge.values.frozen import replace

_if_match = click.option(
    "--if-match", metavar="ETAG", help="Only if the route still has the etag that `show` gave."
)

# An erasure has one for each route. --json gives them all.
_TWO_DIGESTS = 66


@click.group()
def routes() -> None:
    """List, make and delete routes."""


@routes.command("list")
@json_option
def list_routes() -> None:
    """List routes, from the route file and from the doors."""
    page = call("GET", "/api/conversations")
    if wants_json():
        print_json(page)
        return
    print_table(
        {
            "route": route["name"],
            "channel": route["config"] and route["config"]["channel"]["kind"],
            "agent": route["config"] and route["config"]["agent"],
            "source": route["source"],
        }
        for route in page["items"]
    )
    for route in page["items"]:
        if route["broken"]:
            click.echo(line(f"{route['name']} is broken: {route['broken']}."))


@routes.command()
@click.argument("route")
@json_option
def show(route: str) -> None:
    """Show a route, with its credentials masked."""
    report(call("GET", at(route)))


@routes.command()
@click.argument("kind")
def schema(kind: str) -> None:
    """Print the keys of a route on this KIND of channel, as JSON Schema."""
    print_json(call("GET", "/api/route-schema", kind=kind))


@routes.command()
@click.argument("route")
@click.argument("file", type=click.File(encoding="utf-8-sig"))
@_if_match
@click.option("--new", is_flag=True, help="Only if there is no such route yet.")
@json_option
def put(route: str, file: TextIO, if_match: str | None, new: bool) -> None:
    """Make or replace a route. FILE holds its table, as TOML or JSON; - is stdin.

    To change a route, edit what `routes show --json` prints, and put that. Credentials that are
    left masked are kept, and nothing is saved if the route has changed meanwhile.
    """
    import tomllib

    try:
        text = file.read()
        table = json.loads(text) if text.lstrip().startswith("{") else tomllib.loads(text)
    except ValueError as error:
        raise Failure(f"{file.name}: {error}", Exit.BAD_INPUT) from None
    # Cut from a route file, the table still has its heading.
    if isinstance(named := table.get("routes"), dict) and route in named:
        table = named[route]
    elif isinstance(table.get("config"), dict):
        # Its etag is that route's, so says nothing of one that it is copied to.
        if_match = if_match or (table.get("etag") if table.get("name") == route else None)
        table = table["config"]
    if "${" in json.dumps(table, default=str):
        raise Failure(
            f"{file.name}: ${{…}} is filled in only in the route file; write the value itself",
            Exit.BAD_INPUT,
        )
    saved = _call_if(
        {"If-Match": if_match, "If-None-Match": "*" if new else None}, "PUT", route, table
    )
    report(saved, f"Saved the route {route}.")


@routes.command()
@click.argument("route")
@_if_match
@yes_option
@json_option
def delete(route: str, if_match: str | None) -> None:
    """Delete a route, forget its threads, and take it from its keys."""
    confirm(f"Delete the route {route}, and forget for good each thread that no other shares?")
    with progress("Deleting"):
        gone = _call_if({"If-Match": if_match}, "DELETE", route)
    if revoked := gone["keys_revoked"]:
        note(f"Revoked the keys that had no other route: {line(revoked)}.")
    report(gone, f"Deleted the route {route} and {counted(gone['threads_erased'], 'thread')}.")


def _call_if(conditions: dict[str, str | None], method: str, route: str, table: Any = None) -> Any:
    headers = {name: str(tag).strip() for name, tag in conditions.items() if tag is not None}
    if not all(tag.isascii() and tag.isprintable() for tag in headers.values()):
        raise Failure("that is not an etag", Exit.BAD_INPUT)
    return replace(client(), headers=headers).call(method, at(route), table)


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


@click.command()
@click.option("--route", help="Only actions on this route.")
@click.option("--action", "actions", multiple=True, help="Such as search_threads. May be repeated.")
@click.option("--actor", help="Only those of admin, participant, team or the key with this id.")
@paged
def audit(actions: tuple[str, ...], **query: Any) -> None:
    """List admin actions, newest first."""

    def row(entry: Json) -> Json:
        return {
            "time": local_time(entry["at"]),
            "actor": _named(entry["actor"], entry["actor_name"]),
            **{name: entry[name] for name in ("action", "outcome", "status", "routes")},
            "ids": [_named(each, entry["key_names"].get(each)) for each in entry["ids"]],
            "digests": excerpt(" ".join(entry["digests"]), _TWO_DIGESTS) or None,
        }

    print_pages("/api/audit", table_of(row), "No actions.", action=",".join(actions), **query)


def _named(key_id: str, name: str | None) -> str:
    return f"{key_id} ({name})" if name else key_id
