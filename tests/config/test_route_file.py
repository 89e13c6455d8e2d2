import pytest

import bridge.testing
from bridge.config.routes import load_route_file
from bridge.values.errors import ConfigError

ROUTE = '[routes.desk]\nagent = "echo"\n{}\n[routes.desk.channel]\nkind = "api"\n'


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (path := tmp_path / "bridge.toml").write_bytes(text.encode(encoding))
        return load_route_file(path)

    return load


def test_with_no_file_there_is_a_demo_route(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert {name: r.agent for name, r in load_route_file(None).routes.items()} == {"demo": "echo"}


def test_a_named_file_must_exist(tmp_path):
    with pytest.raises(ConfigError, match=r"absent\.toml: No such file"):
        load_route_file(tmp_path / "absent.toml")


def test_a_file_as_people_save_and_type_it_reads_like_a_clean_one(load):
    clean = load(ROUTE.format('overlap = "merge"\nallow = ["5"]')).routes
    typed = ROUTE.format('overlap = " Merge"\nallow = [5]').replace('"api"', '"API "')
    assert load(typed.replace("\n", "\r\n"), "utf-8-sig").routes == clean


def test_a_file_in_another_encoding_is_named_as_such(load):
    with pytest.raises(ConfigError, match="save it as UTF-8"):
        load(ROUTE.format(""), "utf-16")


def test_a_variable_is_a_value_and_never_structure(load, monkeypatch):
    monkeypatch.setenv("NOTICE", value := '"\n[routes.other] ${HOME}')
    monkeypatch.setenv("CAP", "7")
    line = 'turns_per_hour = "${CAP}"\nnotices.failed = "${NOTICE} $${KEPT}"'
    [route] = load(ROUTE.format(line)).routes.values()
    assert (route.notices.failed, route.turns_per_hour) == (value + " ${KEPT}", 7)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ROUTE.format("overlaps = 1"), "routes.desk.overlaps"),
        (ROUTE.format('overlap = "drop"'), "routes.desk.overlap.*'merge'"),
        (ROUTE.format("turns_per_hour = -1"), "routes.desk.turns_per_hour"),
        (ROUTE.format('allow = ["${UNSET_HERE}"]'), "routes.desk.allow.*UNSET_HERE is not set"),
        (ROUTE.format("overlap ="), "line 3"),
        (ROUTE.format("") + "tokn = 1", "routes.desk.channel.tokn"),
        (ROUTE.format("").replace("api", "fax"), "routes.desk.channel.*telegram"),
        (ROUTE.format("").replace("echo", "bot"), "routes.desk.agent.*there are echo"),
        (ROUTE.format("").replace("desk", "Desk"), "routes.Desk.*a-z"),
        ('[agents.a]\nkind = "python"\ntarget = "a:b"\nhistory = 3', "agents.a.history.*recent"),
    ],
)
def test_a_mistake_is_named_with_its_file_key_and_cause(load, text, cause):
    with pytest.raises(ConfigError, match=rf"bridge\.toml: .*{cause}"):
        load(text)


def test_an_error_does_not_show_a_credential(load):
    with pytest.raises(ConfigError) as raised:
        load(ROUTE.format("").replace("api", "telegram") + 'tokn = "1:violet"')
    assert "violet" not in str(raised.value)


async def test_an_agent_is_found_beside_the_file(load, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")
    (tmp_path / "beside_bot.py").write_text("def reply(turn):\n    return 'beside'\n")
    agent = '[agents.bot]\nkind = "python"\ntarget = "beside_bot:reply"\n'
    path = load(agent + ROUTE.format("").replace("echo", "bot")).path
    async with bridge.testing.gateway(config=path) as chat:
        assert (await chat.say("hi")).answer == "beside"


@pytest.mark.parametrize(
    "text",
    [
        '[routes.a]\nagent = "echo"\nchannel.kind = "api"\ntokens_per_day = true',
        '[routes.a]\nagent = "echo"\nchannel.kind = "api"\nsender_tokens_per_day = true',
        '[agents.a]\nkind = "python"\ntarget = "a:b"\nretry_for_seconds = true',
    ],
)
def test_true_is_not_taken_for_an_amount_of_one(tmp_path, text):
    (path := tmp_path / "bridge.toml").write_text(text)
    with pytest.raises(ConfigError, match="must be a number, and not true"):
        load_route_file(path)
