"""The form that a JSON Schema or a Pydantic model asks for, and the model's own verdict on it."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar, get_args

from pydantic import AwareDatetime, BaseModel, PydanticUserError, ValidationError
from pydantic_core import to_json

from bridge.values.errors import AgentError
from bridge.values.forms import (
    MAX_CHOICES,
    MAX_FIELDS,
    WHOLE_FORM,
    FieldKind,
    Form,
    FormField,
    as_entered,
)
from bridge.values.frozen import replace

Model = TypeVar("Model", bound=BaseModel)
Schema = Mapping[str, Any]

_NAME_CHARS, _LINE_CHARS, _ONE_LINE_CHARS = 100, 1000, 200
_FORMATS: dict[str, FieldKind] = {
    "email": "email",
    "date": "date",
    "time": "time",
    "date-time": "datetime",
}
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_SIZES = ("minLength", "maxLength", "minItems", "maxItems")
_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|_")


class InvalidFormError(AgentError):
    pass


def form_of_model(text: str, model: type[BaseModel]) -> Form:
    if not (isinstance(model, type) and issubclass(model, BaseModel)):
        raise InvalidFormError("a form is a subclass of Pydantic's BaseModel")
    for name, info in model.model_fields.items():
        if AwareDatetime in (info.annotation, *get_args(info.annotation)):
            raise _refusal(name, "needs a time zone, which people do not type; use datetime")
    try:
        form = form_of_schema(text, model.model_json_schema())
    except PydanticUserError:
        raise InvalidFormError("the form has a field whose type has no JSON Schema") from None
    return replace(form, title=_spaced(model.__name__)) if form.title == model.__name__ else form


def form_of_schema(text: str, schema: Schema) -> Form:
    properties, required = schema.get("properties"), schema.get("required", [])
    if not (isinstance(properties, dict) and 0 < len(properties) <= MAX_FIELDS):
        raise InvalidFormError(f"a form is an object with 1 to {MAX_FIELDS} fields of its own")
    fields = []
    for name, described in properties.items():
        try:
            fields.append(_field(name, described, schema, required=name in required))
        except (AttributeError, LookupError, TypeError, RecursionError):
            raise _refusal(name, "is not described in valid JSON Schema") from None
    if len({each.title.casefold() for each in fields}) < len(fields):
        raise InvalidFormError("two of the form's fields have the same title")
    title = schema.get("title")
    title = " ".join(title.split()) if isinstance(title, str) else None
    return Form(text=text, title=title or None, fields=tuple(fields))


def validated(model: type[Model], form: Form) -> Model | Form:
    """The instance, or else the complete form with what the model's validators have against it."""
    # A field that may be None and has no default must be given even when it was skipped.
    skipped = dict.fromkeys(model.model_json_schema().get("required", ()))
    try:
        # As JSON, so that a strict model takes a date's text too.
        return model.model_validate_json(to_json(skipped | form.given))
    except ValidationError as error:
        errors: dict[str, str] = {}
        for fault in error.errors(include_url=False, include_input=False):
            name = next((str(n) for n in fault["loc"][:1] if n in form.values), WHOLE_FORM)
            errors.setdefault(name, re.sub(r"^(Value error|Assertion failed), ", "", fault["msg"]))
        return with_errors(form, errors)


def with_errors(form: Form, errors: Mapping[str, str]) -> Form:
    if errors.keys() - {WHOLE_FORM, *(each.name for each in form.fields)}:
        raise InvalidFormError("an error names a field that the form does not have")
    lines = {name: " ".join(why.split())[:_LINE_CHARS] or "?" for name, why in errors.items()}
    return replace(form, errors=lines)


