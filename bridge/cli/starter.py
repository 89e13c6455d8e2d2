"""The commands that start a project, and that run a gateway."""

import json
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from string import Template

import click

from bridge.cli.failures import Exit, Failure

_AGENT = '''import bridge


async def reply(turn: bridge.Turn) -> str:
    """Answer one message. `turn.history` holds the thread's earlier ones, oldest first."""
    number = 1 + sum(message.role == "user" for message in turn.history)
    return f"That was message {number}. You wrote: {turn.text}"
'''
_PYTHON_TABLE = 'kind = "python"\ntarget = "my_bot:reply"'
_MODEL_TABLE = """kind = "model"
model = {}
instructions = "You are a helpful assistant. Answer briefly."
history = {{ recent = 40 }}"""
# The keys of each channel's table, and the variable that each is read from.
_CHANNELS: dict[str, dict[str, str]] = {
    "web": {},
    "api": {},
    "discord": {"token": "DISCORD_TOKEN"},
    "email": {
        "address": "MAIL_ADDRESS",
        "password": "MAIL_PASSWORD",
        "imap_host": "MAIL_IMAP_HOST",
        "smtp_host": "MAIL_SMTP_HOST",
        "authserv_id": "MAIL_AUTHSERV_ID",
    },
    "google-chat": {
        "service_account_key": "GOOGLE_CHAT_KEY",
        "project_number": "GOOGLE_CHAT_PROJECT_NUMBER",
    },
    "instagram": {
        "account_id": "INSTAGRAM_ACCOUNT_ID",
        "token": "INSTAGRAM_TOKEN",
        "app_secret": "INSTAGRAM_APP_SECRET",
        "verify_token": "INSTAGRAM_VERIFY_TOKEN",
    },
    "matrix": {"homeserver": "MATRIX_HOMESERVER", "token": "MATRIX_TOKEN"},
    "messenger": {
        "account_id": "MESSENGER_ACCOUNT_ID",
        "token": "MESSENGER_TOKEN",
        "app_secret": "MESSENGER_APP_SECRET",
        "verify_token": "MESSENGER_VERIFY_TOKEN",
    },
    "slack": {"token": "SLACK_TOKEN", "app_token": "SLACK_APP_TOKEN"},
    "teams": {
        "app_id": "TEAMS_APP_ID",
        "tenant_id": "TEAMS_TENANT_ID",
        "client_secret": "TEAMS_CLIENT_SECRET",
    },
    "telegram": {"token": "TELEGRAM_TOKEN"},
    "twilio": {
        "account_sid": "TWILIO_ACCOUNT_SID",
        "token": "TWILIO_AUTH_TOKEN",
        "number": "TWILIO_NUMBER",
    },
    "whatsapp": {
        "phone_number_id": "WHATSAPP_PHONE_NUMBER_ID",
        "token": "WHATSAPP_TOKEN",
        "app_secret": "WHATSAPP_APP_SECRET",
        "verify_token": "WHATSAPP_VERIFY_TOKEN",
    },
}
_OUR_OWN = {"web", "api"}
_NEED_A_PUBLIC_URL = {"google-chat", "instagram", "messenger", "teams", "twilio", "whatsapp"}
_AT_META = {"instagram", "messenger", "whatsapp"}
_SCHEMA = "bridge.schema.json"
_MANIFEST = "slack-manifest.json"
_TEAMS_MANIFEST, _TEAMS_PACKAGE = "teams-manifest.json", "teams-app.zip"
# A project may have these already, and can add to them by hand.
_OPTIONAL = (".env", ".gitignore")

_host = click.option(
    "--host", default="127.0.0.1", show_default=True, help="The address to listen on."
)
_port = click.option(
    "--port",
    type=click.IntRange(0, 65535),
    envvar="PORT",
    default=8000,
    show_default=True,
    help="The port to listen on.",
)


