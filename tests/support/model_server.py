"""A Chat Completions server on loopback that refuses what OpenAI's refuses.

async with ModelServer() as server:
    server.script(calls(("add", {"a": 1, "b": 2})), says("It is 3."))
    ...  # point a client at server.url, with KEY
    assert server.said() == [("user", "1 + 2?"), ("assistant", None), ("tool", "3")]
"""

import asyncio
import itertools
import json
import re
from collections import deque
from dataclasses import dataclass

from aiohttp import web

KEY = "sk-test-violet0tter"
NAME = "tiny"
_IMAGES = tuple(f"data:image/{kind};base64," for kind in ("png", "jpeg", "gif", "webp"))


@dataclass
class Move:
    """One response. `ending` is "finish", or how a stream breaks: "error", "silence" or "reset".
    With "hang up" nothing is sent at all.
    With a `gate`, the response stops after its first piece until the gate is set."""

    text: str = ""
    calls: tuple = ()
    ending: str = "finish"
    reason: str | None = None
    status: int = 200
    gate: asyncio.Event | None = None
    reasoning: str = ""


def says(text, **options):
    return Move(text, **options)


def calls(*named_arguments, **options):
    return Move(calls=named_arguments, **options)


def fails(status):
    return Move(status=status)


class Refusal(Exception):
    def __init__(self, message, status=400, code=None):
        self.status = status
        self.body = {"error": {"message": message, "type": "invalid_request_error", "code": code}}


def _halves(call):
    arguments = call["function"]["arguments"]
    return arguments[:3], arguments[3:]


def _with_arguments(call, arguments):
    return {**call, "function": {**call["function"], "arguments": arguments}}


def _as_openai(tool_calls):
    for index, call in enumerate(tool_calls):
        yield [{"index": index, **_with_arguments(call, "")}]
        for half in _halves(call):
            yield [{"index": index, "function": {"arguments": half}}]


def _as_llama_cpp(tool_calls):
    for index, call in enumerate(tool_calls):
        first, rest = _halves(call)
        yield [{"index": index, **_with_arguments(call, first)}]
        yield [{"index": index, "function": {"arguments": rest}}]


def _as_vllm(tool_calls):
    """The name comes alone, and later pieces spell out what they lack."""
    for index, call in enumerate(tool_calls):
        yield [{**call, "index": index, "function": {"name": call["function"]["name"]}}]
        for half in _halves(call):
            function = {"name": None, "arguments": half}
            yield [{"index": index, "id": None, "type": None, "function": function}]


def _as_ollama(tool_calls):
    """Whole calls, which some of its versions all number 0."""
    return ([{"index": 0, **call}] for call in tool_calls)


def _as_gemini(tool_calls):
    """Whole calls with no number."""
    return ([call] for call in tool_calls)


def _as_mistral(tool_calls):
    """All in the one chunk, which also ends the response."""
    yield [
        {"index": index, "id": call["id"], "function": call["function"]}
        for index, call in enumerate(tool_calls)
    ]


SHAPES = {
    "openai": _as_openai,
    "llama.cpp": _as_llama_cpp,
    "vllm": _as_vllm,
    "ollama": _as_ollama,
    "gemini": _as_gemini,
    "mistral": _as_mistral,
}
_SIGNED = {"google": {"thought_signature": "c2lnbmVk"}}


