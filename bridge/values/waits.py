"""How long someone else asks us to wait."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any

LONGEST_WAIT_S = 3600.0
"""To ask again too soon costs one more refusal. To believe a wrong figure stalls a line."""


def safe_wait_s(asked: Any, *, unit_s: float = 1) -> float | None:
    """Seconds above 0 and at most `LONGEST_WAIT_S`, or None if `asked` gives no such wait, which
    leaves the caller to its own backoff. So does 0, which would have it ask without a pause."""
    with suppress(TypeError, ValueError, OverflowError):
        if 0 < (wait_s := float(asked) * unit_s) < math.inf:
            return min(wait_s, LONGEST_WAIT_S)
    return None


def retry_after_s(headers: Mapping[str, str]) -> float | None:
    """The safe wait in `retry-after-ms`, or in `Retry-After` as seconds or as a date."""
    given = {name.lower(): value for name, value in headers.items()}
    asked = given.get("retry-after", "")
    if (until := _moment(asked)) is not None:
        # By the sender's own clock where it tells the time, since ours may differ.
        asked = str(until - (_moment(given.get("date", "")) or time.time()))
    return safe_wait_s(given.get("retry-after-ms"), unit_s=0.001) or safe_wait_s(asked)


def _moment(date: str) -> float | None:
    with suppress(ValueError, OverflowError):
        if parsed := parsedate_tz(date):
            return mktime_tz(parsed)
    return None
