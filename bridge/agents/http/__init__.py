"""The `http` kind: an agent in any language, called with a signed request."""

import asyncio
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from functools import partial
from hashlib import sha256
from typing import Any

import aiohttp
from pydantic import AnyHttpUrl, ConfigDict
from pydantic_core import to_json
from yarl import URL

from bridge.agents.base import Agent, AgentConfig, AgentContext, AgentError
from bridge.agents.http.protocol import Answer, describe_turn, parse_answer
from bridge.agents.turn import Turn
from bridge.channels.base import ChannelError, Deferred
from bridge.channels.http import Response
from bridge.channels.network import Network
from bridge.channels.signing import Signer, SigningSecret
from bridge.values.limits import MAX_FILE_BYTES

_EVENTS, _LINES = "text/event-stream", "application/x-ndjson"
_ACCEPT = f"application/json, {_EVENTS}, {_LINES}, text/plain"
# An agent may think for as long as its turn lasts; the turn's deadline cancels the request.
_PATIENT = aiohttp.ClientTimeout(connect=5)
_RETRY_WAITS_S = (0.25, 1, 3)
_LONGEST_WAIT_S = 10


class HttpAgentConfig(AgentConfig):
    model_config = ConfigDict(hide_input_in_errors=True)

    url: AnyHttpUrl
    secret: SigningSecret
    forget_url: AnyHttpUrl | None = None
    history_files: bool = False
    """Whether the files of earlier messages are sent again with their bytes."""

    def open(self, context: AgentContext) -> Agent:
        return (ForgettingHttpAgent if self.forget_url else HttpAgent)(self, context.network)


class HttpAgent:
    def __init__(self, config: HttpAgentConfig, network: Network) -> None:
        self._config, self._network = config, network
        self._signer = Signer(config.secret)

    async def run(self, turn: Turn) -> str | None:
        data = describe_turn(turn, history_files=self._config.history_files)
        options = {"timeout": _PATIENT, "middlewares": [partial(_read_stream, turn)]}
        try:
            got = await self._post(self._config.url, "turn", data, **options)
        except _StreamEnded as ended:
            return ended.answer.apply(turn)
        if got.status == 204:
            return None
        if got.headers.get("Content-Type", "").lower().startswith("text/plain"):
            return got.body.decode(errors="replace")
        return parse_answer(got.body).apply(turn)

    async def _post(self, url: AnyHttpUrl, kind: str, data: object, **options: Any) -> Response:
        """Tried again only when the agent is known not to have started on it."""
        now = datetime.now(UTC)
        body = to_json({"type": kind, "timestamp": now, "data": data})
        # A turn that is run again keeps its id. One generation may need forgetting many times.
        request_id = f"{kind}_{sha256(to_json(data) if kind == 'turn' else body).hexdigest()[:32]}"
        waits_s = iter(_RETRY_WAITS_S)
        while True:
            headers = {**self._signer.headers(request_id, body), "Accept": _ACCEPT}
            try:
                got = await self._network.call(
                    "POST", URL(str(url), encoded=True), data=body, headers=headers, **options
                )
            except ChannelError as error:
                reason, asked_s = f"the call to the agent failed: {error}", 0.0
                again = isinstance(error, Deferred)
            else:
                if got.status // 100 == 2:
                    return got
                reason, asked_s = f"the agent answered HTTP {got.status}", got.retry_after_s or 0
                again = got.status in (429, 503)
            if not again or asked_s > _LONGEST_WAIT_S or (wait_s := next(waits_s, None)) is None:
                raise AgentError(reason)
            await asyncio.sleep(max(wait_s, asked_s))


class ForgettingHttpAgent(HttpAgent):
    """A class of its own, because a receipt counts every agent that has a `forget`."""

    async def forget(self, generation: str) -> None:
        if self._config.forget_url:
            await self._post(self._config.forget_url, "forget", {"generation": generation})


class _StreamEnded(Exception):
    """Ends the call at the last event, whether or not the agent closes its connection."""

    def __init__(self, answer: Answer) -> None:
        self.answer = answer


async def _read_stream(
    turn: Turn, request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """A client middleware that reads a streamed answer as it arrives, and lets others by."""
    response = await handler(request)
    if response.status != 200 or response.content_type not in (_EVENTS, _LINES):
        return response
    lines = _lines(response.content)
    async with response:
        async for data in _events(lines) if response.content_type == _EVENTS else lines:
            if data.strip():
                event = parse_answer(data)
                turn.stream(event.delta or "")
                if event.done or event.error:
                    raise _StreamEnded(event)
    raise AgentError('the agent\'s stream ended with no "done" event')


async def _lines(content: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    """aiohttp's own reader of lines refuses one as long as an event with a file in it."""
    pieces: list[bytes] = []
    size = 0
    async for chunk in content.iter_any():
        if (size := size + len(chunk)) > MAX_FILE_BYTES:
            raise AgentError(f"the agent's stream is larger than {MAX_FILE_BYTES // 2**20} MB")
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield b"".join([*pieces, end]).removesuffix(b"\r")
            pieces = []
        pieces.append(rest)
    yield b"".join(pieces)


async def _events(lines: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    data: list[bytes] = []
    async for line in lines:
        if line.startswith(b"data:"):
            data.append(line.removeprefix(b"data:"))
        elif not line:
            yield b"\n".join(data)
            data = []
    yield b"\n".join(data)
