"""The inbox, assignment and notes."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import click

from bridge.cli.doors import (
    at,
    call,
    id_option,
    in_thread,
    json_option,
    paged,
    pages,
    print_pages,
    segment,
    table_of,
    text_or_stdin,
    typed_time,
    yes_option,
)
from bridge.cli.records import question_text, say
from bridge.cli.terminal import (
    Json,
    confirm,
    counted,
    excerpt,
    line,
    local_time,
    note,
    print_json,
    report,
    wants_json,
)

_REASONS = click.Choice(["question", "handoff", "failed_turn", "undelivered"], False)
_UNITS = (("d", 86_400), ("h", 3600), ("min", 60))


@click.group(invoke_without_command=True)
@click.option("--route", help="Only this route.")
@click.option("--reason", type=_REASONS, help="Only what waits for this reason.")
@click.option("--assignee", help="Only the threads of this key's name, of `me` or of `none`.")
@paged
@click.pass_context
def inbox(context: click.Context, /, **query: Any) -> None:
    """List what needs a person, longest wait first. Assign threads, and keep notes."""
    if context.invoked_subcommand is not None:
        return
    print_pages("/api/inbox", table_of(_row), "Nothing needs a person.", **query)
    if not wants_json():
        filters = {name: query[name] for name in ("route", "assignee")}
        counts = call("GET", "/api/inbox", limit=1, **filters)["counts"]
        if any(counts.values()):
            note(", ".join(f"{reason}: {count:,}" for reason, count in counts.items()))


@inbox.command()
@in_thread
def show(route: str, thread_id: str) -> None:
    """Show who has a thread, and its notes."""
    assignment = call("GET", at(route, "thread/assignment"), thread_id=thread_id)
    listed = pages(at(route, "thread/notes"), thread_id=thread_id)
    notes = [each for page in listed for each in page["items"]][::-1]
    if wants_json():
        print_json(assignment | {"notes": notes})
        return
    report(assignment, _who_has(assignment))
    for each in notes:
        click.secho(line(f"#{each['id']}  {local_time(each['written_at'])}"), dim=True)
        say(each["author"], each["text"])


@inbox.command()
@in_thread
@click.argument("name", default="me")
@click.option("--from", "expected", default="none", help="Who has it now, if anyone does.")
def assign(route: str, thread_id: str, name: str, expected: str) -> None:
    """Give a thread to the operator whose key has this NAME, or to yourself."""
    _assign(route, thread_id, name, expected)


@inbox.command()
@in_thread
@click.option("--from", "expected", default="me", help="Who has it now, if not you.")
def unassign(route: str, thread_id: str, expected: str) -> None:
    """Leave a thread to whoever takes it."""
    _assign(route, thread_id, "none", expected)


@inbox.command("note")
@in_thread
@click.argument("text", callback=text_or_stdin)
@id_option
def add_note(route: str, thread_id: str, text: str, key: str | None) -> None:
    """Write a note that only operators see. A TEXT of - is read from stdin."""
    body = {"thread_id": thread_id, "text": text, "id": key}
    written = call("POST", at(route, "thread/notes"), body)
    report(written, f"Wrote note {written['id']}.")


@inbox.command("delete-note")
@in_thread
@click.argument("note_id")
@yes_option
def delete_note(route: str, thread_id: str, note_id: str) -> None:
    """Erase a note."""
    confirm(f"Erase note {note_id} of {thread_id} for good?")
    call("DELETE", at(route, f"thread/notes/{segment(note_id.lstrip('#'))}"), thread_id=thread_id)
    report({"id": note_id}, f"The thread now has no note {note_id}.")


@inbox.command()
@click.argument("route")
@click.argument("thread_id", required=False)
@click.argument("message_ids", nargs=-1)
@click.option("--every", type=click.Choice(["failed"], False), help="All on the route.")
@click.option("--before", callback=typed_time, help="With --every: those that failed by this time.")
@json_option
@yes_option
def dismiss(
    route: str,
    thread_id: str | None,
    message_ids: Sequence[str],
    every: str | None,
    before: str | None,
) -> None:
    """Take failed turns out of the inbox, without running them again."""
    if every and not thread_id:
        confirm(f"Dismiss the failed turns of {route}?")
        answer = call("POST", at(route, "failures/dismiss"), {"before": before})
        count = answer["dismissed"]
    elif message_ids and not (every or before):
        body = {"thread_id": thread_id, "message_ids": message_ids}
        answer = call("POST", at(route, "thread/dismiss"), body)
        count = len(answer["message_ids"])
    else:
        raise click.UsageError("give a THREAD_ID with its MESSAGE_IDS, or --every failed")
    report(answer, f"Dismissed {counted(count, 'failed turn')}.")


def _assign(route: str, thread_id: str, name: str, expected: str) -> None:
    body = {"thread_id": thread_id, "assignee": name, "expected": expected}
    assignment = call("PUT", at(route, "thread/assignment"), body)
    report(assignment, _who_has(assignment))


def _who_has(assignment: Json) -> str:
    return f"{assignment['thread_id']} is assigned to {assignment['assignee'] or 'nobody'}."


def _row(item: Json) -> Json:
    question, replied = item["question"], item["participant_wrote_last"] is False
    ids = [question["id"]] if question else item["delivery_ids"] or item["message_ids"]
    more = [f"+{item['count'] - 3}"] if item["count"] > 3 else []
    return {
        "wait": _wait(item["since"]),
        "reason": item["reason"] + (" (replied)" if replied else ""),
        "route": item["route"],
        "thread": item["thread_id"],
        "name": excerpt(item["name"], 24),
        "assignee": item["assignee"],
        "ids": [*ids[:3], *more],
        "about": excerpt(question_text(question) if question else item["preview"], 80),
    }


def _wait(since: str) -> str:
    seconds = max(0, int((datetime.now(UTC) - datetime.fromisoformat(since)).total_seconds()))
    unit, size = next((each for each in _UNITS if seconds >= 2 * each[1]), ("s", 1))
    return f"{seconds // size} {unit}"
