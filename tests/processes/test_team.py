from tests.support.callbacks import SECRET
from tests.support.receiver import Receiver

TEAM, MARIA = -100200, 501


async def test_a_worker_killed_between_the_commit_and_the_send_loses_no_event_and_no_post(
    any_cluster,
):
    cluster, telegram = any_cluster, any_cluster.telegram
    async with Receiver() as receiver:
        with (cluster.folder / "bridge.toml").open("a") as routes:
            routes.write(
                f'[routes.chat.team]\nroute = "chat"\naddress = {TEAM}\napprovers = [{MARIA}]\n'
                f'[[webhooks]]\nurl = "{receiver.url}"\nsecret = "{SECRET}"\n'
            )
        await cluster.start("web", "worker", settle_seconds=2)
        killed = cluster.trap("send", "kill")
        await cluster.say(7, "refund")
        await (await killed.caught()).exit_code()
        assert (await cluster.status(7))["question"]
        assert (receiver.types, telegram.texts(TEAM)) == ([], [])

        await cluster.start("worker", settle_seconds=2)
        await receiver.got("question.opened")
        await cluster.replies(TEAM, 1)
        [[yes, _]] = telegram.sent[TEAM][0]["reply_markup"]["inline_keyboard"]
        await cluster.deliver(telegram.press(TEAM, yes["callback_data"], user=MARIA))
        await receiver.got("question.closed")
        await telegram.wait_until(lambda: "yes" in telegram.texts(7))
        await telegram.wait_until(lambda: "Answered" in telegram.texts(TEAM)[0])
    assert receiver.types == ["question.opened", "question.closed"]
    assert len(telegram.texts(TEAM)) == len(cluster.runs("refund")) - 1 == 1
