"""An agent that asks operators, hands off and fails on request."""

YES_NO = ["Approve", "Decline"]


async def reply(turn):
    word, _, rest = turn.text.partition(" ")
    if word == "refund":
        return f"refund: {await turn.ask(f'Refund {rest}?', YES_NO, to='operator')}"
    if word == "twice":
        answers = [await turn.ask(f"Refund {n}?", YES_NO, to="operator") for n in (40, 4000)]
        return " ".join(answers)
    if word == "open":
        return f"told: {await turn.ask('What shall I say?', to='operator')}"
    if word == "confirm":
        return await turn.ask("Sure?", ["yes", "no"])
    if word == "human":
        turn.handoff()
        return "One moment."
    if word == "break":
        raise RuntimeError("broken")
    return f"re {turn.text}"


def route_file(webhooks, routes, route):
    plain = {"agent": "desk", "turns_per_hour": 0, "pace_sends": False}
    tables = {"test": {"channel": {"kind": "api"}, **(route or {})}, **(routes or {})}
    return {
        "agents": {"desk": {"kind": "python", "target": reply}},
        "routes": {name: plain | table for name, table in tables.items()},
        "webhooks": list(webhooks),
    }
