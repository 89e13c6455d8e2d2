"""Where Messenger and Instagram differ, and what their error codes mean."""

from collections.abc import Mapping
from dataclasses import dataclass

from bridge.channels import formatting
from bridge.channels.meta.graph import LASTING, PASSING, Codes
from bridge.values.frozen import replace

_WINDOW_CLOSED = (2018065, 2018278, 2534022)
_BAD_TOKEN = (102, 190)
_RESTRICTED = (1893063, 2534029)
_OTHER_APP = (2018300, 2018321, 2534037)
_ACCESS_OFF, _NOT_REVIEWED = 2534041, 2018028
_CODES = Codes(
    product="Messenger",
    passing={
        **PASSING,
        **dict.fromkeys(
            (17, 32, 341, 613, 80001, 80002, 80006), "the account's call rate is used up"
        ),
        1200: "a passing fault at Meta",
    },
    lasting={
        **LASTING,
        **dict.fromkeys(_BAD_TOKEN, "the token is wrong or has expired"),
        **dict.fromkeys(_WINDOW_CLOSED, "the 24-hour window has closed, until the person writes"),
        **dict.fromkeys((551, 1545041, 2018108), "the person is not available to this account"),
        **dict.fromkeys((2018001, 2534014), "nobody with this id has written to this account"),
        368: "Meta has blocked this message, or restricted the account",
        2018008: "Meta could not fetch the file",
        2018047: "Meta did not take the file; check its type",
        2018109: "the file is too large",
        2018276: "Meta has not approved the app for Human Agent; turn human_agent off",
        2018294: "the video is damaged, or took too long to fetch",
        2018338: "Meta warns of too many tagged messages to this person",
        **dict.fromkeys(_OTHER_APP, "another app has the conversation; see Conversation Routing"),
        **dict.fromkeys(_RESTRICTED, "Meta has stopped this account from sending"),
        _NOT_REVIEWED: "until App Review, only people with a role in the app can be written to",
        _ACCESS_OFF: "the account's owner has turned off access to its messages",
    },
    dead_account={*_BAD_TOKEN, *_RESTRICTED, _ACCESS_OFF},
    out_of_service={2},
    window_closed=_WINDOW_CLOSED,
    phrases={
        "disabled access to instagram direct": _ACCESS_OFF,
        "who are not admins": _NOT_REVIEWED,
    },
)


OURS = "threadbridge"
"""The metadata of our sends, which their echoes have too."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Product:
    codes: Codes
    webhook_object: str
    webhook_fields: tuple[str, ...]
    """Those without which something that a person does is lost."""
    dialect: formatting.Dialect
    text_limit: int
    name_fields: str
    file_kinds: Mapping[str, str]
    """How each media type is shown."""
    other_files: bool
    image_mb: int
    files_by_link: bool
    quick_replies_on_cards: bool
    has_metadata: bool


def _kinds(**subtypes: str) -> dict[str, str]:
    return {f"{kind}/{each}": kind for kind, listed in subtypes.items() for each in listed.split()}


_SHOWN = _kinds(
    image="png jpeg gif",
    audio="aac mp4 m4a x-m4a wav x-wav",
    video="mp4 ogg quicktime webm x-msvideo",
)

# Neither has markup that every one of its apps shows.
MESSENGER = Product(
    codes=_CODES,
    webhook_object="page",
    webhook_fields=("messages", "messaging_postbacks"),
    dialect=formatting.PLAIN,
    text_limit=2000,
    name_fields="first_name,last_name",
    file_kinds=_SHOWN | _kinds(audio="mpeg ogg"),
    other_files=True,
    image_mb=25,
    files_by_link=False,
    quick_replies_on_cards=True,
    has_metadata=True,
)
INSTAGRAM = replace(
    MESSENGER,
    codes=replace(_CODES, product="Instagram"),
    webhook_object="instagram",
    dialect=replace(formatting.PLAIN, size=lambda part: len(part.text.encode(errors="replace"))),
    text_limit=1000,
    name_fields="name,username",
    file_kinds=_SHOWN | {"application/pdf": "file"},
    other_files=False,
    image_mb=8,
    files_by_link=True,
    quick_replies_on_cards=False,
    has_metadata=False,
)
