"""Calls with a body of bytes, against servers that answer in every way that HTTP allows."""

import asyncio
import base64
import gc
import gzip
import re
import socket
import ssl
import subprocess
import zlib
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

    def post(url=f"{'https' if tls else 'http'}://{server.host}/send", method="POST", **options):
        return network.call(method, url, **{"data": b"hi", **options})

    server.post, server.network, server.listener = post, network, listener
    try:
        yield server
    finally:
        await network.close()
        listener.close()


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def on_each_loop(request):
    return request.param


def encoded(coding, body):
    head = b"HTTP/1.1 200 OK\r\nContent-Encoding: %s\r\nContent-Length: %d\r\n\r\n"
    return head % (coding, len(body)) + body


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
        (b"HTTP/1.1 200 OK\nContent-Length: 2\n\nok", b"ok", 1),
        (OK.replace(b"OK\r\n", b"OK\r\nX: a\x01\r\n folded\r\n"), b"ok", 1),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2 \r\nok\r\n0\r\n\r\n", b"ok", 1),
        (encoded(b"gzip", gzip.compress(b"ok", mtime=0)), b"ok", 1),
        (encoded(b"Deflate", zlib.compress(b"ok")), b"ok", 1),
        (encoded(b"gzip", b""), b"", 1),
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


@pytest.mark.parametrize("header", [b"", b"Transfer-Encoding: identity\r\n"])
async def test_an_answer_with_no_length_ends_with_its_connection(header):
    async with serving([b"HTTP/1.1 200 OK\r\n%s\r\no" % header, b"k", HANG_UP]) as server:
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
        encoded(b"gzip\r\nConnection: close", b"plain"),
        encoded(b"gzip\r\nConnection: close", gzip.compress(b"ok", mtime=0)[:-4]),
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


async def test_a_put_is_made_once_more_if_a_kept_connection_hangs_up_on_it():
    async with serving([OK], [HANG_UP], [OK], [HANG_UP], [HANG_UP]) as server:
        await server.post()
        assert (await server.post(method="PUT")).body == b"ok"
        with pytest.raises(UnknownOutcome):
            await server.post(method="PUT")
        assert (len(server.requests), server.connections) == (5, 3)


async def test_a_put_that_may_have_left_stays_unknown_if_its_repeat_cannot_connect():
    async with serving([OK], [HANG_UP]) as server:
        await server.post()
        server.listener.close()
        with pytest.raises(UnknownOutcome):
            await server.post(method="PUT")


@pytest.mark.parametrize("method", ["POST", "PUT"])
def test_closing_hangs_up_on_calls_in_flight(on_each_loop, method):
    async def check():
        async with serving([OK], [SILENCE]) as server:
            await server.post()
            server.asked.clear()
            call = asyncio.create_task(server.post(method=method))
            await server.asked.wait()
            await server.network.close()
            with pytest.raises(UnknownOutcome):
                await asyncio.wait_for(call, 5)
            await server.ended.wait()
            assert len(server.requests) == 2

    on_each_loop(check())


async def test_a_cancellation_that_comes_with_the_answer_is_not_lost(monkeypatch):
    complete = pool._Link.on_message_complete

    def cancel_too(link):
        complete(link)
        call.cancel()

    monkeypatch.setattr(pool._Link, "on_message_complete", cancel_too)
    async with serving([OK]) as server:
        call = asyncio.create_task(server.post())
        await asyncio.wait([call])
        assert call.cancelled()


def test_a_handshake_that_stalls_is_a_call_that_never_left(on_each_loop, monkeypatch):
    monkeypatch.setattr(network_module, "_CONNECT_S", 0.3)

    async def check():
        async with serving() as server:
            with pytest.raises(Unavailable, match="TimeoutError"):
                await asyncio.wait_for(server.post(f"https://{server.host}/"), 4)
            await server.ended.wait()

    on_each_loop(check())


async def test_a_lookup_that_fails_after_its_callers_have_left_is_not_logged(monkeypatch):
    loop, late, logged = asyncio.get_running_loop(), asyncio.Event(), []

    async def look_up(*_, **__):
        await late.wait()
        raise socket.gaierror

    monkeypatch.setattr(network_module, "_CONNECT_S", 0.01)
    monkeypatch.setattr(loop, "getaddrinfo", look_up)
    monkeypatch.setattr(loop, "call_exception_handler", logged.append)
    async with serving() as server:
        with pytest.raises(Unavailable):
            await server.post()
        late.set()
        await asyncio.wait([server.network._lookups.popitem()[1]])
    gc.collect()
    assert [each for each in logged if isinstance(each.get("exception"), socket.gaierror)] == []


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
    async with serving(body, [encoded(b"gzip", gzip.compress(bytes(250_000)))], header) as server:
        for _ in range(2):
            with pytest.raises(Refused, match="larger than"):
                await server.post()
        with pytest.raises(UnknownOutcome, match="headers are too long"):
            await server.post()


@pytest.mark.parametrize(
    "url", ["nonsense", "ftp://127.0.0.1/x", "http://", "http://[::1", "http://a%3Ab:c@127.0.0.1"]
)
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
