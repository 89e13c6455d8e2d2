"""`threadbridge messages` and `deliveries`: sending, reading, and retrying what has failed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from bridge.cli.doors import (
    at,
    call,
    id_option,
    json_option,
    paged,
    pages,
    print_pages,
    segment,
    table_of,
    text_or_stdin,
    typed_time,
    waits,
    yes_option,
)
from bridge.cli.failures import Exit, Failure
from bridge.cli.files import files_option, save, uploads
from bridge.cli.forms import read_values
from bridge.cli.records import print_record, report_record, say
from bridge.cli.terminal import (
    Json,
    command_line,
    confirm,
    counted,
    excerpt,
    line,
    local_time,
    note,
    print_json,
    progress,
    report,
    wants_json,
)

_since = click.option(
    "--since", callback=typed_time, help="Only those that failed later; local time unless zoned."
)

_STATUSES = click.Choice(["failed", "held", "pending", "sending", "discarded"], False)
_every = click.option(
    "--every",
    type=click.Choice(["failed", "held"], False),
    help="All of the route's parts in this status, in place of ids.",
)


@click.group()
def messages() -> None:
    """Send a user's message to an api route, read records, and retry failed turns."""


@messages.command()
@click.argument("route")
@click.argument("user")
@click.argument("text", callback=text_or_stdin)
@files_option
@waits(30, "for the answer", 600)
@id_option
@json_option
def send(
    route: str, user: str, text: str, files: Sequence[Path], wait: float, key: str | None
) -> None:
    """Send a message as USER. A TEXT of - is read from stdin."""
    body = {"user": user, "text": text, "id": key, "wait_seconds": wait, "files": uploads(files)}
    with progress("Waiting for the answer"):
        record = call("POST", at(route, "messages"), body)
    report_record(record)


@messages.command()
@click.argument("route")
@click.argument("user")
@click.argument("token")
@waits(30, "for the answer", 600)
@id_option
@json_option
def press(route: str, user: str, token: str, wait: float, key: str | None) -> None:
    """Press a button as USER. `show --json` has its TOKEN."""
    body = {"user": user, "press": token, "id": key, "wait_seconds": wait}
    with progress("Waiting for the answer"):
        record = call("POST", at(route, "messages"), body)
    report_record(record)


@messages.command()
@click.argument("route")
@click.argument("user")
@click.argument("question")
@click.argument("values", nargs=-1, callback=read_values)
@waits(30, "for the answer", 600)
@id_option
@json_option
def submit(
    route: str, user: str, question: str, values: Json, wait: float, key: str | None
) -> None:
    """Fill in a QUESTION's form as USER, with VALUES such as guests=2."""
    body = {"user": user, "question_id": question, "values": values, "id": key}
    with progress("Waiting for the answer"):
        record = call("POST", at(route, "messages"), body)
        if asker := record["merged_into"]:
            record = call("GET", at(route, f"messages/{asker}"), wait_seconds=wait)
    report_record(record)


@messages.command()
@click.argument("route")
@click.argument("message_id")
@click.argument("number", type=click.IntRange(0))
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--interim", type=click.IntRange(0), help="Take it from the interim message at this place."
)
def file(route: str, message_id: str, number: int, output: Path, interim: int | None) -> None:
    """Save one of an answer's files to OUTPUT, a new file. The first has the NUMBER 0."""
    save(at(route, f"messages/{segment(message_id)}/files/{number}"), output, interim=interim)


@messages.command()
@click.argument("route")
@click.argument("message_id")
@waits(0, "for its turn to end", 600)
@json_option
def show(route: str, message_id: str, wait: float) -> None:
    """Show a message's record."""
    record = call("GET", at(route, f"messages/{segment(message_id)}"), wait_seconds=wait)
    (print_json if wants_json() else print_record)(record)
    if record["error"] and not wants_json():
        say("", record["error"]["traceback"].rstrip())


@messages.command()
@click.argument("route")
@click.argument("user")
@click.argument("message_id")
@click.argument("emoji")
@click.option("--remove", is_flag=True, help="Take it off again.")
@json_option
def react(route: str, user: str, message_id: str, emoji: str, remove: bool) -> None:
    """React as USER to the reply to a message. EMOJI may be a name, such as thumbsup."""
    body = {"user": user, "emoji": emoji, "remove": remove}
    done = call("POST", at(route, f"messages/{segment(message_id)}/reactions"), body)
    report(
        done, f"The reply has {' '.join(f['emoji'] for f in done['feedback']) or 'no reaction'}."
    )


@messages.command()
@click.argument("route")
@_since
@paged
def failed(route: str, **query: Any) -> None:
    """List failed turns, oldest first."""

    def row(record: Json) -> Json:
        return {
            "id": record["message_id"],
            "thread": record["thread_id"],
            "failed": local_time(record["closed_at"]),
            "reason": record["reason"],
            "text": excerpt(record["text"], 40),
        }

    print_pages(at(route, "failures"), table_of(row), "No turn has failed.", **query)


