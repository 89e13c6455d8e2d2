import base64

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from pydantic import ValidationError
from standardwebhooks import Webhook, WebhookVerificationError

from bridge.channels.api import ApiConfig
from bridge.channels.base import ChannelContext, Deferred, Outgoing, Refused
from bridge.channels.network import Network
from bridge.values.errors import InvalidRequestError
from bridge.values.messages import Choice, File, Reply, Target

SECRET = "whsec_" + base64.b64encode(b"a" * 32).decode()
IDS = {"message_id": "m1", "thread_id": "bridge:app:Sam", "user": "Sam"}


class Receiver:
    def __init__(self):
        self.requests = []
        self.status = 204

    async def handle(self, request):
        self.requests.append((await request.read(), dict(request.headers)))
        return web.Response(status=self.status, headers={"Retry-After": "9", "Location": "/"})


@pytest.fixture
def receiver():
    return Receiver()


@pytest.fixture
async def channel(receiver):
    app = web.Application()
    app.router.add_post("/", receiver.handle)
    network = Network(allow_private=True)
    async with TestServer(app) as server:
        config = ApiConfig(callback_url=str(server.make_url("/")), callback_secret=f" {SECRET}\n")
        yield config.open(ChannelContext(route="app", network=network))
        await network.close()


async def deliver(channel, reply):
    for number, part in enumerate(channel.render(reply)):
        await channel.send(
            Outgoing(
                key=f"{number:024x}",
                target=Target("Sam"),
                part=part,
                message_id=IDS["message_id"],
                thread_id=IDS["thread_id"],
            )
        )


def test_without_a_callback_there_is_nothing_to_send():
    channel = ApiConfig().open(ChannelContext(route="app", network=Network(allow_private=False)))
    assert not channel.render(Reply("hi", files=(File(data=b"x"),)))


async def test_a_user_id_is_kept_as_given(channel):
    assert channel.target("  Sam O'Neil:+1 555\n") == Target("Sam O'Neil:+1 555")
    for typed, cause in [(" ", "blank"), ("x" * 257, "longer than 256")]:
        with pytest.raises(InvalidRequestError, match=cause):
            channel.target(typed)


async def test_the_reference_library_verifies_a_callback(channel, receiver):
    text = "**crème** <b> " * 1000
    file = File(data=b"\0\xff", name="a.bin")
    await deliver(channel, Reply(text, (Choice("Yes", "0"), Choice("No", "1")), (file,)))
    first, second = (Webhook(SECRET).verify(*request) for request in receiver.requests)
    assert set(first) == {"type", "timestamp", "data"}
    assert (first["type"], second["type"]) == ("reply.text", "reply.file")
    assert first["data"] == IDS | {"answer": text, "choices": ["Yes", "No"]}
    described = {"name": "a.bin", "media_type": "application/octet-stream", "base64": "AP8="}
    assert second["data"] == IDS | {"file": described}
    with pytest.raises(WebhookVerificationError):
        Webhook(b"b" * 32).verify(*receiver.requests[0])


async def test_a_retry_keeps_its_webhook_id(channel, receiver):
    for _ in range(2):
        await deliver(channel, Reply("hi"))
    assert [headers["webhook-id"] for _, headers in receiver.requests] == ["0" * 24] * 2


@pytest.mark.parametrize(
    ("status", "error"), [(302, Refused), (410, Refused), (429, Deferred), (503, Deferred)]
)
async def test_only_a_2xx_is_success(channel, receiver, status, error):
    receiver.status = status
    with pytest.raises(error, match=str(status)) as caught:
        await deliver(channel, Reply("hi"))
    assert (caught.value.retry_after_s, len(receiver.requests)) == (
        9 if error is Deferred else None,
        1,
    )


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"callback_url": "https://a.example"}, "set together"),
        ({"callback_secret": SECRET}, "set together"),
        ({"callback_url": "a.example", "callback_secret": SECRET}, "valid URL"),
        *(
            ({"callback_url": "https://a.example", "callback_secret": secret}, "must be whsec_")
            for secret in ("", SECRET[6:], "whsec_YWFh", SECRET + "é")
        ),
    ],
)
def test_a_bad_config_names_its_cause_and_not_its_secret(fields, cause):
    with pytest.raises(ValidationError, match=cause) as caught:
        ApiConfig(**fields)
    assert "YWFh" not in str(caught.value)
