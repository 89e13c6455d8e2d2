"""`threadbridge dev`: a gateway that restarts on a change, and shows each turn in full."""

import os
import re
import signal
import subprocess
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import dropwhile
from pathlib import Path

import click
import dotenv
import watchfiles
from pydantic_core import to_json

from bridge.agents.questions import Question
from bridge.cli import cards, serving
from bridge.cli.terminal import Json, block, excerpt, line
from bridge.config.settings import Settings
from bridge.turn.results import Committed, Result
from bridge.values.errors import ConfigError
from bridge.values.history import ToolCallPart, ToolResultPart

_WATCHED = (".py", ".toml", ".env")
_DEFAULTS = {
    "BRIDGE_LOG_LEVEL": "warning",
    # A turn that is cut short runs again on the new code.
    "BRIDGE_SHUTDOWN_GRACE_SECONDS": "0",
}
_COLOURS = {"answered": "green", "failed": "red", "refused": "red"}
_FRAMES = re.compile(r"(?m)^  File .*\n(?:  .*\n)*")
_INSTALLED = (Path(__file__).parents[1], *map(sysconfig.get_path, ("stdlib", "purelib")))
_LIBRARIES = ('  File "<frozen ', *(f'  File "{folder}/' for folder in _INSTALLED))
_STEP_CHARS = 300
_LOOK_MS, _STOPS_IN_S = 500, 5


def reload_on_changes(port: int) -> None:
    route_file = Settings.load().config
    folders = {Path.cwd(), route_file.absolute().parent if route_file else Path.cwd()}
    # Each start reads .env afresh.
    for name, value in dotenv.dotenv_values(".env", encoding="utf-8-sig").items():
        if value is not None and os.environ.get(name) == value:
            del os.environ[name]
    # Python takes two edits in one second for one, if they leave the length as it was.
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    command = [sys.executable, "-Pc", "from bridge.cli import main; main()"]
    usual = watchfiles.DefaultFilter()
    looks = watchfiles.watch(
        *filter(Path.is_dir, folders),
        watch_filter=lambda change, path: path.endswith(_WATCHED) and usual(change, path),
        ignore_permission_denied=True,
        rust_timeout=_LOOK_MS,
        yield_on_timeout=True,
    )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        while True:
            with _running([*command, "dev", "--no-reload", "--port", str(port)]) as server:
                _say_why(_next_changes(looks, server))


@contextmanager
def _running(command: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    server = subprocess.Popen(command)
    try:
        yield server
    finally:
        server.terminate()
        with suppress(subprocess.TimeoutExpired):
            server.wait(_STOPS_IN_S)
        server.kill()
        server.wait()


def _next_changes(
    looks: Iterator[set[tuple[watchfiles.Change, str]]], server: subprocess.Popen[bytes]
) -> set[str]:
    while not (changes := next(looks)):
        if server.returncode is None and (code := server.poll()) is not None:
            how = f"was ended by signal {-code}" if code < 0 else "has stopped"
            click.secho(f"\nThe gateway {how}. Save a file to start it again.", fg="red")
    return {Path(path).name for _, path in changes}


def _say_why(names: set[str]) -> None:
    click.secho(f"\n{line(sorted(names))} changed. Restarting.", fg="cyan")


def serve(port: int) -> None:
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    try:
        serving.run(("127.0.0.1", port), worker=True, on_turn=_show)
    except ConfigError as error:
        cause: BaseException = error
        while isinstance(cause, ConfigError) and cause.__cause__:
            cause = cause.__cause__
        if not isinstance(cause, ConfigError):
            click.echo(_from_own_code("".join(traceback.format_exception(cause))), err=True)
        raise


def _from_own_code(trace: str) -> str:
    """A traceback without the libraries' frames that lead up to the developer's, and bury them."""

    def shortened(found: re.Match[str]) -> str:
        *frames, last = re.split(r"(?m)^(?=  File )", found[0])[1:]
        return "".join([*dropwhile(lambda frame: frame.startswith(_LIBRARIES), frames), last])

    return _FRAMES.sub(shortened, trace).rstrip()


def _show(result: Result, committed: Committed) -> None:
    click.echo("\n".join(_lines(result, committed)))


def _lines(result: Result, committed: Committed) -> Iterator[str]:
    begun, status = result.begun, result.status or ""
    heading = [line(begun.thread_id), click.style(status, fg=_COLOURS.get(status, "yellow"))]
    if result.usage:
        heading.append("{:,} tokens in, {:,} out".format(*result.usage.total))
    yield "\n" + "  ".join(heading)
    for said in begun.inputs.said:
        kind = "" if said.envelope.kind == "message" else f"({said.envelope.kind}) "
        yield f"  > {kind}{block(said.text, '    ')}"
    for answered in begun.inputs.answers:
        yield f"  ? {block(answered.question.text, '    ')}"
        yield f"  = {block(answered.question.label_for(answered.answer), '    ')}"
    for message in committed.added:
        if (message.metadata or {}).get("interim"):
            yield f"  < {block(str(message.content), '    ')}"
        for part in () if isinstance(message.content, str) else message.content:
            if isinstance(part, ToolCallPart):
                # `once` stores no arguments, which is not to say that it had none.
                arguments = f" {_short(part.arguments)}" if part.arguments else ""
                yield f"  step {line(part.name)}{arguments}"
            elif isinstance(part, ToolResultPart):
                yield f"    {'failed:' if part.is_error else 'gave'} {_short(part.output)}"
    if result.text:
        yield f"  {'?' if result.pause else '<'} {block(result.text, '    ')}"
    if result.pause:
        yield f"    {_awaited(result.pause.question)}"
    for name, text in cards.described(_elements(result), values=True):
        yield f"  {name} {block(text, '    ')}"
    if result.reaction:
        yield f"  reaction {line(result.reaction)}"
    if why := _from_own_code(result.error.traceback) if result.error else result.reason:
        yield click.style(f"  {block(why)}", fg="red")


def _awaited(question: Question) -> str:
    who = "an operator, at /console" if question.to == "operator" else "the sender"
    return line(f"(waits for {who}{': ' if question.choices else ''}{' / '.join(question.shown)})")


def _elements(result: Result) -> Json:
    return dict(result.reply.elements()) if result.reply else {}


def _short(value: object) -> str:
    return line(excerpt(to_json(value).decode(), _STEP_CHARS))
