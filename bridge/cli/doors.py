"""What the commands that call doors share: arguments, options, the call and paging."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import click

from bridge.cli.terminal import JSON_FLAG, YES_FLAG, Json, note, print_table, wants_json

if TYPE_CHECKING:
    from bridge.cli.client import Client

_LARGEST_PAGE = 1000


def _remembered(*names: str, key: str, summary: str) -> Callable[[Any], Any]:
    def remember(context: click.Context, _: click.Parameter, value: bool) -> None:
        context.meta[key] = value

    return click.option(*names, is_flag=True, expose_value=False, callback=remember, help=summary)


json_option = _remembered("--json", key=JSON_FLAG, summary="Print JSON, for scripts.")
yes_option = _remembered("-y", "--yes", key=YES_FLAG, summary="Do not ask first.")


id_option = click.option("--id", "key", help="Makes a repeat of this command safe.")


def waits(default_s: float, why: str, most_s: float | None = None) -> Callable[[Any], Any]:
    seconds, summary = click.FloatRange(0, most_s), f"Seconds to wait {why}."
    return click.option("--wait", type=seconds, default=default_s, show_default=True, help=summary)


def in_thread(command: Any) -> Any:
    return click.argument("route")(click.argument("thread_id")(json_option(command)))


def paged(command: Any) -> Any:
    """The options that `print_pages` takes."""
    for option in (
        json_option,
        click.option("--cursor", help="Go on from where an earlier list ended."),
        click.option("--all", "everything", is_flag=True, help="List every item."),
        click.option(
            "--limit",
            type=click.IntRange(1),
            default=50,
            show_default=True,
            help="The most items to list.",
        ),
    ):
        command = option(command)
    return command


def text_or_stdin(context: click.Context, _: click.Parameter, text: str | None) -> str | None:
    if text != "-":
        return text
    return sys.stdin.buffer.read().decode("utf-8-sig", "replace").rstrip("\r\n")


def typed_time(context: click.Context, _: click.Parameter, typed: str | None) -> str | None:
    try:
        return typed and datetime.fromisoformat(typed.strip().upper()).astimezone().isoformat()
    except (ValueError, OverflowError):
        raise click.BadParameter("write it like 2030-01-31T09:00 or 2030-01-31T09:00Z") from None


def with_template(command: Any) -> Any:
    """The options that `template_in` takes."""
    for option in (
        click.option("--variable", "variables", multiple=True, help="Its next variable."),
        click.option("--language", help="The template's, such as en_US."),
        click.option("--template", help="On WhatsApp, an approved template's name."),
    ):
        command = option(command)
    return command


def template_in(options: Json) -> Json | None:
    """Takes them out."""
    name, language, variables = map(options.pop, ("template", "language", "variables"))
    if not name and (language or variables):
        raise click.UsageError("--language and --variable go with --template")
    return {"name": name, "language": language, "variables": variables} if name else None


def recipient(to: str) -> Json:
    return {"thread_id" if to.strip().startswith("bridge:") else "address": to}


def client() -> "Client":
    from bridge.cli.client import Client

    return Client.from_environment()


def call(method: str, path: str, body: Json | None = None, **query: Any) -> Any:
    """Fields and parameters that are None are left out."""
    from bridge.cli.client import without_blanks

    return client().call(method, path, body and without_blanks(body), **query)


def segment(typed: str) -> str:
    """Whatever was typed stays one step of the path, so that it cannot name another door."""
    if not typed.strip(". "):
        raise click.UsageError(f"{typed!r} is not a name or an id")
    # The server decodes a path before it routes it, so even an escaped slash would be a step.
    if "/" in typed:
        raise click.UsageError(f"{typed!r} is not a name or an id: it has a slash")
    return quote(typed.strip(), safe="", errors="replace")


def at(route: str, rest: str = "") -> str:
    return f"/api/conversations/{segment(route)}/{rest}".rstrip("/")


def pages(
    path: str, most: int | None = None, *, in_body: bool = False, **query: Any
) -> Iterator[Json]:
    while True:
        query["limit"] = min(most or _LARGEST_PAGE, _LARGEST_PAGE)
        page = call("POST", path, query) if in_body else call("GET", path, **query)
        yield page
        query["cursor"] = page["next_cursor"]
        most = most and most - len(page["items"])
        if not page["next_cursor"] or (most is not None and most <= 0):
            return


def print_pages(
    path: str,
    show: Callable[[Sequence[Json], bool], None],
    nothing: str,
    *,
    limit: int,
    everything: bool,
    **query: Any,
) -> None:
    """A page at a time, so that a list of any length starts at once and takes little memory."""
    shown, cursor = 0, None
    for number, page in enumerate(pages(path, None if everything else limit, **query)):
        if wants_json():
            opening = "" if number else '{"items": ['
            comma = "," if shown and page["items"] else ""
            items = ",".join(f"\n  {json.dumps(item)}" for item in page["items"])
            click.echo(opening + comma + items, nl=False)
        else:
            show(page["items"], not shown)
        shown, cursor = shown + len(page["items"]), page["next_cursor"]
    if wants_json():
        click.echo(f'\n], "next_cursor": {json.dumps(cursor)}}}')
    elif cursor:
        note(f"There are more: add --all, or --cursor {cursor}")
    elif not shown:
        note(nothing)


def table_of(row: Callable[[Json], Json]) -> Callable[[Sequence[Json], bool], None]:
    return lambda items, first: print_table(map(row, items), heading=first)
