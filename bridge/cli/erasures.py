"""`threadbridge erasures`: erasure requests and their receipts."""

import json
import os
import time
from collections.abc import Iterator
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
from bridge.cli.failures import Exit, Failure
from bridge.cli.terminal import (
    Json,
    command_line,
    confirm,
    counted,
    local_time,
    note,
    print_fields,
    print_json,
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


@erasures.command()
@click.argument("erasure_id")
@waits(0, "for it to end")
@json_option
def show(erasure_id: str, wait: float) -> None:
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