class ModelServer:
    def __init__(self):
        self.requests = []
        self.refused = []
        self.keys = []
        self.usage = []
        """The input and output tokens of each accepted request."""
        self.shape = "openai"
        """Whose way of streaming tool calls it follows: a key of SHAPES."""
        self.reports_usage = True
        self.sees_images = True
        self.context_chars = 1_000_000
        self.alternates = False
        """Whether it demands that the user opens and that the two take turns."""
        self.down = None
        """A status with which to answer every request. The script waits meanwhile."""
        self.check = lambda body: None
        """May raise a Refusal of the test's own."""
        self.unscripted = lambda body: says("ok")
        self._moves = deque()
        self._ids = itertools.count(1)
        self._port = 0

    async def __aenter__(self):
        await self.start()
        return self

    async def __aexit__(self, *_):
        await self.stop()

    async def start(self):
        """After a stop, at the same URL."""
        app = web.Application(client_max_size=2**27)
        app.router.add_post("/v1/chat/completions", self._complete)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port).start()
        self._port = self._runner.addresses[0][1]
        self.url = f"http://127.0.0.1:{self._port}/v1"

    async def stop(self):
        """Cut its streams, and refuse connections."""
        if self._runner.server:
            await self._runner.cleanup()

    def script(self, *moves):
        """The next responses. When they run out, `unscripted` gives them."""
        self._moves.extend(moves)

    def forget_script(self):
        self._moves.clear()

    def said(self, request=-1):
        """The roles and contents of an accepted request."""
        return [(each["role"], each.get("content")) for each in self.requests[request]["messages"]]

    async def _complete(self, request):
        body = await request.json()
        self.keys.append(key := request.headers.get("Authorization", "").removeprefix("Bearer "))
        try:
            if self.down:
                raise Refusal("The service is not available", self.down)
            if key != KEY:
                raise Refusal(f"Incorrect API key provided: {key}", 401, "invalid_api_key")
            self._check(body)
            self.check(body)
            move = self._moves.popleft() if self._moves else self.unscripted(body)
            if move.status != 200:
                raise Refusal(f"Failed for {KEY} on {body['messages'][-1]}", move.status)
        except Refusal as refusal:
            self.refused.append(refusal.body["error"]["message"])
            headers = {"x-request-id": "req_violet", "retry-after-ms": "1"}
            return web.json_response(refusal.body, status=refusal.status, headers=headers)
        if move.ending == "hang up":
            request.transport.abort()
            return web.Response()
        self.requests.append(body)
        tool_calls, usage = self._tool_calls(move), self._count(body, move)
        reason = move.reason or ("tool_calls" if tool_calls else "stop")
        if body.get("stream"):
            asked = (body.get("stream_options") or {}).get("include_usage")
            usage = usage if asked or self.shape == "mistral" else {}
            return await self._stream(request, move, tool_calls, reason, usage)
        message = {"role": "assistant", "content": move.text, "tool_calls": tool_calls or None}
        choice = {"index": 0, "message": message, "finish_reason": reason}
        return web.json_response(self._envelope("chat.completion", choice) | usage)

    def _tool_calls(self, move):
        tool_calls = [
            {
                "id": f"{next(self._ids):09}"
                if self.shape == "mistral"
                else f"call_{next(self._ids)}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for name, arguments in move.calls
        ]
        if tool_calls and self.shape == "gemini":
            tool_calls[0]["extra_content"] = _SIGNED
        return tool_calls

    def _count(self, body, move):
        read, written = len(json.dumps(body["messages"])) // 3, len(move.text.split()) + 5
        self.usage.append((read, written))
        counts = {"prompt_tokens": read, "completion_tokens": written}
        return {"usage": counts | {"total_tokens": read + written}} if self.reports_usage else {}

    async def _stream(self, request, move, tool_calls, reason, usage):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        envelope = self._envelope("chat.completion.chunk", None)

        async def write(data):
            await response.write(f"data: {json.dumps(data)}\n\n".encode())

        async def send(delta, finish_reason=None, **beside):
            choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
            await write({**envelope, "choices": [choice], **beside})

        await send({"role": "assistant", "content": None if self.shape == "llama.cpp" else ""})
        if move.reasoning:
            await send({"reasoning_content": move.reasoning})
        for piece in re.findall(r"\s*\S+\s*|\s+", move.text):
            await send({"content": piece})
            if move.gate:
                await move.gate.wait()
        pieces = SHAPES[self.shape](tool_calls) if tool_calls else ()
        deltas = [{"tool_calls": each} for each in pieces]
        last = deltas.pop() if deltas and self.shape == "mistral" else {}
        for delta in deltas:
            await send(delta)
        if move.ending == "finish":
            if self.shape in ("gemini", "mistral"):
                is_stop = self.shape == "gemini" and reason == "tool_calls"
                await send(last, "stop" if is_stop else reason, **usage)
            else:
                await send(last, reason)
                if usage:
                    await write({**envelope, "choices": [], **usage})
            await response.write(b"data: [DONE]\n\n")
        elif move.ending == "error":
            error = {"message": f"The server had an error: {KEY}", "type": "server_error"}
            await write({"error": error})
        elif move.ending == "reset":
            request.transport.abort()
        return response

    def _envelope(self, kind, choice):
        made = {"id": f"chatcmpl-{next(self._ids)}", "object": kind, "created": 1_700_000_000}
        return {**made, "model": NAME, "choices": [choice]}

    def _check(self, body):
        if body.get("model") != NAME:
            raise Refusal("The model does not exist", 404, "model_not_found")
        if not body.get("messages") or body.get("tools") == []:
            raise Refusal("Invalid request: empty array", code="empty_array")
        unanswered = set()
        for message in body["messages"]:
            if message["role"] == "tool":
                if message.get("tool_call_id") not in unanswered:
                    raise Refusal("A 'tool' message must follow a message with 'tool_calls'")
                unanswered.remove(message["tool_call_id"])
            elif unanswered:
                break
            else:
                unanswered = {call["id"] for call in message.get("tool_calls") or ()}
            self._check_content(message)
        if unanswered:
            raise Refusal("'tool_calls' must be followed by a 'tool' message for each call")
        if len(json.dumps(body["messages"])) > self.context_chars:
            problem = "This model's maximum context length is exceeded"
            raise Refusal(problem, code="context_length_exceeded")
        if self.alternates or self.shape == "mistral":
            _check_roles(body["messages"])
        for made in filter(None, (message.get("tool_calls") for message in body["messages"])):
            if self.shape == "gemini" and made[0].get("extra_content") != _SIGNED:
                raise Refusal("Function call is missing a thought_signature")
            if self.shape == "mistral" and not all(
                re.fullmatch(r"[^\W_]{9}", c["id"]) for c in made
            ):
                raise Refusal("Tool call id must be a-z, A-Z, 0-9, with a length of 9")

    def _check_content(self, message):
        content = message.get("content")
        if content is None and not message.get("tool_calls"):
            raise Refusal("Invalid value for 'content': expected a string, got null")
        if any(len(call["id"]) > 40 for call in message.get("tool_calls") or ()):
            raise Refusal("Invalid 'tool_calls.id': string too long")
        for part in content if isinstance(content, list) else ():
            if part["type"] == "image_url":
                if not (self.sees_images and message["role"] == "user"):
                    raise Refusal("image_url is only supported by certain models")
                if not part["image_url"]["url"].startswith(_IMAGES):
                    raise Refusal("You uploaded an unsupported image", code="invalid_image_format")
            elif part["type"] == "file":
                if not part["file"].get("filename"):
                    raise Refusal("Missing required parameter: 'file.filename'")
            elif part["type"] != "text":
                raise Refusal(f"Invalid content type: {part['type']}")


def _check_roles(messages):
    """As Mistral's templates do, which pass over calls and their results."""
    spoken = [m["role"] for m in messages if m["role"] != "tool" and not m.get("tool_calls")]
    if spoken[0] == "system":
        del spoken[0]
    if any(role != ("user", "assistant")[place % 2] for place, role in enumerate(spoken)):
        raise Refusal("Conversation roles must alternate user/assistant/user/assistant/...")
