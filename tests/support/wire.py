"""A client that writes HTTP by hand, so that it can leave a request unfinished."""

import asyncio
import json
import re
from contextlib import suppress


def head(path, length=0, method="POST", **headers):
    lines = [f"{method} {path} HTTP/1.1", "Host: test", f"Content-Length: {length}"]
    lines += [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
    return "\r\n".join([*lines, "", ""]).encode()


class Wire:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    async def send(self, *pieces):
        """Whether the server took them all."""
        with suppress(ConnectionError):
            for piece in pieces:
                self.writer.write(piece)
                await self.writer.drain()
            return True
        return False

    async def answer(self):
        """The next answer's status, and its code if it is a problem."""
        async with asyncio.timeout(30):
            self.head = await self.reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"content-length: (\d+)", self.head)
            body = await self.reader.readexactly(int(length[1])) if length else b""
        code = json.loads(body)["code"] if b"problem+json" in self.head else None
        return int(self.head.split()[1]), code

    async def rest(self):
        """All that comes until the server closes."""
        async with asyncio.timeout(30):
            return await self.reader.read()


class Wires(list):
    """Opens connections to a test's own gateway, and ends them all."""

    async def open(self, url, *pieces):
        wire = Wire(*await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2])))
        self.append(wire)
        await wire.send(*pieces)
        return wire

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for wire in self:
            wire.writer.transport.abort()
