"""Editors' schema takes the route files that we ship, and finds what start-up would refuse."""

import json
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner
from jsonschema import Draft7Validator

from bridge.cli import main
from bridge.cli.starter import _CHANNELS
from bridge.config.file_schema import route_file_schema
from bridge.config.routes import installed_kinds

EXAMPLES = sorted((Path(__file__).parents[2] / "config/examples").rglob("*.toml"))
FILE = """
[agents.bot]
kind = "python"
target = "bot:reply"
history = { recent = 20 }

[routes.shop]
agent = "bot"
turns_per_hour = "${CAP}"
overlap = "${OVERLAP}"
allow = [4711, "${OWNER}"]
opening_hours = { mon = "9-17" }
notices.failed = "Sorry."
notices.de.capped = "Genug."
team = { route = "shop", address = -5, approvers = "7" }
channel = { kind = "telegram", token = "${TOKEN}", link_previews = "${PREVIEWS}" }

[routes.mail]
agent = "bot"
channel = { kind = "email", address = "a@b.example", oauth = "google" }

[[webhooks]]
url = "${URL}"
secret = "${SECRET}"
events = "turn.failed"
"""


@pytest.fixture(scope="module")
def editor():
    Draft7Validator.check_schema(schema := route_file_schema())
    return Draft7Validator(schema)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_every_example_fits(editor, path):
    editor.validate(tomllib.loads(path.read_text()))


@pytest.mark.parametrize("more", [[], ["--model", "openai:any"]])
def test_a_starter_fits_the_schema_that_it_names(tmp_path, editor, more):
    channels = [f"--channel={kind}" for kind in _CHANNELS]
    assert CliRunner().invoke(main, ["init", str(tmp_path), *channels, *more]).exit_code == 0
    text = (tmp_path / "bridge.toml").read_text()
    written = (tmp_path / text.splitlines()[0].removeprefix("#:schema ")).read_text()
    assert json.loads(written) == editor.schema
    editor.validate(tomllib.loads(text))


def test_the_command_prints_it(editor, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert json.loads(CliRunner().invoke(main, ["schema"]).stdout) == editor.schema


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("turns_per_hour", "turns_an_hour"),
        ("link_previews", "link_preview"),
        ("target", "taget"),
        ("recent", "resent"),
        ("failed =", "faild ="),
        ("capped", "caped"),
        ("[[webhooks]]", "[[webhook]]"),
        ("telegram", "telegam"),
        ("routes.shop", "routes.Shop"),
        ("${CAP}", "many"),
        ("${OVERLAP}", "merged"),
    ],
)
def test_a_misspelling_is_refused(editor, right, wrong):
    editor.validate(tomllib.loads(FILE))
    assert not editor.is_valid(tomllib.loads(FILE.replace(right, wrong)))


def test_every_kind_is_there_and_its_keys_are_described(editor):
    definitions = editor.schema["definitions"]
    tables = [editor.schema, definitions["RouteConfig"]]
    for base, group in (("AgentConfig", "agents"), ("ChannelConfig", "channels")):
        own = [definitions[each["$ref"].split("/")[-1]] for each in definitions[base]["anyOf"]]
        kinds = [each["properties"]["kind"]["anyOf"][0]["const"] for each in own]
        assert kinds == installed_kinds(f"threadbridge.{group}")
        tables += own
    keys = [pair for table in tables for pair in table["properties"].items()]
    assert [key for key, value in keys if "description" not in value] == []
