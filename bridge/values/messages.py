"""What channels and the gateway hand to each other."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

from bridge.values.cards import Button, Card, InvalidReplyError, as_buttons, listed
from bridge.values.forms import ShownForm
from bridge.values.frozen import frozen
from bridge.values.limits import MAX_BODY_BYTES, MAX_BUTTONS, MAX_CARDS, MAX_TEXT_CHARS
from bridge.values.quotes import Quote

TurnKind = Literal["message", "press", "reaction", "event"]


@frozen()
class Sender:
    """Who wrote. `id` is the provider's stable id, in the channel's normal spelling."""

    id: str
    name: str | None = None
    """The name that they show, where the provider says."""
    language: str | None = None
    """A BCP 47 tag, such as "pt-BR", where the provider says."""
    claims: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """JSON that the channel has verified about them. They cannot have made it up."""


@frozen()
class Target:
    """Where a reply goes.

    `address` names the conversation: it ends the thread id, and replies to one address leave in
    order. `details` is the channel's own note of how to reach it: the exact spelling to send to,
    a message to quote, a subject line.
    """

    address: str
    details: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class File:
    """A file of up to 50 MB, which came with a message or goes with a reply."""

    data: bytes = field(repr=False)
    name: str = "file"
    media_type: str = "application/octet-stream"


@dataclass(frozen=True, slots=True, kw_only=True)
class Attachment:
    """A file that came with a message.

    The worker fetches it by `ref`, which means something to its channel alone and holds no
    credential. A channel that already has the bytes sets `data` instead.
    """

    ref: str = ""
    name: str = "file"
    media_type: str = "application/octet-stream"
    size: int | None = None
    voice: bool = False
    data: bytes | None = field(default=None, repr=False)


@frozen(kw_only=True)
class Inbound:
    """A participant's message.

    `id` is the same on every redelivery, and differs between any two messages that the route
    could ever receive. `aliases` are other addresses known to be this same conversation.
    """

    id: str
    target: Target
    sender: Sender
    text: str
    group: bool = False
    mentioned: bool = False
    attachments: tuple[Attachment, ...] = ()
    album: str | None = None
    may_go_on: bool = False
    """Whether it is so long that the sender's app may have cut it. Its turn waits for the rest."""
    aliases: tuple[str, ...] = ()
    keyword: Literal["out", "in"] | None = None
    """Set if the provider has itself opted the sender out or in on this word, and told them."""
    kind: TurnKind = "message"
    """Any other than a message has a turn to itself, and is no command and no answer."""
    value: str | None = None
    """What the agent gets as `turn.value`."""
    quotes: tuple[Quote, ...] = ()
    """What it replies to. One that has only its `id` is looked up."""
    forwarded: bool = False
    """Whether it carries a forward, which `text` has as `quotes.forward` writes it. Then it is no
    command, no opt-out and no answer."""
    handle: str = ""
    """What the channel needs to react to it or complete it, if its target does not have that."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Edit:
    """A participant changed the message whose id was `original`. `message` has a new id."""

    original: str
    message: Inbound


@dataclass(frozen=True, slots=True, kw_only=True)
class Retraction:
    """A participant deleted the message whose id was `original`."""

    original: str
    address: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Press:
    """A participant pressed the button that carried `value`: a `Choice.value`, a `Button.token`,
    or whatever someone else put on a button of theirs."""

    id: str
    target: Target
    sender: Sender
    value: str
    group: bool = False
    """In a group, only the one who was asked may answer."""
    label: str | None = field(default=None, compare=False)
    """If the provider says. A button that is not ours arrives as a message with this text."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Submission:
    """A participant sent the form that had this `token`."""

    id: str
    target: Target
    sender: Sender
    token: str
    values: Mapping[str, Any]
    """By input's name: its text, its option's value, or a list of those. The gateway reads and
    checks them. One that is left out is blank, and other keys are passed over."""
    group: bool = False
    partial: bool = False
    """Whether one that is left out stays as it was instead."""


