"""A question's form, as the page draws it."""

from dataclasses import dataclass

from bridge.agents.questions import Question
from bridge.config.notices import Notices
from bridge.threads.forms import shown_form
from bridge.values.forms import Input


@dataclass(frozen=True, slots=True)
class PageForm:
    token: str
    title: str
    inputs: tuple[Input, ...]
    submit_label: str
    unsigned: list[str]
    """The numbers that cannot be negative. A phone's number pad may have no minus."""


def page_form(question: Question, notices: Notices) -> PageForm | None:
    if not (form := question.form) or form.by_field:
        return None
    shown = shown_form(question.text, form, question.id, notices)
    unsigned = [
        each.name
        for each in form.fields
        if each.limits.get("minimum", each.limits.get("exclusiveMinimum", -1)) >= 0
    ]
    return PageForm(shown.token, shown.title, shown.inputs, shown.submit_label, unsigned)
