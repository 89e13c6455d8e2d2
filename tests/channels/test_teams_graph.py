"""The files that Teams leaves out of an activity, read through Graph."""

import pytest

from bridge.channels.base import Completes
from bridge.channels.teams import TeamsConfig
from tests.channels.test_teams import ELSEWHERE, THREAD, running
from tests.support.teams import CHANNEL, SAM
from tests.support.teams_graph import FakeTeamsGraph

CHAT = "19:5a3c0ffee@thread.v2"


@pytest.fixture
async def teams():
    async with FakeTeamsGraph() as fake:
        yield fake


async def reader(turn):
    return f"{turn.text} {[(each.name, each.data.decode()) for each in turn.files]}"


async def answer_to(case, activity):
    chat = activity["conversation"]["id"].removeprefix("a:1")
    before = len(case.fake.texts(chat))
    await case.deliver(activity)
    return (await case.fake.wait_for_texts(chat, before + 1))[-1]


async def test_the_agent_gets_a_file_wherever_it_was_uploaded(teams):
    notes, first = teams.shared(b"Ten mugs", "my notes.txt"), f"{CHANNEL};messageid=21"
    closed = teams.file(b"", "my notes.txt") | {"contentUrl": notes["contentUrl"]}
    closed["content"]["downloadUrl"] = "https://violet.sharepoint.com/download.aspx?UniqueId=1"
    async with running(teams, reader, pace_sends=False, reactions="off") as case:
        for activity in [
            teams.with_files(teams.message(CHAT, "Read"), notes),
            teams.with_files(teams.message(CHAT, "Read", attachments=[notes]), notes),
            teams.with_files(teams.message(THREAD, "Read"), notes),
            teams.with_files(teams.message(first, "Read", id="21"), notes),
            teams.message(SAM, "Read", attachments=[closed]),
        ]:
            assert await answer_to(case, activity) == "Read [('my notes.txt', 'Ten mugs')]"
    assert (len(teams.called("team")), len(teams.called("message"))) == (1, 4)


async def test_a_link_to_someone_elses_file_opens_nothing(teams):
    theirs = teams.shared(b"Salaries", by=ELSEWHERE)
    async with running(teams, reader) as case:
        said = await answer_to(case, teams.with_files(teams.message(CHAT, "Read"), theirs))
    assert said == "Read\n[The file notes.txt could not be read.] []"


async def test_without_the_grant_the_turn_goes_on_and_doctor_says_why(teams, open_config):
    def opened(**keys):
        return open_config(TeamsConfig(**teams.config() | keys), "https://b.test/hooks/support")

    assert await opened().check() == []
    teams.roles.clear()
    assert "Files.Read.All" in (await opened().check())[0]
    async with running(teams, reader) as case:
        activity = teams.with_files(teams.message(CHAT, "Read"), teams.shared(b"Ten mugs"))
        assert await answer_to(case, activity) == "Read []"
    assert not isinstance(opened(read_files=False), Completes)
