"""`threadbridge threads`: list, read, steer, redact and delete them."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from bridge.cli import schedules
from bridge.cli.cards import read_cards, value_note
from bridge.cli.doors import (
    at,
    call,
    id_option,
    in_thread,
    json_option,
    paged,
    print_pages,
    recipient,
    segment,
    table_of,
    template_in,
    text_or_stdin,
    typed_time,
    waits,
    with_template,
    yes_option,
)
from bridge.cli.files import files_option, save, uploads
from bridge.cli.records import print_record, report_record, say, say_cards
from bridge.cli.terminal import (
    Json,
    confirm,
    counted,
    line,
    local_time,
    note,
    print_json,
    progress,
    report,
    wants_json,
)
from bridge.values.messages import Reply

_MODES = click.Choice(["agent", "manual"], case_sensitive=False)

_wait = waits(30, "for the new reply", 600)


@click.group()
def threads() -> None:
    """Read, steer, redact and delete threads."""


for _command in (schedules.event, schedules.schedules, schedules.unschedule):
    threads.add_command(_command)


@threads.command()
@in_thread
@click.option("--at", "tip", help="Read the path to this message, on any branch.")
@click.option("--before", help="Read what comes ahead of an earlier page.")
@click.option(
    "--limit",
    type=click.IntRange(1),
    default=50,
    show_default=True,
    help="The most messages to show.",
)
@click.option("--all", "everything", is_flag=True, help="Read the whole path.")
def history(
    route: str, thread_id: str, tip: str | None, before: str | None, limit: int, everything: bool
) -> None:
    """Show what the agent remembers, with the ids that redact and edit take."""
    query: Json = {"at": tip, "before": before, "limit": None if everything else limit}
    page = call("GET", at(route, "thread/history"), thread_id=thread_id, **query)
    if wants_json():
        print_json(page)
        return
    for entry in page["entries"]:
        _print_entry(entry)
    if page["cursor"]:
        note(f"There are earlier messages: add --all, or --before {page['cursor']}")
    elif not page["entries"]:
        note("No messages.")


@threads.command()
@in_thread
def tree(route: str, thread_id: str) -> None:
    """Show every branch of the history, without content. A star marks the selected path."""
    outline = call("GET", at(route, "thread/tree"), thread_id=thread_id)
    if wants_json():
        print_json(outline)
    else:
        click.echo("\n".join(map(line, _draw(outline["groups"]))) or "No messages.")


@threads.command()
@click.argument("route")
@click.argument("thread_id")
@click.argument("message_id")
@click.argument("part", type=click.IntRange(0))
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
def file(route: str, output: Path, **query: str) -> None:
    """Save one of a message's files to OUTPUT, a new file."""
    save(at(route, "thread/file"), output, **query)


@threads.command()
@in_thread
@click.argument("message_ids", nargs=-1, required=True)
@yes_option
def redact(route: str, thread_id: str, message_ids: Sequence[str]) -> None:
    """Erase some messages, wherever they are held."""
    confirm(f"Erase {counted(len(message_ids), 'message')} of {thread_id} for good?")
    body = {"thread_id": thread_id, "message_ids": message_ids}
    with progress("Redacting"):
        redacted = call("POST", at(route, "thread/redact"), body)
    report(redacted, f"Redacted {', '.join(redacted['message_ids'])}.")


@threads.command()
@in_thread
@click.argument("message_id")
def select(route: str, **body: str) -> None:
    """Switch to another version of a turn. Nothing is sent."""
    selected = call("POST", at(route, "thread/select"), body)
    report(selected, f"The selected path now ends at {selected['head']}.")


@threads.command()
@in_thread
@click.argument("message_id")
@click.argument("text", callback=text_or_stdin)
@_wait
@id_option
def edit(route: str, wait: float, key: str | None, **body: str) -> None:
    """Run a turn again with another text, and send the new reply."""
    _rerun(route, "edit", {**body, "wait_seconds": wait, "id": key})


@threads.command()
@in_thread
@click.argument("message_id", required=False)
@_wait
@id_option
def regenerate(route: str, wait: float, key: str | None, **body: str) -> None:
    """Run a turn again, by default the last, and send the new reply."""
    _rerun(route, "regenerate", {**body, "wait_seconds": wait, "id": key})


