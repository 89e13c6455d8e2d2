"""A graph's interrupts as questions, and the answers as what `interrupt()` returns."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage
from langgraph.types import Interrupt, StateSnapshot

from bridge.agents.langgraph.messages import added_in
from bridge.agents.pauses import DECLINED, NO, YES, approval, question_in, yes_or_no
from bridge.agents.questions import Audience, Question
from bridge.agents.turn import Turn
from bridge.agents.wording import filled, name_of
from bridge.values.frozen import replace

_DECISIONS = {YES: {"type": "approve"}, NO: {"type": "reject", "message": DECLINED}}

Asking = tuple[Question, Mapping[str, Any]]
"""A question, and what its choices stand for. Any other answer stands for itself."""


def questions_of(
    turn: Turn, state: StateSnapshot, approver: Audience, sender_nodes: Collection[str]
) -> tuple[list[Question], list[Any]]:
    """What to ask, and the plan by which `resume_values` reads the answers.

    No words tell "Which day?" from "Refund?", so the sender is asked only where the graph or its
    table says so.
    """
    if not state.interrupts:
        return [_breakpoint(turn, state, approver)], []
    questions, plan = [], []
    theirs = {
        each.id for task in state.tasks if task.name in sender_nodes for each in task.interrupts
    }
    for interrupt in state.interrupts:
        value = interrupt.value
        # LangChain's HumanInTheLoopMiddleware asks about all of a model's calls at once.
        batch = isinstance(value, Mapping) and "action_requests" in value
        askings = (
            [_tool_approval(turn, each, approver) for each in value["action_requests"]]
            if batch
            else [
                _asking(turn, interrupt, approver, "sender" if interrupt.id in theirs else approver)
            ]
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


def _tool_approval(turn: Turn, request: Mapping[str, Any], to: Audience) -> Asking:
    return approval(turn, request["name"], request["args"], to), _DECISIONS


def _asking(turn: Turn, interrupt: Interrupt, approver: Audience, asked: Audience) -> Asking:
    value, schema = interrupt.value, interrupt.response_schema
    if isinstance(value, Mapping) and value.get("type") == "tool_approval":
        return _tool_approval(turn, value, approver)
    question = question_in(turn, value, asked)
    if isinstance(schema, dict) and schema.get("type") == "boolean":
        return yes_or_no(turn, question.text, question.to), {YES: True, NO: False}
    meanings = (
        {str(each): each for each in schema.get("enum", ())} if isinstance(schema, dict) else {}
    )
    return replace(question, choices=tuple(meanings) or question.choices), meanings


def _breakpoint(turn: Turn, state: StateSnapshot, to: Audience) -> Question:
    """`interrupt_before` and `interrupt_after` ask nothing, so show what would happen next."""
    wording, added = turn.wording(to), added_in(state.values)
    text = filled(wording.go_on, {"action": ", ".join(map(name_of, state.next))})
    if added and isinstance(last := added[-1], AIMessage):
        for call in last.tool_calls:
            text += f"\n\n{wording.readable({call['name']: call['args']})}"
    return yes_or_no(turn, text, to)
