from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from bridge import ScheduleError
from bridge.values.schedules import When, next_run, plan

BERLIN = ZoneInfo("Europe/Berlin")


def seconds(iso):
    return datetime.fromisoformat(iso).timestamp()


def runs(cron, since, count):
    found, time = [], seconds(since)
    for _ in range(count):
        time = next_run(cron, "Europe/Berlin", time)
        found.append(f"{datetime.fromtimestamp(time, UTC):%d %H:%M}")
    return found


def planned(text="ring", least_s=60, **when):
    now = seconds("2030-01-01T12:00Z")
    return plan("id", text, When(**when), now=now, zone=BERLIN, least_s=least_s)


def test_a_daily_time_stays_on_the_clock_face_across_daylight_saving():
    assert runs("0 9 * * *", "2030-03-30T00:00Z", 2) == ["30 08:00", "31 07:00"]


def test_a_time_that_spring_skips_runs_as_the_gap_ends():
    assert runs("30 2 * * *", "2030-03-30T12:00Z", 2) == ["31 01:00", "01 00:30"]


def test_a_time_that_autumn_repeats_runs_once():
    assert runs("30 2 * * *", "2030-10-26T12:00Z", 2) == ["27 00:30", "28 01:30"]
    assert runs("30 2 * * *", "2030-10-27T01:10Z", 1) == ["28 01:30"]


def test_an_hourly_cron_runs_in_both_passes_of_a_repeated_hour():
    assert runs("0 * * * *", "2030-10-26T23:30Z", 3) == ["27 00:00", "27 01:00", "27 02:00"]


@pytest.mark.parametrize(
    ("when", "due"),
    [
        ({"at": " 2030-07-01t09:00 "}, "2030-07-01T07:00Z"),
        ({"at": datetime(2030, 7, 1, 9), "zone": "america/new york"}, "2030-07-01T13:00Z"),
        ({"at": "2030-07-01T09:00+05:30"}, "2030-07-01T03:30Z"),
        ({"at": "1999-01-01T00:00"}, "2030-01-01T12:00Z"),
        ({"after_seconds": 90}, "2030-01-01T12:01:30Z"),
        ({"cron": " 0  9 * * Mon "}, "2030-01-07T08:00Z"),
        ({"cron": "@Daily", "zone": UTC, "least_s": 86_400}, "2030-01-02T00:00Z"),
        ({"cron": "0 9 * * *", "least_s": 86_400}, "2030-01-02T08:00Z"),
    ],
)
def test_times_are_read_as_people_write_them(when, due):
    assert planned(**when).due_at.timestamp() == seconds(due)


@pytest.mark.parametrize(
    ("when", "cause"),
    [
        ({}, "one of"),
        ({"at": "2031-01-01", "cron": "* * * * *"}, "one of"),
        ({"at": "violet"}, "at is a date"),
        ({"at": 5}, "at is a date"),
        ({"at": "2099-01-01"}, "10 years"),
        ({"after_seconds": -1}, "not below 0"),
        ({"after_seconds": float("nan")}, "not below 0"),
        ({"after_seconds": 1e300}, "10 years"),
        ({"cron": "* * * * * *"}, "five fields"),
        ({"cron": "violet * * * *"}, "bad minute"),
        ({"cron": "0 0 31 2 *"}, "bad day"),
        ({"cron": "0,5 9 * * *", "least_s": 600}, "600 seconds apart"),
        ({"after_seconds": 1, "zone": "../violet"}, "time zone"),
        ({"after_seconds": 1, "text": " "}, "text"),
    ],
)
def test_a_bad_time_is_refused_by_its_cause_and_never_quoted(when, cause):
    with pytest.raises(ScheduleError, match=cause) as raised:
        planned(**when)
    assert "violet" not in str(raised.value)