@threads.command()
@click.argument("link")
@json_option
def find(link: str) -> None:
    """Print the id of the thread that a LINK to the console stands for."""
    match link.strip().rpartition("#")[2].split("/"):
        case [_, route, handle]:
            found = call("GET", at(route, f"threads/{segment(handle)}"))
            report(found, found["thread_id"])
        case _:
            raise click.UsageError("a thread's link ends in #threads/ROUTE/HANDLE")


@threads.command("list")
@click.argument("route")
@click.option("--mode", type=_MODES, help="Only threads in this mode.")
@click.option("--paused", flag_value="true", help="Only threads whose turn waits for an answer.")
@paged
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
@click.argument("route")
@click.argument("thread_id")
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
@click.argument("text", callback=text_or_stdin, default="")
@click.option(
    "--cards", type=click.File("rb"), callback=read_cards, help="A JSON file: a card, or a list."
)
@click.option("--suggest", "suggestions", multiple=True, help="Add a button. May be repeated.")
@files_option
@click.option("--at", "send_at", callback=typed_time, help="Send later; local time unless zoned.")
@with_template
@id_option
@json_option
def send(route: str, to: str, files: Sequence[Path], key: str | None, **fields: Any) -> None:
    """Write as the operator. TO is a thread id or an address; a TEXT of - is read from stdin."""
    fields["template"] = template_in(fields)
    body = recipient(to) | fields | {"id": key, "files": uploads(files)}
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


def _print_entry(entry: Json) -> None:
    facts = [entry["id"], local_time(entry["timestamp"])]
    if entry["kind"] != "message":
        facts.append(entry["kind"])
    if isinstance(entry["metadata"], dict) and entry["metadata"].get("by") == "operator":
        facts.append("written by an operator")
    if isinstance(notes := entry["metadata"], dict) and notes.get("kind") == "press":
        facts.append(f"a press{value_note(entry['content'], notes.get('value'))}")
    if (variant := entry["variant"]) and variant["count"] > 1:
        others = ", ".join(filter(None, (variant["previous"], variant["next"])))
        facts.append(f"one of {variant['count']} versions; beside it: {others}")
    click.secho(line("  ".join(facts)), dim=True)
    content = entry["content"] or ()
    for text in [content] if isinstance(content, str) else map(_part_text, content):
        say(entry["role"], text)
    say_cards(Reply.in_metadata(entry["metadata"]).elements())


def _part_text(part: Json) -> str:
    match part["type"]:
        case "media":
            number = "" if part["part"] is None else f", part {part['part']}"
            return f"[file {part['name'] or part['url'] or ''} ({part['media_type']}{number})]"
        case "tool_call":
            return f"[calls {part['name']} with {json.dumps(part['arguments'])}]"
        case "tool_result":
            return f"[{'error' if part['is_error'] else 'result'}: {json.dumps(part['output'])}]"
        case "reasoning":
            return f"[thinks: {part['text']}]"
    return str(part["text"])


def _draw(groups: Sequence[Json]) -> Iterator[str]:
    """Only a fork indents, and nothing recurses, so that a long thread stays one column."""
    children = defaultdict(list)
    for group in groups:
        children[group["parent_id"]].append(group)

    def below(parent_id: str | None, indent: str) -> list[tuple[Json, str, str]]:
        if len(found := children[parent_id]) == 1:
            return [(found[0], indent, indent)]
        last = [(group, f"{indent}└─ ", f"{indent}   ") for group in found[-1:]]
        return last + [(group, f"{indent}├─ ", f"{indent}│  ") for group in found[-2::-1]]

    waiting = below(None, "")
    while waiting:
        group, opening, indent = waiting.pop()
        messages = group["messages"]
        named = (
            f"{m['id']} ({m['role'] if m['state'] == 'live' else m['state']})" for m in messages
        )
        yield f"{'*' if group['selected'] else ' '} {opening}{', '.join(named)}"
        waiting += below(messages[-1]["id"], indent)


def _rerun(route: str, door: str, body: Json) -> None:
    with progress("Waiting for the new reply"):
        record = call("POST", at(route, f"thread/{door}"), body)
    report_record(record)
