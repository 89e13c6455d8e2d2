"""A2A's JSON-RPC binding. Version 0.3 spells the same things differently, and is read as 1.0."""

import time
from base64 import b64encode
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, Base64UrlBytes, Field, model_validator
from yarl import URL

from bridge.agents.fitting import Fault, ModelError
from bridge.agents.remote import Endpoint, Shape, read_as
from bridge.values.errors import AgentError
from bridge.values.history import MediaPart

NO_SUCH_TASK, UNSUPPORTED = -32001, -32004
_FAULTS = {
    -32603: Fault.FAILED,
    -32602: Fault.REFUSED,
    -32600: Fault.REFUSED,
    -32005: Fault.REFUSED,
}
_CARD_PATH = ".well-known/agent-card.json"
_CARD_LASTS_S = 300
_OLD_METHODS = {
    "SendMessage": "message/send",
    "SendStreamingMessage": "message/stream",
    "GetTask": "tasks/get",
    "SubscribeToTask": "tasks/resubscribe",
    "CancelTask": "tasks/cancel",
}
_OLD_KINDS = {"status-update": "statusUpdate", "artifact-update": "artifactUpdate"}


def _plain(name: str) -> str:
    return name.lower().removeprefix("task_state_").removeprefix("role_").replace("_", "-")


class Part(Shape):
    text: str | None = None
    raw: Base64UrlBytes | None = None
    url: str = ""
    data: Any = None
    filename: str = ""
    media_type: str = ""
    continues: bool = False
    """Ours: whether it may be more of the part before it."""

    @model_validator(mode="before")
    @classmethod
    def _flat(cls, part: Any) -> Any:
        if isinstance(part, dict) and isinstance(file := part.get("file"), dict):
            names = {"bytes": "raw", "uri": "url", "name": "filename", "mimeType": "mediaType"}
            return {new: file[old] for old, new in names.items() if file.get(old) is not None}
        return part


class Message(Shape):
    message_id: str = ""
    role: Annotated[str, AfterValidator(_plain)] = "agent"
    parts: list[Part] = []
    metadata: dict[str, Any] = {}


def _as_pieces(parts: list[Part]) -> list[Part]:
    """A stored task does not say which of an artifact's parts were appended to another."""
    for part in parts:
        part.continues = True
    return parts


class Artifact(Shape):
    artifact_id: str = ""
    name: str = ""
    parts: Annotated[list[Part], AfterValidator(_as_pieces)] = []


class Status(Shape):
    state: Annotated[str, AfterValidator(_plain)] = "submitted"
    message: Message = Field(default_factory=Message)
    timestamp: str = ""


class Task(Shape):
    id: str
    status: Status
    artifacts: list[Artifact] = []
    history: list[Message] = []


class StatusUpdate(Shape):
    task_id: str
    status: Status


class ArtifactUpdate(Shape):
    task_id: str
    artifact: Artifact
    append: bool = False


class Update(Shape):
    """It has one of these."""

    task: Task | None = None
    message: Message | None = None
    status_update: StatusUpdate | None = None
    artifact_update: ArtifactUpdate | None = None


class _Interface(Shape):
    url: str = ""
    protocol_binding: str = "JSONRPC"
    transport: str = "JSONRPC"
    protocol_version: str = "0.3"
    tenant: str = ""


class _Capabilities(Shape):
    streaming: bool = False


class _Card(Shape):
    supported_interfaces: list[_Interface] = []
    capabilities: _Capabilities = _Capabilities()
    url: str = ""
    preferred_transport: str = "JSONRPC"
    additional_interfaces: list[_Interface] = []


class _Error(Shape):
    code: int
    message: str = ""


class _Response(Shape):
    result: dict[str, Any] = {}
    error: _Error | None = None


class RpcError(ModelError):
    def __init__(self, error: _Error) -> None:
        fault = _FAULTS.get(error.code, Fault.DENIED)
        super().__init__(f"the agent answered error {error.code}", fault, error.message[:4000])
        self.number = error.code


