"""Webhooks, what they leave to be fetched, and the check that Meta is set up to send them."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any

from bridge.channels.base import ChannelContext, ChannelError, Received, Webhook
from bridge.channels.messenger import content, events
from bridge.channels.messenger.config import Settings
from bridge.channels.messenger.people import People
from bridge.channels.messenger.products import INSTAGRAM, MESSENGER
from bridge.channels.messenger.sending import Sending
from bridge.channels.messenger.tokens import RenewingGraph
from bridge.channels.meta.graph import Graph
from bridge.channels.meta.webhooks import Webhooks
from bridge.values.frozen import replace
from bridge.values.messages import Attachment, File, Inbound


class _Channel(Sending, ABC):
    redelivers = True

    def __init__(self, settings: Settings, context: ChannelContext, graph: Graph) -> None:
        super().__init__(settings, graph)
        self._people = people = People(self._graph, self.product.name_fields)
        self._webhooks = Webhooks(
            settings,
            context,
            lambda body: events.read(body, self.product, settings.account_id, people.sender),
        )

    async def receive(self, webhook: Webhook) -> Received:
        return self._webhooks.receive(webhook)

    async def complete(self, message: Inbound) -> Inbound:
        sender = message.sender
        # An event that an application began has no person behind it.
        if sender.name or not sender.id.isdecimal():
            return message
        return replace(message, sender=replace(sender, name=await self._people.name(sender.id)))

    async def fetch(self, attachment: Attachment) -> File:
        got = await self._graph.download(attachment.ref, with_token=False)
        served = got.headers.get("Content-Type", "").partition(";")[0].strip()
        name, media_type = attachment.name, attachment.media_type
        # Sound in an MP4 is served as video, and documents as anything.
        kind = media_type.partition("/")[0]
        if kind in ("image", "audio", "video") and served.startswith(kind) and served != media_type:
            name, media_type = content.named(name.rpartition(".")[0], served), served
        return File(data=got.body, name=name, media_type=media_type)

    async def check(self) -> Sequence[str]:
        problems: list[str] = []
        try:
            async for problem in self._problems():
                problems.append(problem)
        except ChannelError as error:
            problems.append(str(error))
        return problems

    @abstractmethod
    def _problems(self) -> AsyncIterator[str]: ...

    def _lacking(self, fields: Iterable[str]) -> str:
        given = set(fields)
        return ",".join(each for each in self.product.webhook_fields if each not in given)

    def _unsubscribed(self, apps: Iterable[Any]) -> str | None:
        fields = (field for app in apps for field in app.get("subscribed_fields", ()))
        if not (lacking := self._lacking(fields)):
            return None
        return (
            f"the app is not subscribed to the account's {lacking}: POST "
            f"/{self._settings.account_id}/subscribed_apps with every field in subscribed_fields"
        )


class MessengerChannel(_Channel):
    product = MESSENGER

    def __init__(self, settings: Settings, context: ChannelContext) -> None:
        graph = Graph(context.network, settings, MESSENGER.codes, settings.account_id)
        super().__init__(settings, context, graph)

    async def _problems(self) -> AsyncIterator[str]:
        graph, page = self._graph, self._settings.account_id
        app = await graph.own_app()
        # Not /me, which a Page's token may read only with pages_read_engagement.
        token = self._settings.token.get_secret_value()
        described = await graph.data_for(app, "debug_token", input_token=token)
        if described.get("profile_id") != page:
            yield "the token is not the Page access token of the Page that account_id names"
            return
        if described.get("expires_at"):
            yield "the token will expire: generate one in the app's Messenger API settings"
        apps = (await graph.get(page, "subscribed_apps")).get("data", ())
        if problem := self._unsubscribed(each for each in apps if each.get("id") == app):
            yield problem
        hooks = await graph.data_for(app, app, "subscriptions")
        hook: Any = next((each for each in hooks if each.get("object") == "page"), {})
        for problem in self._webhooks.check(hook.get("callback_url", ""), "Page"):
            yield problem
        if hook.get("active") is False:
            yield "Meta has turned the app's webhook off: save its callback URL again"
        if hook and (lacking := self._lacking(each.get("name") for each in hook.get("fields", ()))):
            yield f"the app's webhook lacks {lacking}: subscribe to each in the app's dashboard"


class InstagramChannel(_Channel):
    product = INSTAGRAM
    hears_itself = True

    def __init__(self, settings: Settings, context: ChannelContext) -> None:
        self._renewing = RenewingGraph(context, settings, INSTAGRAM.codes, settings.account_id)
        super().__init__(settings, context, self._renewing)

    async def renew(self) -> None:
        await self._renewing.renew()

    async def _problems(self) -> AsyncIterator[str]:
        account = self._settings.account_id
        # `id` is another number, which no webhook has.
        own = str((await self._graph.get("me", fields="user_id")).get("user_id"))
        if own != account:
            yield f"account_id is not the user_id of the token's account, which is {own}"
            return
        # This host tells a token of its own app's subscription alone.
        apps = (await self._graph.get(account, "subscribed_apps")).get("data", ())
        if problem := self._unsubscribed(apps):
            yield problem
