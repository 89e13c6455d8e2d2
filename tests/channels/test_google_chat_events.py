"""Google Chat's edits, deletes and reactions, through subscriptions and Pub/Sub."""

import time

import pytest
import time_machine
from pydantic import ValidationError

from bridge.channels.base import BadCredentials, Refused, Renews
from bridge.channels.google_chat import GoogleChatConfig
from bridge.values.errors import InvalidRequestError, UnauthorizedError, UnavailableError
from tests.channels.test_google_chat import SPACE, answered, heard, running
from tests.support.google_chat import ACCOUNT, BOT, SAM
from tests.support.google_events import READER, TOPIC, FakeGoogleEvents


@pytest.fixture
async def google():
    async with FakeGoogleEvents() as fake:
        yield fake


@pytest.fixture
def opened(google, open_config):
    return lambda **keys: open_config(GoogleChatConfig(**google.config() | keys), None)


@pytest.fixture
async def channel(google, opened):
    google.space(SAM), google.space(SPACE)
    await (channel := opened()).renew()
    return channel


@pytest.mark.parametrize("chat", [SAM, SPACE])
async def test_an_edit_a_reaction_and_a_delete_reach_the_thread(google, chat):
    async with running(google) as case:
        first = await answered(case, order := google.message(chat, "Ten mugs"), chat)
        await google.wait_until(lambda: google.subscriptions)
        turn = await answered(case, edit := google.edit(order, "Two mugs"), chat)
        assert (turn.text, list(turn.history)) == ("Two mugs", [])
        await case.deliver(edit, google.reaction(google.sent[chat][-1], SAM, unicode="👍"))
        found = await case.chat.call("GET", "transcript", params={"thread_id": first.thread_id})
        assert [[f["emoji"] for f in r["feedback"]] for r in found.json["items"]] == [[], ["👍"]]
        await case.deliver(google.deletion(order))
        thread = order["message"]["thread"]["name"] if chat == SPACE else None
        turn = await answered(case, google.message(chat, "Hello", thread=thread), chat)
    assert (turn.thread_id, list(turn.history), len(case.turns)) == (first.thread_id, [], 3)


@pytest.mark.parametrize("kind", ["SPACE", "GROUP_CHAT"])
async def test_a_batch_of_deletes_has_each_messages_own_address(google, opened, kind):
    google.space(SPACE, spaceType=kind)
    await (channel := opened()).renew()
    first = google.message(SPACE, "one")
    said = [first, google.message(SPACE, "two", thread=first["message"]["thread"]["name"])]
    said.append(google.message(SPACE, "three"))
    messages = [(await heard(channel, google, each))[0] for each in said]
    gone = await heard(channel, google, google.deletion(*said))
    assert [(g.original, g.address) for g in gone] == [(m.id, m.target.address) for m in messages]
    assert len(google.called("space")) == 1


async def test_a_late_push_brings_back_no_older_text(google, channel):
    early = google.edit(message := google.message(SAM, "one"), "two")
    google.edit(message, "three")
    [edit] = await heard(channel, google, early)
    assert edit.message.text == "three"
    google.deletion(message)
    assert await heard(channel, google, early) == []


async def test_only_a_persons_own_edit_is_one(google, channel):
    previewed = google.message(SAM, "example.com")["message"]
    for message in (previewed, previewed | {"sender": BOT}):
        assert await heard(channel, google, google.push("message.updated", message)) == []
    expiring = google.push("message.deleted", previewed)
    expiring["message"]["attributes"]["ce-type"] = "google.workspace.events.subscription.v1.expired"
    assert await heard(channel, google, expiring) == []
    assert len(google.called("get")) == 1


async def test_a_reaction_that_is_given_again_is_new(google, channel):
    ours, party = google.message(SPACE)["message"], {"customEmoji": {"emojiName": ":party:"}}
    pushes = [google.reaction(ours, SAM, each, **party) for each in ("created", "deleted") * 2]
    events = [(await heard(channel, google, each))[0] for each in pushes]
    assert [(e.added, e.removed) for e in events] == [((":party:",), ()), ((), (":party:",))] * 2
    assert len({each.id for each in events}) == 4


async def test_a_push_that_cannot_be_placed_yet_is_asked_for_again(google, channel):
    gone = google.deletion(google.message(SAM, "one"))
    google.refuse(503, method="members")
    with pytest.raises(UnavailableError):
        await heard(channel, google, gone)
    assert [each.address for each in await heard(channel, google, gone)] == [SAM]


async def test_only_our_own_account_may_push_and_it_may_do_nothing_else(google, opened, channel):
    gone = google.deletion(message := google.message(SAM, "one"))
    for by, bearer in [
        (channel, google.bearer("url", email="other@violet-desk.iam.gserviceaccount.com")),
        (channel, google.bearer("url", email=ACCOUNT, email_verified=False)),
        (channel, google.bearer("url", email=ACCOUNT, aud="https://elsewhere.example")),
        (channel, google.bearer("url", email=ACCOUNT, signer="guess")),
        (opened(events_topic=None), None),
    ]:
        with pytest.raises(UnauthorizedError):
            await heard(by, google, gone, bearer=bearer)
    for event, bearer in (gone, google.bearer()), (message, google.bearer("url", email=ACCOUNT)):
        with pytest.raises(InvalidRequestError):
            await heard(channel, google, event, bearer=bearer)


async def test_subscriptions_are_renewed_revived_and_moved(google, opened, channel):
    await channel.renew()
    assert (len(google.called("subscribe")), google.called("renew")) == (2, [])
    google.subscriptions[SPACE] |= {"state": "SUSPENDED", "suspensionReason": "ENDPOINT_NOT_FOUND"}
    assert "ENDPOINT_NOT_FOUND" in (await channel.check())[0]
    with time_machine.travel(time.time() + 2 * 3600):
        await channel.renew()
    assert (len(google.called("renew")), await channel.check()) == (2, [])
    google.topics.add(other := f"{TOPIC}2")
    await opened(events_topic=f" //pubsub.googleapis.com/{other}\n").renew()
    topics = [each["notificationEndpoint"]["pubsubTopic"] for each in google.subscriptions.values()]
    assert topics == [other, other]


async def test_a_space_that_refuses_costs_the_others_nothing(google, opened):
    google.space(SAM), google.space(SPACE)
    google.refuse(method="subscribe")
    await opened().renew()
    assert list(google.subscriptions) == [SPACE]


async def test_doctor_names_what_is_lacking_and_changes_nothing(google, opened):
    google.space(SPACE)
    assert (await opened(read_threads=True).check(), google.subscriptions) == ([], {})
    assert "Publisher" in (await opened(events_topic=f"{TOPIC}2").check())[0]
    google.refuse(reason="SERVICE_DISABLED", method="subscriptions", times=2)
    assert "enable the Google Workspace Events API" in (await opened().check())[0]
    with pytest.raises(BadCredentials):
        await opened().renew()
    google.approved.remove(READER)
    assert READER in (await opened().check())[0]
    with pytest.raises(Refused, match=READER):
        await opened().renew()
    with pytest.raises(ValidationError, match="full name"):
        opened(events_topic="chat")
    assert not isinstance(opened(events_topic=None), Renews)
