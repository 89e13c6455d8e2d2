"""Reading what Pydantic AI's model classes give and raise."""

from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from typing import Any

import pydantic_ai as ai
from pydantic_ai import exceptions as errors

from bridge.agents.fitting import Fault, ModelError, check_finish, cut_short
from bridge.agents.usage import report_usage
from bridge.values.errors import AgentError
from bridge.values.waits import safe_wait_s

# The banner would land in the logs, and showing it starts a check for updates.
ai.BANNER_ENABLED = False

# These adapters keep no copy of the provider's own finish reason.
_MAPPED_REASON_ONLY = ("xai", "google")
_CHARS_A_TOKEN = 4
_FAULTS = (
    (errors.ModelAuthenticationError, Fault.DENIED),
    (errors.ModelRequestRejectedError, Fault.REFUSED),
    (errors.ModelRateLimitError, Fault.LIMITED),
    ((errors.ModelEmptyResponseError, errors.ContentFilterError), Fault.UNUSABLE),
    (errors.ModelConnectionError, Fault.UNREACHABLE),
    (errors.ModelAPIError, Fault.FAILED),
)


def text_in(event: object) -> str:
    match event:
        case (
            ai.PartStartEvent(part=ai.TextPart(content=text))
            | ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text))
        ):
            return text
    return ""


def check_response(
    sent: Sequence[ai.ModelMessage], response: ai.ModelResponse, *, streamed: bool
) -> None:
    """Report its usage, and stop one that was cut short before any tool that it calls can run."""
    read, written = response.usage.input_tokens, response.usage.output_tokens
    if not (read or written):
        read, written = _estimate(sent), _estimate([response])
    report_usage(read, written, response.model_name)
    if streamed and not _finished(response):
        raise cut_short()
    check_finish(response.finish_reason)


def _estimate(messages: Sequence[ai.ModelMessage]) -> int:
    """For a server that tells no count, which would otherwise be past the reach of any budget."""
    parts = (part for message in messages for part in message.parts)
    contents = (getattr(part, "content", None) or getattr(part, "args", "") for part in parts)
    items = (item for each in contents for item in (each if isinstance(each, list) else [each]))
    chars = sum(len(str(item)) for item in items if not isinstance(item, ai.BinaryContent))
    return chars // _CHARS_A_TOKEN + 1


def _finished(response: ai.ModelResponse) -> bool:
    if response.state in ("incomplete", "interrupted"):
        return False
    if response.provider_url is None or response.finish_reason == "content_filter":
        return True
    if (response.provider_name or "").startswith(_MAPPED_REASON_ONLY):
        return response.finish_reason is not None
    # When a Chat Completions stream just ends, `finish_reason` is filled in with a guess.
    return "finish_reason" in (response.provider_details or {})


@contextmanager
def model_errors() -> Iterator[None]:
    """Their messages quote keys and prompts, so they go into notes, which are never logged."""
    try:
        yield
    except ai.UsageLimitExceeded:
        raise AgentError("the turn reached its limit of model requests or tokens") from None
    except (ai.AgentRunError, ai.FallbackExceptionGroup) as raised:
        error = raised.exceptions[-1] if isinstance(raised, ExceptionGroup) else raised
        wait_s = safe_wait_s(getattr(error, "retry_after", None))
        if isinstance(error, ai.ModelHTTPError):
            raise ModelError.of_status(error.status_code, str(error.body), wait_s) from None
        fault = next((fault for kind, fault in _FAULTS if isinstance(error, kind)), Fault.DENIED)
        who = "the model provider" if isinstance(error, ai.ModelAPIError) else "the model's run"
        raise ModelError(
            f"{who} failed: {type(error).__name__}", fault, str(error), wait_s
        ) from None


def close_mcp_with(stack: AsyncExitStack, toolset: ai.AbstractToolset[Any]) -> None:
    """An MCP server's process outlives the runs that use it."""

    def close_later(each: ai.AbstractToolset[Any]) -> None:
        # Known by its shape, since MCP support may not be installed.
        if transport := getattr(getattr(each, "client", None), "transport", None):
            stack.push_async_callback(transport.close)

    toolset.apply(close_later)
