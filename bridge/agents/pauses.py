"""A framework's paused run, as the gateway's questions.

The run and all that it waits for go into `turn.memo`. The questions are asked one at a time, and
the run goes on only when each has its answer, so an answer applies to the very call it was
asked about.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NoReturn

from pydantic import BeforeValidator

from bridge.agents.questions import Audience, Question
from bridge.agents.steps import as_json
from bridge.agents.turn import Turn
from bridge.agents.wording import visible
from bridge.values.history import TextPart
from bridge.values.validation import fold

YES, NO = "yes", "no"
DECLINED = "A person declined this call, so it was not run."
AudienceSetting = Annotated[Literal["sender", "operator"], BeforeValidator(fold)]


def pause_run(turn: Turn, run: Mapping[str, Any], questions: Sequence[Question]) -> NoReturn:
    asking = [[each.text, list(each.choices), each.to, list(each.labels)] for each in questions]
    turn.memo = {"run": run, "questions": asking, "answers": []}
    turn.pause(questions[0])


def resumed_run(turn: Turn) -> tuple[dict[str, Any], list[str]] | None:
    """The paused run and its answers, if there is one. Pauses again while a question remains."""
    if not isinstance(turn.memo, dict) or "run" not in turn.memo:
        return None
    # Version 0.1.0 kept no labels.
    questions = [
        Question(text, tuple(choices), to, labels=tuple(labels[0]) if labels else ())
        for text, choices, to, *labels in turn.memo["questions"]
    ]
    answers = list(turn.memo["answers"])
    if len(answers) < len(questions):
        if turn.answers and turn.answers[-1].question == questions[len(answers)]:
            answers.append(turn.answers[-1].answer)
        turn.memo = {**turn.memo, "answers": answers}
    if len(answers) < len(questions):
        turn.pause(questions[len(answers)])
    return turn.memo["run"], answers


def unsent_words(turn: Turn, sent_rounds: int = 0) -> str:
    """What the model has said beside its calls since the turn last paused."""
    answered = {(each.key or "").partition("#")[0] for each in turn.answers}
    texts: list[str] = []
    for calls in turn.steps.rounds[sent_rounds:]:
        texts += [part.text for part in calls.parts if isinstance(part, TextPart)]
        if not answered.isdisjoint(calls.keys):
            texts = []
    return "\n\n".join(texts)


def approval(turn: Turn, tool: str, arguments: object, to: Audience) -> Question:
    return yes_or_no(turn, turn.wording(to).call(tool, arguments), to)


def yes_or_no(turn: Turn, text: str, to: Audience) -> Question:
    """A question that counts as declined if its sender misses it."""
    wording = turn.wording(to)
    return Question(text, (YES, NO), to, labels=(wording.yes_label, wording.no_label))


def shown(value: object) -> str:
    """As JSON, in a code block."""
    return f"```json\n{visible(json.dumps(as_json(value), ensure_ascii=False, indent=2))}\n```"


def audience_in(value: object, default: Audience) -> Audience:
    """Anything but "sender" means the operator, so that a misspelling gives no authority away."""
    named = fold(value.get("to", default)) if isinstance(value, Mapping) else default
    return "sender" if named == "sender" else "operator"


def question_in(turn: Turn, value: object, default: Audience) -> Question:
    """A text, or a mapping with `question` and perhaps `choices` and `to`. The rest is shown."""
    if isinstance(value, str) and value.strip():
        return Question(value, (), default)
    if not isinstance(value, Mapping):
        return Question(turn.wording(default).readable(value), (), default)
    rest, to = dict(value), audience_in(value, default)
    # Any other `to`, such as a mail's recipient, is part of what is asked about.
    if fold(rest.get("to")) in ("sender", "operator"):
        del rest["to"]
    text = rest.pop("question") if isinstance(rest.get("question"), str) else ""
    choices = rest.pop("choices") if isinstance(rest.get("choices"), list | tuple) else ()
    if rest or not text.strip():
        text = f"{text}\n\n{turn.wording(to).readable(rest)}".strip()
    return Question(text, tuple(map(str, choices)), to)