@click.command()
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--channel",
    "channels",
    multiple=True,
    type=click.Choice(list(_CHANNELS), False),
    default=["web"],
    show_default=True,
    help="The channel to start on. There is always an api route as well.",
)
@click.option("--model", help="Answer with a model (PROVIDER:NAME), in place of a function.")
@click.option(
    "--name", default="Assistant", show_default=True, help="The Slack or Teams app's name."
)
def init(folder: Path, channels: Sequence[str], model: str | None, name: str) -> None:
    """Write a route file and an agent to start from.

    It never overwrites a file. For a provider's channel it also writes a .env to fill in, and the
    route lets strangers in only by pairing. Slack gets slack-manifest.json, for Socket Mode, and
    Teams gets teams-manifest.json.
    """
    kinds = list(dict.fromkeys([*channels, "api"]))
    variables = [variable for kind in kinds for variable in _CHANNELS[kind].values()]
    variables += ["BRIDGE_PUBLIC_URL"] if _NEED_A_PUBLIC_URL & set(kinds) else []
    files = {"bridge.toml": _route_file(kinds, model), ".gitignore": ".env\nbridge-data/\n"}
    files[_SCHEMA] = _schema_text()
    if not model:
        files["my_bot.py"] = _AGENT
    if variables:
        files[".env"] = "".join(f"{variable}=\n" for variable in variables)
    if "slack" in kinds:
        from bridge.channels.slack import manifest

        files[_MANIFEST] = json.dumps(manifest(name, None), indent=2) + "\n"
    if "teams" in kinds:
        from bridge.channels.teams import package

        described = package.manifest(name, "${TEAMS_APP_ID}", "${BRIDGE_PUBLIC_URL}")
        files[_TEAMS_MANIFEST] = json.dumps(described, indent=2) + "\n"
    _write_new(folder, files)
    click.echo("\nNext:")
    for step in _next_steps(folder, kinds, variables, model):
        click.echo(f"  {step}")


@click.command()
def schema() -> None:
    """Print the route file's JSON Schema, for editors."""
    click.echo(_schema_text(), nl=False)


def _schema_text() -> str:
    from bridge.config.file_schema import route_file_schema

    return json.dumps(route_file_schema(), indent=2) + "\n"


def _route_file(kinds: Sequence[str], model: str | None) -> str:
    agent = _MODEL_TABLE.format(json.dumps(model.strip())) if model else _PYTHON_TABLE
    tables = [f"#:schema ./{_SCHEMA}\n", f"[agents.bot]\n{agent}\n"]
    for kind in kinds:
        keys = "".join(f'{key} = "${{{name}}}"\n' for key, name in _CHANNELS[kind].items())
        allow = "" if kind in _OUR_OWN else 'allow = "pairing"\n'
        tables.append(f'[routes.{kind}]\nagent = "bot"\n{allow}')
        tables.append(f'[routes.{kind}.channel]\nkind = "{kind}"\n{keys}')
    return "\n".join(tables)


def _write_new(folder: Path, files: dict[str, str]) -> None:
    taken = [name for name in files if (folder / name).exists() or (folder / name).is_symlink()]
    if in_the_way := [str(folder / name) for name in taken if name not in _OPTIONAL]:
        raise Failure(f"{' and '.join(in_the_way)} would be overwritten, so nothing was written")
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        path = folder / name
        if name in taken:
            click.echo(f"Left {path} as it is. It needs: {' '.join(text.split())}")
            continue
        path.touch(0o600 if name == ".env" else 0o666, exist_ok=False)
        path.write_text(text, encoding="utf-8")
        click.echo(f"Wrote {path}")


