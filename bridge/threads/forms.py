"""A form in its reader's words: as one question, as one for each field, and as it was filled in."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import date, time
from typing import Any

from bridge.agents.questions import Question
from bridge.agents.wording import filled
from bridge.channels.listing import as_written
from bridge.config.notices import Notices
from bridge.threads.matching import match_answer
from bridge.values.forms import (
    THOUSANDS_OR_FRACTION,
    WHOLE_FORM,
    Form,
    FormField,
    Input,
    Option,
    ShownForm,
    as_entered,
)
from bridge.values.frozen import replace

YES_OR_NO = {
    **dict.fromkeys(("yes", "y", "true", "yeah", "yep", "ja", "oui", "si", "sim"), True),
    **dict.fromkeys(("no", "n", "false", "nope", "nein", "non", "nao"), False),
}
_NOTHING = "\N{EN DASH}"


def whole_question(form: Form, notices: Notices) -> Question:
    titles = {each.name: _heading(each) for each in form.fields}
    faults = [as_written(titles.get(name, "") + why) for name, why in form.errors.items()]
    text = "\n- ".join([notices.form_check, *faults]) if faults else form.text
    return Question(text, form=replace(form, by_field=False, asking=None))


def next_question(form: Form, notices: Notices) -> Question:
    """For the first field that is wrong, or else the first that is missing."""
    lead = notices.form_one_by_one if form.by_field and form.asking is None else ""
    if not (form.by_field or form.values):
        lead = form.text
    wrong = [each for each in form.fields if each.name in form.errors]
    missing = [each for each in form.fields if each.name not in form.values]
    field = next(iter(wrong + missing), None)
    name = field.name if field else WHOLE_FORM
    faults = [as_written(why) for key, why in form.errors.items() if key in (name, WHOLE_FORM)]
    if faults and not lead:
        faults.append(notices.form_stop)
    if field:
        asking, choices = _prompt(field, notices), choices_of(field, notices)
    else:
        asking, choices = notices.form_which, tuple(each.title for each in form.fields)
    text = "\n\n".join(filter(None, [lead, "\n".join(faults).strip(), asking]))
    return Question(text, choices, form=replace(form, by_field=True, asking=name))


def is_clear_unasked(question: Question, text: str) -> bool:
    """Whether a text answers this field though its sender has not seen the prompt. A yes, a no or
    a place in a list means nothing without it, and could agree to anything."""
    assert question.form is not None
    [kind] = (each.kind for each in question.form.fields if each.name == question.form.asking)
    if kind == "boolean" or text.rstrip().endswith("?"):
        return False
    if match_answer(Question("", tuple(YES_OR_NO)), text, numbered=False):
        return False
    if kind == "choice":
        return bool(match_answer(question, text, numbered=False))
    return kind != "choices" or any(map(str.isalpha, text))


def shown_form(text: str, form: Form, token: str, notices: Notices) -> ShownForm:
    return ShownForm(
        text=text,
        token=token,
        title=form.title or notices.form_open,
        inputs=tuple(_input(form, each, notices) for each in form.fields),
        open_label=notices.form_open,
        submit_label=notices.form_submit,
        form=form,
    )


def as_submitted(form: Form, entries: Mapping[str, Any], notices: Notices) -> str:
    """A line for each field that has changed, so that the history has each value once."""
    lines = []
    for field in (each for each in form.fields if each.name in entries):
        now = _readable(field, entries[field.name], notices)
        if now != _readable(field, form.values.get(field.name), notices):
            lines.append(_heading(field) + (now or _NOTHING))
    return "\n".join(lines) or _NOTHING


def pairs_of(field: FormField, notices: Notices) -> list[tuple[Any, str]]:
    """Its choices, each with its label."""
    if field.kind == "boolean":
        return [(True, notices.yes_label), (False, notices.no_label)]
    return list(zip(field.choices, field.labels, strict=True))


def choices_of(field: FormField, notices: Notices) -> tuple[str, ...]:
    """The buttons of its own question. Where a number may be the value, Skip is none: a channel
    without buttons would list it as 1."""
    if field.kind not in ("boolean", "choice"):
        return ()
    labels = tuple(label for _, label in pairs_of(field, notices))
    return labels if field.required else (*labels, skip_label(field, notices))


def skip_label(field: FormField, notices: Notices) -> str:
    taken = notices.form_skip.casefold() in map(str.casefold, field.labels)
    return _NOTHING if taken else notices.form_skip


def _heading(field: FormField) -> str:
    return f"{field.title} " if field.title.endswith(("?", ":")) else f"{field.title}: "


def _prompt(field: FormField, notices: Notices) -> str:
    lines = [as_written(field.title, bold=True), as_written(field.description or "")]
    if field.kind == "choices":
        lines.append(notices.form_several)
    slots = {"skip": skip_label(field, notices)}
    if default := _readable(field, field.default, notices):
        lines.append(as_written(filled(notices.form_default, slots | {"value": default})))
    elif not (field.required or choices_of(field, notices)):
        lines.append(filled(notices.form_optional, slots))
    if field.kind == "choices":
        lines += [f"{n}. {as_written(label)}" for n, label in enumerate(field.labels, 1)]
    return "\n".join(filter(None, lines))


def _input(form: Form, field: FormField, notices: Notices) -> Input:
    value = form.values.get(field.name, field.default)
    options = tuple(Option(as_entered(each), label) for each, label in pairs_of(field, notices))
    entered = set(map(as_entered, value if isinstance(value, list) else [value]))
    return Input(
        name=field.name,
        title=field.title,
        kind=field.kind,
        description=field.description,
        required=field.required,
        multiline=field.multiline,
        max_length=int(field.limits.get("maxLength", 0)) or None,
        options=options,
        initial="" if options else _initial(field, value, wrong=field.name in form.errors),
        selected=tuple(each for each in options if each.value in entered),
        error=form.errors.get(field.name),
    )


def _initial(field: FormField, value: object, *, wrong: bool) -> str:
    text = as_entered(value)
    if field.kind == "decimal" and not wrong and THOUSANDS_OR_FRACTION.fullmatch(text):
        return f"{text}0"
    if field.kind not in ("date", "time"):
        return text
    # A provider's picker takes nothing else.
    with suppress(ValueError):
        if field.kind == "date":
            return date.fromisoformat(text).isoformat()
        return time.fromisoformat(text).strftime("%H:%M")
    return ""


def _readable(field: FormField, entry: object, notices: Notices) -> str:
    labels = {as_entered(value): label for value, label in pairs_of(field, notices)}
    texts = (as_entered(each).strip() for each in (entry if isinstance(entry, list) else [entry]))
    return ", ".join(labels.get(text, text) for text in texts)
