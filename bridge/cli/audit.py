"""`threadbridge audit`."""

from typing import Any

import click

from bridge.cli.doors import paged, print_pages, table_of
from bridge.cli.terminal import Json, excerpt, local_time

# An erasure has one for each route. --json gives them all.
_TWO_DIGESTS = 66


@click.command()
@click.option("--route", help="Only actions on this route.")
@click.option("--action", "actions", multiple=True, help="Such as search_threads. May be repeated.")
@click.option("--actor", help="Only those of admin, participant or the key with this id.")
@paged
def audit(actions: tuple[str, ...], **query: Any) -> None:
    """List admin actions, newest first."""

    def row(entry: Json) -> Json:
        return {
            "time": local_time(entry["at"]),
            "actor": _named(entry["actor"], entry["actor_name"]),
            **{name: entry[name] for name in ("action", "outcome", "status", "routes")},
            "ids": [_named(each, entry["key_names"].get(each)) for each in entry["ids"]],
            "digests": excerpt(" ".join(entry["digests"]), _TWO_DIGESTS) or None,
        }

    print_pages("/api/audit", table_of(row), "No actions.", action=",".join(actions), **query)


def _named(key_id: str, name: str | None) -> str:
    return f"{key_id} ({name})" if name else key_id
