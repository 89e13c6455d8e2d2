"""Values as people type them give the right value, or a message that names the cause."""

import random

import pytest

from bridge.agents.forms import form_of_schema
from bridge.agents.questions import Answered
from bridge.config.notices import Notices
from bridge.threads.forms import next_question, shown_form
from bridge.turn.filling import Filling

NOTICES = Notices()
INTEGER, NUMBER, YES_NO = {"type": "integer"}, {"type": "number"}, {"type": "boolean"}
DATE, TIME, BOTH, EMAIL = (
    {"type": "string", "format": each} for each in ("date", "time", "date-time", "email")
)
SEVERAL = {"type": "array", "items": {"enum": ["Red", "Black and white", "Blue"]}, "maxItems": 2}


def form_with(field, *, required=True):
    return form_of_schema("?", {"properties": {"x": field}, "required": ["x"] * required})


def typed(field, text, *, english=True, required=True):
    question = next_question(form_with(field, required=required), NOTICES)
    form = Filling(NOTICES, english).after(Answered(question, text)).form
    return form.errors.get("x") or form.values["x"]


@pytest.mark.parametrize(
    ("field", "value", "texts"),
    [
        (INTEGER, 1200, ["1200", " 1 200 ", "1,200", "1.200", "+1200.", "１２００", "١٢٠٠"]),
        (INTEGER, -3, ["-3", "\u22123", "-3.0", "\u200e-3"]),
        (INTEGER, 100000, ["1,00,000", "100\u202f000", "100'000"]),
        (NUMBER, 1.5, ["1,5", "1.5", "1.50", "1.5000"]),
        (NUMBER, 0.125, [".125", "0,125"]),
        (NUMBER, 1234.5, ["1.234,5", "1,234.50", "1 234,5", "1234.500"]),
        (YES_NO, True, ["YES!", "y", "Sí", "1", "true", "ja 👍"]),
        (YES_NO, False, ["no.", "N", "Não", "2"]),
        (DATE, "2030-01-31", ["2030/1/31", "31.1.2030", "1/31/2030", "Jan 31st, 2030"]),
        (DATE, "2030-03-01", ["1. MÄRZ 2030", "1er mars 2030", "1 de marzo de 2030"]),
        (TIME, "14:30", ["14:30", "2:30 PM", "2.30p.m.", "14h30", "14:30 Uhr"]),
        (TIME, "00:00", ["12 am", "0:00"]),
        (BOTH, "2030-01-31T14:30:00", ["2030-01-31T14:30", "31 Jan 2030, at 2:30pm"]),
        (BOTH, "2030-01-31T14:30:00+00:00", ["2030-01-31T14:30:00Z"]),
        (EMAIL, "sam@example.com", [" sam@example.com\n"]),
        (SEVERAL, ["Red", "Blue"], ["1, 3", "3 1", "blue AND red", "Red\r\nBlue\r\n", "1,3"]),
        (SEVERAL, ["Black and white"], ["black and white"]),
        ({"enum": [5, 2]}, 2, ["2"]),
        ({"oneOf": [{"const": 2, "title": "A"}, {"const": 1, "title": "B"}]}, 2, ["1", "a"]),
        ({"type": "string"}, "Skip", ["Skip"]),
    ],
)
def test_each_spelling_gives_the_same_value(field, value, texts):
    assert {text: typed(field, text) for text in texts} == dict.fromkeys(texts, value)


@pytest.mark.parametrize(
    ("field", "cause", "texts"),
    [
        (NUMBER, "1500 or 1", ["1,500", "1.500"]),
        (NUMBER, "not just a number", ["5 EUR", "1,2,3", "1.2.3", "nan", "1e9", "2²", "1½", "1 5"]),
        (INTEGER, "whole number", ["1,5", "twelve", "9" * 100_000]),
        (INTEGER | {"exclusiveMinimum": 0}, "more than 0", ["0"]),
        (INTEGER, "needs an answer", ["skip", "-"]),
        (YES_NO, "not among", ["yes?", "maybe", "not yes", "3"]),
        (DATE, "2030-04-03 or 2030-03-04", ["3/4/2030", "03-04-2030", "3.4.2030"]),
        (DATE, "with its year", ["30.2.2030", "31 Jan", "1/2/30", "tomorrow", "1 jui 2030", "?"]),
        (TIME, "02:30 or 14:30", ["2:30"]),
        (TIME, "not a time", ["25:00", "13 pm"]),
        (BOTH, "2030-01-31 09:00 or 2030-01-31 21:00", ["2030-01-31 9"]),
        (BOTH, "a date and a time", ["2030-01-31", "31 Jan 2030"]),
        (EMAIL, "email address", ["sam", "sam@example", "a@b.c d@e.f"]),
        (SEVERAL, "at most 2", ["1 2 3"]),
        (SEVERAL, "not among", ["red, green", ","]),
        ({"type": "string", "pattern": "^(a+)+$"}, "format", ["a" * 50_000 + "b"]),
    ],
)
def test_a_text_that_is_wrong_or_reads_two_ways_names_the_cause(field, cause, texts):
    assert [text[:20] for text in texts if cause not in str(typed(field, text))] == []


def test_other_languages_put_the_day_first_between_dots_and_count_24_hours():
    assert typed(DATE, "3.4.2030", english=False) == "2030-04-03"
    assert typed(TIME, "9:30", english=False) == "09:30"
    assert "could mean" in typed(DATE, "3/4/2030", english=False)


def test_a_choice_that_is_called_skip_can_be_chosen_and_its_field_skipped():
    field = {"enum": ["Skip", "Play"]}
    assert [typed(field, text, required=False) for text in ("skip", "3")] == ["Skip", None]


def test_a_number_that_a_form_shows_is_read_back_as_itself():
    chance = random.Random(1)
    for _ in range(300):
        number = round(chance.uniform(-2000, 2000), chance.randrange(5))
        form = form_with(NUMBER | {"default": number})
        [shown] = shown_form("?", form, "1.1", NOTICES).inputs
        assert typed(NUMBER, shown.initial) == number
