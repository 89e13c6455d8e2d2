"""Errors with stable codes. Only the doors turn them into HTTP statuses."""

import math


class BridgeError(Exception):
    """The root of every error that Threadbridge raises on purpose. Its `code` is stable."""

    code = "error"

    def __init__(
        self, message: str, *, code: str | None = None, retry_after_s: float | None = None
    ) -> None:
        super().__init__(message)
        self.code = code or self.code
        self.retry_after_s = retry_after_s


class ConfigError(BridgeError):
    code = "invalid_config"


class AgentError(BridgeError):
    """Fails a turn with a reason for the operator. The message is logged as it is, so it holds no
    text, address or secret. Its notes may, and go only into the record's `error`."""

    code = "agent_failed"


class Retry(AgentError):
    """Raised by an agent to have its turn tried again later, and not before `after_seconds`.

    It is for trouble that may pass, such as a model's 429. The turn keeps its steps and its place
    in the thread, holds no worker, and fails after the agent's `retry_for_seconds`. Do not poll
    with it: five turns that raise it, with no success between them, count as an outage of the
    route. `reason` is logged, so keep people's words out of it.
    """

    code = "retry"

    def __init__(
        self, after_seconds: float | None = None, *, reason: str = "the agent asked to try again"
    ) -> None:
        if after_seconds is not None and not 0 <= after_seconds < math.inf:
            raise ValueError("after_seconds is a finite number, and not below 0")
        super().__init__(reason, retry_after_s=after_seconds)


class PromptRefused(AgentError):
    """Raised by an agent whose model will not take the history, to be run with a lighter one.

    The turn fails if every lighter one is refused too. `detail` may quote the prompt, so it goes to
    the record's `error` and never to a log.
    """

    code = "prompt_refused"

    def __init__(
        self, detail: object = "", *, reason: str = "the agent's model refused the prompt"
    ) -> None:
        super().__init__(reason)
        if detail:
            self.add_note(str(detail))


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
