"""Errors as RFC 9457 problem JSON. This is the only place that picks their statuses."""

import math
from http import HTTPStatus

import structlog
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.responses import Response

from bridge.people.candidates import AmbiguousAddressError
from bridge.people.views import Candidate
from bridge.values import errors
from bridge.values.failures import describe
from bridge.values.history import ThreadError

log = structlog.get_logger()

MEDIA_TYPE = "application/problem+json"
_BY_CLASS = {
    errors.InvalidRequestError: 400,
    errors.UnauthorizedError: 401,
    errors.ForbiddenError: 403,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.PreconditionFailedError: 412,
    errors.TooLargeError: 413,
    errors.RateLimitedError: 429,
    errors.UnavailableError: 503,
}
_BY_HISTORY_CODE = {
    "invalid_message": 400,
    "invalid_group": 400,
    "not_found": 404,
    "commit_failed": 503,
}
WITH_RETRY_AFTER = (409, 429, 503)
_TITLES = {"thread_busy": "ThreadBusyError"}


class Problem(BaseModel):
    type: str
    title: str
    status: int
    code: str
    detail: str
    candidates: list[Candidate] | None = None
    """With `ambiguous_address`."""


def problem_response(error: Exception) -> Response:
    status, code, detail, headers = 500, "internal_error", "see the gateway's log", {}
    if isinstance(error, HTTPException):
        status, detail, headers = error.status_code, error.detail, dict(error.headers or {})
        code = HTTPStatus(status).name.lower()
    elif isinstance(error, errors.BridgeError) and (known := _status_of(error)):
        status, code, detail = known, error.code, str(error)
        if status in WITH_RETRY_AFTER:
            headers["Retry-After"] = str(math.ceil(error.retry_after_s or 1))
        elif status == 401:
            headers["WWW-Authenticate"] = "Bearer"
    else:
        log.error("door.failed", error=describe(error))
    problem = Problem(
        type=f"urn:threadbridge:problem:{code}",
        title=_TITLES.get(code) or HTTPStatus(status).phrase,
        status=status,
        code=code,
        detail=detail.encode(errors="replace").decode(),
        candidates=error.candidates if isinstance(error, AmbiguousAddressError) else None,
    )
    return Response(
        problem.model_dump_json(exclude=None if problem.candidates else {"candidates"}),
        status,
        headers,
        MEDIA_TYPE,
    )


def _status_of(error: errors.BridgeError) -> int | None:
    if isinstance(error, ThreadError):
        return _BY_HISTORY_CODE.get(error.code, 409)
    return next((status for kind, status in _BY_CLASS.items() if isinstance(error, kind)), None)
