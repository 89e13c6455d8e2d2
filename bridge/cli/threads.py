"""`threadbridge threads`: reading, steering and deleting threads."""

from collections.abc import Sequence
from typing import Any

import click

from bridge.cli import history
from bridge.cli.doors import (
    at,
    call,
    in_thread,
    json_option,
    paged,
    print_pages,
    table_of,
    text_or_stdin,
    typed_time,
    yes_option,
)
from bridge.cli.records import print_record, report_record
from bridge.cli.terminal import Json, confirm, counted, local_time, progress, report

_MODES = click.Choice(["agent", "manual"], case_sensitive=False)


@click.group(commands=history.COMMANDS)
def threads() -> None:
    """Read, steer, redact and delete threads."""


@threads.command("list")
@click.argument("route")
@click.option("--mode", type=_MODES, help="Only threads in this mode.")
@click.option("--paused", flag_value="true", help="Only threads whose turn waits for an answer.")
@paged
@json_option
def list_threads(route: str, **query: Any) -> None:
    """List a route's threads, most recently active first."""

    def row(thread: Json) -> Json:
        return {
            "thread": thread["thread_id"],
            "mode": thread["mode"],
            "active": local_time(thread["active_at"]),
            "asking": thread["asking"],
        }

    print_pages(at(route, "threads"), table_of(row), "No threads.", **query)


@threads.command()
@click.argument("route")
@click.argument("text")
@click.option("--addresses", is_flag=True, help="Search addresses, and not messages.")
@click.option("--mode", type=_MODES, help="Only threads in this mode.")
@paged
@json_option
def search(route: str, addresses: bool, **query: Any) -> None:
    """Find text in a route's messages, newest first."""

    def row(hit: Json) -> Json:
        return {
            "thread": hit["thread_id"],
            "message": hit["message_id"],
            "time": local_time(hit["at"]),
            "text": "{before}{match}{after}".format(**hit["excerpt"]),
        }

    query |= {"within": "addresses" if addresses else "messages", "in_body": True}
    print_pages(at(route, "search"), table_of(row), "Not found.", **query)


@threads.command()
@in_thread
@click.option("--newest", is_flag=True, help="Start from the newest record.")
@paged
def transcript(route: str, newest: bool, **query: Any) -> None:
    """Show a thread's messages and replies."""

    def show(records: Sequence[Json], _: bool) -> None:
        for record in records:
            print_record(record)

    order = "newest" if newest else "oldest"
    print_pages(at(route, "transcript"), show, "No records.", order=order, **query)


@threads.command()
@in_thread
@yes_option
def delete(route: str, thread_id: str) -> None:
    """Forget a thread: its history, records, state and files."""
    confirm(f"Forget {thread_id} for good?")
    with progress("Deleting"):
        gone = call("DELETE", at(route, "thread"), thread_id=thread_id)
    report(
        gone,
        f"Deleted {gone['thread_id']}: {counted(gone['removed'], 'record')} and "
        f"{counted(gone['states_erased'], 'state value')} removed.",
    )


@threads.command()
@click.argument("route")
@click.argument("to")
@click.argument("text", callback=text_or_stdin)
@click.option("--at", "send_at", callback=typed_time, help="Send later; local time unless zoned.")
@click.option("--id", "key", help="Makes a repeat of this command safe.")
@json_option
def send(route: str, to: str, text: str, send_at: str | None, key: str | None) -> None:
    """Write as the operator. TO is a thread id or an address; a TEXT of - is read from stdin."""
    recipient = "thread_id" if to.strip().startswith("bridge:") else "address"
    body = {recipient: to, "text": text, "id": key, "send_at": send_at}
    with progress("Sending"):
        record = call("POST", at(route, "thread/messages"), body)
    report_record(record)


@threads.command()
@in_thread
@click.option("--message", help="Cancel this waiting message or scheduled send instead.")
def cancel(route: str, thread_id: str, message: str | None) -> None:
    """End the running or paused turn."""
    body = {"thread_id": thread_id, "message_id": message}
    ended = call("POST", at(route, "thread/cancel"), body)
    words = f"Cancelled message {ended['message_id']}."
    report(ended, words if ended["cancelled"] else "There was nothing to cancel.")


@threads.command()
@in_thread
@click.argument("answer", callback=text_or_stdin)
@click.option("--question", "question_id", help="Its id, as status and transcript show it.")
@click.option(
    "--message", "message_id", help="Answer only if this message is still the paused one."
)
def answer(route: str, **body: str | None) -> None:
    """Answer the question that the paused turn has put to an operator."""
    resumed = call("POST", at(route, "thread/answer"), body)
    report(resumed, f"Answered. The turn of message {resumed['message_id']} goes on.")


@threads.command()
@in_thread
@click.argument("mode", type=_MODES)
def mode(route: str, thread_id: str, mode: str) -> None:
    """Take a thread over (manual), or give it back (agent)."""
    changed = call("PUT", at(route, "thread/mode"), {"thread_id": thread_id, "mode": mode})
    who = "an operator" if mode == "manual" else "the agent"
    report(changed, f"{changed['thread_id']} is now answered by {who}.")
