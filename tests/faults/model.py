"""A model that does what a message's words say, as the `python` agent does, and has outages."""

import asyncio
import socket
import time
from collections import deque

from aiohttp import web

from tests.faults.journal import RECEIPT, TOKEN, reply_to
from tests.support.model_server import ModelServer, calls, fails, says


class Model(ModelServer):
    def __init__(self, ledger):
        super().__init__()
        self._ledger, self.unscripted = ledger, self._move
        self.requests = self.refused = self.keys = self.usage = deque(maxlen=0)
        self.limited_until = 0
        self.cut = None
        """How every stream breaks."""

    async def __aenter__(self):
        # Kept bound, so that nothing else gets the port while connections are refused.
        self._keeper = socket.socket()
        self._keeper.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._keeper.bind(("127.0.0.1", 0))
        self._port = self._keeper.getsockname()[1]
        return await super().__aenter__()

    async def __aexit__(self, *_):
        with self._keeper:
            await super().__aexit__()

    async def _complete(self, request):
        if (wait_s := self.limited_until - time.time()) > 0:
            headers = {"retry-after-ms": f"{wait_s * 1000:.0f}"}
            return web.json_response({"error": {"message": "Slower"}}, status=429, headers=headers)
        try:
            return await super()._complete(request)
        except ConnectionResetError:
            # A fault has ended the worker, or this server.
            return web.Response()

    def _move(self, body):
        move = self._choose(body["messages"])
        if self.cut:
            move.ending, move.text = self.cut, move.text[: len(move.text) // 2]
        return move

    def _choose(self, messages):
        *earlier, last = (n for n, each in enumerate(messages) if each["role"] == "user")
        if not (found := TOKEN.search(text := messages[last]["content"])):
            return says("Hello")
        token, moods = found[0], text.split()
        results = [each["content"] for each in messages[last:] if each["role"] == "tool"]
        order = {"order": token}
        if "act" in moods and not results:
            return calls(("reserve", order), ("pay", order))
        if "ask" in moods and len(results) == 2 * ("act" in moods):
            return calls(("refund", order))
        if "fail" in moods:
            return fails(401)
        if "stall" in moods:
            self._ledger.on_entry({"event": "stalled", "token": token})
            return says("Wait", gate=asyncio.Event())
        if not self.cut:
            self._ledger.on_entry({"event": "ended", "token": token})
        receipts = filter(RECEIPT.fullmatch, results)
        return says(reply_to(token, receipts, (messages[n]["content"] for n in earlier)))
