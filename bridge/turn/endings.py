"""What a run comes to when its agent gives no answer."""

import random
from collections.abc import Sequence

from bridge.history.codec import NewMessage
from bridge.turn.beginning import Begun
from bridge.turn.results import Result, Wait
from bridge.turn.transcripts import FileDeferred
from bridge.values.errors import Retry
from bridge.values.failures import describe, in_full
from bridge.values.history import SummaryError
from bridge.values.outages import backoff_s

DELAYED_AFTER_S = 30


def failure(
    begun: Begun, reason: str, heard: Sequence[NewMessage] = (), error: BaseException | None = None
) -> Result:
    """The participant gets one neutral notice. Their words and the steps enter the history."""
    route, notice = begun.route, begun.notices.failed
    result = Result(begun, "failed", None, notice, route.notice(notice), reason=reason)
    result.messages, result.error = begun.inputs.opening(heard), in_full(error) if error else None
    return result


def over_budget(begun: Begun, reason: str) -> Result:
    route, notice = begun.route, begun.notices.over_budget
    return Result(begun, "refused", None, notice, route.notice(notice), reason=reason)


def raised(
    begun: Begun, error: BaseException, heard: Sequence[NewMessage], began: float, now: float
) -> Result:
    if not (retry := _retry_in(error)):
        return failure(begun, describe(error), heard, error)
    waited_s = now - (begun.inputs.work.waiting_since or now)
    own_s = min(backoff_s(waited_s) * random.uniform(0.8, 1), begun.deadline(now) - now)
    asked_s = retry.retry_after_s or 0
    retry_at = now + max(own_s, asked_s)
    result = wait_until(begun, str(retry), retry_at, now, heard, ran_s=now - began)
    if result.wait:
        result.wait.backoff_s = max(0, own_s - asked_s)
    result.error, result.ran = in_full(retry), not isinstance(retry, FileDeferred)
    return result


def wait_until(
    begun: Begun,
    reason: str,
    retry_at: float,
    now: float,
    heard: Sequence[NewMessage] = (),
    ran_s: float = 0,
) -> Result:
    """The turn keeps its place until `retry_at`, unless its time is up by then."""
    route, work, deadline = begun.route, begun.inputs.work, begun.deadline(now)
    if now >= deadline or retry_at > deadline + 0.001:
        tried = (
            f"{reason}, and retry_for_seconds ({route.agent.retry_for_seconds:g}) allows no more"
        )
        return failure(begun, tried, heard)
    since = work.waiting_since or now
    result = Result(begun, "waiting", reason=reason)
    result.wait = Wait(since, retry_at, deadline)
    if now < since + DELAYED_AFTER_S and ran_s < DELAYED_AFTER_S:
        result.wait.look_at = min(deadline, since + DELAYED_AFTER_S)
    elif not work.notice_ref:
        result.text = begun.notices.delayed
        result.parts = route.notice(result.text)
    return result


def _retry_in(error: BaseException | None) -> Retry | None:
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(_retry_in, error.exceptions)), None)
    if isinstance(error, SummaryError):
        return _retry_in(error.__cause__)
    return error if isinstance(error, Retry) else None
