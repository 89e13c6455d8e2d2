import asyncio
import time
from types import SimpleNamespace

import pytest
import time_machine
from aiohttp import web
from aiohttp.test_utils import TestServer
from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15
from cryptography.hazmat.primitives.hashes import SHA256
from joserfc.util import json_b64encode, urlsafe_b64encode

from bridge.channels.base import BadCredentials, Unavailable
from bridge.channels.jwts import Verifier
from bridge.channels.network import Network
from bridge.channels.oauth import AccessToken
from bridge.values.errors import UnauthorizedError, UnavailableError
from tests.support.issuer import bearer, jwk, private_key, signed

OURS = {"iss": "them", "aud": "us"}
LASTING = {**OURS, "exp": 2**32}


def with_header(**header):
    """A token with a right RS256 signature, whatever its header says."""
    body = json_b64encode(header) + b"." + json_b64encode(LASTING)
    signature = private_key("a").sign(body, PKCS1v15(), SHA256())
    return f"Bearer {body.decode()}.{urlsafe_b64encode(signature).decode()}"


@pytest.fixture
async def provider():
    state = SimpleNamespace(kids=["a"], fetches=0, status=200, forms=[], open=asyncio.Event())
    state.open.set()

    async def handle(request):
        if request.path == "/openid":
            return web.json_response({"jwks_uri": str(request.url.with_path("/keys"))})
        if request.path == "/keys":
            state.fetches += 1
            await state.open.wait()
            keys = [{"kid": "odd", "kty": "?"}, *map(jwk, state.kids)]
            keys[-1]["n"] += "=="
            return web.json_response({"keys": keys}, status=state.status)
        state.forms.append(dict(await request.post()))
        count = len(state.forms)
        good = {"access_token": f"t{count}", "expires_in": "3599", "refresh_token": f"r{count}"}
        bad = {"error": "invalid_client", "error_description": "ann@example.com"}
        return web.json_response(good if state.status == 200 else bad, status=state.status)

    app, network = web.Application(), Network(allow_private=True)
    app.router.add_route("*", "/{any}", handle)
    async with TestServer(app) as server:
        url = str(server.make_url("/"))
        state.verifier = Verifier(network, url + "openid", issuers=["them"], audience="us")
        state.verify = state.verifier.verify
        state.token = AccessToken(network, url + "token", lambda: {"refresh_token": "r0"})
        with time_machine.travel(time.time()) as state.clock:
            yield state
        await network.close()


@pytest.mark.parametrize(
    "header",
    [
        lambda: None,
        lambda: "Bearer ",
        lambda: "Bearer a.b.\udcff",
        lambda: bearer("a", **OURS).replace("Bearer", "Basic"),
        lambda: bearer("a", signer="b", **OURS),
        lambda: bearer("b", **OURS),
        lambda: bearer("a", iss="the", aud="us"),
        lambda: bearer("a", iss="them", aud="others"),
        lambda: bearer("a", iss="them"),
        lambda: bearer("a", exp=None, **OURS),
        lambda: bearer("a", exp=int(time.time()) - 301, **OURS),
        lambda: bearer("a", nbf=int(time.time()) + 400, **OURS),
        lambda: "Bearer " + signed(LASTING, None, "none", kid="a"),
        lambda: "Bearer " + signed(LASTING, "k" * 32, "HS256", kid="a"),
        lambda: "Bearer " + signed(LASTING, private_key("a"), "RS512", kid="a"),
        lambda: "Bearer " + signed([LASTING], private_key("a"), "RS256", kid="a"),
        lambda: bearer("a", iat=int(time.time()) + 400, **OURS),
        lambda: bearer("a", exp=float("inf"), **OURS),
        lambda: bearer("a", **OURS) + "!",
        lambda: bearer("a", **OURS) + ".e30",
        lambda: bearer("a", **OURS).rpartition(".")[0],
        lambda: bearer("a", **OURS).rpartition(".")[0] + ".",
        lambda: with_header(alg="HS256", kid="a"),
        lambda: with_header(alg="RS256", kid=["a"]),
        lambda: with_header(alg="RS256", kid="a", crit=["odd"], odd=1),
        lambda: with_header(alg="RS256", kid="a", crit=7),
    ],
)
async def test_a_token_that_is_not_the_providers_for_us_is_refused(provider, header):
    with pytest.raises(UnauthorizedError):
        await provider.verify(header())


async def test_a_header_may_have_fields_of_the_providers_own(provider):
    assert (await provider.verify(with_header(alg="RS256", kid="a", odd=1))).claims == LASTING


async def test_a_token_is_verified_once_and_refused_when_it_expires(provider):
    header = bearer("a", exp=int(time.time()) - 200, **OURS)
    first = await provider.verify(header)
    assert (first.claims["iss"], first.key["kid"]) == ("them", "a")
    assert await provider.verify(header) is first
    provider.clock.shift(101)
    with pytest.raises(UnauthorizedError):
        await provider.verify(header)


async def test_unknown_keys_cause_one_fetch_a_minute_and_a_new_key_is_found(provider):
    new = bearer("b", **OURS)
    for _ in range(2):
        got = await asyncio.gather(
            *[provider.verify(new) for _ in range(20)], return_exceptions=True
        )
        assert {type(each) for each in got} == {UnauthorizedError}
    assert provider.fetches == 1
    provider.kids.append("b")
    provider.clock.shift(61)
    assert (await provider.verify(new)).key["kid"] == "b"


async def test_no_request_waits_for_a_renewal_which_drops_a_withdrawn_key(provider):
    header = bearer("a", exp=2**32, **OURS)
    await provider.verify(header)
    provider.kids = ["b"]
    provider.open.clear()
    provider.clock.shift(3601)
    await provider.verify(header)
    provider.open.set()
    await provider.verify(bearer("b", **OURS))
    with pytest.raises(UnauthorizedError):
        await provider.verify(header)


async def test_an_outage_of_the_keys_asks_for_a_retry_unless_we_have_them(provider):
    header, provider.status = bearer("a", exp=2**32, **OURS), 503
    with pytest.raises(UnavailableError):
        await provider.verify(header)
    provider.status = 200
    provider.clock.shift(6)
    await provider.verify(header)
    provider.status = 503
    provider.clock.shift(2 * 86400)
    assert (await provider.verify(header)).key["kid"] == "a"


async def test_an_access_token_is_shared_until_it_is_old_or_refused(provider):
    assert set(await asyncio.gather(*[provider.token.get() for _ in range(5)])) == {"t1"}
    provider.clock.shift(3300)
    assert await provider.token.get() == "t2"
    provider.token.forget("t1")
    assert await provider.token.get() == "t2"
    provider.token.forget("t2")
    assert await provider.token.get() == "t3"
    assert [form["refresh_token"] for form in provider.forms] == ["r0", "r1", "r2"]


@pytest.mark.parametrize(
    ("status", "error"), [(401, BadCredentials), (429, Unavailable), (504, Unavailable)]
)
async def test_a_missing_access_token_is_never_an_unknown_outcome(provider, status, error):
    provider.status = status
    with pytest.raises(error, match=f"HTTP {status} invalid_client$"):
        await provider.token.get()
