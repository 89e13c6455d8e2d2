"""A graph's interrupts as questions, and the answers as what `interrupt()` returns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage
from langgraph.types import Interrupt, StateSnapshot

from bridge.agents.langgraph.messages import added_in
from bridge.agents.pauses import DECLINED, NO, YES, approval, question_in, shown
from bridge.agents.turn import Audience, Question

_DECISIONS = {YES: {"type": "approve"}, NO: {"type": "reject", "message": DECLINED}}
_YES = r"y|yes|ja|oui|s[iíì]|sim|да"
_CONSENT = re.compile(rf"\W*({_YES}|ok|okay|true|accept|allow|confirm|proceed)\b", re.IGNORECASE)
# A question with no choices often spells them out: "(y/n)", "yes or no", "Type 'yes'".
_APPROVAL = re.compile(
    rf"""approv|authori[sz]|\byes\b|\b({_YES})\s*/|['"`]({_YES})['"`]""", re.IGNORECASE
)

Asking = tuple[Question, Mapping[str, Any]]
"""A question, and what its choices stand for. Any other answer stands for itself."""


def questions_of(
    state: StateSnapshot, approver: Audience, asked: Audience
) -> tuple[list[Question], list[Any]]:
    """What to ask, and the plan by which `resume_values` reads the answers."""
    if not state.interrupts:
        return [_breakpoint(state, approver)], []
    questions, plan = [], []
    for interrupt in state.interrupts:
        value = interrupt.value
        # LangChain's HumanInTheLoopMiddleware asks about all of a model's calls at once.
        batch = isinstance(value, Mapping) and "action_requests" in value
        askings = (
            [_tool_approval(each, approver) for each in value["action_requests"]]
            if batch
            else [_asking(interrupt, approver, asked)]
        )
        questions += [question for question, _ in askings]
        plan.append([interrupt.id, batch, [meanings for _, meanings in askings]])
    return questions, plan


def resume_values(plan: Sequence[Any], answers: Sequence[str]) -> dict[str, Any]:
    remaining, values = iter(answers), {}
    for interrupt_id, batch, meanings in plan:
        meant = [
            each.get(answer, answer) for each, answer in zip(meanings, remaining, strict=False)
        ]
        values[interrupt_id] = {"decisions": meant} if batch else meant[0]
    return values


def _tool_approval(request: Mapping[str, Any], to: Audience) -> Asking:
    return approval(request["name"], request["args"], to), _DECISIONS


def _asking(interrupt: Interrupt, approver: Audience, asked: Audience) -> Asking:
    value, schema = interrupt.value, interrupt.response_schema
    if isinstance(value, Mapping) and value.get("type") == "tool_approval":
        return _tool_approval(value, approver)
    meanings: dict[str, Any] = {}
    if isinstance(schema, dict) and schema.get("type") == "boolean":
        meanings = {YES: True, NO: False}
    elif isinstance(schema, dict):
        meanings = {str(each): each for each in schema.get("enum", ())}
    question = question_in(value, approver)
    question = replace(question, choices=tuple(meanings) or question.choices)
    if _is_plain(value, question):
        question = replace(question, to=asked)
    return question, meanings


def _is_plain(value: object, question: Question) -> bool:
    """Only words to answer: nothing to review, and no consent to give. In doubt, it is not."""
    words = isinstance(value, str) or (
        isinstance(value, Mapping) and value.keys() - {"choices"} == {"question"}
    )
    return (
        words
        and not any(map(_CONSENT.match, question.choices))
        and not any(map(_APPROVAL.search, (question.text, *question.choices)))
    )


def _breakpoint(state: StateSnapshot, to: Audience) -> Question:
    """`interrupt_before` and `interrupt_after` ask nothing, so show what would happen next."""
    text = f"Go on with {', '.join(f'`{node}`' for node in state.next)}?"
    added = added_in(state.values)
    if added and isinstance(last := added[-1], AIMessage) and last.tool_calls:
        text += f"\n\n{shown([{call['name']: call['args']} for call in last.tool_calls])}"
    return Question(text, (YES, NO), to)
