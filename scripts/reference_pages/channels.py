"""The page of channels' limits. Each figure is found by opening the channel and asking it."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import Any

from bridge.channels import base
from bridge.channels.network import Network
from bridge.channels.web_labels import LABELS
from bridge.config.routes import load_kind
from bridge.values.messages import Choice, Reply

from .markdown import code, table

_GUID, _NUMBER = "0a1b2c3d-0a1b-0a1b-0a1b-0a1b2c3d4e5f", "+14155550100"
_META = {"token": "t", "app_secret": "s", "verify_token": "v"}
_TWILIO = {"account_sid": "AC0", "token": "t"}
_TEMPLATES = dict.fromkeys((1, 2, 3), "HX" + "0" * 32)
_KEY_FILE = '{"client_email": "a", "private_key": "b"}'
_MAIL = {"oauth": "google", "client_id": "i", "client_secret": "s", "refresh_token": "r"}
# Each row's kind, an address, and just enough keys to open it.
_ROWS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "Telegram": ("telegram", "5550001", {"token": "1:a"}),
    "Slack": ("slack", "U07AB12CD", {"token": "xoxb-a", "app_token": "xapp-a"}),
    "Teams": ("teams", _GUID, {"app_id": _GUID, "tenant_id": _GUID, "client_secret": "s"}),
    "Google Chat": (
        "google-chat",
        "users/100000000000000000007",
        {"service_account_key": _KEY_FILE, "project_number": "1"},
    ),
    "Discord": ("discord", "80351110224678912", {"token": "t"}),
    "Matrix": ("matrix", "@sam:example.org", {"homeserver": "https://example.org", "token": "t"}),
    "WhatsApp": ("whatsapp", _NUMBER, _META | {"phone_number_id": "1"}),
    "Messenger": ("messenger", "104857600123456", _META | {"account_id": "1"}),
    "Instagram": ("instagram", "104857600123456", _META | {"account_id": "1"}),
    "Twilio SMS, from a +1 local number": ("twilio", _NUMBER, _TWILIO | {"number": _NUMBER}),
    "Twilio WhatsApp, with `button_templates`": (
        "twilio",
        _NUMBER,
        _TWILIO | {"number": f"whatsapp:{_NUMBER}", "button_templates": _TEMPLATES},
    ),
    "Email": ("email", "sam@example.org", _MAIL | {"address": "desk@example.com"}),
}
_ABILITIES = {
    "Cards": base.DrawsCards,
    "Whole forms": base.DrawsForms,
    "Reacts": base.Reacts,
    "Progress line": base.ShowsProgress,
    "Templates": base.SendsTemplates,
    "Opt-outs": base.HasOptOuts,
}
_PAST_ANY_LIMIT = 200


def limits() -> Iterator[str]:
    opened = {name: _open(kind, keys) for name, (kind, _, keys) in _ROWS.items()}
    yield (
        "These hold for a direct chat, with the default keys. "
        "[Each channel's page](../channels/README.md) has its other limits."
    )
    yield "## Text and choices"
    yield (
        "A longer reply goes in several messages. Lengths are measured on plain ASCII: most emoji "
        "count as two, and Instagram and Matrix count bytes. Too many choices, or a label that is "
        "too long, make a numbered list."
    )
    yield table(
        ("Channel", "Characters a message", "Choices as buttons or a menu", "Characters a label"),
        ((name, _text_limit(each), *_choice_limits(each)) for name, each in opened.items()),
    )
    yield "## Pace"
    yield "Sends wait their turn, to keep under the provider's limits."
    yield table(
        ("Channel", "To one address", "In all", "Streaming updates"),
        ((name, *_paces(each, _ROWS[name][1])) for name, each in opened.items()),
    )
    yield "## Abilities"
    yield (
        "Elsewhere, [cards](../replies.md) are written as text and [forms](../forms.md) are asked "
        "field by field."
    )
    yield table(
        ("Channel", *_ABILITIES),
        (
            (name, *("Yes" * isinstance(each, ability) for ability in _ABILITIES.values()))
            for name, each in opened.items()
        ),
    )
    yield "## Web chat labels"
    yield "A route can [reword each](../channels/web.md#change-its-words), in any language."
    yield table(("Key", "English"), ((code(key), text) for key, text in LABELS["en"].items()))


def _open(kind: str, keys: dict[str, Any]) -> base.Channel:
    config = load_kind("threadbridge.channels", kind).model_validate(keys)
    assert isinstance(config, base.ChannelConfig)
    network, url = Network(allow_private=False), "https://example.com/hooks/a"
    return config.open(base.ChannelContext(route="a", network=network, webhook_url=url))


def _text_limit(channel: base.Channel) -> str:
    length = 1000
    while len(parts := channel.render(Reply("a" * length))) == 1:
        length *= 2
    return f"{len(parts[0].text):,}"


def _choice_limits(channel: base.Channel) -> tuple[str, str]:
    def numbered(*labels: str) -> bool:
        choices = tuple(Choice(label=label, value=str(n)) for n, label in enumerate(labels))
        parts = channel.render(Reply("Which?", choices=choices))
        return any(f"1. {labels[0]}" in part.text for part in parts)

    return (
        _most(lambda count: numbered(*(f"a{n}" for n in range(count)))),
        _most(lambda length: numbered("a" * length)),
    )


def _most(too_many: Callable[[int], bool]) -> str:
    most = bisect_left(range(1, _PAST_ANY_LIMIT + 1), True, key=too_many)
    return {0: "", _PAST_ANY_LIMIT: "Any"}.get(most, str(most))


def _paces(channel: base.Channel, address: str) -> tuple[str, str, str]:
    pace, drafts = channel.pace(channel.target(address)), None
    if isinstance(channel, base.ShowsDrafts):
        drafts = base.Rate(interval_s=channel.draft_interval_s)
    return _rate(pace.address), _rate(pace.account), _rate(drafts)


def _rate(rate: base.Rate | None) -> str:
    if rate is None:
        return ""
    every = rate.interval_s
    steady = f"{1 / every:g} a second" if every <= 1 else f"1 every {every:g} seconds"
    return f"{steady}, after a burst of {rate.burst}" if rate.burst > 1 else steady
