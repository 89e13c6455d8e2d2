"""A loopback proxy whose connections can go silent, as they do when a server's address moves."""

import asyncio
from contextlib import suppress

from tests.support.servers import free_port


class Relay:
    def __init__(self, target_port):
        self.target_port, self.port = target_port, free_port()
        self._era, self._writers, self._tasks = 0, [], []
        self.refusing = self.swallowing = False
        """Whether new connections are closed at once, or are silent from the start."""

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", self.port)
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for writer in self._writers:
            writer.transport.abort()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def ahead_of(self, url):
        return url.replace(f":{self.target_port}/", f":{self.port}/")

    def go_silent(self):
        """Open connections pass nothing more, not even their end. New ones work."""
        self._era += 1

    def cut(self):
        """Close every connection, and refuse new ones until `refusing` is unset."""
        self.refusing = True
        for writer in self._writers:
            writer.transport.abort()

    async def _relay(self, reader, writer):
        if self.refusing:
            writer.transport.abort()
            return
        era = None if self.swallowing else self._era
        self._tasks.append(asyncio.current_task())
        self._writers.append(writer)
        try:
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.target_port)
        except OSError:
            writer.close()
            return
        self._writers.append(far_writer)

        async def pump(source, sink):
            with suppress(OSError):
                while data := await source.read(2**16):
                    if era == self._era and not sink.is_closing():
                        sink.write(data)
            if era == self._era:
                sink.close()

        await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))
