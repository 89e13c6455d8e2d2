"""How each channel draws cards. That nothing is lost on any is the contract's to check."""

import pytest

from bridge import Button, Card, Reply
from bridge.channels import formatting
from bridge.channels.base import ChannelContext
from bridge.channels.listing import as_markdown
from bridge.config.routes import parse_kind
from bridge.values.tokens import tokens_of, with_tokens
from tests.gateway.driving import hook, settled, unanswered_in_an_outage, until
from tests.replies.shop import MUGS, Shop
from tests.support import cases
from tests.support.scripting import eventually
from tests.support.whatsapp import TEMPLATE

SAM = "+14155550107"
HOSTILE = [
    "*a* b",
    "[x](https://evil.example)",
    "# <b>&",
    "> `c`` d",
    "<!channel> ~~e~~",
    "_",
    "|-|",
]


def mug(name, *buttons, image="mug"):
    return Card(name, image_url=f"https://shop.example/{image}.png", buttons=buttons)


def draw(table, reply):
    config = parse_kind("threadbridge.channels", table)
    return config.open(ChannelContext(route="test", network=None)).draw(with_tokens(reply))


def as_sms(reply):
    [part] = formatting.render(as_markdown(with_tokens(reply)), formatting.PLAIN, 5000)
    return part.text


def test_the_text_form_numbers_the_buttons_through_the_whole_reply():
    assert as_sms(MUGS) == (
        "We have these:\n\nBlue mug\nHolds tea\nPrice: 9\n1. Buy\n\n"
        "Red mug\nhttps://shop.example/red.png\n2. Buy\nMore (https://shop.example/red)\n\n3. /stop"
    )


@pytest.mark.parametrize("text", HOSTILE)
def test_titles_fields_and_labels_stay_as_written(text):
    link = Button(text, url="https://shop.example/a_(b)")
    card = Card(text, "a *b", fields={text: text}, buttons=[text, link])
    shown = as_sms(Reply("```\nopen", cards=[card], suggestions=[text]))
    assert shown.count(text) >= 6
    assert f"\n1. {text}\n" in shown
    assert shown.endswith(f"\n2. {text}")
    assert "https://shop.example/a_%28b%29" in shown


def test_mail_has_html_cards_in_which_text_stays_text():
    table = {"kind": "email", "address": "desk@example.test", "password": "p"}
    table |= {"imap_host": "example.test", "smtp_host": "example.test"}
    card = mug('<b>"', Button("<i>"), Button("Go", url='https://a.example/"><b>'))
    [part] = draw(table | {"authserv_id": "mx"}, Reply("**Hi** <u>", cards=[card]))
    html = part.extra["html"]
    assert '<img src="https://shop.example/mug.png" alt=""' in html
    assert "<strong>1.</strong> &lt;i&gt;" in html
    assert not any(tag in html for tag in ("<b>", "<i>", "<u>"))
    assert ("1. <i>" in part.text, len(part.listed)) == (True, 1)


def test_matrix_gets_the_text_form_as_html():
    [part] = formatting.render(as_markdown(with_tokens(MUGS)), formatting.MATRIX, 50_000)
    assert "<strong>Red mug</strong>" in part.extra["html"]
    assert '<a href="https://shop.example/red">More</a>' in part.extra["html"]


async def test_slack_has_a_carousel_for_cards_that_fit_one(slack):
    def kinds(*cards):
        [part] = draw(slack.config(), Reply("Look", cards=cards, suggestions=["No"]))
        return [block["type"] for block in part.extra["blocks"]]

    assert kinds(mug("a", "Buy"), mug("b", "Buy")) == ["section", "carousel", "actions"]
    assert kinds(mug("a", "Buy")) == ["section", "header", "image", "actions", "actions"]
    assert "carousel" not in kinds(mug("a"), Card("b", "long " * 50))
    [part] = draw(slack.config(), Reply(cards=[mug("<!channel>"), mug("b")]))
    assert "<!" not in part.text + part.extra["blocks"][0]["elements"][0]["title"]["text"]


async def test_whatsapp_has_the_form_that_fits(whatsapp):
    def forms(reply):
        drawn = [(part.extra or {}).get("drawn") for part in draw(whatsapp.config(), reply)]
        return [each[1].get("type", each[0]) if each else "text" for each in drawn]

    link = Button("Open", url="https://shop.example")
    assert forms(Reply("Look", cards=[mug("a", "Buy"), mug("b", "Buy")])) == ["carousel"]
    assert forms(Reply("Look", cards=[mug("a", "Buy", link), mug("b", link), mug("c")])) == [
        "text",
        "button",
        "cta_url",
        "image",
    ]
    assert forms(Reply("Which?", suggestions=list("abcd"))) == ["list"]
    assert forms(Reply("Which?", suggestions=list("abcdefghijk"))) == ["text"]
    assert forms(Reply("word " * 300 + "\n\nWhich?", suggestions=["a"])) == ["text", "button"]


async def test_only_what_is_past_a_limit_is_listed(telegram):
    cards = [mug("a", "Buy"), mug("b", "Buy " * 20), mug("c", "Buy")]
    parts = draw(telegram.config(), Reply(cards=cards))
    assert [len(part.listed) for part in parts] == [0, 1, 0]
    assert "\n2. Buy Buy" in parts[1].text
    assert not tokens_of(Reply(cards=cards))


async def broken_image(turn):
    card = mug("Mug", Button("Buy", "sku:1"), image="missing")
    return Reply(cards=[card]) if turn.kind == "message" else f"Sold {turn.value}"


