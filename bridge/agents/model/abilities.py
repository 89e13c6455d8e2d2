"""What a turn can do, as tools for a model. They need none of the `model` extra."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from bridge.agents.model import Ability
from bridge.agents.model.protocol import ToolDefinition, Toolkit
from bridge.agents.steps import Returned
from bridge.agents.turn import Turn
from bridge.values.cards import Button, Card
from bridge.values.errors import AgentError, BridgeError
from bridge.values.history import Message, ToolCallPart
from bridge.values.messages import Reply
from bridge.values.schedules import Schedule, ScheduleError
from bridge.values.validation import explain


class _Arguments(BaseModel):
    """A tool. Its docstring and its fields' descriptions are written for the model."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
    name: ClassVar[str]

    def run(self, turn: Turn) -> object:
        raise NotImplementedError


class _Handoff(_Arguments):
    """Pass this conversation to a person on the team. Use it when the user asks for a person, or
    when you cannot help. After your next message you will answer here no more."""

    name = "handoff"

    def run(self, turn: Turn) -> str:
        turn.handoff()
        return "A person will take over once you have answered. Tell the user so, briefly."


class _Schedule(_Arguments):
    """Have yourself woken in this conversation later, to remind the user or to follow up. You then
    get `text` as an event, and your answer goes to the user. Give exactly one of at, after_seconds
    and cron. To change a schedule, cancel it with unschedule and make a new one."""

    name = "schedule"
    text: str = Field(description="A note to yourself, with all that you will need to act on it.")
    at: str | None = Field(None, description="Once, at this local time: 2030-01-31T09:00.")
    after_seconds: float | None = Field(None, description="Once, this many seconds from now.")
    cron: str | None = Field(
        None, description='Repeatedly, by five cron fields: "30 8 * * mon-fri" is weekdays at 8:30.'
    )
    zone: str | None = Field(
        None, description="A time zone such as Europe/Berlin, only if the user is in another."
    )

    def run(self, turn: Turn) -> dict[str, Any]:
        # Small models fill in every argument, with "" or 0 for those that they do not mean.
        when = {name: value or None for name, value in self.model_dump(exclude={"text"}).items()}
        made_id = turn.schedule(self.text, **when)
        [made] = (each for each in turn.schedules if each.id == made_id)
        if made.due_at.timestamp() <= (now := turn.agenda.clock()) and self.at:
            turn.unschedule(made_id)
            time = _local(datetime.fromtimestamp(now, made.due_at.tzinfo))
            raise ScheduleError(f"that time has passed; it is now {time} in {made.zone}")
        return _described(made)


class _ListSchedules(_Arguments):
    """List the schedules that you have in this conversation, with their ids."""

    name = "list_schedules"

    def run(self, turn: Turn) -> list[dict[str, Any]]:
        return list(map(_described, turn.schedules))


class _Unschedule(_Arguments):
    """Cancel one of your schedules in this conversation."""

    name = "unschedule"
    id: str = Field(description="Its id, from schedule, list_schedules or its event.")

    def run(self, turn: Turn) -> str:
        if not turn.unschedule(self.id.strip().lower()):
            raise ScheduleError(
                "no schedule has this id; list_schedules gives those that there are"
            )
        return "Cancelled."


class _Button(BaseModel):
    model_config = _Arguments.model_config
    label: str = Field(description="Best within 20 characters.")
    value: str | None = Field(None, description="What you get back when it is pressed.")
    url: str | None = Field(None, description="In place of a value: the page that it opens.")


class _Field(BaseModel):
    model_config = _Arguments.model_config
    name: str
    value: str


class _Card(BaseModel):
    model_config = _Arguments.model_config
    title: str
    text: str | None = None
    image_url: str | None = Field(None, description="Only one that you were given.")
    fields: list[_Field] | None = Field(None, description="Short facts, such as a price.")
    buttons: list[_Button] | None = Field(None, description="Best no more than three.")

    def card(self) -> Card:
        return Card(
            self.title,
            self.text,
            image_url=self.image_url or None,
            fields={each.name: each.value for each in self.fields or ()},
            buttons=[
                Button(b.label, b.value or None, url=b.url or None) for b in self.buttons or ()
            ],
        )


