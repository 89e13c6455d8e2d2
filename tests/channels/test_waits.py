import time
from email.utils import formatdate

import pytest

from bridge.values.waits import LONGEST_WAIT_S, retry_after_s

NOW = "Sun, 06 Nov 1994 08:49:07 GMT"


@pytest.mark.parametrize(
    ("headers", "wait_s"),
    [
        ({"Retry-After": "7"}, 7),
        ({"retry-after": " 1.5 "}, 1.5),
        ({"Retry-After": "7", "Retry-After-Ms": "250"}, 0.25),
        ({"Retry-After": "7", "retry-after-ms": "NaN"}, 7),
        ({"Retry-After": "Sun, 06 Nov 1994 08:49:37 GMT", "Date": NOW}, 30),
        ({"Retry-After": "Sunday, 06-Nov-94 08:49:37 GMT", "Date": NOW}, 30),
        ({"Retry-After": "Sun Nov  6 08:49:37 1994", "Date": NOW}, 30),
        ({"Retry-After": "99999999999999"}, LONGEST_WAIT_S),
        ({"Retry-After": "Fri, 31 Dec 9999 23:59:59 GMT"}, LONGEST_WAIT_S),
    ],
)
def test_a_wait_is_read_in_every_form_and_capped(headers, wait_s):
    assert retry_after_s(headers) == wait_s


def test_a_date_is_counted_from_our_clock_when_the_sender_shows_none():
    headers = {"Retry-After": formatdate(time.time() + 600, usegmt=True)}
    assert retry_after_s(headers) == pytest.approx(600, abs=60)


@pytest.mark.parametrize(
    "value",
    ["", "soon", "NaN", "inf", "1e999", "-5", "0", NOW, "Sun, 06 Nov 99999999999999 08:49:07 GMT"],
)
def test_what_is_no_wait_leaves_the_caller_to_its_own_backoff(value):
    assert retry_after_s({"Retry-After": value}) is None
