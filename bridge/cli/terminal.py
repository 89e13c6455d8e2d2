"""What commands print and ask. Whatever came from a door passes through `line` or `block`."""

import json
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import click

Json = dict[str, Any]

JSON_FLAG = "threadbridge.json"
YES_FLAG = "threadbridge.yes"

# Controls move the cursor or reach the clipboard; the others reorder or break the line shown.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def line(value: Any) -> str:
    """A value on one line, with every character that a terminal would act on spelt out."""
    if value is None or value == []:
        return "-"
    if isinstance(value, list):
        return ", ".join(map(line, value))
    if isinstance(value, bool | dict):
        value = json.dumps(value, ensure_ascii=False)
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(value))


def block(text: str, indent: str = "  ") -> str:
    """Later lines are indented, so that a text cannot pass for another speaker's."""
    return f"\n{indent}".join(map(line, text.replace("\r\n", "\n").expandtabs(4).split("\n")))


def excerpt(text: str | None, most: int = 60) -> str | None:
    """The start of a text, for one line: its own lines are joined."""
    text = text and " ".join(filter(None, map(str.strip, text.split("\n"))))
    return text if text is None or len(text) <= most else f"{text[: most - 1]}…"


def local_time(moment: str | None) -> str:
    return f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M:%S}" if moment else "-"


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or f'{noun}s'}"


def command_line(*words: str) -> str:
    """A command that is safe to paste, though a participant chose the address in it."""
    return line(shlex.join(["threadbridge", *words]))


def wants_json() -> bool:
    return _flag(JSON_FLAG)


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


def report(answer: Any, words: str | None = None) -> None:
    """A door's answer: as it came for a script; for a person, `words` or else its fields."""
    if wants_json():
        print_json(answer)
    elif words is not None:
        click.echo(block(words))
    else:
        print_fields(answer)


def note(words: str) -> None:
    """An aside, kept out of what a pipe reads."""
    click.echo(block(words), err=True)


def print_fields(fields: Mapping[str, Any]) -> None:
    pairs = list(_flatten(fields))
    width = max((len(name) for name, _ in pairs), default=0) + 2
    for name, value in pairs:
        shown = block(value, " " * width) if isinstance(value, str) else line(value)
        click.echo(click.style(name.ljust(width), bold=True) + shown)


def _flatten(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{line(name)}.")
        elif value not in (None, []):
            is_time = not prefix and name.endswith(("_at", "_since")) and isinstance(value, str)
            yield prefix + line(name), local_time(value) if is_time else value


def print_table(
    rows: Iterable[Mapping[str, Any]], *, heading: bool = True, err: bool = False
) -> None:
    """No borders and no wrapping, so that an id can be copied whole, or found with grep."""
    from rich.cells import cell_len

    if not (rows := list(rows)):
        return
    names = [name.upper() for name in rows[0]]
    cells = [[line(value) for value in row.values()] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(names, *cells, strict=True)]

    def aligned(row: Sequence[str]) -> str:
        padded = (cell + " " * (w - cell_len(cell)) for cell, w in zip(row, widths, strict=True))
        return "  ".join(padded).rstrip()

    if heading:
        click.secho(aligned(names), bold=True, err=err)
    click.echo("\n".join(map(aligned, cells)), err=err)


def on_terminal() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def confirm(question: str) -> None:
    """A script has nobody to ask, and has already said what it wants."""
    if on_terminal() and not _flag(YES_FLAG):
        click.confirm(line(question), abort=True, err=True)


@contextmanager
def progress(doing: str) -> Iterator[Callable[[str], None]]:
    """A spinner, on a terminal only. It yields a function that changes the words beside it."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as shown:
        task = shown.add_task(line(doing), total=None)
        yield lambda words: shown.update(task, description=line(words))


def _flag(name: str) -> bool:
    context = click.get_current_context(silent=True)
    return bool(context and context.meta.get(name))
