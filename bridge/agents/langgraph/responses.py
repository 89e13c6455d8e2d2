"""Reading what LangChain's chat models give and raise."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from traceback import walk_tb
from typing import Any
from uuid import UUID

from langchain_core import exceptions as errors
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.outputs import LLMResult

from bridge.agents.fitting import Fault, ModelError, blank, check_finish, cut_short
from bridge.agents.langgraph.messages import is_blank, reply_in
from bridge.agents.usage import report_usage
from bridge.values.waits import retry_after_s

# Each provider has its own word for it: finish_reason, stop_reason, done_reason, status.
_FINISH_WORDS = ("finish", "stop", "done", "status")
_FAULTS = (
    (errors.ModelAuthenticationError, Fault.DENIED),
    (errors.ModelRateLimitError, Fault.LIMITED),
    (errors.ModelConnectionError, Fault.UNREACHABLE),
    (errors.ModelRefusalError, Fault.UNUSABLE),
    (errors.ContextOverflowError, Fault.REFUSED),
    (errors.ModelInvalidRequestError, Fault.REFUSED),
    (errors.ModelPermissionDeniedError, Fault.REFUSED),
    (errors.ModelNotFoundError, Fault.REFUSED),
)


class Responses(BaseCallbackHandler):
    """Reports usage, tells a model's errors from the graph's own, and stops a response that was cut
    short before any tool that it calls can run."""

    raise_error = run_inline = ignore_chain = True

    def __init__(self, speakers: Collection[str] = ()) -> None:
        """`speakers` are the nodes whose model must say something."""
        self._speakers = speakers
        self._errors: list[BaseException] = []
        self.failed: BaseChatModel | None = None
        """The model whose error ended the run."""
        self._streamed: set[UUID] = set()
        self._asked: dict[UUID, tuple[list[BaseMessage], Mapping[str, Any]]] = {}

    @contextmanager
    def model_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, ModelError) or not any(error is each for each in self._errors):
                raise
            # A node may keep its model anywhere, and no callback is told which one it is.
            callers = (frame.f_locals.get("self") for frame, _ in walk_tb(error.__traceback__))
            self.failed = next((each for each in callers if isinstance(each, BaseChatModel)), None)
            raise _classified(error) from None

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, **named: Any
    ) -> None:
        self._asked[run_id] = messages[0], named.get("metadata") or {}

    def on_llm_new_token(self, *_: Any, run_id: UUID, **__: Any) -> None:
        self._streamed.add(run_id)

    def on_llm_error(self, error: BaseException, **_: Any) -> None:
        self._errors.append(error)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        message = getattr(response.generations[0][0], "message", None)
        if not isinstance(message, AIMessage):
            return
        notes, (prompt, about) = message.response_metadata, self._asked.pop(run_id, ([], {}))
        model = notes.get("model_name") or about.get("ls_model_name")
        if usage := message.usage_metadata:
            report_usage(usage["input_tokens"], usage["output_tokens"], model)
        else:
            estimate = count_tokens_approximately
            report_usage(estimate(prompt), estimate([message]), model)
        reasons = finish_reasons(message)
        if run_id in self._streamed and "model_provider" in notes and not any(reasons):
            raise cut_short()
        for reason in reasons:
            check_finish(reason)
        if about.get("langgraph_node") in self._speakers and is_blank(message):
            raise blank()


def finish_reasons(message: AIMessage) -> list[object]:
    notes = message.response_metadata
    return [notes[key] for key in notes if key.startswith(_FINISH_WORDS)]


async def ask(model: Any, prompt: Any) -> str:
    """One request, outside any graph."""
    with (responses := Responses()).model_errors():
        return reply_in([await model.ainvoke(prompt, {"callbacks": [responses]})])


def _classified(error: Exception) -> ModelError:
    """Its message may quote keys and prompts, so it goes into a note, which is never logged."""
    response = getattr(error, "response", None)
    wait_s = retry_after_s(getattr(response, "headers", None) or {})
    status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
    # An error in the middle of a stream comes with the 200 that opened it.
    if isinstance(status, int) and status >= 300:
        return ModelError.of_status(status, str(error), wait_s)
    fault = next((fault for kind, fault in _FAULTS if isinstance(error, kind)), Fault.FAILED)
    reason = f"the model provider failed: {type(error).__name__}"
    return ModelError(reason, fault, str(error), wait_s)
