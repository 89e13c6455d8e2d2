"""The channel protocol.

A channel only translates. Dedupe, order, retries and pacing belong to the gateway. Each extra
ability is a protocol of its own, which a channel has by having its methods.
"""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from pydantic import AfterValidator, BaseModel, ConfigDict, SecretStr

from bridge.values.errors import BridgeError
from bridge.values.forms import ShownForm
from bridge.values.frozen import frozen
from bridge.values.messages import (
    Attachment,
    DeliveryReport,
    Event,
    File,
    Inbound,
    Part,
    Reply,
    Sender,
    Target,
)
from bridge.values.templates import NamedTemplate
from bridge.values.waits import safe_wait_s

if TYPE_CHECKING:
    from bridge.channels.network import Network


class ChannelError(BridgeError):
    """A provider call failed. The message is stored and logged, so it names a code and its
    meaning and never holds text, an address, a URL or a secret."""

    code = "channel_error"

    @property
    def retry_after_s(self) -> float | None:
        return self._wait_s

    @retry_after_s.setter
    def retry_after_s(self, asked: float | None) -> None:
        # Any channel may pass on a provider's figure unread, and it ends up as a due time.
        self._wait_s = safe_wait_s(asked)


class Refused(ChannelError):
    """The provider said no, and would say so again. The part fails, and the next one goes."""

    code = "refused"


class BadCredentials(Refused):
    """The provider refuses the account itself, whoever the recipient: its token is dead, say.
    No part fails for that. They wait until the account works again."""


class DraftStopped(Refused):
    """The participant has pressed the provider's own button that stops a draft. Raised by
    `show_draft`, it ends the turn as `/stop` does, and the draft is left as it is."""


class Deferred(ChannelError):
    """Nothing happened, and a later try may work: after `retry_after_s`, if the provider said, and
    an hour at most. Later replies to the address wait."""

    code = "deferred"


class Unavailable(Deferred):
    """The provider cannot be reached, or says that it is out of service. It is tried again, and
    counts towards an outage."""


class UnknownOutcome(ChannelError):
    """The request left, and no clear answer came back; any other exception means the same. The
    part is sent again. It is held for an operator the fifth time, if other sends on the route
    have succeeded between, or at once on a route with `unknown_outcome = "hold"`."""

    code = "unknown_outcome"


class ServerFault(UnknownOutcome):
    """The provider broke, and had probably done nothing. That is an outage, which is outlasted
    like one, except on a route that would rather hold a part than risk a second copy."""


class SentInPart(Exception):
    """No failure: a part has turned out to need several calls, and the first has been made. The
    rest keeps the part's place, so a later failure repeats nothing."""

    def __init__(self, provider_id: str, sent: Part, rest: Part) -> None:
        super().__init__("a part was sent only in part")
        self.provider_id, self.sent, self.rest = provider_id, sent, rest


class Keeper(Protocol):
    """One text that all of a route's processes share, and that outlives them. It is stored as it
    is, so it holds no content or address, and a secret only if that is sealed."""

    async def read(self) -> str | None:
        """Raises Deferred."""

    async def write(self, value: str) -> None: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class ChannelContext:
    """What a channel is given. Every connection it makes goes through `network`."""

    route: str
    network: "Network"
    webhook_url: str | None = None
    """`BRIDGE_PUBLIC_URL` + `/hooks/{route}`, when that is set."""
    listens: bool = False
    """Whether the route remembers the talk in its groups."""
    keeper: Keeper | None = None


class ChannelConfig(BaseModel):
    """A route's `channel` table. Subclasses are found by the `threadbridge.channels` entry point
    named by `kind`, and keep credentials in `SecretStr` fields."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        str_strip_whitespace=True,
        coerce_numbers_to_str=True,
        hide_input_in_errors=True,
    )

    kind: str

    def open(self, context: ChannelContext) -> "Channel":
        """Build the channel, without any I/O. Raises ConfigError."""
        raise TypeError(f"{type(self).__name__} must define open()")


@dataclass(frozen=True, slots=True, kw_only=True)
class Rate:
    """At most one send every `interval_s` on average, after a first `burst`."""

    interval_s: float
    burst: int = 1


@dataclass(frozen=True, slots=True, kw_only=True)
class Pace:
    address: Rate | None = None
    account: Rate | None = None


@frozen(kw_only=True)
class Outgoing:
    """One part on its way out."""

    key: str
    """An idempotency key: 24 hex digits, the same on every attempt at this part."""
    target: Target
    part: Part
    message_id: str
    thread_id: str
    draft: str | None = None
    """The handle of a streamed draft that this part replaces."""
    may_divide: bool = False
    """Whether the caller takes `SentInPart`."""
    file_url: str | None = None
    """A signed, short-lived public URL of `part.file`, when `BRIDGE_PUBLIC_URL` is set."""
    by_operator: bool = False
    """Whether it is an operator's own send, made now and not scheduled."""


