"""The page of commands."""

import inspect
from collections.abc import Iterator

import click

from bridge.cli import SECTIONS
from bridge.cli.failures import Exit

from .markdown import code, codes, described, link, table
from .source import attribute_docs


def commands() -> Iterator[str]:
    yield (
        "Every command takes `--help`, and reads `.env` in the current folder. An option that ends "
        "in … may be repeated. "
        "[The command line](../cli.md) shows how to reach a gateway and how to write scripts."
    )
    for title, section in SECTIONS.items():
        rows = [(link(code(c.name)), c.get_short_help_str(100)) for c in section]
        yield table((title, "Does"), rows)
    for title, section in SECTIONS.items():
        yield f"## {title.partition(' (')[0]}"
        for command in section:
            yield from _command(command, str(command.name))
    yield "## Exit codes"
    docs = attribute_docs(Exit)
    rows = [(str(each.value), described(docs.get(each.name))) for each in Exit]
    yield table(("Code", "Meaning"), [("0", "Done."), *rows])


def _command(command: click.Command, path: str) -> Iterator[str]:
    context = click.Context(command)
    options = [each for each in command.params if isinstance(each, click.Option)]
    yield f"{'####' if ' ' in path else '###'} {code(path)}"
    if not isinstance(command, click.Group) or command.invoke_without_command:
        usage = " ".join(["threadbridge", path, *command.collect_usage_pieces(context)])
        yield f"```\n{usage if options else usage.replace(' [OPTIONS]', '')}\n```"
    yield inspect.cleandoc(command.help) if command.help else f"{path}: {described(None)}"
    yield table(("Option", "Default", "Meaning"), (_option(each, context) for each in options))
    if isinstance(command, click.Group):
        for name, inner in sorted(command.commands.items()):
            yield from _command(inner, f"{path} {name}")


def _option(option: click.Option, context: click.Context) -> tuple[str, str, str]:
    value = "" if option.is_flag else f" {option.make_metavar(context)}".removesuffix(" RANGE")
    default = option.get_help_extra(context).get("default")
    defaults = [f"${option.envvar}"] * bool(option.envvar) + [default] * bool(default)
    return (
        code(", ".join([*option.opts, *option.secondary_opts]) + value + " …" * option.multiple),
        codes(defaults) or "required" * option.required,
        described(option.help),
    )
