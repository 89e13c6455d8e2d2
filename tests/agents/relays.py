"""A `python` and an `http` agent that make their own prompt, and pass it to the model."""

import aiohttp
from aiohttp import web

import bridge
from bridge.values.history import MediaPart
from tests.support.model_server import KEY, NAME

_HELLO = [("user", "Hello", False)]
_IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}


async def _ask(server, said):
    """`said` has each message's role, text, and whether it has files."""
    messages = [
        {"role": role, "content": [{"type": "text", "text": text}, _IMAGE] if files else text}
        for role, text, files in said
    ]
    body, headers = {"model": NAME, "messages": messages}, {"Authorization": f"Bearer {KEY}"}
    url = f"{server.url}/chat/completions"
    try:
        async with aiohttp.request("POST", url, json=body, headers=headers) as got:
            answer = await got.json()
    except aiohttp.ClientConnectionError:
        return 502, "no connection"
    if got.status != 200:
        return got.status, answer["error"]["message"]
    return 200, answer["choices"][0]["message"]["content"]


def python_relay(server):
    async def agent(turn):
        said = [
            (each.role, each.text, any(isinstance(part, MediaPart) for part in each.content))
            for each in turn.history
        ]
        status, text = await _ask(server, [*said, ("user", turn.text, turn.files)])
        if status == 200:
            return text
        if (status == 429 or status >= 500) and (await _ask(server, _HELLO))[0] != 200:
            raise bridge.Retry
        raise (RuntimeError if status == 401 else bridge.PromptRefused)(text)

    return {"kind": "python", "target": agent}


def http_relay(server, remote):
    async def agent(request):
        turn = (await request.json())["data"]
        said = [
            (m.get("role", "user"), m["text"], m.get("files")) for m in (*turn["history"], turn)
        ]
        status, text = await _ask(server, said)
        return web.Response(status=status, text=text)

    remote.unscripted = agent
    return remote.table
