"""`threadbridge people`, `lookup`, `export`, and `erasures` with their receipts."""

import json
import os
import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from bridge.cli.doors import (
    call,
    json_option,
    paged,
    pages,
    print_pages,
    segment,
    table_of,
    waits,
    yes_option,
)
from bridge.cli.failures import Exit, Failure, print_candidates
from bridge.cli.terminal import (
    Json,
    command_line,
    confirm,
    counted,
    local_time,
    note,
    print_fields,
    print_json,
    print_table,
    progress,
    report,
    wants_json,
)
from bridge.values.actions import REPEATED_BY_RESTORE

_POLL_S = 0.25
_KEPT_OF_AN_ENTRY = ("id", "at", "actor", "action", "route", "digests", "ids", "status")
# An action is logged as it starts, so one that ends late lies behind others already exported.
_LONGEST_ACTION_S = 86_400

wait_option = waits(600, "for the receipt")
candidate_option = click.option(
    "--candidate", help="Whom the address means, where it matches several. `lookup` lists them."
)

_on_route = click.option("--route", help="Look on this route alone.")
_output = click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A new file, which only you can read.  [default: stdout]",
)


@click.group()
def erasures() -> None:
    """Ask for an erasure, follow it, and export receipts."""


def follow(erasure: Json, wait_s: float) -> None:
    """Report an erasure once it is done. One that outlasts a wait fails the command."""
    deadline = time.monotonic() + wait_s
    with progress("Erasing") as update:
        while erasure["status"] != "done" and time.monotonic() < deadline:
            update(f"Erasure {erasure['id']}: {_how_far(erasure)}")
            time.sleep(_POLL_S)
            erasure = call("GET", f"/api/erasures/{erasure['id']}")
    if wants_json():
        print_json(erasure)
    else:
        _print_erasure(erasure)
    if erasure["status"] != "done":
        again = command_line("erasures", "show", erasure["id"], "--wait", "600")
        note(f"The workers go on with it. To follow it: {again}")
        if wait_s:
            raise click.exceptions.Exit(Exit.TRY_AGAIN)


def _how_far(erasure: Json) -> str:
    steps = erasure["progress"]
    done = f"{steps['threads_done']:,} of {counted(steps['threads_total'], 'thread')}"
    return f"{done}; will try again after: {erasure['error']}" if erasure["error"] else done


def _print_erasure(erasure: Json) -> None:
    fields = {name: erasure[name] for name in ("id", "status", "subject", "asked_at")}
    if receipt := erasure["receipt"]:
        counts = [f"{name.replace('_', ' ')} {n:,}" for name, n in receipt["counts"].items() if n]
        shown = ("verified_at", "routes", "read_back", "told_to_forget", "unreached_agents")
        fields |= {name: receipt[name] for name in shown}
        if unread := receipt.get("unread_routes"):
            fields["unread_routes"] = unread
        if held := receipt.get("agents_may_hold"):
            fields["agents_may_hold"] = "; ".join(f"{name}: {what}" for name, what in held.items())
        if chats := receipt.get("team_chats"):
            fields["team_chats_that_may_hold_posts"] = chats
        fields["erased"] = counts or "nothing was held"
    else:
        fields["progress"] = _how_far(erasure)
    print_fields(fields)


@erasures.command()
@click.option("--thread", "thread_id", help="A thread's id. It needs --route.")
@click.option("--person", "person_id", help="A person's id.")
@click.option("--address", help="An address, as a person would type it.")
@click.option("--route", help="The thread's route, or the one route to look for the address on.")
@candidate_option
@wait_option
@yes_option
@json_option
def request(wait: float, **body: str | None) -> None:
    """Erase a thread, a person or an address, whatever is running."""
    subjects = [body[name] for name in ("thread_id", "person_id", "address") if body[name]]
    if len(subjects) != 1:
        raise click.UsageError("give exactly one of --thread, --person and --address")
    confirm(f"Erase all that is held about {subjects[0]}, for good?")
    follow(call("POST", "/api/erasures", body), wait)


@erasures.command("show")
@click.argument("erasure_id")
@waits(0, "for it to end")
@json_option
def show_erasure(erasure_id: str, wait: float) -> None:
    """Show an erasure's progress, or its receipt."""
    follow(call("GET", f"/api/erasures/{segment(erasure_id)}"), wait)


@erasures.command("list")
@paged
def list_erasures(**query: Any) -> None:
    """List erasures, newest first."""

    def row(erasure: Json) -> Json:
        shown = {name: erasure[name] for name in ("id", "status", "subject")}
        return shown | {"asked": local_time(erasure["asked_at"]), "progress": _how_far(erasure)}

    print_pages("/api/erasures", table_of(row), "No erasures.", **query)


@erasures.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@json_option
def receipts(file: Path) -> None:
    """Add new receipts to FILE, for `threadbridge restore`.

    Deletes, redactions, unlinks, revocations and opt-outs are added too, from the audit log.
    The file only ever grows, so a run while the gateway is down costs none of the earlier ones.
    """
    known, ends_its_line = _read_kept(file)
    with progress("Reading receipts"):
        listed = [erasure for page in pages("/api/erasures") for erasure in page["items"]]
        deeds = list(_deeds(since=max(filter(None, known.values()), default=0)))
    done = [erasure["receipt"] for erasure in reversed(listed) if erasure["receipt"]]
    new = [receipt for receipt in done + deeds[::-1] if receipt["id"] not in known]
    with file.open("a", encoding="utf-8") as kept:
        kept.write("" if ends_its_line else "\n")
        kept.writelines(f"{json.dumps(receipt)}\n" for receipt in new)
        kept.flush()
        os.fsync(kept.fileno())
    pending = len(listed) - len(done)
    later = f" {counted(pending, 'erasure')} still pending, for a later run." if pending else ""
    report(
        {"added": len(new), "total": len(known) + len(new), "pending": pending},
        f"Added {counted(len(new), 'receipt')} to {file}.{later}",
    )


def _deeds(since: float) -> Iterator[Json]:
    """The audit log's entries that a restore must repeat, newest first."""
    for page in pages("/api/audit", action=",".join(REPEATED_BY_RESTORE)):
        for entry in page["items"]:
            if _logged_at(entry) < since - _LONGEST_ACTION_S:
                return
            if entry["outcome"] in ("done", "accepted"):
                yield {name: entry[name] for name in _KEPT_OF_AN_ENTRY}


def _logged_at(entry: Json) -> float:
    return datetime.fromisoformat(entry["at"]).timestamp() if "at" in entry else 0


def _read_kept(file: Path) -> tuple[dict[str, float], bool]:
    """The ids in a file, with the times of the audit log's, and whether its last line is ended."""
    try:
        text = file.read_text(encoding="utf-8-sig") if file.exists() else ""
        kept = (json.loads(line) for line in text.splitlines() if line.strip())
        ids = {each["id"]: _logged_at(each) for each in kept}
    except (ValueError, KeyError, TypeError):
        raise Failure(f"{file} holds something other than receipts", Exit.BAD_INPUT) from None
    return ids, not text or text.endswith("\n")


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
    counts = ("threads", "people", "group_messages", "states", "pairings")
    if not any(found[name] for name in counts):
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
