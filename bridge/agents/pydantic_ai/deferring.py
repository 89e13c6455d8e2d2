"""A tool's call that waits for a person: for a yes, or for the answer that is its result."""

from typing import Any, NoReturn

from pydantic_ai.messages import ModelMessagesTypeAdapter

from bridge.agents import pauses
from bridge.agents.pydantic_ai.messages import to_steps
from bridge.agents.questions import Answered, Audience, Question
from bridge.agents.steps import Returned
from bridge.agents.turn import Turn
from bridge.values.errors import AgentError

APPROVAL, RESULT = "approval", "question"


def approved(turn: Turn, key: str) -> bool:
    return _answer(turn, key, APPROVAL) == pauses.YES


def settled(turn: Turn, key: str) -> Returned | None:
    """The call's result, if a person has given it or has said no."""
    if (answer := _answer(turn, key, RESULT)) is not None:
        return Returned(key, answer)
    declined = _answer(turn, key, APPROVAL) not in (None, pauses.YES)
    return Returned(key, pauses.DECLINED, True) if declined else None


def _answer(turn: Turn, key: str, kind: str) -> str | None:
    """A call's key follows from its tool and arguments, so this answered that very call."""
    return next((each.answer for each in turn.answers if each.key == f"{key}#{kind}"), None)


def ask_approval(
    turn: Turn, key: str, tool: str, arguments: Any, notes: object, default: Audience
) -> NoReturn:
    question = pauses.approval(turn, tool, arguments, pauses.audience_in(notes, default))
    turn.pause(question, f"{key}#{APPROVAL}")


def ask_result(turn: Turn, key: str, arguments: Any, notes: object, kind: str | None) -> NoReturn:
    if kind != RESULT:
        raise AgentError("a tool deferred its call to an outside executor, and a turn has none")
    turn.pause(pauses.question_in(turn, notes or arguments, "sender"), f"{key}#{RESULT}")


async def adopt_paused_run(turn: Turn) -> None:
    """Version 0.1.0 kept a paused run in the memo. Its calls and results become steps."""
    if not (paused := pauses.resumed_run(turn)):
        return
    run, answers = paused
    messages = ModelMessagesTypeAdapter.validate_json(run["messages"])
    if not turn.steps.rounds:
        await turn.steps.store(*to_steps(turn.steps, messages))
    # Some servers number each response's calls afresh, so only the round that paused will do.
    paused_round = turn.steps.rounds[sum(bool(getattr(m, "tool_calls", ())) for m in messages) - 1]
    keys = {call.id: key for key, call in paused_round.calls}
    turn.answers = [
        *turn.answers,
        *(
            Answered(Question(""), answer, f"{keys[call_id]}#{kind}")
            for (call_id, kind), answer in zip(run["calls"], answers, strict=True)
        ),
    ]