class _ShowCards(_Arguments):
    """Show cards, or buttons with suggested replies, below your next message. Use cards for things
    to compare or choose from, such as products. A press comes to you as the user's next message."""

    name = "show_cards"
    cards: list[_Card] | None = None
    suggestions: list[str] | None = Field(None, description="Short replies for the user to press.")

    def run(self, turn: Turn) -> str:
        cards, suggestions = [each.card() for each in self.cards or ()], self.suggestions or ()
        if not (cards or suggestions):
            raise BridgeError("give cards or suggestions")
        # The limits are the whole reply's. Past them at the commit, the turn could only fail.
        shown = [Reply.with_elements("", each) for each in turn.displayed]
        Reply(
            cards=[*(card for each in shown for card in each.cards), *cards],
            suggestions=[*(one for each in shown for one in each.suggestions), *suggestions],
        )
        turn.show(*cards, suggestions=suggestions)
        return "They will be shown below your next message. Do not repeat them in it."


class _React(_Arguments):
    """Put one emoji on the user's latest message, to acknowledge it without words."""

    name = "react"
    emoji: str = Field(description="One emoji, such as 👍.")

    def run(self, turn: Turn) -> str:
        if turn.kind == "event":
            raise BridgeError("this is an event, so there is no message to react to")
        turn.react(self.emoji)
        return "Done. If there is nothing to add, answer with no text."


_TOOLS: dict[Ability, tuple[type[_Arguments], ...]] = {
    "handoff": (_Handoff,),
    "schedule": (_Schedule, _ListSchedules, _Unschedule),
    "cards": (_ShowCards,),
    "react": (_React,),
}


def _local(time: datetime) -> str:
    return f"{time:%A %Y-%m-%dT%H:%M}"


def _described(schedule: Schedule) -> dict[str, Any]:
    shown = {"id": schedule.id, "text": schedule.text, "next": _local(schedule.due_at)}
    return shown | {"zone": schedule.zone} | ({"cron": schedule.cron} if schedule.cron else {})


@dataclass(slots=True)
class _Definition:
    name: str
    description: str | None
    parameters_json_schema: dict[str, Any]


@cache
def _definition(tool: type[_Arguments]) -> _Definition:
    schema = tool.model_json_schema()
    description = " ".join(schema.pop("description").split())
    return _Definition(tool.name, description, _plain(schema, schema.pop("$defs", {})))


def _plain(schema: dict[str, Any], named: dict[str, Any]) -> dict[str, Any]:
    """With no references, unions or titles, which some servers refuse and all count as tokens."""
    inner = schema.get("anyOf", [{}])[0] or named.get(schema.get("$ref", "").rpartition("/")[2])
    plain: dict[str, Any] = {
        key: schema[key] for key in ("type", "description", "required") if key in schema
    }
    if "properties" in schema:
        plain["properties"] = {k: _plain(v, named) for k, v in schema["properties"].items()}
    if "items" in schema:
        plain["items"] = _plain(schema["items"], named)
    return _plain(inner, named) | plain if inner else plain


class Abilities:
    """A run's toolkit: these, beside any tools of the agent's own."""

    def __init__(self, abilities: Sequence[Ability], turn: Turn, own: Toolkit | None) -> None:
        self.tools = {tool.name: tool for each in abilities for tool in _TOOLS[each]}
        self._turn, self._own = turn, own
        self.definitions: Sequence[ToolDefinition] = list(map(_definition, self.tools.values()))
        self.instructions: Sequence[str] = ()
        self.one_at_a_time = False

    async def prepare(self, messages: Sequence[Message]) -> None:
        if own := self._own:
            await own.prepare(messages)
            for name in self.tools.keys() & {tool.name for tool in own.definitions}:
                raise AgentError(f"abilities: the agent has a tool of its own named {name}")
            self.definitions = [*own.definitions, *map(_definition, self.tools.values())]
            self.instructions, self.one_at_a_time = own.instructions, own.one_at_a_time

    async def call(self, key: str, call: ToolCallPart) -> Returned:
        if (tool := self.tools.get(call.name)) is None:
            if self._own:
                return await self._own.call(key, call)
            return Returned(
                key, f"There is no such tool. There are: {', '.join(self.tools)}.", True
            )
        try:
            return Returned(key, tool.model_validate(call.arguments or {}).run(self._turn))
        except ValidationError as error:
            fault = explain(error)
        except BridgeError as error:
            fault = str(error)
        return Returned(key, f"Nothing was done: {fault}. Mend that, and call again.", True)
