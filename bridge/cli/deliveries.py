"""`threadbridge deliveries`: replies that have not left."""

from collections.abc import Sequence
from typing import Any

import click

from bridge.cli.doors import (
    at,
    call,
    json_option,
    paged,
    pages,
    print_pages,
    segment,
    table_of,
    yes_option,
)
from bridge.cli.failures import Exit, Failure
from bridge.cli.terminal import Json, confirm, counted, excerpt, local_time, progress, report

_STATUSES = click.Choice(["failed", "held", "pending", "sending", "discarded"], False)
_every = click.option(
    "--every",
    type=click.Choice(["failed", "held"], False),
    help="All of the route's parts in this status, in place of ids.",
)


@click.group()
def deliveries() -> None:
    """List, retry and discard replies that have not left."""


@deliveries.command("list")
@click.argument("route")
@click.option("--status", type=_STATUSES, help="[default: failed and held]")
@paged
def list_deliveries(route: str, **query: Any) -> None:
    """List parts of replies, newest first."""

    def row(part: Json) -> Json:
        return {
            "id": part["id"],
            "status": part["status"],
            "thread": part["thread_id"],
            "queued": local_time(part["queued_at"]),
            "attempts": part["attempts"],
            "reason": part["reason"],
            "text": excerpt(part["text"], 40),
        }

    print_pages(at(route, "deliveries"), table_of(row), "No such deliveries.", **query)


@deliveries.command()
@click.argument("route")
@click.argument("ids", nargs=-1)
@_every
@yes_option
@json_option
def retry(route: str, ids: Sequence[str], every: str | None) -> None:
    """Send failed, held or waiting parts now."""
    ids = _chosen(route, ids, every)
    if every and ids:
        confirm(f"Send {counted(len(ids), f'{every} part')}? Some may have arrived already.")
    _decide(route, ids, "retry", "queued to be sent")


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
