import re
import tomllib
from importlib.resources import files

import pytest
from pydantic import ValidationError

from bridge.config.notices import BUILT_IN, Notices
from bridge.config.routes import RouteConfig
from bridge.values.validation import explain

ENGLISH = Notices()


def route(**keys):
    return RouteConfig.model_validate({"agent": "echo", "channel": {"kind": "api"}, **keys})


@pytest.mark.parametrize("language", sorted(set(BUILT_IN) - {"en"}))
def test_a_built_in_language_has_every_notice_with_its_slots_and_commands(language):
    path = files("bridge.config") / "translations" / f"{language}.toml"
    table = tomllib.loads(path.read_text(encoding="utf-8"))
    assert table.keys() == Notices.model_fields.keys() - {"approvals"}
    Notices.model_validate(table)
    kept = re.compile(r"\{\w+\}|/[a-z]+|START|STOP").findall
    assert {k: sorted(kept(v)) for k, v in table.items()} == {
        k: sorted(kept(getattr(ENGLISH, k))) for k in table
    }


@pytest.mark.parametrize(
    ("language", "said"),
    [("pt-BR", "br"), ("pt-PT", "pt"), ("pt", "pt"), ("de", "own"), ("ja", "own"), (None, "own")],
)
def test_a_notice_falls_back_from_region_to_language_to_the_routes_own(language, said):
    notices = {"capped": "own", "PT_br": {"capped": "br"}, "pt": {"capped": "pt"}}
    assert route(notices=notices).notices_in(language).capped == said


def test_a_built_in_translation_fills_in_only_what_the_route_has_not_worded():
    config = route(notices={"failed": "Oops", "delayed": "", "de": {"capped": "Genug"}})
    # As a route that is made at the doors is stored: with every default spelled out.
    for each in (config, RouteConfig.model_validate_json(config.model_dump_json())):
        german = each.notices_in("de-AT")
        assert (german.failed, german.failed_midway, german.delayed) == ("Oops", "Oops", "")
        assert (german.capped, german.stopped) == ("Genug", "Abgebrochen.")
        assert each.notices_in("ja").stopped == "Stopped."


def test_the_routes_language_serves_those_whose_own_has_no_notices():
    config = route(language="DE", notices={"de": {"capped": "Genug"}})
    said = [config.notices_in(each).stopped for each in (None, "ja", "en-GB", "fr")]
    assert said == ["Abgebrochen.", "Abgebrochen.", "Stopped.", "Arrêté."]
    assert config.notices_in("fr").capped == "Genug"
    assert route(translate_notices=False).notices_in("fr") == ENGLISH


@pytest.mark.parametrize(
    ("notices", "cause"),
    [
        ({"faild": "x"}, "faild: unknown key"),
        ({"de": "x"}, "de: unknown key"),
        ({"de": {"faild": "x"}}, "de.faild: unknown key"),
        ({"de": {"failed": []}}, "de.failed: Input should be a valid string"),
        ({"pt-BR": {}, "pt_br": {}}, "given twice"),
        ({"de": {"yes_label": " "}}, "de.yes_label: is part of a question"),
        ({"yes_label": "no"}, "must differ"),
        ({"weekdays": "Mo, Di"}, "seven names"),
    ],
)
def test_a_mistake_in_the_notices_is_named(notices, cause):
    with pytest.raises(ValidationError) as raised:
        route(notices=notices)
    assert cause in explain(raised.value)
