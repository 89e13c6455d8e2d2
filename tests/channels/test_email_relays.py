"""Mail that reaches the bot through a group or a form, or through Microsoft's servers."""

from dataclasses import replace

import pytest
from pydantic import ValidationError

from bridge.channels.email import EmailConfig
from tests.channels.test_email_reading import READER, read

RELAYS = {"help@firm.test": "google-group", "all@firm.test": "list", "no-reply@firm.test": "form"}
RELAYED = replace(READER, relays=RELAYS)
FIRM = "Authentication-Results: mx.test; spf=pass smtp.mailfrom=help+bncB1@firm.test"
GROUP = {
    "Return-Path": "<help+bncB1@firm.test>",
    "Precedence": "list",
    "List-ID": "<help.firm.test>",
    "X-Original-Authentication-Results": "mx.google.com; dkim=pass header.i=@example.com",
}
REWRITTEN = "\"'Sam' via Help\" <help@firm.test>"


def through_group(changes=(), **options):
    headers = [f"{name}: {value}" for name, value in (GROUP | dict(changes)).items() if value]
    return read(*headers, **{"verdict": FIRM, "reader": RELAYED} | options)


def from_form(*headers, **options):
    usual = {"sender": "no-reply@firm.test", "verdict": FIRM, "reader": RELAYED, "body": "/stop"}
    return read("Auto-Submitted: auto-generated", *headers, **usual | options)


def test_a_customer_is_answered_through_a_group_that_is_named():
    rewritten = through_group({"X-Original-From": "Sam <sam@example.com>"}, sender=REWRITTEN)
    for message in (through_group(), rewritten):
        assert (message.sender.id, message.target.details["to"]) == ("sam@example.com",) * 2
    assert through_group(reader=READER) is None


@pytest.mark.parametrize(
    ("changes", "options"),
    [
        ({}, {"verdict": "Authentication-Results: mx.test; spf=pass smtp.mailfrom=a.net"}),
        ({"Return-Path": "<kim+caf_=x@firm.test>"}, {}),
        ({"X-Original-Authentication-Results": None}, {}),
        ({"x-original-authentication-results": "mx.google.com; dmarc=fail"}, {}),
        ({}, {"sender": "sam@example.net"}),
        ({}, {"sender": REWRITTEN}),
        ({"Reply-To": "boss@firm.test"}, {"sender": REWRITTEN}),
        ({"List-ID": "<news.firm.test>"}, {}),
        ({"Auto-Submitted": "auto-replied"}, {}),
        ({}, {"sender": "no-reply@example.com"}),
    ],
)
def test_a_group_lets_in_no_forger_and_no_robot(changes, options):
    assert through_group(changes, **options) is None


@pytest.mark.parametrize(
    "marks",
    [
        ("List-Post: <mailto:all@firm.test>", "Precedence: bulk"),
        ("To: All <ALL@firm.test>", "X-Auto-Response-Suppress: DR, OOF, AutoReply"),
    ],
)
def test_a_lists_marks_are_passed_over_if_the_sender_is_verified(marks):
    assert read(*marks, reader=RELAYED).text == "hi"
    assert read(*marks) is read(*marks, reader=RELAYED, verdict=FIRM) is None


def test_a_forms_visitor_is_answered_and_can_give_no_command():
    message = from_form("Reply-To: Kim <Kim@example.net>")
    assert (message.sender.id, message.sender.name) == ("kim@example.net", "Kim")
    assert (message.text, message.forwarded) == (
        '[Forwarded from "no-reply@firm.test"]\n> /stop',
        True,
    )
    own = replace(RELAYED, own="no-reply@firm.test")
    assert from_form("Reply-To: kim@example.net", reader=own).sender.id == "kim@example.net"


def test_a_form_must_be_named_and_verified_and_name_a_person():
    assert from_form("Reply-To: kim@example.net", reader=READER) is None
    assert from_form("Reply-To: kim@example.net", verdict="") is None
    assert from_form() is None
    for address in ("desk@example.test", "help@firm.test", "mailer-daemon@example.net"):
        assert from_form(f"Reply-To: {address}") is None


def test_relays_are_addresses_in_any_spelling():
    table = {"address": "d@a.test", "password": "p", "imap_host": "a", "smtp_host": "a"}
    table["authserv_id"] = "a"
    assert EmailConfig(**table, relays={" Help@Firm.test": "list"}).relays == {
        "help@firm.test": "list"
    }
    with pytest.raises(ValidationError, match="one address"):
        EmailConfig(**table, relays={"help": "list"})


class TestMicrosoft:
    READER = replace(READER, authserv_id="mx.microsoft.com")
    PASSED = "Authentication-Results: spf=pass (sender IP is 192.0.2.1) smtp.mailfrom=example.com;"
    UNCHECKED = "Authentication-Results: dkim=none (not signed) header.d=none;dmarc=none"

    def test_a_verdict_with_no_name_counts_only_there_and_only_at_the_top(self):
        assert read(verdict=self.PASSED, reader=self.READER).text == "hi"
        assert read(verdict=self.PASSED) is None
        assert read(self.PASSED, verdict=self.UNCHECKED, reader=self.READER) is None

    def test_a_colleague_is_known_by_the_tenants_own_mark(self):
        def marked(*marks, sender="kim@example.test", reader=self.READER):
            headers = (f"X-MS-Exchange-Organization-AuthAs: {mark}" for mark in marks)
            return read(*headers, sender=sender, verdict=self.UNCHECKED, reader=reader)

        assert marked("Internal").text == "hi"
        assert marked("Anonymous") is marked("Internal", "Anonymous") is None
        assert (
            marked("Internal", sender="a@example.com") is marked("Internal", reader=READER) is None
        )