def _field(name: str, described: Schema, root: Schema, *, required: bool) -> FormField:
    if not 0 < len(name) <= _NAME_CHARS:
        raise _refusal(name, f"needs a name of 1 to {_NAME_CHARS} characters")
    forms = _alternatives(described, root)
    given = [each for each in forms if each.get("type") != "null"]
    kind, choices = _kind(name, given, root)
    labels = [_line(name, label) for _, label in choices]
    if len(choices) > MAX_CHOICES:
        raise _refusal(name, f"has more than {MAX_CHOICES} choices")
    if len(choices) > min(len(set(labels)), len({as_entered(value) for value, _ in choices})):
        raise _refusal(name, "has two choices that read the same")
    own = given[0]
    limits = {key: own[key] for key in (*_BOUNDS, *_SIZES, "pattern") if key in own}
    for key, limit in list(limits.items()):
        if key in _BOUNDS and kind not in ("integer", "number", "decimal"):
            del limits[key]
        elif not isinstance(limit, str if key == "pattern" else int | float):
            raise _refusal(name, f"has a {key} of the wrong type")
    description = described.get("description")
    return FormField(
        name=name,
        title=_line(name, described.get("title") or _spaced(name)),
        kind=kind,
        description=_line(name, description) if description else None,
        required=required and len(given) == len(forms),
        default=described.get("default"),
        choices=tuple(value for value, _ in choices),
        labels=tuple(labels),
        multiline=kind == "text" and limits.get("maxLength", 0) > _ONE_LINE_CHARS,
        limits=limits,
    )


def _alternatives(schema: Schema, root: Schema) -> list[Schema]:
    """Each thing that it may be, with references followed."""
    if reference := schema.get("$ref"):
        _, section, name = (*reference.split("/"), "", "")[:3]
        # A shared type's title is its own, and not that of a choice.
        target = {k: v for k, v in root[section][name].items() if k != "title"}
        return _alternatives(target | {k: v for k, v in schema.items() if k != "$ref"}, root)
    if several := schema.get("anyOf") or schema.get("oneOf"):
        shared = {k: v for k, v in schema.items() if k not in ("anyOf", "oneOf", "title")}
        return [one for each in several for one in _alternatives(shared | each, root)]
    if "enum" in schema:
        values = schema["enum"]
        return [{"type": "null"} if each is None else {"const": each} for each in values]
    if isinstance(types := schema.get("type"), list):
        return [{**schema, "type": each} for each in types]
    return [schema]


def _kind(name: str, forms: list[Schema], root: Schema) -> tuple[FieldKind, list[tuple[Any, str]]]:
    if choices := _choices(forms):
        return "choice", choices
    types, shape = {each.get("type") for each in forms}, forms[0].get("format")
    if types == {"array"} and (choices := _choices(_alternatives(forms[0].get("items", {}), root))):
        return "choices", choices
    if shape == "password":
        raise _refusal(name, "is a secret, and a form's values stay in the chat and the history")
    if types == {"string"} and len(forms) == 1 and shape != "binary":
        return _FORMATS.get(shape or "", "text"), []
    if types in ({"number"}, {"number", "integer"}):
        return "number", []
    if types == {"number", "string"}:
        return "decimal", []
    if types in ({"integer"}, {"boolean"}):
        return "integer" if "integer" in types else "boolean", []
    raise _refusal(
        name, "is not one text, number, boolean, date, time or choice, nor a list of choices"
    )


def _choices(forms: list[Schema]) -> list[tuple[Any, str]]:
    if not all(isinstance(each.get("const"), str | int | float) for each in forms):
        return []
    # A lone `const` has its field's title.
    titled = len(forms) > 1
    return [(e["const"], (titled and e.get("title")) or str(e["const"])) for e in forms]


def _line(name: str, text: str) -> str:
    if not 0 < len(line := " ".join(text.split())) <= _LINE_CHARS:
        raise _refusal(name, f"needs titles, choices and texts of 1 to {_LINE_CHARS:,} characters")
    return line


def _spaced(name: str) -> str:
    return _WORD_START.sub(" ", name).strip().capitalize()


def _refusal(name: str, cause: str) -> InvalidFormError:
    # The cause goes to the log, and a model may have made the name from anything.
    error = InvalidFormError(f"a form's field {cause}")
    error.add_note(f"The field is {name[:_NAME_CHARS]!r}.")
    return error
