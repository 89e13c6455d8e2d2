"""Errors with stable codes. Only the doors turn them into HTTP statuses."""


class BridgeError(Exception):
    """The root of every error that Threadbridge raises on purpose."""

    code = "error"

    def __init__(
        self, message: str, *, code: str | None = None, retry_after_s: float | None = None
    ) -> None:
        super().__init__(message)
        self.code = code or self.code
        self.retry_after_s = retry_after_s


class ConfigError(BridgeError):
    code = "invalid_config"


class InvalidRequestError(BridgeError):
    code = "invalid_request"


class TooLargeError(BridgeError):
    code = "too_large"


class UnauthorizedError(BridgeError):
    code = "unauthorized"


class ForbiddenError(BridgeError):
    code = "forbidden"


class NotFoundError(BridgeError):
    code = "not_found"


class ConflictError(BridgeError):
    code = "conflict"


class PreconditionFailedError(BridgeError):
    code = "precondition_failed"


class RateLimitedError(BridgeError):
    code = "rate_limited"


class UnavailableError(BridgeError):
    """The same call may succeed later."""

    code = "unavailable"


class StoreUnavailableError(UnavailableError):
    """The database failed. A write that raises this may or may not have been committed."""

    code = "store_unavailable"


class LanesUnavailableError(UnavailableError):
    code = "lanes_unavailable"


class QueueFullError(UnavailableError):
    code = "queue_full"


class ThreadBusyError(UnavailableError):
    code = "thread_busy"