@dataclass(frozen=True, slots=True, kw_only=True)
class FormPress:
    """A participant pressed the button that opens the form with this `token`."""

    id: str
    target: Target
    sender: Sender
    token: str
    show: Callable[[ShownForm | str], Awaitable[None]] = field(compare=False)
    """Called at once: with the form, or with a plain notice that they have no such form open."""
    group: bool = False

    @classmethod
    def of(
        cls, press: Press, token: str, show: Callable[[ShownForm | str], Awaitable[None]]
    ) -> Self:
        return cls(
            target=press.target,
            sender=press.sender,
            token=token,
            show=show,
            id=press.id,
            group=press.group,
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Reaction:
    """A participant changed their emoji on the message for which `send` returned `to`.

    A `Retraction` of its `id` also takes back the emoji that it added.
    """

    id: str
    target: Target
    sender: Sender
    to: str
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    replaces: bool = False
    """Whether `added` is all that they now have on it."""
    group: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class DeliveryReport:
    """The provider's later word on the part for which `send` returned `provider_id`.

    `reason` goes to logs, so it names a code and its meaning, never an address or any text.
    """

    provider_id: str
    status: Literal["delivered", "read", "failed"]
    reason: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Moved:
    """The conversation at `old` goes on at `new`, and stays one thread."""

    old: str
    new: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Unreadable:
    """A message that the channel cannot read. It starts no turn; the sender gets `notice`, once
    for a run of such messages."""

    id: str
    target: Target
    sender: Sender
    notice: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Echo:
    """What a colleague has sent to a participant from the provider's own inbox or app. It starts
    no turn, and joins the participant's thread, if they have one, as an operator's message."""

    id: str
    address: str
    text: str
    sent_at: float
    """In Unix seconds."""
    typed: str = ""
    """Its words alone, where the channel `HearsItself`."""


Event = (
    Inbound
    | Edit
    | Retraction
    | Press
    | Submission
    | FormPress
    | Reaction
    | DeliveryReport
    | Moved
    | Unreadable
    | Echo
)


@dataclass(frozen=True, slots=True)
class Choice:
    """A button. `value` is at most 32 ASCII characters and comes back in a `Press`."""

    label: str
    value: str


@dataclass(frozen=True, slots=True, init=False)
class Reply:
    """What to say: Markdown, then cards, then suggestions, then files. Any may be left out.

    With no text, it has whatever was streamed. It has at most 50 cards, 500 buttons, 100,000
    characters to read and 4 MB of buttons' values. Making a reply, a card or a button with a bad
    value raises ValueError, which names the field.
    """

    text: str
    choices: tuple[Choice, ...]
    """A question's, which the gateway sets."""
    files: tuple[File, ...]
    cards: tuple[Card, ...]
    """Several are a carousel, where the channel has one."""
    suggestions: tuple[Button, ...]
    """Buttons that belong to no card. A text stands for the button with that label."""

    def __init__(
        self,
        text: str = "",
        choices: tuple[Choice, ...] = (),
        files: Iterable[File] = (),
        *,
        cards: Iterable[Card] = (),
        suggestions: Iterable[Button | str] = (),
    ) -> None:
        if not isinstance(text, str):
            raise InvalidReplyError(f"a reply's text is text, not of type {type(text).__name__}")
        if choices:
            listed(choices, Choice, "a reply takes its cards=, suggestions= and files= by name")
        _set(self, "text", text)
        _set(self, "choices", choices)
        _set(self, "files", listed(files, File, _FILES) if files else ())
        _set(self, "cards", listed(cards, Card, _CARDS) if cards else ())
        _set(self, "suggestions", as_buttons(suggestions, "suggestions") if suggestions else ())
        if cards or suggestions:
            self._check_size()

    @property
    def is_rich(self) -> bool:
        return bool(self.cards or self.suggestions)

    @property
    def buttons(self) -> list[Button]:
        """All of them, in the order in which they are shown."""
        return [*(each for card in self.cards for each in card.buttons), *self.suggestions]

    def elements(self) -> dict[str, Any]:
        """Its cards and suggestions as JSON, under those two keys. A plain reply has neither."""
        if not self.is_rich:
            return {}
        cards = [asdict(c) | {"buttons": list(map(asdict, c.buttons))} for c in self.cards]
        return {"cards": cards, "suggestions": list(map(asdict, self.suggestions))}

    @classmethod
    def with_elements(cls, text: str, elements: Mapping[str, Any]) -> Self:
        """The reverse of `elements`. Other keys are passed over."""
        cards = [
            Card(**card | {"buttons": [Button(**each) for each in card["buttons"]]})
            for card in elements.get("cards", ())
        ]
        suggestions = [Button(**each) for each in elements.get("suggestions", ())]
        return cls(text, cards=cards, suggestions=suggestions)

    @classmethod
    def in_metadata(cls, metadata: Any) -> Self:
        """What a message of the history showed. The library takes any metadata, so these keys may
        also be someone else's."""
        try:
            return cls.with_elements("", metadata)
        except (AttributeError, LookupError, TypeError, ValueError):
            return cls()

    @classmethod
    def __get_pydantic_core_schema__(cls, _: object, handler: Any) -> Any:
        """So that it can be a model's structured output."""
        from pydantic_core import core_schema

        return core_schema.no_info_after_validator_function(
            lambda given: cls(given.text, cards=given.cards, suggestions=given.suggestions),
            handler.generate_schema(_ReplyForm),
            serialization=core_schema.plain_serializer_function_ser_schema(
                lambda reply: {"text": reply.text, **reply.elements()}
            ),
        )

    def _check_size(self) -> None:
        buttons = self.buttons
        if len(self.cards) > MAX_CARDS or len(buttons) > MAX_BUTTONS:
            raise InvalidReplyError(
                f"a reply has at most {MAX_CARDS} cards, and {MAX_BUTTONS} buttons in all"
            )
        shown = [self.text, *(text for each in buttons for text in (each.label, each.url))]
        for card in self.cards:
            shown += [card.title, card.text, card.image_url, *card.fields, *card.fields.values()]
        if sum(len(text or "") for text in shown) > MAX_TEXT_CHARS:
            raise InvalidReplyError(
                f"a reply has at most {MAX_TEXT_CHARS:,} characters, with its cards and labels"
            )
        if sum(len((each.value or "").encode()) for each in buttons) > MAX_BODY_BYTES:
            raise InvalidReplyError(
                f"a reply's buttons have at most {MAX_BODY_BYTES // 2**20} MB of values in all"
            )


@dataclass(frozen=True, slots=True)
class _ReplyForm:
    """A reply: Markdown text, then any cards, then any buttons that suggest what to say next."""

    text: str = ""
    cards: tuple[Card, ...] = ()
    suggestions: tuple[Button | str, ...] = ()


_set = object.__setattr__
_FILES, _CARDS = "files are a list of bridge.File", "cards are a list of bridge.Card"


@frozen()
class Part:
    """One provider call's worth of a reply. `extra` is the channel's own JSON: entities, an HTML
    body, buttons. It is stored in the outbox and comes back unchanged."""

    text: str
    extra: Mapping[str, Any] | None = None
    file: File | None = None
    listed: tuple[str, ...] = ()
    """The tokens of the buttons that are shown as numbered lines."""
    instead: "Part | None" = None
    """A plainer form of it, with no file, to be sent if the provider refuses this one."""
