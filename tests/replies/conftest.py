from tests.agents.conftest import desk, kind, remote, server  # noqa: F401
from tests.gateway.conftest import (  # noqa: F401
    application,
    embedded,
    gateway,
    slack,
    telegram,
    whatsapp,
)
