"""The fake of Teams, with the messages and shared files of Microsoft Graph."""

import base64
from functools import partial

from aiohttp import web

from tests.support import issuer
from tests.support.teams import SAM, TEAM, FakeTeams, _require

GROUP = "0a1b2c3d-0000-4000-8000-000000007ea3"
_GRAPH = "https://graph.microsoft.com/.default"


class FakeTeamsGraph(FakeTeams):
    scopes = (*FakeTeams.scopes, _GRAPH)

    def __init__(self):
        super().__init__()
        self.roles = {"Files.Read.All", "ChannelMessage.Read.All", "Chat.Read.All"}
        self._granted, self._items, self._messages = {}, {}, {}

    def config(self):
        return super().config() | {"read_files": True, "graph_url": self.url}

    def shared(self, data, name="notes.txt", *, by=SAM):
        link = f"https://violet.sharepoint.com/sites/Desk/Shared Documents/{name}"
        self._items[link] = {
            "createdBy": {"user": {"id": by}},
            "size": len(data),
            "@microsoft.graph.downloadUrl": self.file(data)["content"]["downloadUrl"],
        }
        return {"contentType": "reference", "contentUrl": link, "name": name}

    def with_files(self, activity, *shared):
        """Graph has them, and the activity has no sign of them."""
        chat, _, thread = activity["conversation"]["id"].partition(";messageid=")
        path = f"teams/{GROUP}/channels/{chat}/messages" if thread else f"chats/{chat}/messages"
        path += f"/{thread}/replies" if thread not in ("", activity["id"]) else ""
        self._messages[f"{path}/{activity['id']}"] = {"attachments": shared}
        return activity

    def _add_routes(self, router):
        router.add_get("/v1.0/shares/{share}/driveItem", partial(self._graph, self._item))
        router.add_get("/v1.0/{path:.+}", partial(self._graph, self._message))
        router.add_get("/{region}/{tenant}/v3/teams/{team}", partial(self._graph, self._team))
        super()._add_routes(router)

    def _token(self, scope):
        if scope != _GRAPH:
            return super()._token(scope)
        token = issuer.signed({"roles": sorted(self.roles), "n": next(self._numbers)}, "k" * 32)
        self._granted[token] = set(self.roles)
        return token

    async def _graph(self, find, request):
        async def answer():
            return web.json_response(find(request))

        return await self._respond(request, find.__name__[1:], {}, answer, chat=None, text="")

    def _needs(self, request, role):
        roles = self._granted.get(request.headers["Authorization"].removeprefix("Bearer "))
        _require(roles is not None, 401, "InvalidAuthenticationToken")
        _require(role in roles, 403, "Forbidden")

    def _item(self, request):
        self._needs(request, "Files.Read.All")
        share = request.match_info["share"]
        _require(share.startswith("u!") and not set(share) & set("=+/"))
        link = base64.urlsafe_b64decode(share[2:] + "==").decode()
        _require(link in self._items, 404, "itemNotFound")
        return self._items[link]

    def _message(self, request):
        path = request.match_info["path"]
        self._needs(request, "Chat.Read.All" if path[0] == "c" else "ChannelMessage.Read.All")
        _require(path in self._messages, 404, "NotFound")
        return self._messages[path]

    def _team(self, request):
        _require(self._has_token(request), 401, "BotNotRegistered")
        _require(request.match_info["team"] == TEAM, 404, "ConversationNotFound")
        return {"id": TEAM, "aadGroupId": GROUP}
