"""Phone numbers: one lookup key for every spelling.

A provider's number needs only `key`. What a person types goes through `phonenumbers`, which is
slow to import and so is loaded on first use.
"""

import re
import unicodedata
from contextlib import suppress
from typing import Annotated

from pydantic import AfterValidator

from bridge.values.errors import InvalidRequestError
from bridge.values.messages import Target

E164 = re.compile(r"\+[1-9][0-9]{6,14}")

_MAX_TYPED_CHARS = 64
_TYPED = re.compile(r"(?i)(?:tel:)?\(?(\+|00)?([\d()./-]+)")
# Digits that are joined to a word, as in "order-4155550107", are part of an id.
_AMONG_WORDS = re.compile(r"[^\d+]*?((?:\(?\+|(?<![\w.-]))[\d(][\d\s()./-]*\d)(?![\w-])\D*")
# Shorter than this, digits with no + are more likely a national number than an international one.
_SURELY_INTERNATIONAL_DIGITS = 11


def key(number: str) -> str:
    """The one spelling of an E.164 number that finds its thread. It is not for sending to."""
    if len(number) == 14 and number.startswith(("+521", "+549")):
        # Mexico and Argentina mark a mobile with a digit that comes and goes. It is dropped and
        # never added, since a landline looks like a mobile without it.
        return number[:3] + number[4:]
    if len(number) == 13 and number.startswith("+55") and number[5] in "6789":
        # Brazil's mobiles gained a 9 that older accounts lack. Its landlines start with 2 to 5.
        return f"{number[:5]}9{number[5:]}"
    return number


def target(typed: str, region: str | None, own_number: str | None) -> Target:
    """The target for a typed number. `details["to"]` keeps its spelling, if the key differs."""
    number = parse(typed, region=region, own_number=own_number)
    return Target(number) if key(number) == number else Target(key(number), {"to": number})


def parse(typed: str, *, region: str | None = None, own_number: str | None = None) -> str:
    """A typed number in E.164. A national spelling is read in `region`, or else in the country
    of `own_number`. Raises InvalidRequestError."""
    if not (spelled := _spelled(typed)):
        raise InvalidRequestError("a phone number is digits with a country code: +44 20 7946 0000")
    prefix, digits = spelled
    if number := _read(prefix, digits, None if prefix == "+" else region or _region(own_number)):
        return number
    if prefix:
        raise InvalidRequestError("a phone number has 7 to 15 digits, and its country code first")
    raise InvalidRequestError(
        "the phone number needs + and its country code, or the channel needs its `region`"
    )


def national_readings(typed: str) -> set[str]:
    """Every number that a spelling with no + could be, in some country."""
    import phonenumbers

    if not (spelled := _spelled(typed)) or spelled[0] == "+":
        return set()
    readings = (_reading("".join(spelled), region) for region in phonenumbers.SUPPORTED_REGIONS)
    return {number for number, _ in readings if number}


def among_words(typed: str) -> str | None:
    """The one number in a pasted text: `whatsapp:+44…`, `Tel. 020 …`, `+44 … (mobile)`."""
    if "@" in typed or _spelled(typed):
        return None
    found = _AMONG_WORDS.fullmatch(_plain(typed))
    return found[1] if found else None


def _spelled(typed: str) -> tuple[str, str] | None:
    """The international prefix, which may be empty, and the digits."""
    if not (found := len(typed) <= _MAX_TYPED_CHARS and _TYPED.fullmatch(_compact(typed))):
        return None
    return found[1] or "", "".join(str(int(each)) for each in found[2] if each.isdecimal())


def _compact(typed: str) -> str:
    return "".join(_plain(typed).replace("-", "").split())


def _plain(typed: str) -> str:
    """With one kind of dash, and no direction marks, which come with a number from a phone."""
    kinds = ((each, unicodedata.category(each)) for each in unicodedata.normalize("NFKC", typed))
    return "".join("-" if kind == "Pd" else c for c, kind in kinds if kind != "Cf")


def _reading(text: str, country: str | None) -> tuple[str | None, bool]:
    """The number in E.164 if it is whole, and whether the country's plan has it."""
    import phonenumbers

    with suppress(phonenumbers.NumberParseException):
        number = phonenumbers.parse(text, country)
        fit = phonenumbers.is_possible_number_with_reason(number)
        spelled = phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164)
        whole = fit == phonenumbers.ValidationResult.IS_POSSIBLE
        return (spelled if whole else None), phonenumbers.is_valid_number(number)
    return None, False


def _read(prefix: str, digits: str, region: str | None) -> str | None:
    written = f"+{digits}"
    abroad, valid_abroad = _reading(written, None)
    if prefix and valid_abroad and abroad:
        # A stray trunk prefix is dropped. Nothing is added, so a provider's spelling stays.
        return abroad if len(abroad) < len(written) else written
    national, valid_national = _reading(prefix + digits, region) if region else (None, False)
    if valid_national:
        return national
    if prefix:
        # Providers know numbers that the numbering plans do not have yet, or any longer.
        return written if E164.fullmatch(written) else None
    valid_abroad = valid_abroad or _reading(key(written), None)[1]
    if valid_abroad and len(digits) >= _SURELY_INTERNATIONAL_DIGITS:
        return abroad or written
    return national


def _region(number: str | None) -> str | None:
    import phonenumbers

    with suppress(phonenumbers.NumberParseException):
        code = phonenumbers.parse(number or "").country_code
        return phonenumbers.region_code_for_country_code(code or 0)
    return None


def _known_region(region: str) -> str:
    import phonenumbers

    region = {"UK": "GB"}.get(region.upper(), region.upper())
    if region not in phonenumbers.SUPPORTED_REGIONS:
        raise ValueError("must be a country's two-letter code, such as US or GB")
    return region


def configured(typed: str) -> str:
    """For a config validator: a route's own number, in E.164."""
    if E164.fullmatch(typed):
        return typed
    try:
        return parse(typed)
    except InvalidRequestError:
        raise ValueError("must be a phone number with + and its country code") from None


Region = Annotated[str, AfterValidator(_known_region)]
"""A config field that names a country."""