class Channel(Protocol):
    """What every channel has."""

    def target(self, typed: str) -> Target:
        """The target for an address or a sender's id as a person would type it. Every spelling
        of one address gives one `Target.address`. Raises InvalidRequestError, naming the cause."""

    def render(self, reply: Reply) -> Sequence[Part]:
        """Cut a reply into parts that are each valid alone. Choices that cannot be buttons are
        listed by number; a file that cannot be sent is still a part, which `send` refuses."""

    def pace(self, target: Target) -> Pace:
        """The provider's rate limits."""

    async def send(self, outgoing: Outgoing) -> str | None:
        """Send one part, once. Raises Refused, Deferred or UnknownOutcome, or a kind of one.

        Returns the provider's id if a report, a reaction or a quote may later name it, else None.
        """


@frozen(kw_only=True)
class Webhook:
    """A provider's request, untouched. Header names are lower case."""

    body: bytes
    headers: Mapping[str, str]
    method: str = "POST"
    query: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Ack:
    body: bytes = b""
    media_type: str = "text/plain"
    status: int = 200


@frozen()
class Pickup:
    """A participant has asked for a file that a part offered them."""

    link: str
    """What follows the last slash of that part's `Outgoing.file_url`."""
    hand_over: Callable[[File | None], Awaitable[DeliveryReport]]
    """Called once the request is acknowledged: with None if the link is wrong or has expired."""


@frozen()
class Received:
    events: Sequence[Event] = ()
    ack: Ack = field(default=Ack())
    afterwards: Callable[[], Awaitable[object]] | None = None
    """A courtesy call, made once the events are stored and acknowledged. It may fail."""
    pickup: Pickup | None = None


@runtime_checkable
class TakesWebhooks(Protocol):
    """Requests to `/hooks/{route}`. Their events are stored before they are acknowledged."""

    redelivers: bool
    """Whether the provider sends a webhook again after a 503."""

    async def receive(self, webhook: Webhook) -> Received:
        """Verify the sender before anything else, then parse.

        Raises UnauthorizedError, or InvalidRequestError for a body that is not the provider's.
        Events that start no turn, and malformed items beside good ones, are left out.
        """


class Inbox(Protocol):
    """A listener's way in."""

    cursor: str | None
    """The last cursor that any worker stored for this route. It must hold no content."""

    async def put(self, events: Sequence[Event], cursor: str | None = None) -> None:
        """Store events, then the cursor that covers them. Acknowledge only afterwards."""

    async def recent_targets(self, most: int) -> Sequence[Target]:
        """Where the route's latest direct conversations are, newest first. It is for a provider
        that keeps missed messages but cannot say whose: a cursor may hold no address."""


@runtime_checkable
class Listens(Protocol):
    async def listen(self, inbox: Inbox) -> None:
        """Receive until cancelled, in one worker at a time.

        The gateway calls it again, with backoff, when it returns or raises: after
        `retry_after_s` if the error has one, and after some minutes if it is Refused.
        """


@runtime_checkable
class Registers(Protocol):
    async def register(self) -> None:
        """Tell the provider where the webhook is. Workers retry it until it succeeds."""


@runtime_checkable
class Renews(Protocol):
    async def renew(self) -> None:
        """Renew a credential or a subscription, if that is due. Each worker calls it as it
        starts and then hourly, and retries a failure, which is a fault while it lasts.
        Share a new credential, encrypted, through `context.keeper`."""


@runtime_checkable
class Checks(Protocol):
    async def check(self) -> Sequence[str]:
        """What is wrong with the credentials or the registration, each with how to mend it.
        It changes nothing at the provider."""


@runtime_checkable
class SendsSlowly(Protocol):
    sends_slowly: bool
    """Every part gets as long as an upload does, before its outcome is taken to be unknown."""


@runtime_checkable
class ShowsTyping(Protocol):
    typing_lasts_s: float

    async def show_typing(self, target: Target) -> None:
        """Signal that a slow turn is running. It is repeated as `typing_lasts_s` runs out."""


@runtime_checkable
class EndsTyping(Protocol):
    async def end_typing(self, target: Target) -> None:
        """Take down a signal that no reply would. It is called as a run that showed one ends."""


@runtime_checkable
class ShowsProgress(Protocol):
    async def show_progress(self, target: Target, text: str) -> None:
        """`show_typing`, with a line of plain text that says what the agent is doing."""