@pytest.mark.parametrize("kind", [cases.TelegramWebhook, cases.SlackEvents, cases.WhatsApp])
async def test_an_image_that_cannot_be_fetched_costs_a_card_nothing_else(gateway, kind):
    async with kind.provider() as fake:
        case = kind(fake)
        async with gateway(broken_image, route={"channel": case.config()}) as case.chat:
            await case.deliver(case.message("mugs"))
            if kind is cases.WhatsApp:
                [lost] = await eventually(lambda: fake.undelivered)
                await case.deliver(fake.status(case.peer, lost["id"], "failed", 131053))
            [(label, press)] = await eventually(case.presses)
            assert (label, "https://shop.example/missing.png" in case.texts()[0]) == ("Buy", True)
            await case.deliver(press)
            assert (await fake.wait_for_texts(case.peer, 2))[1] == "Sold sku:1"


async def test_outside_whatsapps_window_buttons_go_in_the_template_by_number(embedded, whatsapp):
    route = {"channel": whatsapp.config() | {"template": TEMPLATE}}
    async with embedded(Shop().reply, route=route) as chat:
        body = {"address": SAM, "text": "Renew?", "suggestions": ["Yes", "No"]}
        await chat.call("POST", "thread/messages", json=body)
        assert whatsapp.texts(SAM) == ["Renew? 1. Yes 2. No"]
        await hook(chat, whatsapp, whatsapp.message(SAM, "2"))
        assert (await whatsapp.wait_for_texts(SAM, 2))[1] == "press No No"


async def test_a_whatsapp_carousels_button_is_a_press(embedded, whatsapp):
    async def agent(turn):
        return turn.value or Reply(cards=[mug(n, Button("Buy", n)) for n in "ab"])

    async with embedded(agent, route={"channel": whatsapp.config()}) as chat:
        await hook(chat, whatsapp, whatsapp.message(SAM, "hi"))
        [sent] = await eventually(lambda: whatsapp.sent[SAM])
        [button] = sent["interactive"]["action"]["cards"][1]["action"]["buttons"]
        pressed = {"text": "Buy", "payload": button["quick_reply"]["id"]}
        await hook(chat, whatsapp, whatsapp.message(SAM, button=pressed))
        assert (await whatsapp.wait_for_texts(SAM, 2))[1] == "b"


async def test_opening_a_slack_link_button_starts_no_turn(embedded, slack):
    async with embedded(route={"channel": slack.config()}) as chat:
        opened = slack.press("U7", "")
        opened["actions"][0]["url"] = "https://shop.example"
        await hook(chat, slack, opened, slack.message("U7", "hi"))
        assert await slack.wait_for_texts("U7", 1) == ["hi"]


async def test_a_press_in_a_group_needs_no_mention_but_passes_the_allow_list(embedded, telegram):
    shop, route = Shop(), {"channel": telegram.config(), "allow": ["7", "8"]}
    async with embedded(shop.reply, route=route) as chat:
        await hook(chat, telegram, telegram.message(-40, "@Desk_bot mugs", user=7))
        await eventually(lambda: len(telegram.sent[-40]) == 3)
        token = telegram.sent[-40][1]["reply_markup"]["inline_keyboard"][0][0]["callback_data"]
        await hook(chat, telegram, *(telegram.press(-40, token, user=user) for user in (9, 8)))
        # In another chat it is nobody's token.
        await hook(chat, telegram, telegram.press(8, token, label="Buy"))
        await eventually(lambda: len(shop.turns) == 3)
        heard = {(turn.sender.id, turn.group, turn.text, turn.value) for turn in shop.turns[1:]}
        assert heard == {("8", True, "Buy", "sku:blue"), ("8", False, "Buy", None)}


async def test_a_number_is_read_as_people_type_it_while_its_reply_is_the_latest(gateway, telegram):
    heard = []

    async def agent(turn):
        heard.append(turn.value or turn.text)
        return Reply("Pick", suggestions=["a " * 30, "b", "2", "d"]) if turn.text == "hi" else None

    async with gateway(agent, route={"channel": telegram.config()}) as chat:
        await hook(chat, telegram, telegram.message(7, "hi"))
        await until(lambda: _is_sent(chat))
        typed = [" 4. ", "#4", "４", "٤", "4️⃣", "2", "5", "0", "4 please"]
        await hook(chat, telegram, *(telegram.message(7, text) for text in typed))
        await settled(chat, 7)
        await chat.call("POST", "thread/messages", json={"address": "7", "text": "How many?"})
        await hook(chat, telegram, telegram.message(7, "4"))
        await settled(chat, 7)
        assert heard[1:] == [*"ddddd", "2", "5", "0", "4 please", "4"]


async def test_a_number_picks_from_a_list_that_may_have_arrived_in_an_outage(gateway, telegram):
    heard = []

    async def agent(turn):
        heard.append(turn.value or turn.text)
        return Reply("Pick", suggestions=["a " * 30, "b"]) if turn.text == "hi" else None

    async with gateway(agent, route={"channel": telegram.config()}) as chat:
        offered = await unanswered_in_an_outage(chat, telegram, "hi")
        await hook(chat, telegram, telegram.message(offered, "2"))
        await settled(chat, offered)
        assert heard[-1] == "b"


async def _is_sent(chat):
    return (await settled(chat, 7))[0]["delivery"]["status"] == "sent"
