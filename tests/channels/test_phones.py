import subprocess
import sys

import phonenumbers
import pytest
from phonenumbers import PhoneNumberFormat, PhoneNumberType

from bridge.channels import phones
from bridge.values.errors import InvalidRequestError


def address(typed, region=None, own_number=None):
    return phones.target(typed, region, own_number).address


@pytest.mark.parametrize(
    "typed",
    [
        "+442079460000",
        " +44 20 7946 0000\n",
        "+44 (0)20 7946-0000",
        "+4402079460000",
        "(+44) 20.7946.0000",
        "0044 20 7946 0000",
        "442079460000",
        "tel:+44-20-7946-0000",
        "\u202a+44\u00a020\u20117946\u20130000\u202c",
        "＋４４２０７９４６００００",
        "+٤٤٢٠٧٩٤٦٠٠٠٠",
    ],
)
@pytest.mark.parametrize("region", [None, "GB", "US"])
def test_every_international_spelling_gives_one_address(typed, region):
    assert address(typed, region) == "+442079460000"


def test_a_national_spelling_is_read_in_the_region_or_our_own_country():
    assert address("020 7946 0000", "GB", "+14155550100") == "+442079460000"
    assert address("(646) 555-0107", None, "+14155550100") == "+16465550107"
    assert address("011 44 20 7946 0000", "US") == "+442079460000"


@pytest.mark.parametrize(
    ("region", "spellings"),
    [
        ("MX", ["+52 55 0000 0001", "+52 1 55 0000 0001"]),
        ("MX", ["+52 55 1234 5678", "5215512345678", "55 1234 5678"]),
        ("BR", ["+55 11 98765-4321", "+55 11 8765-4321", "(11) 98765-4321", "551187654321"]),
        ("AR", ["+54 9 11 2345-6789", "+54 11 2345-6789", "011 15-2345-6789", "5491123456789"]),
    ],
)
def test_variants_of_a_mobile_find_one_thread(region, spellings):
    assert len({address(typed, region) for typed in spellings}) == 1


def test_the_spelling_to_send_to_is_kept_apart_and_landlines_gain_no_digit():
    assert phones.target("+54 9 11 2345-6789", None, None).details == {"to": "+5491123456789"}
    for landline in ("+551123456789", "+541143210000", "+525555550000"):
        assert phones.target(landline, None, None) == phones.Target(landline)


@pytest.mark.slow
def test_every_countrys_numbers_agree_with_the_providers_spelling():
    for region in sorted(phonenumbers.SUPPORTED_REGIONS):
        for kind in (PhoneNumberType.MOBILE, PhoneNumberType.FIXED_LINE):
            number = phonenumbers.example_number_for_type(region, kind)
            exact = number and phonenumbers.format_number(number, PhoneNumberFormat.E164)
            if exact and phones.E164.fullmatch(exact):
                key = phones.key(exact)
                assert address(key, "US") == address(exact) == key
                for form in (PhoneNumberFormat.NATIONAL, PhoneNumberFormat.INTERNATIONAL):
                    assert address(phonenumbers.format_number(number, form), region) == key


@pytest.mark.parametrize("typed", ["020 7946 0000", "6465550107"])
def test_a_national_number_with_no_region_is_never_guessed(typed):
    with pytest.raises(InvalidRequestError, match="region"):
        address(typed)


@pytest.mark.parametrize("typed", ["", "+", "+12", "1-800-FLOWERS", "a@b.c", "+" + "1" * 10_000])
def test_what_is_no_number_is_refused(typed):
    with pytest.raises(InvalidRequestError, match="phone number"):
        address(typed, "US")


@pytest.mark.slow
def test_opening_a_route_does_not_load_the_numbering_plans():
    program = """
import sys, bridge.channels.whatsapp
from bridge.channels.base import ChannelContext
from bridge.channels.twilio import TwilioConfig
context = ChannelContext(route="r", network=None, webhook_url="https://bridge.example/hooks/r")
TwilioConfig(account_sid="AC1", token="t", number="+14155550100").open(context)
sys.exit("phonenumbers" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
