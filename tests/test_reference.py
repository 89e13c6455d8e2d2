"""docs/reference says what the code says, and leaves nothing undescribed."""

import re
from typing import get_args

import click
import pytest

from bridge.admin.health import Kind
from bridge.cli import main
from scripts.reference_pages import FOLDER, PAGES, render
from scripts.reference_pages.markdown import table, undescribed
from scripts.reference_pages.monitoring import WORDS
from scripts.reference_pages.source import ROOT


@pytest.mark.parametrize("name", PAGES)
def test_a_page_is_current_and_describes_everything(name):
    page = render(name)
    assert undescribed(page) == []
    assert str(ROOT) not in page
    current = (FOLDER / f"{name}.md").read_text(encoding="utf-8") == page
    assert current, "run scripts/reference"


def test_no_other_page_is_among_the_generated_ones():
    assert {page.stem for page in FOLDER.iterdir()} == set(PAGES)


def test_an_option_with_no_help_is_found(monkeypatch):
    status = main.commands["status"]
    monkeypatch.setattr(status, "params", [*status.params, click.Option(["--bare"])])
    [line] = undescribed(render("commands"))
    assert "--bare" in line


def test_the_faults_and_log_events_are_those_of_the_code():
    folders = ("bridge", "routes", "workers")
    source = "".join(p.read_text() for each in folders for p in (ROOT / each).rglob("*.py"))
    assert set(WORDS["faults"]) == set(get_args(Kind))
    # Some are put together, as in f"delivery.{outcome}".
    logged = {re.sub(r"{.*}", r"\\w+", name) for name in re.findall(r'"(\w+\.[\w{}.]+)"', source)}
    assert [e for e in WORDS["events"] if not re.fullmatch("|".join(logged), e)] == []


def test_a_cell_cannot_break_its_table():
    assert table(("A", "B"), [("x | y\nz", "")]) == "| A |\n| --- |\n| x \\| y z |"
