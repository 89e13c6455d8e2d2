"""The parts of one reply: their places in it, and whether its choices can be buttons."""

from bridge.channels import formatting
from bridge.values.frozen import replace
from bridge.values.messages import Part, Reply

_ROOM = len("\n(9999/9999)")


def render_parts(
    reply: Reply, dialect: formatting.Dialect, limit: int, *, numbered: bool
) -> list[Part]:
    """The text with its choices listed, then the files. If `numbered`, each of several texts
    ends with a line like (2/3), for networks that may show messages out of order."""
    markdown = formatting.with_numbered_choices(reply)
    parts = formatting.render(markdown, dialect, limit)
    if numbered and len(parts) > 1:
        parts = formatting.render(markdown, dialect, limit - _ROOM)
        parts = [Part(f"{part.text}\n({n}/{len(parts)})") for n, part in enumerate(parts, 1)]
    return parts + [Part("", file=file) for file in reply.files]


def mark_followers(parts: list[Part]) -> list[Part]:
    """Set `follows` in the `extra` of all but the first, which alone quotes what it answers."""
    if len(parts) < 2:
        return parts
    return [parts[0], *map(_following, parts[1:])]


def _following(part: Part) -> Part:
    extra = {**(part.extra or {}), "follows": True}
    return replace(part, extra=extra, instead=part.instead and _following(part.instead))


def fit_buttons(reply: Reply, *, most: int, label_units: int) -> bool:
    """If not, the choices are listed by number: a label that is cut short may mislead."""
    return (
        0 < len(reply.choices) <= most
        and bool(reply.text.strip())
        and all(
            choice.label.strip() and len(choice.label.encode("utf-16-le")) <= 2 * label_units
            for choice in reply.choices
        )
    )
