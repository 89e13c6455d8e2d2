"""Calls with a body of bytes, against servers that answer in every way that HTTP allows."""

import asyncio
import base64
import re
import ssl
import subprocess
from contextlib import asynccontextmanager

import pytest
import uvloop

from bridge.channels import network as network_module
from bridge.channels import pool
from bridge.channels.base import Refused, Unavailable, UnknownOutcome
from bridge.channels.network import Network
from tests.support.servers import find_program

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
HANG_UP, SILENCE = object(), object()


class Server:
    """Each request gets the next of `answers`: its pieces, written one at a time."""

    def __init__(self, answers):
        self.answers, self.requests, self.connections = list(answers), [], 0
        self.asked, self.ended = asyncio.Event(), asyncio.Event()

    async def serve(self, reader, writer):
        self.connections += 1
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                size = int(re.search(rb"Content-Length: (\d+)", head)[1])
                self.requests.append(head + await reader.readexactly(size))
                self.asked.set()
                for piece in self.answers.pop(0):
                    if piece is HANG_UP:
                        return
                    if piece is not SILENCE:
                        writer.write(piece)
                        await writer.drain()
                        await asyncio.sleep(0)
        except (asyncio.IncompleteReadError, OSError):
            pass
        finally:
            writer.close()
            self.ended.set()


@asynccontextmanager
async def serving(*answers, tls=None, allow_private=True):
    server, network = Server(answers), Network(allow_private=allow_private)
    listener = await asyncio.start_server(server.serve, "127.0.0.1", 0, ssl=tls)
    server.host = f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"

    def post(url=f"{'https' if tls else 'http'}://{server.host}/send", **options):
        return network.call("POST", url, **{"data": b"hi", **options})

    server.post = post
    try:
        yield server
    finally:
        await network.close()
        listener.close()


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def on_each_loop(request):
    return request.param


def bytewise(answer):
    return [bytes([byte]) for byte in answer]


