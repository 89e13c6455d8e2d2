from tests.gateway.conftest import (  # noqa: F401
    agent,
    application,
    embedded,
    gateway,
    slack,
    telegram,
    whatsapp,
)
