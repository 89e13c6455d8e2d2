"""`threadbridge people`, `lookup` and `export`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from bridge.cli.doors import call, json_option, paged, print_pages, segment, table_of, yes_option
from bridge.cli.erasures import candidate_option, follow, wait_option
from bridge.cli.failures import Exit, print_candidates
from bridge.cli.terminal import (
    Json,
    confirm,
    counted,
    local_time,
    note,
    print_fields,
    print_json,
    print_table,
    progress,
    wants_json,
)

_on_route = click.option("--route", help="Look on this route alone.")
_output = click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A new file, which only you can read.  [default: stdout]",
)


@click.group()
def people() -> None:
    """Link addresses into people; show, export and erase them."""


def _at(person_id: str, rest: str = "") -> str:
    return f"/api/people/{segment(person_id.strip().removeprefix('bridge:@person:'))}{rest}"


def _addresses(person: Json) -> list[str]:
    return [f"{each['route']}:{each['address']}" for each in person["addresses"]]


def _address(typed: str) -> Json:
    route, colon, address = typed.strip().removeprefix("bridge:").partition(":")
    if not colon:
        raise click.UsageError(f"{typed!r} names no route: write ROUTE:ADDRESS")
    return {"route": route, "address": address}


def _report(person: Json) -> None:
    if wants_json():
        print_json(person)
    else:
        print_fields(person | {"addresses": _addresses(person)})


def _person_row(person: Json) -> Json:
    since = local_time(person["created_at"])
    return {"person": person["person_id"], "since": since, "addresses": _addresses(person)}


@people.command("list")
@paged
def list_people(**query: Any) -> None:
    """List people, newest first."""
    print_pages("/api/people", table_of(_person_row), "No people.", **query)


@people.command()
@click.argument("person_id")
@json_option
def show(person_id: str) -> None:
    """Show a person."""
    _report(call("GET", _at(person_id)))


@people.command()
@click.argument("addresses", nargs=-1, required=True, metavar="ROUTE:ADDRESS...")
@yes_option
@json_option
def link(addresses: Sequence[str]) -> None:
    """Link addresses into one person, who then has one thread."""
    body = {"addresses": [_address(typed) for typed in addresses]}
    confirm("The agent will tell each of these addresses what the others said. Link them?")
    _report(call("POST", "/api/people", body))


@people.command()
@click.argument("person_id")
@click.argument("address", metavar="ROUTE:ADDRESS")
@json_option
def unlink(person_id: str, address: str) -> None:
    """Take one address out of a person."""
    _report(call("POST", _at(person_id, "/unlink"), _address(address)))


@people.command()
@click.argument("person_id")
@wait_option
@yes_option
@json_option
def erase(person_id: str, wait: float) -> None:
    """Erase a person: their threads, group messages, state and links."""
    confirm(f"Erase the person {person_id} for good?")
    with progress("Erasing"):
        erasure = call("DELETE", _at(person_id))
    follow(erasure, wait)


@people.command("export")
@click.argument("person_id")
@_output
@json_option
def export_person(person_id: str, output: Path | None) -> None:
    """Export all that is held about a person, as JSON."""
    _export(output, "GET", _at(person_id, "/export"))


@click.command()
@click.argument("address")
@_on_route
@json_option
def lookup(address: str, route: str | None) -> None:
    """Find the threads and people that have an address."""
    found = call("POST", "/api/lookup", {"address": address, "route": route})
    if wants_json():
        print_json(found)
    else:
        print_table(
            {"thread": t["thread_id"], "routes": t["routes"], "active": local_time(t["active_at"])}
            for t in found["threads"]
        )
        print_table(map(_person_row, found["people"]))
        note(
            f"{counted(len(found['threads']), 'thread')}, "
            f"{counted(len(found['people']), 'person', 'people')}, "
            f"{counted(found['group_messages'], 'message')} in groups and "
            f"{counted(found['states'], 'state value')}."
        )
        if found["pairings"]:
            note(f"{counted(found['pairings'], 'pairing')}: see `threadbridge senders list`.")
        if found["candidates"]:
            note("An export or an erasure needs --candidate, with one of these:")
            print_candidates(found["candidates"])
        if unread := found["unread_routes"]:
            note(f"To look on {', '.join(unread)}, give + and the number's country code.")
    held = ("threads", "people", "group_messages", "states", "pairings")
    if not any(found[name] for name in held):
        raise click.exceptions.Exit(Exit.NOT_FOUND)


@click.command()
@click.argument("address")
@_on_route
@candidate_option
@_output
@json_option
def export(output: Path | None, **body: str | None) -> None:
    """Export all that is held about an address, as JSON."""
    _export(output, "POST", "/api/export", body)


def _export(output: Path | None, method: str, path: str, body: Json | None = None) -> None:
    with progress("Exporting"):
        data = call(method, path, body)
    if output is None:
        print_json(data)
        return
    output.touch(0o600, exist_ok=False)
    output.write_text(json.dumps(data, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    note(f"Wrote {counted(len(data['threads']), 'thread')} to {output}.")
