"""The examples in the pages on running a gateway work as they are printed."""

import re
import shlex
import tomllib
from pathlib import Path

import click
import pytest

from bridge.cli import main
from bridge.config.routes import RouteFile
from bridge.config.settings import Settings
from tests.test_embedding import served

DOCS = Path(__file__).parents[1] / "docs"
PAGES = ["backup", "cli", "configuration", "deployment", "doors", "monitoring", "rotation"]


def text_of(page):
    return (DOCS / f"{page}.md").read_text(encoding="utf-8")


def examples(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text_of(page))


@pytest.mark.parametrize("page", PAGES)
def test_every_command_option_and_setting_that_a_page_names_exists(page):
    lines = re.findall(r"\bthreadbridge ([a-z][^`|#>\n]*)", text_of(page))
    assert lines
    for words in map(shlex.split, lines):
        command = main
        while isinstance(command, click.Group):
            command = command.commands[words.pop(0)]
        options = {name for each in command.params for name in each.opts}
        assert {word for word in words if word.startswith("--")} <= options
    settings = {name.lower() for name in re.findall(r"\bBRIDGE_(\w+)", text_of(page))}
    assert settings <= {*Settings.model_fields, "url"}


def test_the_route_files_examples_are_taken():
    first, second, *additions = map(tomllib.loads, examples("configuration", "toml"))
    second["routes"]["telegram"]["channel"]["token"] = "123456:" + "a" * 35
    assert set(RouteFile.model_validate(second).agents) == {"desk"}
    for addition in additions:
        first["routes"]["support"] |= addition["routes"]["support"]
    route = RouteFile.model_validate(first).routes["support"]
    assert route.tokens_per_day == 2_000_000
    assert route.notices_in("de").capped == "Das war alles für diese Stunde."


@pytest.mark.slow
async def test_the_mounted_app_serves_its_chat(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(examples("deployment", "python")[0], names)
    async with served(names["app"], "/bot") as (_, http), http.get("chat/web") as page:
        assert (page.status, page.content_type) == (200, "text/html")
