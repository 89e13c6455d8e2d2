from bridge.agents import pauses

THREAD = ("test", "bridge:test:user")


async def desk(turn):
    if turn.text == "fail":
        raise RuntimeError
    return await turn.ask("Refund\x1b[2J?", choices=["yes", "no"], to="operator")


async def test_the_inbox_is_listed_assigned_noted_and_dismissed(run):
    async with run.gateway(desk) as gateway:
        paused = await gateway.say("refund")
        for user in ("one", "two"):
            body = {"user": user, "name": "Kim", "text": "fail", "wait_seconds": 60}
            failed = (await gateway.call("POST", "messages", json=body)).json
        await gateway.call("POST", "/api/keys", json={"name": "Ana", "grants": ["operate"]})

        assert "assigned to Ana" in (await run("inbox", "assign", *THREAD, "ana")).out
        assert "--from" in (await run("inbox", "assign", *THREAD, code=1)).err
        listed = await run("inbox")
        assert "question: 1, handoff: 0, failed_turn: 2" in listed.err
        [_, asking, _, last] = listed.out.splitlines()
        assert asking.split()[2:8] == ["question", *THREAD, "-", "Ana", paused.question.id]
        assert asking.endswith(r"Refund\x1b[2J? [yes / no]")
        assert last.split()[2:6] == ["failed_turn", "test", "bridge:test:two", "Kim"]

        note = await run.json("inbox", "note", *THREAD, "-", stdin="Second refund\r\n")
        assert "admin     Second refund" in (await run("inbox", "show", *THREAD)).out
        await run("inbox", "delete-note", *THREAD, note["id"])

        one = await run("inbox", "dismiss", "test", "bridge:test:two", failed["message_id"])
        rest = await run("inbox", "dismiss", "test", "--every", "failed")
        assert one.out == rest.out == "Dismissed 1 failed turn.\n"


async def test_an_approval_of_several_lines_reads_as_one_with_its_labels(run):
    async def agent(turn):
        turn.pause(pauses.approval(turn, "refund", {"order": 14}, "operator"))

    async with run.gateway(agent) as gateway:
        await gateway.say("refund")
        for command in (["inbox"], ["status", *THREAD]):
            assert "Allow this: refund? - order: 14 [Yes / No]" in (await run(*command)).out
