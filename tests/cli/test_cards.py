from tests.replies.shop import Shop

THREAD = ("test", "bridge:test:user")


async def test_chat_shows_cards_and_takes_a_number_only_for_the_latest_reply(run):
    async with run.gateway(Shop().reply):
        said = await run("chat", stdin="mugs\n1\n1\nbill\n")

    assert said.out.splitlines() == [
        *("We have these:", "  Blue mug", "  Holds tea", "  Price: 9", "  1. Buy"),
        *("  Red mug", "  https://shop.example/red.png", "  2. Buy"),
        *("  More: https://shop.example/red", "  3. /stop"),
        *("press Buy sku:blue", "message 1 -"),
    ]
    assert "bill.txt: threadbridge messages file test" in said.err


async def test_cards_are_sent_shown_and_pressed_and_files_are_saved(run):
    card = '{"title": "Crème",\r\n "buttons": [{"label": "Buy", "value": "sku:1"}]}'
    (run.folder / "cards.json").write_text(card, encoding="utf-16")
    (run.folder / "terms.txt").write_text("terms")
    async with run.gateway(Shop().reply):
        options = "--cards", "cards.json", "--suggest", "No", "--file", "terms.txt"
        sent = await run.json("threads", "send", "test", "user", *options)
        await run("messages", "file", "test", sent["message_id"], "0", "saved.txt")
        assert (run.folder / "saved.txt").read_text() == "terms"
        token = sent["cards"][0]["buttons"][0]["token"]
        assert "press Buy sku:1" in (await run("messages", "press", "test", "user", token)).out
        for command, press in (("transcript", "pressed Buy (sku:1)"), ("history", "press (sku:1)")):
            shown = " ".join((await run("threads", command, *THREAD)).out.split())
            assert "card Crème 1. Buy (sku:1) buttons 2. No" in shown
            assert press in shown
        bad = await run("threads", "send", "test", "user", "--cards", "terms.txt", code=2)
        assert "is not JSON" in bad.err