@pytest.mark.parametrize("split", [lambda answer: [answer], bytewise], ids=["whole", "bytewise"])
@pytest.mark.parametrize(
    ("answer", "body", "connections"),
    [
        (OK, b"ok", 1),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n", b"ok", 1),
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nLink: x\r\n\r\n" + OK, b"ok", 1),
        (b"HTTP/1.1 204 No Content\r\n\r\n", b"", 1),
        (b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok", b"ok", 2),
        (b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok", b"ok", 2),
    ],
)
async def test_a_connection_is_used_again_if_its_answer_allows(split, answer, body, connections):
    async with serving(split(answer), [OK]) as server:
        first = await server.post()
        assert (first.body, "Link" in first.headers) == (body, False)
        assert (await server.post()).body == b"ok"
        assert server.connections == connections


async def test_a_request_has_its_host_path_headers_and_login():
    answer = b"HTTP/1.1 429 Slow\r\nretry-after: 7 \r\nContent-Length: 0\r\n\r\n"
    async with serving([answer]) as server:
        url = f"http://ann:p%40ss@{server.host}/a b/é?q=1&r=ü"
        got = await server.post(url, headers={"Content-Type": "application/json"})
    head, body = server.requests[0].split(b"\r\n\r\n")
    line, *headers = head.decode().split("\r\n")
    assert (got.status, got.retry_after_s, body) == (429, 7, b"hi")
    assert line == "POST /a%20b/%C3%A9?q=1&r=%C3%BC HTTP/1.1"
    login = f"Authorization: Basic {base64.b64encode(b'ann:p@ss').decode()}"
    assert {f"Host: {server.host}", "Content-Type: application/json", login} <= set(headers)
    assert len({header.split(":")[0].lower() for header in headers}) == len(headers)


async def test_a_header_is_sent_once_in_whatever_case_it_is_given():
    async with serving([OK]) as server:
        await server.post(headers={"content-type": "text/plain", "content-length": "2"})
    sent = server.requests[0].lower()
    assert (sent.count(b"content-type"), sent.count(b"content-length")) == (1, 1)
    assert b"content-type: text/plain" in sent


async def test_an_answer_with_no_length_ends_with_its_connection():
    async with serving([b"HTTP/1.1 200 OK\r\n\r\no", b"k", HANG_UP]) as server:
        assert (await server.post()).body == b"ok"


@pytest.mark.parametrize(
    "answer",
    [
        b"",
        OK[:20],
        OK[:-1],
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n",
        b"HTTP/1.1 100 Continue\r\n\r\n",
        b"HTTP/1.1 101 Other\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n",
        b"220 mail ready\r\n",
    ],
)
def test_an_answer_that_is_cut_or_garbled_has_an_unknown_outcome(on_each_loop, answer):
    async def check():
        async with serving([OK], [answer, HANG_UP], [OK]) as server:
            await server.post()
            with pytest.raises(UnknownOutcome):
                await server.post()
            assert len(server.requests) == 2
            assert (await server.post()).body == b"ok"

    on_each_loop(check())


@pytest.mark.parametrize("after", [[OK + OK.replace(b"ok", b"no")], [OK, b"HTTP"], [OK, HANG_UP]])
def test_a_connection_that_was_closed_or_spoke_unasked_is_not_used_again(on_each_loop, after):
    async def check():
        async with serving(after, [OK]) as server:
            assert (await server.post()).body == b"ok"
            await server.ended.wait()
            await asyncio.sleep(0.01)
            assert ((await server.post()).body, server.connections) == (b"ok", 2)

    on_each_loop(check())


async def test_a_cancelled_call_hangs_up_so_its_answer_reaches_no_other():
    async with serving([SILENCE], [OK]) as server:
        call = asyncio.create_task(server.post())
        await server.asked.wait()
        call.cancel()
        await server.ended.wait()
        assert ((await server.post()).body, server.connections) == (b"ok", 2)


async def test_a_call_that_is_never_answered_ends(monkeypatch):
    monkeypatch.setattr(network_module, "_CALL_S", 0.05)
    async with serving([SILENCE]) as server:
        with pytest.raises(UnknownOutcome):
            await server.post()


async def test_an_idle_connection_is_closed(monkeypatch):
    monkeypatch.setattr(pool, "_IDLE_S", 0.01)
    async with serving([OK]) as server:
        await server.post()
        await asyncio.wait_for(server.ended.wait(), 5)
        assert server.connections == 1


async def test_endless_answers_are_cut_off(monkeypatch):
    monkeypatch.setattr(pool, "MAX_FILE_BYTES", 200_000)
    endless = [b"x" * 50_000] * 5
    body, header = [b"HTTP/1.1 200 OK\r\n\r\n", *endless], [b"HTTP/1.1 200 OK\r\nX: ", endless[0]]
    async with serving(body, header) as server:
        with pytest.raises(Refused, match="larger than"):
            await server.post()
        with pytest.raises(UnknownOutcome, match="headers are too long"):
            await server.post()


@pytest.mark.parametrize("url", ["nonsense", "ftp://127.0.0.1/x", "http://", "http://[::1"])
async def test_a_url_that_is_not_http_is_refused(url):
    async with serving() as server:
        with pytest.raises(Refused, match="not a valid HTTP URL"):
            await server.post(url)


async def test_a_header_cannot_add_lines_and_a_guard_holds_before_anything_leaves():
    async with serving(allow_private=False) as server:
        with pytest.raises(Refused, match="line break"):
            await server.post(headers={"X": "a\r\nY: b"})
        for host in (server.host, server.host.replace("127.0.0.1", "localhost")):
            with pytest.raises(Refused, match="private address"):
                await server.post(f"http://{host}/")
        assert server.connections == 0


def test_a_certificate_must_be_trusted_and_name_the_host(on_each_loop, tmp_path, monkeypatch):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
    names = "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    command = [find_program("openssl"), *request.split(), *names.split()]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")

    async def check():
        async with serving(tls=tls) as server:
            with pytest.raises(Unavailable, match="SSLCertVerificationError"):
                await server.post()
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
        to_the_end = [b"HTTP/1.1 200 OK\r\n\r\nok", HANG_UP]
        async with serving([OK], to_the_end, [HANG_UP], [OK], tls=tls) as server:
            with pytest.raises(Unavailable, match="SSLCertVerificationError"):
                await server.post(f"https://{server.host.replace('127.0.0.1', 'localhost')}/")
            assert (await server.post(data=b"x" * 500_000)).body == b"ok"
            assert ((await server.post()).body, server.connections) == (b"ok", 1)
            with pytest.raises(UnknownOutcome):
                await server.post()
            assert (await server.post()).body == b"ok"

    on_each_loop(check())
