"""`threadbridge senders` and `threadbridge opt-outs`."""

from typing import Any

import click

from bridge.cli.doors import at, call, json_option, paged, print_pages, table_of, yes_option
from bridge.cli.terminal import Json, confirm, line, local_time, report


@click.group()
def senders() -> None:
    """List, approve, refuse and revoke senders on routes with pairing."""


@senders.command("list")
@click.option("--route", help="Only this route.")
@click.option(
    "--status",
    type=click.Choice(["waiting", "approved", "refused"], False),
    default="waiting",
    show_default=True,
    help="Which senders to list.",
)
@paged
def list_senders(status: str, **query: Any) -> None:
    """List who waits, newest first."""

    def row(sender: Json) -> Json:
        shown = {name: sender[name] for name in ("route", "address")}
        shown["since"] = local_time(sender["since"])
        if status == "waiting":
            return {"code": sender["code"], **shown, "expires": local_time(sender["expires_at"])}
        return {"id": sender["id"], **shown}

    print_pages("/api/senders", table_of(row), f"Nobody is {status}.", status=status, **query)


@senders.command()
@click.argument("code", nargs=-1, required=True)
@json_option
def approve(code: tuple[str, ...]) -> None:
    """Let in whoever was given CODE."""
    sender = call("POST", "/api/senders/approve", {"code": "".join(code)})
    report(sender, f"{_who(sender)} may now write.")


@senders.command()
@click.argument("code", nargs=-1, required=True)
@json_option
def refuse(code: tuple[str, ...]) -> None:
    """Turn down whoever was given CODE, and give them no other."""
    sender = call("POST", "/api/senders/refuse", {"code": "".join(code)})
    report(sender, f"{_who(sender)} is refused.")


@senders.command()
@click.argument("route")
@click.argument("address")
@json_option
def add(route: str, address: str) -> None:
    """Let an address in, with no code."""
    sender = call("POST", at(route, "senders"), {"address": address})
    report(sender, f"{_who(sender)} may now write.")


@senders.command()
@click.argument("route")
@click.argument("address", required=False)
@click.option("--id", "sender_id", help="In place of the address: an id from `senders list`.")
@yes_option
@json_option
def revoke(route: str, address: str | None, sender_id: str | None) -> None:
    """Take back an approval or a refusal."""
    if (address is None) == (sender_id is None):
        raise click.UsageError("give an address or --id, and not both")
    named = address or f"sender {sender_id}"
    confirm(f"Make {named} a stranger on {route} again?")
    revoked = call("POST", at(route, "senders/revoke"), {"address": address, "id": sender_id})
    report(revoked, f"Revoked {line(named)} on {revoked['route']}.")


def _who(sender: Json) -> str:
    return f"{line(sender['address'] or 'The sender')} on {sender['route']}"


@click.group("opt-outs")
def opt_outs() -> None:
    """List, check, add and remove opt-outs on SMS and WhatsApp."""


@opt_outs.command("list")
@click.argument("route")
@paged
def list_opt_outs(route: str, **query: Any) -> None:
    """List opt-outs, newest first. An address shows only while its thread is stored."""

    def row(each: Json) -> Json:
        return {
            "address": each["address"],
            "by": each["source"],
            "since": local_time(each["since"]),
        }

    print_pages(at(route, "opt-outs"), table_of(row), "Nobody has opted out.", **query)


@opt_outs.command()
@click.argument("route")
@click.argument("address")
@json_option
def check(route: str, address: str) -> None:
    """Say whether an address has opted out."""
    _consent(route, "opt-outs/lookup", address)


@opt_outs.command("add")
@click.argument("route")
@click.argument("address")
@json_option
def add_opt_out(route: str, address: str) -> None:
    """Opt an address out."""
    _consent(route, "opt-outs", address)


@opt_outs.command()
@click.argument("route")
@click.argument("address")
@yes_option
@json_option
def remove(route: str, address: str) -> None:
    """Opt an address in again."""
    confirm(f"Has {address} agreed to get messages again?")
    _consent(route, "opt-outs/remove", address)


def _consent(route: str, door: str, address: str) -> None:
    consent = call("POST", at(route, door), {"address": address})
    state = f"opted out at {local_time(consent['since'])}" if consent["opted_out"] else None
    report(consent, f"{_who(consent)} {state or 'is not opted out'}.")
