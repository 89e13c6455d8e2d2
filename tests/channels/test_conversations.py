"""What is particular to one provider, followed through a real gateway."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from structlog.testing import capture_logs

import bridge.testing
from tests.gateway.driving import transcript, until
from tests.support import cases, discord, telegram, whatsapp

GROUP, SUPERGROUP = -4001, -1004001


async def remembers(turn):
    said = [message.content for message in turn.history if message.role == "user"]
    return " ".join([*said, turn.text])


async def asks(turn):
    return f"Done: {await turn.ask('Which?', ['Refund', 'Keep'])}"


@asynccontextmanager
async def running(kind, agent=remembers, **route):
    async with kind.provider() as fake:
        case = kind(fake)
        async with bridge.testing.gateway(agent, route={"channel": case.config()} | route) as chat:
            case.chat = chat
            await case.ready()
            yield case, fake


async def thread_ids(case):
    return [each["thread_id"] for each in (await case.chat.call("GET", "threads")).json["items"]]


class TestTelegram:
    @pytest.mark.slow
    async def test_an_album_is_one_turn_with_every_photo(self):
        async def compares(turn):
            return turn.text + b"".join(file.data for file in turn.files).decode()

        async with running(cases.TelegramWebhook, compares) as (case, fake):
            album = [fake.photo(7, data, media_group_id="1") for data in (b"a", b"b", b"c")]
            album[1]["message"]["caption"] = "cheapest?"
            await case.deliver(*album, fake.message(7, "next"))
            assert await fake.wait_for_texts(7, 2) == ["cheapest?abc", "next"]

    async def test_a_video_too_big_to_fetch_keeps_its_caption_and_holds_nothing_up(self):
        async with running(cases.TelegramWebhook) as (case, fake):
            video = fake.file(bytes(21 * 2**20), file_name="trip.mp4")
            await case.deliver(fake.message(7, video=video, caption="look"), fake.message(7, "Hi?"))
            first, second = await fake.wait_for_texts(7, 2)
            assert first == "look\n[The file trip.mp4 could not be read.]"
            assert second.endswith("Hi?")

    @pytest.mark.parametrize("named", [GROUP, SUPERGROUP])
    async def test_a_group_that_becomes_a_supergroup_is_one_thread_under_both_ids(self, named):
        async with running(cases.TelegramWebhook, groups="all") as (case, fake):
            await case.deliver(fake.message(GROUP, "one"))
            await fake.wait_for_texts(GROUP, 1)
            fake.migrated[GROUP] = SUPERGROUP
            moved = fake.message(GROUP, migrate_to_chat_id=SUPERGROUP)
            await case.deliver(moved, fake.message(SUPERGROUP, "two"))
            assert await fake.wait_for_texts(SUPERGROUP, 1) == ["one two"]
            await case.chat.delete(str(named))
            assert await thread_ids(case) == []

    @pytest.mark.slow
    async def test_the_token_is_in_no_log(self):
        with capture_logs() as logs:
            async with running(cases.TelegramWebhook) as (case, fake):
                fake.drop(accepted=False)
                fake.refuse(404, method="getFile")
                await case.deliver(fake.photo(7, b"a", caption="look"))
                await fake.wait_for_texts(7, 1)
        assert "delivery.unknown" in [line["event"] for line in logs]
        assert telegram.TOKEN.partition(":")[2] not in f"{logs} {fake.sent}"


class TestOnlyTheOneWhoWasAskedCanPressInAGroup:
    async def test_on_telegram(self):
        async with running(cases.TelegramGroup, asks) as (case, fake):
            await case.deliver(fake.message(case.peer, "@Desk_bot help", user=7))
            await self.press_after_a_bystander(case, 8, 7)

    async def test_on_slack(self):
        async with running(cases.SlackEvents, asks) as (case, fake):
            case.peer = "C1"
            await case.deliver(first := fake.message("C1", "<@U0BOT> help", user="U7"))
            await self.press_after_a_bystander(case, "U8", "U7", thread=first["event"]["ts"])

    async def test_on_discord(self):
        async with running(cases.Discord, asks) as (case, fake):
            case.peer = discord.CHANNEL
            await case.deliver(fake.message(case.peer, f"<@{discord.BOT['id']}> help", user=7))
            await self.press_after_a_bystander(case, 8, 7)

    async def press_after_a_bystander(self, case, bystander, asked, **place):
        fake = case.fake
        await fake.wait_for_texts(case.peer, 1)
        await case.deliver(
            fake.press(case.peer, case.buttons()["Refund"], user=bystander, **place),
            fake.press(case.peer, case.buttons()["Keep"], user=asked, **place),
        )
        assert await fake.wait_for_texts(case.peer, 2) == ["Which?", "Done: Keep"]


class TestSlack:
    async def test_a_mention_that_comes_three_times_is_one_turn_in_its_thread(self):
        async with running(cases.SlackEvents) as (case, fake):
            first = fake.message("C1", "<@U0BOT> one")
            thread = first["event"]["ts"]
            second = fake.message("C1", "<@U0BOT> two", thread=thread)
            await case.deliver(first, fake.as_mention(first), first, second)
            assert await fake.wait_for_texts("C1", 2) == ["one", "one two"]
            assert [each["thread_ts"] for each in fake.sent["C1"]] == [thread] * 2


@pytest.mark.parametrize("kind", [cases.WhatsApp, cases.TwilioWhatsApp, cases.TwilioSms])
class TestPhones:
    async def test_a_variant_of_a_number_finds_its_thread_for_erasure_too(self, kind):
        async with running(kind) as (case, fake):
            send = {"address": "+52 55 1234 0001", "text": "Hola"}
            await case.chat.call("POST", "thread/messages", json=send)
            await case.deliver(fake.message("+5215512340001", "one"))
            assert await fake.wait_for_texts("+5215512340001", 1) == ["one"]
            assert len(await thread_ids(case)) == 1
            await case.chat.delete("+52 1 55 1234 0001")
            assert await thread_ids(case) == []

    async def test_an_allow_list_takes_a_number_as_it_is_typed(self, kind):
        async with running(kind, allow=[kind.address]) as (case, fake):
            await case.deliver(fake.message("+14155550199", "stranger"), case.message("friend"))
            assert await fake.wait_for_texts(case.peer, 1) == ["friend"]
            assert len(await thread_ids(case)) == 1


class TestWhatsApp:
    async def test_someone_who_hides_their_number_keeps_their_thread(self):
        async with running(cases.WhatsApp) as (case, fake):
            hidden = whatsapp.user_id(case.peer)
            await case.deliver(case.message("one"), fake.message(hidden, "two"))
            assert await fake.wait_for_texts(hidden, 1) == ["one two"]
            await case.chat.delete(case.peer)
            assert await thread_ids(case) == []

    async def test_the_operator_is_told_that_the_window_had_closed(self):
        async with running(cases.WhatsApp) as (case, _):
            await case.chat.call(
                "POST", "thread/messages", json={"address": case.peer, "text": "Hi"}
            )
            await case.deliver(case.failed())
            [failed] = (await case.chat.call("GET", "deliveries")).json["items"]
            assert "131047: the 24-hour window has closed" in failed["reason"]


async def test_an_encrypted_matrix_room_is_told_once(matrix):
    sam = await matrix.user("sam")
    async with bridge.testing.gateway(route={"channel": matrix.config()}):
        await matrix.wait_until_listening()
        sealed = await sam.open_room(matrix.bot, encrypted=True)
        for _ in range(2):
            await sam.send(sealed, {"ciphertext": "x"}, "m.room.encrypted")
        await matrix.wait_for_texts(sealed, 1)
        await sam.say(plain := await sam.open_room(matrix.bot), "hi")
        await matrix.wait_for_texts(plain, 1)
    [notice] = matrix.texts(sealed)
    assert "cannot read encrypted" in notice


async def test_a_send_to_a_person_stays_out_of_a_matrix_room_that_became_a_group(matrix):
    sam, kim = await matrix.user("sam"), await matrix.user("kim")
    async with bridge.testing.gateway(route={"channel": matrix.config()}) as chat:
        await matrix.wait_until_listening()
        await sam.say(room := await sam.open_room(matrix.bot), "hi")
        await matrix.wait_for_texts(room, 1)
        await sam.invite(room, kim)
        await chat.call("POST", "thread/messages", json={"address": sam.id, "text": "your results"})
        await matrix.wait_until(lambda: sum(map(len, matrix.sent.values())) == 2)
    assert matrix.texts(room) == ["hi"]
    [other] = matrix.sent.keys() - {room}
    assert matrix.texts(other) == ["your results"]


async def test_a_mail_server_that_is_slow_to_accept_gets_one_copy(mail):
    route = {"channel": mail.config()}
    async with bridge.testing.gateway(route=route, settle_seconds=1) as chat:
        release = mail.hang()
        send = {"address": "sam@example.org", "text": "hi"}
        sending = asyncio.create_task(chat.call("POST", "thread/messages", json=send))
        await mail.wait_for_texts("sam@example.org", 1)
        asyncio.get_running_loop().call_later(1.5, release.set)
        await sending

        async def accepted():
            [record] = await transcript(chat, "sam@example.org")
            return record["delivery"]["status"] == "accepted"

        await until(accepted)
    assert mail.texts("sam@example.org") == ["hi"]
