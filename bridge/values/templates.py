"""An approved WhatsApp template, named by a send or an event."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar

from bridge.values.errors import InvalidRequestError
from bridge.values.frozen import replace
from bridge.values.messages import Part

REPLY = "{reply}"
"""As the whole of a variable, it stands for the text that is being sent."""
BODY_CHARS = 1024
_KEY = "template"


class InvalidTemplateError(InvalidRequestError, ValueError):
    code = "invalid_template"


@dataclass(frozen=True, slots=True)
class NamedTemplate:
    __pydantic_config__: ClassVar[Any] = {"extra": "forbid", "coerce_numbers_to_str": True}

    name: str
    language: str | None = None
    variables: list[str] | dict[str, str] = field(default_factory=list, hash=False)
    """Those of its body: in order, or by name."""
    max_chars: int = 900
    """What its own words leave of WhatsApp's 1,024 characters, for all its variables."""

    def __post_init__(self) -> None:
        language, _, region = (self.language or "").strip().replace("-", "_").partition("_")
        spelled = "_".join(filter(None, (language.lower(), region.upper())))
        object.__setattr__(self, "name", self.name.strip())
        object.__setattr__(self, "language", spelled or None)

    @property
    def by_name(self) -> Mapping[str, str]:
        """A list's are named by their numbers, from 1."""
        given = self.variables
        return given if isinstance(given, dict) else {str(n): v for n, v in enumerate(given, 1)}

    @property
    def carries(self) -> bool:
        return REPLY in self.by_name.values()

    def in_words(self) -> str:
        """For the history, since only the provider has its words."""
        variables = ", ".join(self.by_name.values())
        return f"[Sent the template {self.name}{f' with: {variables}' if variables else ''}]"

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


def sent_as(parts: Sequence[Part], template: NamedTemplate) -> list[Part]:
    """The one part of an operator's send, which leaves as the template whatever the time."""
    return [Part(parts[0].text if parts else "", {_KEY: [template.as_json(), True]})]


def with_fallback(parts: Sequence[Part], template: NamedTemplate, *, answer: bool) -> list[Part]:
    """Parts that leave as the template if the window is closed. One that does not carry their
    text would say the same each time, so it stands for the first of the `answer` alone."""
    texts = [place for place, part in enumerate(parts) if not part.file]
    chosen = texts if template.carries else texts[:1] if answer else ()
    return [_marked(part, template) if n in chosen else part for n, part in enumerate(parts)]


def _marked(part: Part, template: NamedTemplate) -> Part:
    extra = {**(part.extra or {}), _KEY: [template.as_json(), False]}
    return replace(part, extra=extra, instead=part.instead and _marked(part.instead, template))


def unmarked(part: Part) -> tuple[Part, NamedTemplate | None, bool]:
    """A part as its channel made it, any template of its own, and whether that always goes."""
    if not part.extra or _KEY not in part.extra:
        return part, None, False
    extra = dict(part.extra)
    stored, always = extra.pop(_KEY)
    return replace(part, extra=extra or None), NamedTemplate(**stored), always
