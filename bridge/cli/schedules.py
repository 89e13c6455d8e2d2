"""`threadbridge threads event`, `schedules` and `unschedule`."""

from typing import Any

import click

from bridge.cli.doors import (
    at,
    call,
    id_option,
    in_thread,
    json_option,
    recipient,
    segment,
    template_in,
    text_or_stdin,
    typed_time,
    waits,
    with_template,
)
from bridge.cli.records import report_record
from bridge.cli.terminal import (
    excerpt,
    local_time,
    note,
    print_json,
    print_table,
    progress,
    report,
    wants_json,
)


@click.command()
@click.argument("route")
@click.argument("to")
@click.argument("text", callback=text_or_stdin)
@click.option("--at", "time", help="Wake it later; in --zone, or else local time unless zoned.")
@click.option("--cron", help='Wake it again and again, as in "0 9 * * mon-fri".')
@click.option("--zone", help="Such as Europe/Berlin. A cron's default is the route's.")
@with_template
@waits(30, "for the answer", 600)
@id_option
@json_option
@click.pass_context
def event(
    context: click.Context,
    /,
    route: str,
    to: str,
    time: str | None,
    wait: float,
    key: str | None,
    **body: Any,
) -> None:
    """Wake the agent with an event. TO is a thread id or an address; a TEXT of - is stdin."""
    body["template"] = template_in(body)
    body |= recipient(to) | {"id": key, "wait_seconds": 0 if time or body["cron"] else wait}
    body["at"] = time if body["zone"] else typed_time(context, event.params[0], time)
    with progress("Waiting for the answer"):
        record = call("POST", at(route, "thread/events"), body)
    report_record(record)


@click.command()
@in_thread
def schedules(route: str, thread_id: str) -> None:
    """List when a thread's agent will be woken."""
    listed = call("GET", at(route, "thread/schedules"), thread_id=thread_id)
    if wants_json():
        print_json(listed)
    elif not listed["items"]:
        note("No schedules.")
    else:
        print_table(
            {
                "id": each["id"],
                "next": local_time(each["due_at"]),
                "cron": each["cron"] and f"{each['cron']} ({each['zone']})",
                "by": each["by"],
                "text": excerpt(each["text"], 40),
            }
            for each in listed["items"]
        )


@click.command()
@in_thread
@click.argument("schedule_id")
def unschedule(route: str, thread_id: str, schedule_id: str) -> None:
    """Cancel a schedule."""
    path = at(route, f"thread/schedules/{segment(schedule_id)}")
    gone = call("DELETE", path, thread_id=thread_id)
    report(gone, f"Cancelled schedule {gone['id']}.")
