import pytest

from bridge.values.languages import language_tag
from bridge.values.messages import Sender
from tests.gateway.driving import asked, hook, post, problem


@pytest.mark.parametrize(
    ("given", "tag"),
    [
        ("de", "de"),
        (" PT_br ", "pt-BR"),
        ("zh-hant-tw", "zh-Hant-TW"),
        ("es-419", "es-419"),
        ("en-u-ca-gregory", "en-u-ca-gregory"),
        *((none, None) for none in (None, "", "und", "Portuguese", "en,de", "en-\n")),
    ],
)
def test_a_language_has_one_spelling(given, tag):
    assert language_tag(given) == tag


async def test_a_turn_has_its_senders_language_and_claims(embedded, agent):
    async with embedded(agent.reply) as chat:
        await chat.say("oi", language="pt-br", claims={"plan": ["gold"]})
        await chat.say("hi")
        assert [turn.sender for turn in agent.turns] == [
            Sender("user", None, "pt-BR", {"plan": ["gold"]}),
            Sender("user"),
        ]


async def test_the_door_takes_a_language_and_refuses_what_is_none(embedded, agent):
    async with embedded(agent.reply) as chat:
        assert (await asked(chat, "oi", language="pt_BR"))["sender"]["language"] == "pt-BR"
        refused = await post(chat, "oi", language="Portuguese")
        assert problem(refused)[0] == 400
        assert "such as pt-BR" in refused.body.decode()


async def test_telegram_says_the_senders_language(embedded, agent, telegram):
    async with embedded(agent.reply, route={"channel": telegram.config()}) as chat:
        update = telegram.message(5, "oi")
        update["message"]["from"]["language_code"] = "pt-br"
        await hook(chat, telegram, update)
        await agent.running()
        assert agent.turns[0].sender.language == "pt-BR"