def _next_steps(
    folder: Path, kinds: Sequence[str], variables: Sequence[str], model: str | None
) -> list[str]:
    steps = [f"cd {shlex.quote(str(folder))}"] if folder.resolve() != Path.cwd() else []
    if model:
        provider = re.sub(r"\W", "", model.partition(":")[0].partition("-")[0]).upper()
        steps += ["pip install 'threadbridge[model]'", f"Put {provider}_API_KEY in .env."]
    if "slack" in kinds:
        steps.append(f"Make an app from {_MANIFEST} at https://api.slack.com/apps, and install it.")
    if "teams" in kinds:
        steps.append("Make an Azure Bot with the Teams channel, and /hooks/teams as its endpoint.")
    if "google-chat" in kinds:
        steps.append("Configure a Chat app, with /hooks/google-chat as its HTTP endpoint URL.")
    # Meta takes a callback URL only once it answers, and `doctor` fails without one.
    at_meta = [kind for kind in kinds if kind in _AT_META]
    if variables:
        steps += ["Fill in .env.", *["threadbridge doctor"] * (not at_meta)]
    if "teams" in kinds:
        steps += ["threadbridge teams-app", f"Upload {_TEAMS_PACKAGE} in Teams, under Apps."]
    steps.append("threadbridge dev")
    for kind in at_meta:
        steps.append(f"Give Meta /hooks/{kind} as the callback URL, and subscribe the app.")
    steps += ["threadbridge doctor"] * bool(at_meta)
    if set(kinds) - _OUR_OWN:
        steps.append("Write to the bot, and let yourself in: threadbridge senders approve CODE")
    browser = "Open http://127.0.0.1:8000/chat/web, or run" if "web" in kinds else "Run"
    steps.append(f"{browser} `threadbridge chat` in another terminal.")
    return steps if model else [*steps, "The agent is the function in my_bot.py: make it yours."]


@click.command("teams-app")
@click.option(
    "--app-id",
    envvar="TEAMS_APP_ID",
    required=True,
    show_envvar=True,
    help="The Azure Bot's app id.",
)
@click.option(
    "--site",
    envvar="BRIDGE_PUBLIC_URL",
    required=True,
    show_envvar=True,
    help="The website that the package names.",
)
@click.option("--name", default="Assistant", help=f"If there is no {_TEAMS_MANIFEST}.")
def teams_app(app_id: str, site: str, name: str) -> None:
    """Write the app package to upload to Microsoft Teams."""
    from bridge.channels.teams import guid, package

    try:
        app_id = guid(app_id)
    except ValueError as error:
        raise Failure(f"the app's id {error}", Exit.BAD_INPUT) from None
    if not re.fullmatch(r'(?i)https://[^\s"\\]+', site := site.strip()):
        raise Failure("the site must be an https:// address", Exit.BAD_INPUT)
    described = package.manifest(name, app_id, site)
    if (own := Path(_TEAMS_MANIFEST)).exists():
        # It holds $schema too, which is no variable.
        filled = {"TEAMS_APP_ID": app_id, "BRIDGE_PUBLIC_URL": site}
        try:
            described = json.loads(Template(own.read_text("utf-8-sig")).safe_substitute(filled))
        except ValueError as error:
            raise Failure(f"{own}: {error}", Exit.BAD_INPUT) from None
    Path(_TEAMS_PACKAGE).write_bytes(package.zipped(json.dumps(described, indent=2)))
    click.echo(f"Wrote {_TEAMS_PACKAGE}")


@click.command()
@_port
@click.option("--reload/--no-reload", default=True, help="Restart when a file changes.")
def dev(port: int, reload: bool) -> None:
    """Serve on this machine alone, show each turn in full, and restart on a change.

    It watches the .py, .toml and .env files in this folder and the route file's, and after a
    mistake or a crash it waits for the next change. A turn that a restart cuts short runs again.
    Its output holds what people wrote, so it is not for production.
    """
    from bridge.cli import developing

    (developing.reload_on_changes if reload else developing.serve)(port)


@click.command()
@_host
@_port
def serve(host: str, port: int) -> None:
    """Run the doors and a worker in one process.

    Without Redis, a second one on the same database waits, and takes over when the first ends.
    """
    from bridge.cli.serving import run

    run((host, port), worker=True)


@click.command()
@_host
@_port
def web(host: str, port: int) -> None:
    """Run the doors, on Redis.

    The doors are the HTTP API, the webhooks and the pages. Agents run in a worker.
    """
    from bridge.cli.serving import run

    run((host, port), worker=False)


@click.command()
def worker() -> None:
    """Run a worker, on Redis.

    It runs agents, sends replies, listens to providers and does the periodic work.
    """
    from bridge.cli.serving import run

    run(None, worker=True)
