import hmac

from pydantic import AnyHttpUrl, BaseModel, SecretStr, ValidationError

from bridge.channels import base, formatting
from bridge.values.errors import InvalidRequestError, UnauthorizedError
from bridge.values.json_text import json_value
from bridge.values.messages import Inbound, Part, Sender, Target


class PagerConfig(base.ChannelConfig):
    api_url: AnyHttpUrl
    secret: SecretStr

    def open(self, context):
        return Pager(context.network, str(self.api_url), self.secret.get_secret_value())


class Page(BaseModel):
    id: str
    pager: str
    text: str


class Pager:
    redelivers = True

    def __init__(self, network, url, secret):
        self._network, self._url, self._secret = network, url, secret

    async def receive(self, webhook):
        expected = hmac.digest(self._secret.encode(), webhook.body, "sha256").hex().encode()
        if not hmac.compare_digest(webhook.headers.get("x-signature", "").encode(), expected):
            raise UnauthorizedError("the signature is missing or wrong")
        try:
            page = Page.model_validate(json_value(webhook.body))
        except ValidationError:
            raise InvalidRequestError("the body is not a page") from None
        target = self.target(page.pager)
        message = Inbound(id=page.id, target=target, sender=Sender(target.address), text=page.text)
        return base.Received([message])

    def target(self, typed):
        if not typed.strip().isalnum():
            raise InvalidRequestError("a pager's id is letters and digits")
        return Target(typed.strip().lower())

    def render(self, reply):
        texts = formatting.render(formatting.with_numbered_choices(reply), formatting.PLAIN, 2000)
        return texts + [Part("", file=file) for file in reply.files]

    def pace(self, target):
        return base.Pace(address=base.Rate(interval_s=1, burst=3))

    async def send(self, outgoing):
        if outgoing.part.file:
            raise base.Refused("a pager takes no files")
        page = {"pager": outgoing.target.address, "text": outgoing.part.text}
        got = await self._network.call("POST", self._url, json=page)
        if got.status != 200:
            raise got.failure(f"the provider answered {got.status}")