@runtime_checkable
class ShowsDrafts(Protocol):
    """Streaming. `drafting.EditedDrafts` builds it from posting and editing a message."""

    draft_interval_s: float

    async def show_draft(self, target: Target, text: str, draft: str | None) -> str | None:
        """Show the Markdown streamed so far, in place of `draft`, and return the handle that
        the next call and `Outgoing.draft` get. None means that this target shows no drafts."""

    async def drop_draft(self, target: Target, draft: str) -> None:
        """Take back a draft that no reply will replace."""


@runtime_checkable
class DrawsCards(Protocol):
    def draw(self, reply: Reply) -> Sequence[Part]:
        """`render`, for a reply with cards or suggestions. Each button that is not a link has a
        `token`, of at most 32 ASCII characters, to come back as `Press.value`.

        A channel without this has its `render` called with all of them written as text.
        """


@runtime_checkable
class DrawsForms(Protocol):
    def draw_form(self, form: ShownForm) -> Sequence[Part] | None:
        """Its text, with its inputs or with a button that opens them. They come back as a
        `Submission`, and the button as a `FormPress`. Report what was entered as it is, and give
        a number a text box, which takes `1,5` in any locale.

        None if it is past the provider's limits. It is then asked field by field, as it is on a
        channel without this.
        """


@runtime_checkable
class EditsMessages(Protocol):
    """For the team's chat, where a question's message later says how it ended."""

    async def post(self, outgoing: Outgoing) -> str:
        """`send`, for a part with no file. Returns the message's id, which is stored as it is, so
        holds no address."""

    async def rewrite(self, target: Target, part: Part, message: str) -> None:
        """Put the part in the message's place, and take the message's buttons away."""


@runtime_checkable
class Unreported(Protocol):
    unreported: bool
    """`send` returns ids, but no `DeliveryReport` will follow: a part that is sent is done."""


@runtime_checkable
class HearsItself(Protocol):
    hears_itself: bool
    """An `Echo` may be of our own send, which the channel cannot tell. The gateway then does."""


class Reported(str):
    """An id that an `Unreported` channel's `send` returns, for a part that will get a report after
    all. The outbox keeps its file until then."""


@runtime_checkable
class LinksFiles(Protocol):
    links_files: bool
    """People are sent `Outgoing.file_url` itself, so it lasts as long as the reply's record.
    `send` returns a `Reported` id for such a part, so that the outbox keeps its file."""


@runtime_checkable
class Reacts(Protocol):
    def spell(self, emoji: str) -> str | None:
        """What the provider calls this emoji, or the nearest that it has. None if it has none."""

    async def react(self, outgoing: Outgoing, handle: str) -> None:
        """Put `outgoing.part.text`, from `spell`, on the message that had this target and handle.
        It raises as `send` does, and may be repeated."""


@runtime_checkable
class Completes(Protocol):
    async def complete(self, message: Inbound) -> Inbound:
        """Ask the provider for what an event left out: the sender's name and language, names in
        the text, quotes that have only their ids, and more attachments. Nothing else is kept.

        A worker calls it before each run, so it must be quick when there is nothing to ask.
        """


@runtime_checkable
class SendsTemplates(Protocol):
    def check_template(self, template: NamedTemplate) -> None:
        """Raises InvalidRequestError for one that could never be sent. A part that names one has
        it in its `extra`, for `bridge.values.templates.unmarked`."""


@runtime_checkable
class HasOptOuts(Protocol):
    """A medium on which people send STOP to get no more unprompted messages."""

    opt_out_words: tuple[str, ...]
    """More words that opt out on this medium, unless they answer an open question."""
    opt_out_account: str
    """What people write STOP to, such as a number. Routes with the same one share opt-outs."""


@runtime_checkable
class HasSignatures(Protocol):
    def unsigned(self, text: str, sender: Sender, earlier: str) -> str:
        """A typed answer without its signature, or as it is where there is doubt. `earlier` is
        what the sender wrote before they were asked."""


@runtime_checkable
class FetchesFiles(Protocol):
    async def fetch(self, attachment: Attachment) -> File:
        """Download an attachment, from the provider's own hosts only."""


def credential(pattern: str, must: str) -> AfterValidator:
    """Checks a `SecretStr` field, trimmed. If the pattern has a group, that is what is kept."""

    def check(given: SecretStr | None) -> SecretStr | None:
        if given is None:
            return None
        found = re.fullmatch(pattern, given.get_secret_value().strip(), re.ASCII)
        if not (found and found[0].isprintable()):
            raise ValueError(f"must {must}")
        return SecretStr(found[found.lastindex or 0])

    return AfterValidator(check)
