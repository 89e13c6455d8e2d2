"""The `threadbridge` command. Heavy imports wait until a command needs them."""

from typing import Any

import click

from bridge.cli import (
    chat,
    inbox,
    messages,
    people,
    senders,
    setup,
    starter,
    status,
    threads,
    upkeep,
)
from bridge.cli.failures import Failure
from bridge.values.errors import BridgeError, ConfigError

SECTIONS: dict[str, list[click.Command]] = {
    "Run": [
        starter.init,
        starter.schema,
        starter.teams_app,
        starter.dev,
        starter.serve,
        starter.web,
        starter.worker,
    ],
    "Operate (clients of the doors, at BRIDGE_URL with BRIDGE_ADMIN_KEY)": [
        chat.chat,
        status.status,
        status.activity,
        inbox.inbox,
        threads.threads,
        messages.messages,
        messages.deliveries,
        senders.senders,
        senders.opt_outs,
        people.lookup,
        people.export,
        people.people,
        people.erasures,
        setup.routes,
        setup.keys,
        setup.audit,
        status.metrics,
    ],
    "Maintain (on the database itself, with the gateway's settings)": [
        upkeep.doctor,
        upkeep.backup,
        upkeep.restore,
        upkeep.compact,
        upkeep.migrate,
    ],
}


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BridgeError as error:
            raise Failure.caused_by(error) from error
        except BrokenPipeError:
            raise
        except OSError as error:
            raise Failure(str(error)) from error

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(str(c.name), c.get_short_help_str(80)) for c in commands])


@click.group(
    cls=_Commands,
    commands=[command for commands in SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="threadbridge")
def main() -> None:
    """Put an agent behind messaging channels."""
    from dotenv import load_dotenv

    try:
        # Into the environment, so that the route file and agents see these too.
        load_dotenv(".env", encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(".env: not UTF-8 text; save it as UTF-8") from None
