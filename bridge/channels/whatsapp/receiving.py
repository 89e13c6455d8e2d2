"""Webhooks, and the check that Meta is set up to send them."""

from collections.abc import Sequence
from typing import Any

from bridge.channels.base import ChannelContext, ChannelError, Received, Webhook
from bridge.channels.meta.webhooks import Webhooks
from bridge.channels.whatsapp import events
from bridge.channels.whatsapp.config import Settings
from bridge.channels.whatsapp.reacting import Reacting

# The narrowest of a number's callback URLs is the one that Meta uses.
_CALLBACKS = ("phone_number", "whatsapp_business_account", "application")


class WhatsAppChannel(Reacting):
    redelivers = True

    def __init__(self, settings: Settings, context: ChannelContext) -> None:
        super().__init__(settings, context)
        number = settings.phone_number_id
        self._webhooks = Webhooks(
            settings, context, lambda body: events.read(events.parse(body), number)
        )

    async def receive(self, webhook: Webhook) -> Received:
        return self._webhooks.receive(webhook)

    async def check(self) -> Sequence[str]:
        problems: list[str] = []
        try:
            app = await self._graph.own_app()
            number = await self._graph.get(
                self._settings.phone_number_id, fields="status,webhook_configuration,health_status"
            )
            problems += self._check_number(number)
            problems += await self._check_account(
                self._settings.business_account_id or _account_of(number), app
            )
        except ChannelError as error:
            problems.append(str(error))
        return problems

    def _check_number(self, number: Any) -> list[str]:
        problems = []
        if (status := number.get("status", "CONNECTED")) != "CONNECTED":
            problems.append(f"the number is {status}, not CONNECTED: see WhatsApp Manager")
        callbacks = number.get("webhook_configuration", {})
        url = next(filter(None, map(callbacks.get, _CALLBACKS)), "")
        return problems + self._webhooks.check(url, "number")

    async def _check_account(self, account: str | None, app: str) -> list[str]:
        if not account:
            return ["set business_account_id, so that the app's subscription can be checked"]
        problems = []
        # A test account comes with an app of Meta's own subscribed, and without ours.
        apps = (await self._graph.get(account, "subscribed_apps")).get("data", ())
        if app not in (each.get("whatsapp_business_api_data", {}).get("id") for each in apps):
            problems.append(
                "the app is not subscribed to the account, so gets no messages: "
                f"POST /{account}/subscribed_apps"
            )
        if template := self._settings.template:
            found = await self._graph.get(account, "message_templates", name=template.name)
            wanted = {"name": template.name, "language": template.language, "status": "APPROVED"}
            if not any(wanted.items() <= each.items() for each in found.get("data", ())):
                problems.append(
                    f"the template {template.name} is not approved in {template.language}: "
                    "see WhatsApp Manager"
                )
        return problems


def _account_of(number: Any) -> str | None:
    entities = number.get("health_status", {}).get("entities", ())
    return next((each.get("id") for each in entities if each.get("entity_type") == "WABA"), None)
