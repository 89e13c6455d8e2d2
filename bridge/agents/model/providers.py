"""Any other provider, through Pydantic AI's model classes."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, cast

import pydantic_ai as ai
from pydantic_ai import direct
from pydantic_ai.models import Model, ModelRequestParameters, infer_model
from pydantic_ai.providers import infer_provider_class

from bridge.agents.lifetimes import Kept
from bridge.agents.model import ModelAgentConfig
from bridge.agents.model.protocol import Request, Response, ToolDefinition, patience
from bridge.agents.pydantic_ai.messages import files_in, spoken, to_model
from bridge.agents.pydantic_ai.responses import check_response, model_errors, text_in
from bridge.agents.speech import Speech, without_reasoning
from bridge.values.errors import ConfigError


class ProviderModel:
    def __init__(self, model: Model, config: ModelAgentConfig) -> None:
        self._model, self._stream = model, config.stream
        # The gateway does the retrying, and holds no worker meanwhile.
        self._settings = {"max_retries": 0, **_checked(config.settings)}
        self._connection: Kept[Any] = Kept(lambda: cast(AbstractAsyncContextManager[Any], model))

    async def respond(self, request: Request, speech: Speech) -> Response:
        await self._connection.get()
        settings = {"timeout": request.silence_s, **self._settings}
        if not request.may_force_tools and settings.get("tool_choice") not in ("none", "auto"):
            settings.pop("tool_choice", None)
        instructions = [ai.InstructionPart(request.instructions)] if request.instructions else None
        options: dict[str, Any] = {
            "model_settings": settings,
            "model_request_parameters": ModelRequestParameters(
                function_tools=list(map(_defined, request.tools)),
                instruction_parts=instructions,
            ),
        }
        messages, speaking = to_model(request.messages), False
        with model_errors():
            if self._stream:
                async with (
                    patience(request, self._settings.get("timeout")) as wrote,
                    direct.model_request_stream(self._model, messages, **options) as stream,
                ):
                    async for event in stream:
                        if text := text_in(event):
                            speech.add(text)
                        # Reasoning that a provider hides may follow its first event for minutes.
                        if text or speaking:
                            speaking = True
                            wrote()
                speech.end()
                response = stream.get()
            else:
                response = await direct.model_request(self._model, messages, **options)
        check_response(messages, response, streamed=self._stream)
        return Response(
            without_reasoning(response.text or "").lstrip("\n"),
            *spoken(response),
            files_in(response),
            response.finish_reason,
        )

    async def close(self) -> None:
        await self._connection.close()


def _defined(tool: ToolDefinition) -> ai.ToolDefinition:
    if isinstance(tool, ai.ToolDefinition):
        return tool
    schema = tool.parameters_json_schema
    return ai.ToolDefinition(
        name=tool.name, description=tool.description, parameters_json_schema=schema
    )


def find_model(config: ModelAgentConfig) -> Model:
    key = config.key
    if config.base_url:
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        # With no key at all, the client would send OPENAI_API_KEY to this other server.
        provider = OpenAIProvider(base_url=str(config.base_url), api_key=key or "none")
        return OpenAIChatModel(config.model, provider=provider)
    try:
        if key is None:
            return infer_model(config.model)
        return infer_model(
            config.model, lambda name: cast(Any, infer_provider_class(name))(api_key=key)
        )
    except (ImportError, TypeError, ValueError, ai.UserError) as error:
        raise ConfigError(f"model: {error}") from error


def _checked(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """Pydantic AI ignores a key that it does not know. A provider's own start with its name."""
    known = ai.ModelSettings.__annotations__.keys()
    for key in settings.keys() - known:
        if not _is_provider(key.partition("_")[0]):
            raise ConfigError(f"settings.{key}: unknown key; there are {', '.join(sorted(known))}")
    return settings


def _is_provider(name: str) -> bool:
    try:
        infer_provider_class(name)
    except (ImportError, ValueError):
        return False
    return True
