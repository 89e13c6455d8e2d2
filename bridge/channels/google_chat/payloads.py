"""The fields of Chat's events that we read."""

from typing import Annotated, Any, Required

from pydantic import OnErrorOmit, StringConstraints, TypeAdapter
from typing_extensions import TypedDict

# These end up in our URLs, where a dot at the start would climb the path.
ID = r"[A-Za-z0-9_-][A-Za-z0-9_.-]{0,99}"
SpaceName = Annotated[str, StringConstraints(pattern=rf"^spaces/{ID}$")]
MessageName = Annotated[str, StringConstraints(pattern=rf"^spaces/{ID}/messages/{ID}$")]


class User(TypedDict, total=False):
    name: str
    displayName: str
    email: str
    type: str


class Space(TypedDict, total=False):
    name: Required[SpaceName]
    spaceType: str
    singleUserBotDm: bool
    spaceThreadingState: str


class Thread(TypedDict, total=False):
    name: str


class Mention(TypedDict, total=False):
    user: User


class Link(TypedDict, total=False):
    uri: str


class Emoji(TypedDict, total=False):
    emojiName: str


class EmojiUse(TypedDict, total=False):
    customEmoji: Emoji


class Annotation(TypedDict, total=False):
    type: str
    userMention: Mention
    richLinkMetadata: Link
    customEmojiMetadata: EmojiUse


class DataRef(TypedDict, total=False):
    resourceName: str
    driveFileId: str


class Attached(TypedDict, total=False):
    contentName: str
    contentType: str
    attachmentDataRef: DataRef
    driveDataRef: DataRef


class Content(TypedDict, total=False):
    """What a message shares with the copy of it that a quote or a forward carries."""

    text: str
    formattedText: str
    annotations: list[Annotation]
    attachment: list[Attached]
    attachments: list[Attached]
    attachedGifs: list[Link]
    cards: list[Any]
    cardsV2: list[Any]
    fallbackText: str


class Snapshot(Content, total=False):
    sender: str


class Quoted(TypedDict, total=False):
    name: str
    quoteType: str
    quotedMessageSnapshot: Snapshot


class Message(Content, total=False):
    name: Required[str]
    sender: User
    createTime: str
    lastUpdateTime: str
    thread: Thread
    threadReply: bool
    matchedUrl: object
    quotedMessageMetadata: Quoted


class Command(TypedDict, total=False):
    appCommandId: int
    appCommandType: str


class Strings(TypedDict, total=False):
    value: list[str]


class Moment(TypedDict, total=False):
    msSinceEpoch: int


class Inputs(TypedDict, total=False):
    stringInputs: Strings
    dateInput: Moment


class Common(TypedDict, total=False):
    userLocale: str
    parameters: dict[str, str]
    formInputs: dict[str, Inputs]


class Parameter(TypedDict, total=False):
    key: str
    value: str


class Action(TypedDict, total=False):
    parameters: list[Parameter]


class Interaction(TypedDict, total=False):
    """An app's event. An add-on's is brought into this shape."""

    type: Required[str]
    space: Required[Space]
    user: Required[User]
    eventTime: str
    message: Message
    thread: Thread
    common: Common
    action: Action
    appCommandMetadata: Command
    dialogEventType: str


class Page(TypedDict, total=False):
    messages: list[OnErrorOmit[Message]]


class Sign(TypedDict, total=False):
    unicode: str
    customEmoji: Emoji


class Reacted(TypedDict):
    name: Annotated[str, StringConstraints(pattern=rf"^spaces/{ID}/messages/{ID}/reactions/")]
    user: User
    emoji: Sign


class Changed(TypedDict, total=False):
    name: Required[MessageName]
    sender: User


class Change(TypedDict, total=False):
    """What a subscription's event is about."""

    message: Changed
    reaction: Reacted


CHANGES = TypeAdapter(list[OnErrorOmit[Change]])
INTERACTION = TypeAdapter(Interaction)
PAGE = TypeAdapter(Page)