@messages.command()
@click.argument("route")
@click.argument("message_id", required=False)
@click.option(
    "--every",
    type=click.Choice(["failed"], False),
    help="All of the route's failed turns, oldest first, in place of an id.",
)
@_since
@yes_option
@json_option
def retry(route: str, message_id: str | None, every: str | None, since: str | None) -> None:
    """Run failed turns again, with their stored steps."""
    if bool(message_id) == bool(every) or (message_id and since):
        raise click.UsageError("give an id or --every failed, and --since only with --every")
    if message_id:
        record = call("GET", at(route, f"messages/{segment(message_id)}"))
        body = {name: record[name] for name in ("thread_id", "message_id")}
        report(call("POST", at(route, "thread/retry"), body), "The turn is back in line.")
    else:
        confirm("Run the route's failed turns again, and send their replies?")
        _retry_every(route, since)


def _retry_every(route: str, since: str | None) -> None:
    done: Json = {"message_ids": [], "passed_over": []}
    body: Json = {"since": since, "limit": 100}
    with progress("Starting") as update:
        while True:
            page = call("POST", at(route, "failures/retry"), body)
            done = {name: so_far + page[name] for name, so_far in done.items()}
            update(summary := f"{counted(len(done['message_ids']), 'turn')} back in line.")
            body["cursor"] = page["next_cursor"]
            if not body["cursor"]:
                break
    if not wants_json():
        for each in done["passed_over"]:
            click.echo(line(f"Passed over #{each['message_id']}: {each['detail']}"))
    report(done, summary)


@click.group()
def deliveries() -> None:
    """List, retry and discard replies that have not left."""


@deliveries.command("list")
@click.argument("route", required=False)
@click.option("--status", type=_STATUSES, help="[default: failed and held]")
@paged
def list_deliveries(route: str | None, **query: Any) -> None:
    """List parts of replies, newest first, on one ROUTE or on all."""

    def row(part: Json) -> Json:
        return {
            "id": part["id"],
            **({} if route else {"route": part["route"]}),
            "status": part["status"],
            "thread": part["thread_id"],
            "queued": local_time(part["queued_at"]),
            "attempts": part["attempts"],
            "reason": part["reason"],
            "text": excerpt(part["text"], 40),
        }

    none = "No such deliveries."
    if not query["status"]:
        see = command_line("deliveries", "list", *filter(None, [route]), "--status", "pending")
        none = f"No reply has failed or is held. For those that still wait: {see}"
    path = "/api/deliveries" if route is None else at(route, "deliveries")
    print_pages(path, table_of(row), none, **query)


@deliveries.command("retry")
@click.argument("route")
@click.argument("ids", nargs=-1)
@_every
@yes_option
@json_option
def retry_parts(route: str, ids: Sequence[str], every: str | None) -> None:
    """Send failed, held or waiting parts now."""
    ids = _chosen(route, ids, every)
    if not (every and ids):
        _decide(route, ids, "retry", "queued to be sent")
        return
    confirm(f"Send {counted(len(ids), f'{every} part')}? Some may have arrived already.")
    done: Json = {"items": [], "passed_over": []}
    body = {"status": every, "through": ids[-1]}
    with progress("Starting") as update:
        while True:
            page = call("POST", at(route, "deliveries/retry"), body)
            done = {name: done[name] + page[name] for name in done}
            update(f"{len(done['items']):,} of {len(ids):,} queued to be sent")
            body["cursor"] = page["next_cursor"]
            if not body["cursor"]:
                break
    for each in done["passed_over"]:
        note(f"Passed over part {each['id']}: {each['detail']}.")
    report(done, f"{counted(len(done['items']), 'part')} queued to be sent.")


@deliveries.command()
@click.argument("route")
@click.argument("ids", nargs=-1)
@_every
@yes_option
@json_option
def discard(route: str, ids: Sequence[str], every: str | None) -> None:
    """Give up failed, held or waiting parts."""
    if ids := _chosen(route, ids, every):
        confirm(f"Discard {counted(len(ids), 'part')}, never to be sent?")
    _decide(route, ids, "discard", "discarded")


def _chosen(route: str, ids: Sequence[str], every: str | None) -> Sequence[str]:
    if bool(ids) == bool(every):
        raise click.UsageError("give ids or --every, and not both")
    if ids:
        return ids
    listed = pages(at(route, "deliveries"), status=every)
    # Oldest first, so that replies to one address keep their order.
    return [part["id"] for page in listed for part in page["items"]][::-1]


def _decide(route: str, ids: Sequence[str], verb: str, outcome: str) -> None:
    parts: list[Json] = []
    with progress("Starting") as update:
        for part_id in ids:
            try:
                parts.append(call("POST", at(route, f"deliveries/{segment(part_id)}/{verb}")))
            except Failure as failure:
                if parts:
                    done = f"{counted(len(parts), 'part')} {outcome}"
                    detail = f"{done}, and then part {part_id}: {failure.message}"
                    raise Failure(detail, Exit(failure.exit_code), failure.problem) from None
                raise
            update(f"{len(parts):,} of {len(ids):,} {outcome}")
    report({"items": parts}, f"{counted(len(parts), 'part')} {outcome}.")
