"""The routes of a run. Each has an agent and a provider of its own."""

import json
from dataclasses import dataclass, replace

from tests.support.model_server import KEY, NAME

MODEL, HEALTHY, UNRULY, MOVING = "model", "healthy", "unruly", "moving"
QUESTION_EVENTS = ["question.opened", "question.closed"]
_AGENT = "tests.faults.agent"


@dataclass(frozen=True)
class Route:
    name: str
    agent: str | None
    """The body of its agent's table. With none it shares the unruly route's agent."""
    moods: dict[str, int]
    """What a message in a burst may ask of the agent, with each one's weight. A route with none
    gets only the messages that faults send it."""

    @property
    def acts(self):
        """Whether its agent can make buttons and schedules, and ask an operator."""
        return self.agent == _PYTHON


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
        Route("plain", _PYTHON, {"": 16, "slow": 2, "say": 1, "say slow": 1}),
        Route(
            "steps",
            _PYTHON,
            {"": 3, "act": 3, "say act": 1, "act slow": 1, "say act slow": 1, "say act retry": 1},
        ),
        Route(MODEL, _MODEL, {"": 3, "act": 4, "act slow": 2}),
        Route(HEALTHY, _PYTHON, {"": 1}),
        Route(UNRULY, _PYTHON, {}),
        Route(MOVING, None, {}),
    )
}
_TABLES = """
[routes.{name}]
agent = "{agent}"
allow = "everyone"
turns_per_hour = 0
pace_sends = false

[routes.{name}.channel]
{channel}
"""


def row_of(name):
    """The moving route's later names end in a number."""
    return name.rstrip("0123456789")


def route_named(name):
    return replace(ROUTES[row_of(name)], name=name)


def _keys(table):
    return "\n".join(f"{key} = {json.dumps(value)}" for key, value in table.items())


def write_routes(folder, providers, model_url, webhook, moving=MOVING):
    """`moving` is the name that that route now goes by."""
    tables = [f"[[webhooks]]\n{_keys(webhook.config(events=QUESTION_EVENTS))}"]
    for name, provider in providers.items():
        if agent := ROUTES[name].agent:
            tables.append(f"[agents.{name}]{agent.format(model_url=model_url)}")
        tables.append(
            _TABLES.format(
                name=moving if name == MOVING else name,
                agent=name if agent else UNRULY,
                channel=_keys(provider.config()),
            )
        )
    # A process may be starting, and must not read half of it.
    (draft := folder / "bridge.new").write_text("\n".join(tables))
    draft.replace(folder / "bridge.toml")
