"""Telegram, through the Bot API: by webhook when there is a secret, and by polling otherwise."""

from typing import Annotated, Literal

from pydantic import AnyHttpUrl, SecretStr

from bridge.channels.base import Channel, ChannelConfig, ChannelContext, credential
from bridge.channels.telegram.bot import Bot
from bridge.channels.telegram.receiving import PollingChannel, RegisteringChannel, WebhookChannel

__all__ = ["TelegramConfig"]


_TOKEN = credential(r"\d{1,19}:[\w-]+", "look like 123456:ABC-xyz, from BotFather")
_SECRET = credential(
    r"[\w-]{1,256}", "be 1 to 256 of A-Z, a-z, 0-9, _ and -; leave it out to poll instead"
)


class TelegramConfig(ChannelConfig):
    kind: Literal["telegram"] = "telegram"
    token: Annotated[SecretStr, _TOKEN]
    webhook_secret: Annotated[SecretStr | None, _SECRET] = None
    old_webhook_secret: Annotated[SecretStr | None, _SECRET] = None
    link_previews: bool = False
    api_url: AnyHttpUrl = AnyHttpUrl("https://api.telegram.org")

    def open(self, context: ChannelContext) -> Channel:
        bot = Bot(
            context.network, str(self.api_url), self.token.get_secret_value(), self.link_previews
        )
        if self.webhook_secret is None:
            return PollingChannel(bot)
        secret = self.webhook_secret.get_secret_value()
        if context.webhook_url is None:
            return WebhookChannel(bot, secret, context.route)
        return RegisteringChannel(bot, secret, context.route, context.webhook_url)