@dataclass(frozen=True, slots=True)
class Service:
    """An agent, as its card describes it."""

    endpoint: Endpoint
    url: URL
    streams: bool = True
    old: bool = False
    tenant: str = ""

    def send(
        self, message: dict[str, Any], content: Sequence[str | MediaPart], silence_s: float
    ) -> AsyncGenerator[Update]:
        own = {"kind": "message", "role": "user"} if self.old else {"role": "ROLE_USER"}
        params = {"message": {**message, **own, "parts": list(map(self._part, content))}}
        if self.streams:
            return self.call("SendStreamingMessage", params, silence_s)
        # The task's id is wanted at once, so that a later run can find it.
        params["configuration"] = {"blocking": False} if self.old else {"returnImmediately": True}
        return self.call("SendMessage", params, silence_s)

    def _part(self, item: str | MediaPart) -> dict[str, Any]:
        if isinstance(item, str):
            return {"kind": "text", "text": item} if self.old else {"text": item}
        data = b64encode(item.data or b"").decode()
        if self.old:
            file = {"bytes": data, "name": item.name, "mimeType": item.media_type}
            return {"kind": "file", "file": file}
        return {"raw": data, "filename": item.name, "mediaType": item.media_type}

    async def call(
        self, method: str, params: dict[str, Any], silence_s: float
    ) -> AsyncGenerator[Update]:
        streamed = method in ("SendStreamingMessage", "SubscribeToTask")
        body = {
            "jsonrpc": "2.0",
            "id": 1,
            "method": _OLD_METHODS[method] if self.old else method,
            "params": params | ({"tenant": self.tenant} if self.tenant else {}),
        }
        headers = {
            "accept": "text/event-stream" if streamed else "application/json",
            "a2a-version": "0.3" if self.old else "1.0",
        }
        async with self.endpoint.request(self.url, body, headers, silence_s) as answers:
            async for given in answers:
                if (answer := read_as(_Response, given, "answer")).error:
                    raise RpcError(answer.error)
                if not (result := answer.result):
                    raise AgentError("the agent's answer has no result: check its url")
                if isinstance(kind := result.get("kind"), str):
                    result = {_OLD_KINDS.get(kind, kind): result}
                elif "status" in result:
                    result = {"task": result}
                yield read_as(Update, result, "answer")


class Finder:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._until = endpoint, 0.0
        self._found = Service(endpoint, endpoint.url)

    async def service(self, silence_s: float) -> Service:
        if time.monotonic() >= self._until:
            self._found = await self._read_card(silence_s)
            self._until = time.monotonic() + _CARD_LASTS_S
        return self._found

    async def _read_card(self, silence_s: float) -> Service:
        endpoint, own = self._endpoint, self._endpoint.url
        named = own.path.endswith(".json")
        at = own if named else (own / _CARD_PATH).with_query(own.query)
        try:
            async with endpoint.request(at, None, {"a2a-version": "1.0"}, silence_s) as answers:
                card = read_as(_Card, await anext(answers, None), "card")
        except ModelError as error:
            if error.fault is Fault.REFUSED and not named:
                return Service(endpoint, own)
            raise error.ending() from None
        first = _Interface.model_validate({"url": card.url, "transport": card.preferred_transport})
        offered = [
            each
            for each in card.supported_interfaces or [first, *card.additional_interfaces]
            if each.url and each.protocol_binding == each.transport == "JSONRPC"
            if each.protocol_version.startswith(("1.", "0.3"))
        ]
        if not offered:
            raise AgentError("the agent's card offers no JSON-RPC interface of version 1 or 0.3")
        chosen = min(offered, key=lambda each: each.protocol_version.startswith("0."))
        # Only its path, so that a card cannot send our headers or anyone's words elsewhere.
        told = URL(chosen.url)
        url = own.with_path(told.raw_path, encoded=True).with_query({**told.query, **own.query})
        old = chosen.protocol_version.startswith("0.")
        return Service(endpoint, url, card.capabilities.streaming, old, chosen.tenant)
