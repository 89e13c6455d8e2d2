"""The commands that work on the database itself, with the gateway's own settings."""

from collections.abc import Callable, Coroutine, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from bridge.cli.doors import json_option, waits
from bridge.cli.failures import Exit, Failure
from bridge.cli.terminal import (
    block,
    command_line,
    counted,
    line,
    local_time,
    note,
    print_json,
    progress,
    report,
    wants_json,
)

if TYPE_CHECKING:
    from bridge.config.settings import Settings
    from bridge.maintenance.checkup import Finding
    from bridge.maintenance.restore import Restored

R = TypeVar("R")

_EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}
_MOST_NAMED = 20


def _run(action: Coroutine[Any, Any, R]) -> R:
    import asyncio
    import signal
    import sqlite3

    import structlog

    # What there is to say is in the command's own report.
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())

    async def stoppable() -> R:
        # Unwinding is what removes a half-written copy of everyone's messages.
        if task := asyncio.current_task():
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        return await action

    try:
        return asyncio.run(stoppable())
    except asyncio.CancelledError:
        raise click.Abort from None
    except sqlite3.OperationalError as error:
        raise Failure(f"SQLite failed: {error}") from error


def _with_settings(action: Callable[["Settings"], Coroutine[Any, Any, R]]) -> R:
    from bridge.config.settings import Settings

    return _run(action(Settings.load()))


def _plain(value: Any) -> Any:
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value)


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


@click.command()
@json_option
def doctor() -> None:
    """Check the settings, database, Redis, agents and channels.

    It asks each provider about its credentials and webhook, and names the routes that are open to
    everyone. It says how to mend each fault, and exits with 1 if there is one. It can run beside a
    gateway.
    """
    from bridge.maintenance.checkup import examine

    async def collect() -> list["Finding"]:
        findings = []
        async for finding in examine():
            findings.append(finding)
            if not wants_json():
                level = click.style(finding.level.ljust(8), fg=_COLOURS[finding.level])
                click.echo(f"{level} {line(finding.check)}: {block(finding.detail, ' ' * 9)}")
                if finding.mend:
                    click.echo(f"{'':9}{line(finding.mend)}")
        return findings

    findings = _run(collect())
    if wants_json():
        print_json({"items": _plain(findings)})
    if any(finding.level == "problem" for finding in findings):
        raise click.exceptions.Exit(Exit.FAILED)


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--without-files", is_flag=True, help="Leave out the files at BRIDGE_FILES_URL.")
@json_option
def backup(file: Path, without_files: bool) -> None:
    """Copy the database and its files, while the gateway runs.

    FILE must be new. It appears whole or not at all, readable by its owner alone, and leaves out
    whatever was erased. If a stored file is lost, the backup is written without it and the command
    exits with 1. On SQLite a delete may answer 503 meanwhile, and then finishes by itself.
    """
    from bridge.maintenance.backup import back_up

    with progress("Backing up") as update:
        made = _with_settings(lambda s: back_up(s, file, files=not without_files, say=update))
    report(
        _plain(made),
        f"Wrote {file}: {counted(made.rows, 'row')}, {_megabytes(file.stat().st_size)}.",
    )
    if made.files_lost:
        note(f"It lacks {counted(made.files_lost, 'file')} that the file store has lost.")
        raise click.exceptions.Exit(Exit.FAILED)


@click.command()
@click.argument("file", type=_EXISTING_FILE)
@click.option(
    "--receipts",
    multiple=True,
    type=_EXISTING_FILE,
    help="From `threadbridge erasures receipts`. May be repeated.",
)
@click.option("--no-receipts", is_flag=True, help="Nobody has been erased since the backup.")
@click.option(
    "--resume", is_flag=True, help="No gateway has run since the backup, so hold nothing back."
)
@json_option
def restore(file: Path, receipts: Sequence[Path], no_receipts: bool, resume: bool) -> None:
    """Load a backup into an empty database, SQLite or PostgreSQL.

    It prepares a copy in the data folder, which needs the room. For a backup made --without-files,
    BRIDGE_FILES_URL must name the old store; no erasure then reaches the files that were written
    there since the backup.
    """
    if not (receipts or no_receipts or resume):
        raise click.UsageError(
            "a backup brings back everyone who was erased after it was taken. Give --receipts, to "
            "erase them again, or --no-receipts if there is nobody."
        )
    from bridge.maintenance.repeating import read_receipts
    from bridge.maintenance.restore import restore as load

    read = read_receipts(receipts)
    with progress("Restoring") as update:
        done = _with_settings(lambda s: load(s, file, read, resume=resume, say=update))
    if wants_json():
        print_json(_plain(done))
    else:
        click.echo("\n".join(map(line, _describe(done))))


def _describe(done: "Restored") -> Iterator[str]:
    taken = local_time(done.taken_at.isoformat())
    yield f"Restored {counted(done.rows, 'row')}, as of {taken}."
    yield f"Applied {counted(done.receipts, 'receipt')}."
    if done.held.parts:
        yield f"Held {counted(done.held.parts, 'part')} of replies, which may have been sent since:"
        yield f"  {command_line('deliveries', 'list', 'ROUTE', '--status', 'held')}"
    for names, words in (
        (done.held.cancelled_messages, "Cancelled, as they may have been answered since:"),
        (done.held.cancelled_sends, "Scheduled sends that were cancelled, as they are past due:"),
        (done.held.scheduled_sends, "Scheduled sends that will leave, even if called off since:"),
    ):
        if names:
            yield words
            yield from (f"  #{n.message_id}  {n.route}  {n.thread_id}" for n in names[:_MOST_NAMED])
        if len(names) > _MOST_NAMED:
            yield f"  and {len(names) - _MOST_NAMED:,} more"
    if done.unusable_routes:
        yield (
            f"These routes need the old BRIDGE_SECRET_KEY, and their agents in the route file: "
            f"{', '.join(done.unusable_routes)}"
        )


@click.command()
@waits(60, "for gateways to stop")
@json_option
def compact(wait: float) -> None:
    """Give back the space of what was erased. No gateway may be running.

    On SQLite it needs room for two copies in SQLITE_TMPDIR (/var/tmp by default) and one beside the
    database; a kill or a full disk leaves the database as it was. On PostgreSQL it runs VACUUM FULL
    on each table.
    """
    from bridge.maintenance.compact import compact as rewrite

    def on_wait(why: str) -> None:
        note(f"Waiting for up to {wait:g} s, because {why}.")

    with progress("Compacting") as update:
        sizes = _with_settings(lambda s: rewrite(s, wait_s=wait, on_wait=on_wait, say=update))
    before, after = _megabytes(sizes.bytes_before), _megabytes(sizes.bytes_after)
    report(_plain(sizes), f"Compacted from {before} to {after}.")


@click.command()
@click.option("--check", is_flag=True, help="Change nothing; exit with 1 if a migration is due.")
@json_option
def migrate(check: bool) -> None:
    """Bring the database's format up to date, as every start does.

    A database that is newer than the code is refused. There is no downgrade: restore a backup.
    """
    from bridge.maintenance import formats

    if check:
        found = _with_settings(formats.stored_format)
        words = f"The database has format {found or 'none'}; this version has {formats.CURRENT}."
        report({"format": found, "current": formats.CURRENT}, words)
        raise click.exceptions.Exit(0 if found == formats.CURRENT else Exit.FAILED)
    with progress("Migrating"):
        done = _with_settings(formats.migrate)
    change = f"from {done.before}" if done.before else "from nothing"
    words = "is up to date at" if done.before == done.after else f"was brought {change} to"
    report(_plain(done), f"The database {words} format {done.after}.")
