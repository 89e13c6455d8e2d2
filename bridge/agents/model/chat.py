"""A server that speaks Chat Completions, over the gateway's own HTTP client."""

import asyncio
import re
import urllib.request
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from contextlib import aclosing, suppress
from typing import Any

import aiohttp
import msgspec
from pydantic_core import to_json
from yarl import URL

from bridge.agents.fitting import Fault, ModelError
from bridge.agents.model.chunks import CHAT, Chunks
from bridge.agents.model.protocol import Request, Response, patience
from bridge.agents.prompts import output_text, parts_of, user_content
from bridge.agents.speech import Speech
from bridge.agents.streams import Streams, joined_data, refusal, unanswered
from bridge.agents.usage import report_usage
from bridge.channels.base import ChannelError
from bridge.channels.network import Network, read_capped
from bridge.history.exchanges import estimate_tokens
from bridge.values.history import MediaPart, Message, ReasoningPart, ToolCallPart, ToolResultPart

_SAME_NAME = "temperature top_p seed presence_penalty frequency_penalty logit_bias service_tier"
_FIELDS = {name: name for name in _SAME_NAME.split()} | {
    "max_tokens": "max_completion_tokens",
    "stop_sequences": "stop",
    "openai_reasoning_effort": "reasoning_effort",
    "openai_user": "user",
}
SETTINGS = {
    *_FIELDS,
    "extra_body",
    "extra_headers",
    "timeout",
    "tool_choice",
    "parallel_tool_calls",
}
"""Those of Pydantic AI's model settings that mean the same to every such server."""

_CONNECT_S = 5
_DONE = b"[DONE]"
_END_S = 0.05
_BYTES_A_TOKEN = 4
# A server's tokeniser would take these in a participant's text for the end of their message.
_SPECIAL_TOKEN = re.compile(r"<(?=[|｜][^\s<>]{1,64}>|(?:start|end)_of_turn>)|\[(?=/?INST\])")
_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3"}


class ChatModel:
    def __init__(
        self,
        network: Network,
        base_url: str,
        name: str,
        key: str | None,
        settings: Mapping[str, Any],
        stream: bool,
    ) -> None:
        self._network, self._name, self._key, self._settings = network, name, key, settings
        base = URL(base_url)
        self._url = (base / "chat/completions").with_query(base.query)
        self._proxy = None
        if not urllib.request.proxy_bypass(base.host or ""):
            self._proxy = urllib.request.getproxies().get(base.scheme)
        self._headers = {"Content-Type": "application/json", **settings.get("extra_headers", {})}
        if not base.user:
            self._headers.setdefault("Authorization", f"Bearer {key or 'none'}")
        self._fields = {_FIELDS[k]: value for k, value in settings.items() if k in _FIELDS}
        self._fields |= {"model": name, "stream": stream}
        if stream:
            self._fields["stream_options"] = {"include_usage": True}
        self._fields |= settings.get("extra_body", {})
        self._streams = Streams()

    async def respond(self, request: Request, speech: Speech, *, again: bool = True) -> Response:
        chunks, response = Chunks(speech), None
        try:
            async with (
                patience(request, self._settings.get("timeout")) as wrote,
                self._network.stream(
                    "POST",
                    self._url,
                    # Pydantic's encoder would hold a second copy of the files.
                    data=msgspec.json.encode(self._body(request)),
                    headers=self._headers,
                    proxy=self._proxy,
                    timeout=aiohttp.ClientTimeout(connect=_CONNECT_S),
                ) as response,
            ):
                await self._read(response, chunks, wrote)
        except ChannelError as error:
            failure = unanswered(error, "the model provider")
            hung_up = response is None and not isinstance(error.__context__, TimeoutError)
            if again and hung_up and failure.fault is Fault.FAILED:
                # llama.cpp closes a connection after a stream, unannounced, so a request that
                # follows at once meets it closing.
                return await self.respond(request, speech, again=False)
            raise failure from None
        except ModelError as error:
            if self._key:
                notes = getattr(error, "__notes__", ())
                error.__notes__ = [note.replace(self._key, "***") for note in notes]
            raise
        finally:
            # A stream that is stopped is paid for too, and some servers never tell their count.
            if chunks.usage or chunks.size:
                report_usage(*(chunks.usage or _estimate(request, chunks.size)), self._name)
        return chunks.response()

    async def close(self) -> None:
        """The connections are the gateway's."""

    async def _read(
        self, response: aiohttp.ClientResponse, chunks: Chunks, wrote: Callable[[], None]
    ) -> None:
        if response.status != 200:
            raise await refusal(response, "the model provider")
        if response.content_type != "text/event-stream":
            chunks.add(await read_capped(response))
            return
        async with aclosing(self._streams.gulps(response, b"\n\n")) as gulps:
            async for events in gulps:
                data = joined_data(events).rstrip()
                done, size = data.endswith(_DONE), chunks.size
                chunks.add(data.removesuffix(_DONE).rstrip(b", "))
                if chunks.size > size:
                    wrote()
                # Left open, the connection is closed. One that has ended goes back to the pool.
                if done and not await _ends_now(response):
                    return

    def _body(self, request: Request) -> dict[str, Any]:
        messages = [{"role": "system", "content": request.instructions}] * bool(
            request.instructions
        )
        for message in request.messages:
            _, role, content, _ = message
            if isinstance(content, str):
                messages.append({"role": role, "content": _inert(content)})
            else:
                messages += _with_parts(message)
        body = {**self._fields, "messages": messages}
        tools, choice = request.tools, self._settings.get("tool_choice")
        if request.may_force_tools and isinstance(choice, list):
            # Not every server reads a `tool_choice` that names a tool, and none takes several.
            tools = [tool for tool in tools if tool.name in choice] or tools
        if tools:
            body["tools"] = [
                {
                    "type": "function",
                    "function": {
                        "name": tool.name,
                        "description": tool.description or "",
                        "parameters": tool.parameters_json_schema,
                    },
                }
                for tool in tools
            ]
            body |= _tool_settings(self._settings, request.may_force_tools)
        return body


