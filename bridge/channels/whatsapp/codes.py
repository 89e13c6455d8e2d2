"""What the Cloud API's error codes mean."""

from bridge.channels.meta.graph import LASTING, NO_PERMISSION, PASSING, Codes

NOT_ON_TEST_LIST = 131030

_WINDOW_CLOSED = 131047
_PER_RECIPIENT = 131056
_BAD_TOKEN = "the token is wrong or has expired; use a system user's permanent token"
_BLOCKED = "Meta has restricted the account"
_PASSING = PASSING | {
    80007: "the account's call rate is used up",
    80008: "the account's call rate is used up",
    130429: "the number's throughput is used up",
    131000: "an unknown fault at Meta",
    131016: "Meta is unavailable",
    _PER_RECIPIENT: "too many messages to this recipient",
    131057: "the account is in maintenance",
    133004: "Meta is unavailable",
}
_LASTING = LASTING | {
    0: _BAD_TOKEN,
    190: _BAD_TOKEN,
    368: _BLOCKED,
    130472: "Meta withheld the message, as part of an experiment",
    130497: "the account may not write to this country",
    131005: NO_PERMISSION,
    131008: "a parameter is missing",
    131009: "a parameter is wrong",
    131020: "the group has no other member",
    131021: "the recipient is the sender",
    131026: "the recipient is not on WhatsApp, or cannot take this message",
    NOT_ON_TEST_LIST: "the recipient is not on the test number's list",
    131031: _BLOCKED,
    131037: "the number's display name is not approved",
    131041: "there is no such group, or the number is not in it",
    **dict.fromkeys((131042, 131044), "the account's payment method needs attention"),
    _WINDOW_CLOSED: "the 24-hour window has closed, and only a template can be sent",
    131048: "the number has reached its spam limit",
    131049: "Meta withheld the message",
    131050: "the recipient has opted out of marketing",
    131051: "the type of message is not supported",
    131053: "the file's type or size is not supported",
    131062: "this kind of message needs the recipient's phone number",
    131064: "the account has reached a limit for templates of the wrong category",
    132000: "the variables are not those of the template's body; the route's has exactly one",
    132001: "no approved template has this name and language",
    132005: "the text is too long for the template; lower template.max_chars",
    132007: "the template breaks a WhatsApp policy",
    132012: "a variable is not in the form that the template has",
    132015: "the template is paused",
    132016: "the template is disabled",
    **dict.fromkeys((131045, 133010), "the number is not registered with the Cloud API"),
}

CODES = Codes(
    product="WhatsApp",
    passing=_PASSING,
    lasting=_LASTING,
    # The token has expired or been revoked, or Meta has locked the account.
    dead_account={0, 190, 368, 131031},
    out_of_service={2, 131016, 131057, 133004},
    window_closed={_WINDOW_CLOSED},
    waits_s={_PER_RECIPIENT: 6},
)
