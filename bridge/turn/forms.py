"""A turn that waits on a form. Its agent runs again only once every field has a value.

Each asking is a question of its own, stored with the values so far. So whichever process gets a
click can open the modal.
"""

from collections.abc import Sequence

from bridge.agents.questions import Answered, Question
from bridge.agents.turn import Turn
from bridge.threads.forms import next_question, shown_form, whole_question
from bridge.threads.questions import question_id
from bridge.turn.beginning import Begun
from bridge.turn.filling import Filling
from bridge.values.forms import Form
from bridge.values.frozen import replace
from bridge.values.messages import Part


def answers_of(begun: Begun) -> list[Answered]:
    language = begun.inputs.said[-1].envelope.sender.language or begun.route.config.language
    filling = Filling(begun.notices, english=language.partition("-")[0] == "en")
    return list(map(filling.after, begun.inputs.answers))


def goes_on(turn: Turn) -> bool:
    """If the last answer has left its form unfinished, that is the turn's question again."""
    last = turn.answers[-1]
    if not last.form or last.form.complete:
        return False
    turn.question, turn.question_key = Question(last.form.text, form=last.form), last.key
    return True


def follows_on(begun: Begun, question: Question) -> bool:
    """For a question that a form has asked with no run of its agent."""
    form, last = question.form, begun.inputs.answers[-1]
    typed = last.entries is None and last.question.form and last.question.form.asking
    return bool(typed and form and form.asking and not form.errors)


def put(begun: Begun, form: Form) -> tuple[Question, Sequence[Part] | None]:
    """The question to ask now, with its parts if the channel has drawn the whole form."""
    route, notices = begun.route, begun.notices
    if route.forms and not form.by_field:
        question, token = whole_question(form, notices), question_id(begun.record.id, begun.attempt)
        parts = route.forms.draw_form(shown_form(question.text, form, token, notices))
        if parts and not route.read_back:
            text = question.text if len(parts) == 1 else ""
            *_, plain = route.notice(f"{text}\n\n{notices.form_by_typing}".strip())
            parts = [*parts[:-1], replace(parts[-1], instead=plain)]
        if parts is not None:
            return question, parts
    return next_question(form, notices), None
