from tests.agents.conftest import desk, kind, remote, server  # noqa: F401
from tests.gateway.conftest import application, embedded, gateway, slack, telegram  # noqa: F401
