"""Messenger and Instagram, whose messages Meta carries by one protocol."""

from bridge.channels.base import Channel, ChannelContext
from bridge.channels.messenger.config import InstagramSettings, MessengerSettings
from bridge.channels.messenger.receiving import InstagramChannel, MessengerChannel

__all__ = ["InstagramConfig", "MessengerConfig"]


class MessengerConfig(MessengerSettings):
    def open(self, context: ChannelContext) -> Channel:
        return MessengerChannel(self, context)


class InstagramConfig(InstagramSettings):
    def open(self, context: ChannelContext) -> Channel:
        return InstagramChannel(self, context)
