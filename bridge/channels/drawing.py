"""Cutting a reply with cards into the messages that a provider can draw.

A channel says only how it draws one message, or that it cannot. What it cannot draw is written as
text, and each message that it draws carries that text, for if the provider refuses.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, product

from bridge.channels import formatting
from bridge.channels.listing import Render, as_markdown, as_text
from bridge.values.cards import Button, Card
from bridge.values.frozen import replace
from bridge.values.messages import Part, Reply

Draw = Callable[[Reply], Part | None]
"""One message that shows all of this piece of a reply, or None."""

POINTER = "👇"
"""Stands for the text, where a provider takes no buttons without one. It needs no language."""
_CARDS_A_MESSAGE = 10
# No provider's message holds more, so more than this is not parsed just to be turned down.
_MESSAGE_CHARS = 4096


def in_messages(reply: Reply, draw: Draw, render: Render) -> list[Part]:
    """Offers `draw` pieces of the reply, the largest first. It returns a part that shows all of
    a piece, or None. What it does not draw, or `send` then refuses, is written by `render`."""
    parts, at, suggestions = list[Part](), 0, reply.suggestions
    text, written = reply.text.strip() and reply.text, list[Card]()

    def write_out(buttons: Sequence[Button] = ()) -> None:
        nonlocal text, written
        parts.extend(as_text(Reply(text, cards=written, suggestions=buttons), render))
        text, written = "", []

    while at < len(reply.cards):
        lead = "" if written else text
        for piece in _pieces(lead, reply.cards[at:], suggestions):
            if part := _drawn(piece, draw, render):
                text = "" if piece.text else text
                write_out()
                parts.append(part)
                at += len(piece.cards)
                suggestions = () if piece.suggestions else suggestions
                break
        else:
            written.append(reply.cards[at])
            at += 1
    for ahead, lead in _last_words(text, alone=bool(written)) if suggestions else ():
        if part := _drawn(Reply(lead, suggestions=suggestions), draw, render):
            text, suggestions = ahead, ()
            write_out()
            parts.append(part)
            break
    write_out(buttons=suggestions)
    return [*parts, *(render(Reply(files=reply.files)) if reply.files else ())]


def with_choices(question: Reply, render: Render) -> Sequence[Part]:
    """Its parts. If its choices are drawn as buttons, they go by number once those are refused."""
    parts = render(question)
    written = render(Reply(formatting.with_numbered_choices(question)))
    if parts == written or parts[:-1] != written[:-1] or parts[-1].instead:
        return parts
    return [*parts[:-1], replace(parts[-1], instead=written[-1])]


def without_buttons(piece: Reply, drawn: Sequence[Button]) -> str:
    """The Markdown of all but its images and the buttons that the channel draws."""
    left_out = set(map(id, drawn))

    def rest(buttons: Sequence[Button]) -> list[Button]:
        return [button for button in buttons if id(button) not in left_out]

    cards = [replace(card, image_url=None, buttons=rest(card.buttons)) for card in piece.cards]
    return as_markdown(Reply(piece.text, cards=cards, suggestions=rest(piece.suggestions)))


def one_part(markdown: str, dialect: formatting.Dialect, limit: int) -> Part | None:
    """None if it is blank, or takes more than one."""
    parts = formatting.render(markdown, dialect, limit) if len(markdown) <= 4 * limit else []
    return parts[0] if len(parts) == 1 else None


def fits(text: str, limit: int) -> bool:
    return formatting.PLAIN.size(Part(text)) <= limit


def is_web_or_reply(button: Button) -> bool:
    """No chat opens mailto: or tel: from a button, so those are written out."""
    return button.url is None or button.url.startswith("http")


def _pieces(lead: str, cards: Sequence[Card], suggestions: Sequence[Button]) -> Iterator[Reply]:
    """What the next message might hold, the most first."""
    leads = [lead, ""] if 0 < len(lead) <= _MESSAGE_CHARS else [""]
    lengths = accumulate(map(_length, cards[:_CARDS_A_MESSAGE]))
    most = sum(length <= _MESSAGE_CHARS for length in lengths)
    runs = [cards[:count] for count in range(max(most, 1), 0, -1)]
    if cards[0].image_url:
        runs.append([_image_as_link(cards[0])])
    for run in runs:
        endings = [suggestions, ()] if suggestions and len(run) == len(cards) else [()]
        for text, ending in product(leads, endings):
            yield Reply(text, cards=run, suggestions=ending)


def _length(card: Card) -> int:
    return sum(map(len, (card.title, card.text or "", *card.fields, *card.fields.values())))


def _last_words(text: str, *, alone: bool) -> Iterator[tuple[str, str]]:
    """What might go ahead of the suggestions' message, and what in it."""
    if not alone and 0 < len(text) <= _MESSAGE_CHARS:
        yield "", text
    ahead, _, last = text.rstrip().rpartition("\n\n")
    if not alone and ahead and "```" not in text and "~~~" not in text:
        yield ahead, last
    yield text, ""


def _drawn(piece: Reply, draw: Draw, render: Render) -> Part | None:
    if (part := draw(piece)) is None or len(written := as_text(piece, render)) != 1:
        return None
    instead = written[0]
    # It is most often an image that is refused, and the buttons need not go with it.
    if any(card.image_url for card in piece.cards) and (
        linked := draw(replace(piece, cards=tuple(map(_image_as_link, piece.cards))))
    ):
        instead = replace(linked, instead=instead)
    return replace(part, instead=instead)


def _image_as_link(card: Card) -> Card:
    if not card.image_url:
        return card
    text = "\n\n".join(filter(None, [f"<{card.image_url}>", card.text]))
    return replace(card, image_url=None, text=text)
