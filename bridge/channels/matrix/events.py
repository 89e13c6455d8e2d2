"""The parts of a room event that the channel reads. Any member can put anything in `content`."""

from collections.abc import Iterable
from typing import Annotated, Any, TypeVar

import structlog
from pydantic import AliasChoices, BaseModel, Field, OnErrorOmit, ValidationError, WrapValidator
from pydantic_core import PydanticUseDefault

log = structlog.get_logger()

AUTOMATED = "org.threadbridge.automated"
"""Marks our files, which cannot be notices, so that two gateways do not answer each other's."""

POLL_TYPES = ("m.poll.start", "org.matrix.msc3381.poll.start")
UNSAID = (
    *("m.key.verification.", "m.rtc.", "m.beacon", "m.poll.response", "m.poll.end"),
    *("m.call.answer", "m.call.candidates", "m.call.hangup", "m.call.negotiate", "m.call.reject"),
    *("m.call.select_answer", "m.call.sdp_stream_metadata_changed"),
    *("org.matrix.msc3381.poll.response", "org.matrix.msc3381.poll.end"),
    *("org.matrix.msc3672.beacon", "org.matrix.dummy_event"),
)
"""How the types begin that only follow up something else. The homeserver leaves them out."""
_NO_MESSAGES = ("m.room.redaction", "m.room.encrypted", "m.reaction", *UNSAID)
SERVICE_MEMBERS = "io.element.functional_members"


def _or_default(value: Any, validate: Any) -> Any:
    try:
        return validate(value)
    except ValidationError:
        raise PydanticUseDefault from None


_T = TypeVar("_T")
Lenient = Annotated[_T, WrapValidator(_or_default)]
Text = Lenient[str]
EventId = Lenient[Annotated[str, Field(pattern=r"^\$[!-~]{1,254}$")]]


class Parent(BaseModel, frozen=True):
    event_id: EventId = ""


class Relation(BaseModel, frozen=True):
    rel_type: Text = ""
    event_id: EventId = ""
    key: Text = ""
    is_falling_back: Lenient[bool] = False
    parent: Lenient[Parent] = Field(Parent(), alias="m.in_reply_to")

    @property
    def root(self) -> str:
        return self.event_id if self.rel_type == "m.thread" else ""

    @property
    def replies_to(self) -> str:
        """In a thread, clients name the latest message as a parent that nobody chose."""
        return "" if self.root and self.is_falling_back else self.parent.event_id


class Mentions(BaseModel):
    user_ids: Lenient[list[OnErrorOmit[str]]] = []


class Info(BaseModel, frozen=True):
    mimetype: Text = ""
    size: Lenient[Annotated[int, Field(ge=0)] | None] = None


class Predecessor(BaseModel, frozen=True):
    room_id: Text = ""


class Words(BaseModel, frozen=True):
    body: Text = ""


class Label(BaseModel, frozen=True):
    """An extensible event's text, in the stable spelling or the one that Element sends."""

    stable: Lenient[list[Words]] = Field([], alias="m.text")
    unstable: Text = Field("", alias="org.matrix.msc1767.text")

    @property
    def text(self) -> str:
        return self.stable[-1].body if self.stable else self.unstable


class Poll(BaseModel, frozen=True):
    question: Lenient[Label] = Label()
    answers: Lenient[list[Label]] = []


class Message(Label, frozen=True):
    msgtype: Text = Field("", validation_alias=AliasChoices("msgtype", "itemtype"))
    poll: Lenient[Poll | None] = Field(None, validation_alias=AliasChoices("m.poll", POLL_TYPES[1]))
    gallery: Lenient[list["Message"]] = Field([], alias="itemtypes")
    body: Text = ""
    formatted_body: Text = ""
    mentions: Lenient[Mentions | None] = Field(None, alias="m.mentions")
    url: Text = ""
    filename: Text = ""
    info: Lenient[Info] = Info()
    geo_uri: Text = ""
    voice: object = Field(None, alias="org.matrix.msc3245.voice")
    automated: object = Field(None, alias="org.threadbridge.automated")


class Content(Message, frozen=True):
    relation: Lenient[Relation] = Field(Relation(), alias="m.relates_to")
    new_content: Lenient[Message | None] = Field(None, alias="m.new_content")
    redacts: EventId = ""
    membership: Text = ""
    displayname: Text = ""
    service_members: Lenient[list[OnErrorOmit[str]]] = []
    join_rule: Text = ""
    history_visibility: Text = ""
    replacement_room: Text = ""
    predecessor: Lenient[Predecessor] = Predecessor()


class Previous(BaseModel, frozen=True):
    membership: Text = ""


class Latest(BaseModel, frozen=True):
    content: Lenient[Content | None] = None


class Relations(BaseModel, frozen=True):
    edit: Lenient[Latest] = Field(Latest(), alias="m.replace")


class Unsigned(BaseModel, frozen=True):
    relations: Lenient[Relations] = Field(Relations(), alias="m.relations")
    prev_content: Lenient[Previous] = Previous()
    redacted_because: object = None


class RoomEvent(BaseModel):
    type: str
    sender: Annotated[str, Field(max_length=255)]
    content: Content
    event_id: EventId = ""
    state_key: str | None = None
    redacts: EventId = ""
    unsigned: Lenient[Unsigned] = Unsigned()

    @property
    def may_be_message(self) -> bool:
        return self.state_key is None and not self.type.startswith(_NO_MESSAGES)

    def is_membership_of(self, user: str) -> bool:
        return self.type == "m.room.member" and self.state_key == user


def parse(items: Iterable[object]) -> list[RoomEvent]:
    events = []
    for item in items:
        try:
            events.append(RoomEvent.model_validate(item))
        except ValidationError:
            log.warning("matrix.malformed_event")
    return events
