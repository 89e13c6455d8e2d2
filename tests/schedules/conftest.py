from tests.gateway.conftest import application, embedded, gateway, slack, telegram, whatsapp
from tests.senders.conftest import open_desk

__all__ = ["application", "embedded", "gateway", "open_desk", "slack", "telegram", "whatsapp"]