async def _ends_now(response: aiohttp.ClientResponse) -> bool:
    with suppress(TimeoutError):
        if not response.content.is_eof():
            async with asyncio.timeout(_END_S):
                await response.content.wait_eof()
    return response.content.is_eof()


def _tool_settings(settings: Mapping[str, Any], may_force: bool) -> dict[str, Any]:
    fields = {key: settings[key] for key in ("parallel_tool_calls",) if key in settings}
    match settings.get("tool_choice"):
        case "none" | "auto" as choice:
            fields["tool_choice"] = choice
        case "required" | [_, *_] if may_force:
            fields["tool_choice"] = "required"
    return fields


def _inert(text: str) -> str:
    return _SPECIAL_TOKEN.sub("\\g<0>\u200d", text) if "<" in text or "INST]" in text else text


def _with_parts(message: Message) -> Iterator[dict[str, Any]]:
    if message.role == "tool":
        for part in parts_of(message):
            if isinstance(part, ToolResultPart):
                text = _inert(output_text(part))
                yield {"role": "tool", "tool_call_id": part.call_id, "content": text}
    elif message.role == "assistant":
        yield _assistant(message)
    elif isinstance(content := user_content(message), str):
        yield {"role": message.role, "content": _inert(content)}
    else:
        yield {"role": message.role, "content": list(map(_content_part, content))}


def _assistant(message: Message) -> dict[str, Any]:
    """With what the server gave beside its calls: some take a call back only with that."""
    given = message.metadata.get(CHAT, {}) if isinstance(message.metadata, dict) else {}
    sent: dict[str, Any] = {"role": "assistant", "content": _inert(message.text) or None}
    for part in parts_of(message):
        if isinstance(part, ToolCallPart):
            arguments = part.arguments if isinstance(part.arguments, dict) else {}
            function = {"name": part.name, "arguments": to_json(arguments).decode()}
            call = {"id": part.id, "type": "function", "function": function}
            sent.setdefault("tool_calls", []).append(call | given.get("calls", {}).get(part.id, {}))
        elif isinstance(part, ReasoningPart) and "reasoning" in given:
            sent[given["reasoning"]] = part.text
    return sent


def _content_part(item: str | MediaPart) -> dict[str, Any]:
    if isinstance(item, str):
        return {"type": "text", "text": _inert(item)}
    data = b64encode(item.data or b"").decode()
    if item.media_type in _AUDIO_FORMATS:
        audio = {"data": data, "format": _AUDIO_FORMATS[item.media_type]}
        return {"type": "input_audio", "input_audio": audio}
    url = f"data:{item.media_type};base64,{data}"
    if item.media_type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"file_data": url, "filename": item.name}}


def _estimate(request: Request, written: int) -> tuple[int, int]:
    sent = [Message("", "system", request.instructions or ""), *request.messages]
    return sum(map(estimate_tokens, sent)), written // _BYTES_A_TOKEN + 1
