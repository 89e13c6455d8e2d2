"""A run's interrupts as questions, and the answers as the entries that resume it."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from pydantic import FiniteFloat, TypeAdapter, ValidationError

from bridge.agents import pauses
from bridge.agents.forms import InvalidFormError, form_of_schema
from bridge.agents.questions import Audience, Question
from bridge.agents.remote import Shape, answer_to
from bridge.agents.steps import Calls, Progress
from bridge.agents.turn import Turn
from bridge.agents.wording import name_of
from bridge.values.errors import AgentError
from bridge.values.history import ToolCallPart

_BOOLEAN = {"type": "boolean"}
_APPROVAL = {"type": "object", "properties": {"approved": _BOOLEAN}, "required": ["approved"]}
_UNSTATED: dict[str, dict[str, Any]] = {"tool_call": _APPROVAL, "confirmation": _BOOLEAN}
_TYPED: dict[str, TypeAdapter[Any]] = {
    "integer": TypeAdapter(int),
    "number": TypeAdapter(FiniteFloat),
    "array": TypeAdapter(list[Any]),
}


class Interrupt(Shape):
    id: str
    reason: str = ""
    message: str = ""
    tool_call_id: str = ""
    response_schema: dict[str, Any] = {}
    expires_at: datetime | None = None
    metadata: dict[str, Any] = {}


@dataclass(slots=True)
class Resume:
    thread: str | None = None
    entries: list[dict[str, Any]] = field(default_factory=list)
    waiting: dict[str, str] = field(default_factory=dict)
    """The keys of the calls that they are about, by id."""
    declined: set[str] = field(default_factory=set)


def resume_of(turn: Turn, approver: Audience) -> Resume:
    """What the turn's last pause still has to tell the agent. Pauses while a question remains."""
    steps = turn.steps.all
    places = [n for n, s in enumerate(steps) if isinstance(s, Progress) and "pause" in s.value]
    if not places or not isinstance(stored := steps[places[-1]], Progress):
        return Resume()
    pause = stored.value["pause"]
    before = (s for s in steps[: places[-1]] if isinstance(s, Calls))
    calls = {call.id: (key, call) for each in before for key, call in each.calls}
    went_on = any(isinstance(step, Calls) for step in steps[places[-1] :])
    if not any((given.key or "").startswith(pause["name"]) for given in turn.answers):
        turn.lead_in = pause["words"]
    resume = Resume(pause["thread"])
    for number, interrupt in enumerate(map(Interrupt.model_validate, pause["interrupts"])):
        key, call = calls.get(interrupt.tool_call_id, ("", None))
        # An agent with no memory would make the call again.
        if call and (went_on or turn.steps.position_of(key) is not None):
            continue
        if (end := interrupt.expires_at) and end.replace(tzinfo=end.tzinfo or UTC) < datetime.now(
            UTC
        ):
            raise AgentError("the agent's question expired before it was answered")
        payload = _payload(turn, interrupt, call, approver, f"{pause['name']}#{number}")
        resume.entries.append(
            {"interruptId": interrupt.id, "status": "resolved", "payload": payload}
        )
        if call:
            resume.waiting[call.id] = key
            if (payload.get("approved") if isinstance(payload, dict) else payload) is False:
                resume.declined.add(key)
    return resume


def _payload(
    turn: Turn, interrupt: Interrupt, call: ToolCallPart | None, approver: Audience, key: str
) -> Any:
    to = pauses.audience_in(interrupt.metadata, approver)
    if call and interrupt.reason == "tool_call":
        text = turn.wording(to).call(call.name, call.arguments)
    else:
        text = interrupt.message.strip() or turn.wording(to).readable(interrupt.metadata or "?")
    schema = interrupt.response_schema or _UNSTATED.get(interrupt.reason, {})
    fields = schema.get("properties")
    if not (fields and isinstance(fields, dict)):
        return _value(turn, text, schema, to, key)
    required = schema["required"] if isinstance(schema.get("required"), list) else []
    if "approved" in fields and required in ([], ["approved"]):
        approved = _value(turn, text, _BOOLEAN, to, key)
        why = {"reason": pauses.DECLINED} if "reason" in fields and not approved else {}
        return {"approved": approved, **why}
    if to == "sender":
        with suppress(InvalidFormError):
            form = form_of_schema(text, schema)
            for given in turn.answers:
                if given.key == key and given.form and given.form.complete:
                    return given.form.given
            turn.pause_for_form(Question(text), form, key)
    return {
        name: _value(turn, f"{text}\n\n{name_of(name)}:", described, to, f"{key}#{number}")
        for number, (name, described) in enumerate(fields.items())
        if name in required or not required
    }


def _value(turn: Turn, text: str, schema: object, to: Audience, key: str) -> Any:
    match schema:
        case {"type": "boolean"}:
            return answer_to(turn, pauses.yes_or_no(turn, text, to), key) == pauses.YES
        case {"enum": [_, *_] as values}:
            meanings = {str(each): each for each in values}
            return meanings[answer_to(turn, Question(text, tuple(meanings), to), key)]
        case {"type": str(kind)} if kind in _TYPED:
            with suppress(ValidationError):
                return _TYPED[kind].validate_json(answer_to(turn, Question(text, (), to), key))
            turn.pause(Question(text, (), to), key)
    return answer_to(turn, Question(text, (), to), key)
