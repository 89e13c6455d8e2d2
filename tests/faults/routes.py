"""The routes of a run. Each has an agent and a provider of its own."""

import json
from dataclasses import dataclass

from tests.support.model_server import KEY, NAME

HEALTHY, UNRULY = "healthy", "unruly"
_AGENT = "tests.faults.agent"


@dataclass(frozen=True)
class Route:
    name: str
    agent: str
    """The body of its agent's table."""
    moods: dict[str, int]
    """What a message in a burst may ask of the agent, with each one's weight. A route with none
    gets only the messages that faults send it."""


_PYTHON = f"""
kind = "python"
target = "{_AGENT}:reply"
forget = "{_AGENT}:forget"
state = {{{{ last = "thread" }}}}
"""
_MODEL = f"""
kind = "model"
model = "{NAME}"
base_url = "{{model_url}}"
api_key = "{KEY}"
history = "all"
deps = "{_AGENT}:begin"
tools = ["{_AGENT}:reserve", "{_AGENT}:pay", "{_AGENT}:refund"]
approve = {{{{ refund = "sender" }}}}
"""
ROUTES = {
    route.name: route
    for route in (
        Route("plain", _PYTHON, {"": 9, "slow": 1}),
        Route("steps", _PYTHON, {"": 3, "act": 4, "act slow": 2, "act retry": 1}),
        Route("model", _MODEL, {"": 3, "act": 4, "act slow": 2}),
        Route(HEALTHY, _PYTHON, {"": 1}),
        Route(UNRULY, _PYTHON, {}),
    )
}
_TABLES = """
[agents.{name}]
{agent}

[routes.{name}]
agent = "{name}"
allow = "everyone"
turns_per_hour = 0
pace_sends = false

[routes.{name}.channel]
{channel}
"""


def route_file(providers, model_url):
    return "".join(
        _TABLES.format(
            name=name,
            agent=ROUTES[name].agent.format(model_url=model_url),
            channel="\n".join(f"{k} = {json.dumps(v)}" for k, v in provider.config().items()),
        )
        for name, provider in providers.items()
    )
