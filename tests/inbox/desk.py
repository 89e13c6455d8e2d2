"""A support desk, and shorthand for what its operators do."""

import json

from tests.people.office import Office, until


async def agent(turn):
    verb = turn.text.split()[0]
    if verb == "refund":
        return "Told " + await turn.ask("Refund 40?", ["yes", "no"], to="operator")
    if verb == "size":
        size = await turn.ask("Which size?")
        return await turn.ask(f"Is {size} in stock?", to="operator")
    if verb == "human":
        turn.handoff()
        return "Someone will join."
    if verb == "crash":
        raise RuntimeError
    if verb == "recall":
        return json.dumps([each.text for each in turn.history])
    return f"Re: {turn.text}"


class Desk(Office):
    def __init__(self, harness, application):
        super().__init__(harness)
        self.application = application

    async def key(self, name, grants=("read", "operate"), **more):
        body = {"name": name, "grants": grants, **more}
        return await self.ok("POST", "/api/keys", json=body)

    async def page(self, key=None, **query):
        return await self.ok("GET", "/api/inbox", params=query, key=key and key["key"])

    async def items(self, key=None, **query):
        return (await self.page(key, **query))["items"]

    async def listed(self, key=None, **query):
        return [
            (i["reason"], i["thread_id"].split(":")[-1]) for i in await self.items(key, **query)
        ]

    def act(self, method, door, item, key=None, **fields):
        """Call a door of the thread of an item or a record."""
        fields = {"params" if method in ("GET", "DELETE") else "json": fields}
        next(iter(fields.values()))["thread_id"] = item["thread_id"]
        path = f"/api/conversations/{item['route']}/thread/{door}"
        return self.call(method, path, key=key and key["key"], **fields)

    async def undelivered(self, route, user):
        self.application.refuse()
        await self.say(route, user, "hello")

        async def listed():
            items = await self.items(reason="undelivered")
            return next((each for each in items if each["thread_id"].endswith(user)), None)

        return await until(listed)

    async def quiet(self):
        """Wait until no reply is on its way."""

        async def sent():
            routes = (await self.ok("GET", "/api/status"))["routes"]
            return not any(each["unsent"]["count"] for each in routes)

        await until(sent)
