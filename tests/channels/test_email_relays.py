"""Mail that reaches the bot through a group or a form, or through Microsoft's servers."""

from dataclasses import replace

import pytest
from pydantic import ValidationError

import bridge.testing
from bridge.channels.email import EmailConfig
from tests.channels.test_email_reading import READER, TO_OURS, read
from tests.people.office import Office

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
    assert (message.sender.id, message.sender.name) == ("unverified:kim@example.net", "Kim")
    assert (message.text, message.forwarded) == (
        '[Forwarded from "no-reply@firm.test"]\n> /stop',
        True,
    )
    own = replace(RELAYED, own="no-reply@firm.test")
    assert from_form("Reply-To: kim@example.net", reader=own).target.details["to"] == (
        "kim@example.net"
    )


@pytest.mark.parametrize("by_sender", [False, True])
def test_a_forms_visitor_cannot_name_a_conversation_of_the_mailboxs(by_sender):
    reader, named = replace(RELAYED, by_sender=by_sender), "Message-ID: <1@example.com>"
    own = [read(named, reader=reader), read(TO_OURS, reader=reader)]
    taken = {name for each in own for name in (each.target.address, *each.aliases)}
    message = from_form("Reply-To: sam@example.com", named, TO_OURS, reader=reader)
    assert message.target.address not in {*taken, "sam@example.com"}
    assert (message.aliases, message.quotes, message.target.details["references"]) == ((), (), "")
    assert from_form(f"Reply-To: {'a' * 230}@example.com", reader=reader) is None


SAM, FORM = "sam@example.com", "no-reply@firm.test"


async def refunds(turn):
    return f"{turn.sender.id} said {await turn.ask('Refund?', choices=['Yes', 'No'])}"


def served(mail, threads="conversation", **route):
    channel = mail.config() | {"relays": RELAYS, "threads": threads}
    return bridge.testing.gateway(refunds, route={"channel": channel, **route})


@pytest.mark.parametrize("threads", ["conversation", "sender"])
async def test_a_forms_visitor_has_a_thread_apart_which_the_mailbox_continues(mail, threads):
    async with served(mail, threads) as chat:
        await mail.wait_until_listening()
        await mail.say(SAM, "Refund me")
        await mail.wait_for_texts(SAM, 1)
        for count in (2, 3):
            await mail.say(FORM, "Yes", Reply_To=SAM, reply_to=mail.sent[SAM][0])
            assert "Refund?" in (await mail.wait_for_texts(SAM, count))[-1]
        await mail.say(SAM, "No", reply_to=mail.sent[SAM][0])
        assert (await mail.wait_for_texts(SAM, 4))[-1] == f"{SAM} said No"
        await mail.say(SAM, "Yes", reply_to=mail.sent[SAM][1])
        assert (await mail.wait_for_texts(SAM, 5))[-1] == f"unverified:{SAM} said Yes"
        found = await chat.call("POST", "/api/lookup", json={"address": SAM})
        assert (len(found.json["threads"]), found.json["candidates"]) == (3, [])


async def test_a_forms_visitor_does_not_follow_the_mailboxs_link(mail):
    async with served(mail) as chat:
        await mail.wait_until_listening()
        addresses = [{"route": "test", "address": each} for each in (SAM, "sam@example.org")]
        assert (await chat.call("POST", "/api/people", json={"addresses": addresses})).status < 300
        await mail.say(SAM, "Refund me")
        await mail.wait_for_texts(SAM, 1)
        await mail.say(FORM, "Yes", Reply_To=SAM)
        assert (await mail.wait_for_texts(SAM, 2))[1] == mail.texts(SAM)[0]


@pytest.mark.parametrize("linked_on", ["test", "app"])
@pytest.mark.parametrize("named", ["person_id", "address"])
async def test_a_persons_export_and_erasure_have_what_a_form_said_in_their_name(
    mail, linked_on, named
):
    channels = {"test": mail.config() | {"relays": RELAYS}, "app": {"kind": "api"}}
    routes = {name: {"agent": "echo", "channel": each} for name, each in channels.items()}
    async with bridge.testing.gateway(config={"routes": routes}) as chat:
        office = Office(chat)
        await mail.wait_until_listening()
        person = await office.link(f"{linked_on}:Sam@example.com", "app:sam")
        for visitor, text in ((SAM, "a canary"), ("kim@example.net", "a sparrow")):
            await mail.say(FORM, text, Reply_To=visitor)
            await mail.wait_for_texts(visitor, 1)
        who = {named: person["person_id"] if named == "person_id" else "sam"}

        async def exported(**options):
            if named == "address":
                return str(await office.ok("POST", "/api/export", json=who, **options))
            return str(await office.ok("GET", f"/api/people/{who[named]}/export", **options))

        assert "a canary" in await exported()
        if linked_on == "app":
            assert "a canary" not in await exported(key=await office.key("app"))
        await office.erase(**who)
        assert ("a canary" in (left := await office.dump()), "a sparrow" in left) == (False, True)


async def test_a_forms_visitor_does_not_pass_as_a_mailbox_that_is_allowed(mail):
    async with served(mail, allow=[SAM, "Unverified:kim@example.net"]):
        await mail.wait_until_listening()
        await mail.say(FORM, "Refund me", Reply_To=SAM)
        await mail.say(FORM, "Refund me", Reply_To="kim@example.net")
        await mail.wait_for_texts("kim@example.net", 1)
    assert not mail.sent[SAM]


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
