from datetime import date, datetime
from zoneinfo import ZoneInfo

import pytest
from pydantic import ValidationError

from bridge.values.validation import explain
from tests.config.test_notices import route

BERLIN = ZoneInfo("Europe/Berlin")


def spans(typed):
    found = route(opening_hours=typed).hours.spans
    return {day: [(a / 60, b / 60) for a, b in own] for day, own in found.items() if own}


@pytest.mark.parametrize(
    "typed",
    [
        *("Mon-Fri 9:00-17:00", "mon – fri: 9am – 5pm", "Monday to Friday, 9 a.m. to 5 p.m."),
        *("M-F 9-5", "Mo-Fr 09:00-17:00; Sa,Su off", "weekdays 9.00-17.00", "9-5pm Mon-Fri"),
        *("Mo.–Fr. 9–17 Uhr", "lun-ven 9h-17h00", "segunda-feira a sexta-feira 9h-17h"),
        *("daily 9-17, weekends closed", "- Mon-Thurs\u00a09-17\r\n- Fridays 9-17\r\n"),
        ["Mon, Tue & Wed 9-17", "Thu/Fri 9-17"],
        {"mon-fri": "9-17", "sat": "closed", "sun": []},
    ],
    ids=str,
)
def test_a_working_week_may_be_typed_as_people_type_it(typed):
    assert spans(typed) == {day: [(9, 17)] for day in range(5)}


@pytest.mark.parametrize(
    ("times", "hours"),
    [
        ("9-12, 1-5:30", [(9, 12), (13, 17.5)]),
        ("9-noon; Mon 2-6pm", [(9, 12), (14, 18)]),
        ("9-17; Mon 10-14", [(10, 14)]),
        ("8-8", [(8, 20)]),
        ("22-6", [(22, 30)]),
        ("17-6", [(17, 30)]),
        ("10pm-2", [(22, 26)]),
        ("09:00-05:00", [(9, 29)]),
        ("6pm-midnight", [(18, 24)]),
        ("0:00-24:00", [(0, 24)]),
        ("24h", [(0, 24)]),
    ],
)
def test_times_of_day(times, hours):
    assert spans(f"Mon {times}") == {0: hours}


def test_days_wrap_around_the_week_and_dates_stand_in_for_their_weekday():
    assert sorted(spans("Fri-Mon 9-17")) == [0, 4, 5, 6]
    assert len(spans("24/7")) == 7
    assert spans("Mon 9-17, 2030-12-24 9-12")[date(2030, 12, 24)] == [(9, 12)]


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("Mon-Fri", "give each group of days its times"),
        ("Mon-Fri 9", "cannot read '9'"),
        ("Mon-Fri 9-17 EST", "give each group of days its times"),
        ("Mnday 9-17", "'mnday' is not one day"),
        ("T 9-17", "'t' is not one day"),
        ("Mon 9-25", "'25' is no time of day"),
        ("Mon 5-11", "morning or afternoon"),
        ("Mon 9-17, 2030-02-30 closed", "does not exist"),
        ("Sun closed", "must be open on some day"),
        ("", "must be open on some day"),
    ],
)
def test_hours_that_cannot_be_read_are_refused_with_the_cause(typed, cause):
    with pytest.raises(ValidationError) as raised:
        route(opening_hours=typed)
    assert cause in explain(raised.value)


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=BERLIN).timestamp()


def test_the_next_opening_follows_the_wall_clock_nights_and_holidays():
    typed = "Mon-Fri 9-17, Sat 22-2, 2030-12-24 to 2030-12-26 closed"
    hours = route(opening_hours=typed, timezone="Europe/Berlin").hours
    assert hours.next_opening(at("2030-03-29T16:59")) is None
    assert hours.next_opening(at("2030-03-31T01:00")) is None
    # Summer time begins in between.
    assert hours.next_opening(at("2030-03-31T12:00")) == at("2030-04-01T09:00")
    assert hours.next_opening(at("2030-12-23T17:00")) == at("2030-12-27T09:00")
    assert not hours.was_open_for(3600, at("2030-04-01T16:30"), at("2030-04-02T09:29"))
    assert hours.was_open_for(3600, at("2030-04-01T16:30"), at("2030-04-02T09:30"))
