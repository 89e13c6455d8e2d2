"""A database URL's options, against a PostgreSQL that speaks TLS."""

import pytest

import bridge.testing
from bridge.store import open_store
from bridge.values.errors import ConfigError, StoreUnavailableError
from tests.gateway.driving import post
from tests.support.servers import PostgresServer

VERIFYING = [
    "sslmode=require&channel_binding=require",
    "channel_binding=REQUIRE",
    "sslrootcert=system",
    "sslmode=verify-ca&sslrootcert=system",
    "sslmode=verify-full",
]


@pytest.fixture(scope="module")
def server():
    with PostgresServer(tls=True) as started:
        yield started


@pytest.fixture
def url(server, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return server.new_database()


async def refusal(url, kind=ConfigError):
    with pytest.raises(kind) as raised:
        async with open_store(url):
            pass
    return str(raised.value)


async def test_a_gateway_answers_over_a_verified_connection(server, url):
    url += f"?sslmode=require&channel_binding=require&sslrootcert={server.certificate}"
    async with bridge.testing.gateway(database_url=url) as chat:
        assert (await post(chat, "hi", wait_seconds=30)).json["answer"] == "hi"


@pytest.mark.parametrize("options", VERIFYING)
async def test_a_server_must_be_signed_by_an_authority_and_bear_its_name(
    server, url, monkeypatch, options
):
    url = f"{url}?{options}"
    assert "self-signed" in await refusal(url)
    monkeypatch.setenv("SSL_CERT_FILE", str(server.certificate))
    assert "mismatch" in await refusal(url.replace("127.0.0.1", "localhost"))
    async with open_store(url) as store:
        assert await store.engine.try_deployment_lock(shared=True)


async def test_libpqs_variable_and_its_file_of_authorities_count(
    server, url, monkeypatch, tmp_path
):
    monkeypatch.setenv("PGCHANNELBINDING", "require")
    assert "sslrootcert" in await refusal(url)
    (tmp_path / ".postgresql").mkdir()
    (tmp_path / ".postgresql/root.crt").write_bytes(server.certificate.read_bytes())
    async with open_store(url) as store:
        assert await store.engine.try_deployment_lock(shared=True)


async def test_a_server_without_tls_is_refused(postgres):
    url = f"{postgres.new_database()}?sslmode=prefer&channel_binding=require"
    assert "SSL" in await refusal(url, StoreUnavailableError)


@pytest.mark.parametrize(
    "options",
    [
        "schema=public",
        "ssl=true",
        "sslaccept=strict",
        "statement_timeout=soon",
        "sslmode=required",
        "channel_binding=yes",
        "channel_binding=require&sslmode=disable",
        "gssencmode=require",
        "sslrootcert=missing.pem&sslmode=require",
    ],
)
async def test_an_option_that_cannot_be_honoured_is_named(postgres, options):
    url = postgres.new_database()
    assert options.partition("=")[0] in await refusal(f"{url}?{options}")


async def test_a_password_that_is_taken_for_a_port_is_not_quoted(server):
    said = await refusal(f"postgres://test:a@127.0.0.1:violet@127.0.0.1:{server.port}/db")
    assert "%40" in said
    assert "violet" not in said
