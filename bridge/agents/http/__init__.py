"""The `http` kind: an agent in any language, called with a signed request."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, aclosing
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any

import aiohttp
from pydantic import AnyHttpUrl, ConfigDict
from pydantic_core import to_json
from yarl import URL

from bridge.agents.base import Agent, AgentConfig, AgentContext
from bridge.agents.fitting import Fault, ModelError
from bridge.agents.http.protocol import describe_turn, parse_answer
from bridge.agents.streams import Streams, event_data, exchange
from bridge.agents.turn import Turn
from bridge.channels.network import Network, read_capped
from bridge.channels.signing import Signer, SigningSecret
from bridge.values.history import Message, UnreadMedia

_EVENTS, _LINES = "text/event-stream", "application/x-ndjson"
_ACCEPT = f"application/json, {_EVENTS}, {_LINES}, text/plain"
# An agent may think for as long as its turn lasts; the turn's deadline cancels the request.
_PATIENT = aiohttp.ClientTimeout(connect=5)


class HttpAgentConfig(AgentConfig):
    model_config = ConfigDict(hide_input_in_errors=True)

    url: AnyHttpUrl
    secret: SigningSecret
    forget_url: AnyHttpUrl | None = None
    history_files: bool = False
    """Whether the files of earlier messages are sent again with their bytes."""

    def earlier_files_sent(
        self, files: Sequence[tuple[Message, UnreadMedia]]
    ) -> Sequence[UnreadMedia]:
        return [file for _, file in files] if self.history_files else ()

    def open(self, context: AgentContext) -> Agent:
        return (ForgettingHttpAgent if self.forget_url else HttpAgent)(self, context.network)


class HttpAgent:
    def __init__(self, config: HttpAgentConfig, network: Network) -> None:
        self._config, self._network = config, network
        self._signer, self._streams = Signer(config.secret), Streams()

    async def run(self, turn: Turn) -> str | None:
        data = describe_turn(turn, history_files=self._config.history_files)
        async with self._post(self._config.url, "turn", data, timeout=_PATIENT) as got:
            if got.status == 204:
                return None
            if got.content_type in (_EVENTS, _LINES):
                return await self._read_stream(turn, got)
            body = await read_capped(got)
        if got.content_type == "text/plain":
            return body.decode(errors="replace")
        await (answer := parse_answer(body)).report(turn)
        return answer.apply(turn)

    async def _read_stream(self, turn: Turn, response: aiohttp.ClientResponse) -> str | None:
        """It ends at the last event, whether or not the agent closes its connection."""
        as_events, streamed = response.content_type == _EVENTS, []
        async with aclosing(
            self._streams.gulps(response, b"\n\n" if as_events else b"\n")
        ) as gulps:
            async for gulp in gulps:
                for data in (
                    event_data(gulp) if as_events else filter(bytes.strip, gulp.splitlines())
                ):
                    await (event := parse_answer(data)).report(turn)
                    turn.stream(event.delta or "")
                    streamed.append(event.delta or "")
                    if event.ends_stream:
                        return event.apply(turn, "".join(streamed))
        raise ModelError('the agent\'s stream ended with no "done" event', Fault.FAILED)

    async def may_hold(self) -> str | None:
        sent = "the messages and files that it was sent, with their senders and thread ids"
        return None if self._config.forget_url else sent

    def _post(
        self, url: AnyHttpUrl, kind: str, data: object, **options: Any
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        body = to_json({"type": kind, "timestamp": datetime.now(UTC), "data": data})
        # A turn that is run again keeps its id. One generation may need forgetting many times.
        request_id = f"{kind}_{sha256(to_json(data) if kind == 'turn' else body).hexdigest()[:32]}"
        headers = {**self._signer.headers(request_id, body), "Accept": _ACCEPT}
        at = URL(str(url), encoded=True)
        return exchange(self._network, "POST", at, data=body, headers=headers, **options)


class ForgettingHttpAgent(HttpAgent):
    """A class of its own, because a receipt counts every agent that has a `forget`."""

    async def forget(self, generation: str) -> None:
        if url := self._config.forget_url:
            async with self._post(url, "forget", {"generation": generation}):
                pass
