"""The fake of Google Chat, with the Workspace Events API and what Pub/Sub pushes for it."""

import base64
import functools
import json
import re
from datetime import UTC, datetime, timedelta

from tests.support.google_chat import ACCOUNT, FakeGoogleChat, _now, _require

TOPIC = "projects/violet-desk/topics/chat"
READER = "chat.app.messages.readonly"

_CHAT = "//chat.googleapis.com/"
_TYPE = re.compile(
    r"google\.workspace\.chat\.(message\.v1\.(created|updated|deleted)"
    r"|reaction\.v1\.(created|deleted))"
)
_WRITABLE = {"targetResource", "eventTypes", "notificationEndpoint", "payloadOptions", "ttl"}


class FakeGoogleEvents(FakeGoogleChat):
    def __init__(self, **options):
        super().__init__(**options)
        self.approved.add(READER)
        self.subscriptions, self.topics = {}, {TOPIC}
        """Each space's, and the topics that Chat may publish to."""

    def config(self):
        return super().config() | {"events_topic": TOPIC, "events_url": self.url}

    # Pushes

    def push(self, kind, *changed):
        """Several come as a batch. Without a subscription Google would send nothing."""
        what, _, action = kind.partition(".")
        subscription = self.subscriptions["/".join(changed[0]["name"].split("/")[:2])]
        assert f"google.workspace.chat.{what}.v1.{action}" in subscription["eventTypes"]
        if not subscription.get("payloadOptions", {}).get("includeResource"):
            changed = [{"name": each["name"]} for each in changed]
        data = {what: changed[0]}
        if len(changed) > 1:
            action, data = f"batch{action.title()}", {f"{what}s": [{what: c} for c in changed]}
        pushed = {
            "attributes": {"ce-type": f"google.workspace.chat.{what}.v1.{action}"},
            "data": base64.b64encode(json.dumps(data).encode()).decode(),
            "messageId": str(next(self._numbers)),
        }
        return {"message": pushed, "subscription": "projects/violet-desk/subscriptions/push"}

    def edit(self, event, text):
        message = event["message"]
        call = message["text"].removesuffix(message["argumentText"].strip())
        message |= dict.fromkeys(("text", "formattedText"), call + text)
        message |= {"argumentText": text, "lastUpdateTime": _now()}
        return self.push("message.updated", message)

    def deletion(self, *events):
        gone = [self.said.pop(self.said.index(event["message"])) for event in events]
        left = {"deletionMetadata": {"deletionType": "CREATOR"}}
        return self.push("message.deleted", *({"name": each["name"]} | left for each in gone))

    def reaction(self, message, user, action="created", **emoji):
        name, who = f"{message['name']}/reactions/{user[6:]}.VU5J", {"name": user, "type": "HUMAN"}
        return self.push(f"reaction.{action}", {"name": name, "user": who, "emoji": emoji})

    def request(self, event, *, secret=None, bearer=None):
        if "subscription" not in event:
            return super().request(event, secret=secret, bearer=bearer)
        bearer = bearer or self.bearer("url", email=ACCOUNT, signer=secret)
        return json.dumps(event).encode(), {"Authorization": bearer}

    # The APIs

    def _add_routes(self, router):
        super()._add_routes(router)
        for verb, path, answer in [
            ("GET", "/v1/spaces/{space}", self._space),
            ("GET", "/v1/spaces/{space}/members", self._members),
            ("GET", "/v1/spaces/{space}/messages/{message}", self._get),
            ("GET", "/v1/subscriptions", self._subscriptions),
            ("POST", "/v1/subscriptions", self._subscribe),
            ("POST", "/v1/subscriptions/{id}:reactivate", self._reactivate),
            ("PATCH", "/v1/subscriptions/{id}", self._renew),
            ("DELETE", "/v1/subscriptions/{id}", self._unsubscribe),
        ]:
            router.add_route(verb, path, functools.partial(self._call, answer))

    def _scope(self, method, chat):
        in_a_space = method == "get" and not (chat or "").startswith("users/")
        approved = in_a_space or method in ("subscribe", "reactivate", "renew")
        return READER if approved else super()._scope(method, chat)

    def _space(self, _request, space, *_):
        return self.spaces[space][1]

    def _members(self, _request, _space, chat, _fields):
        return {"memberships": [{"member": {"name": chat, "type": "HUMAN"}}]}

    def _get(self, request, *_):
        found = [each for each in self.said if request.path == f"/v1/{each['name']}"]
        _require(found, 404, "Message not found")
        return found[0]

    def _subscriptions(self, request, *_):
        """A page may have fewer than were asked for."""
        wanted = re.fullmatch(r'event_types:"(.+)"', request.query.get("filter", ""))
        _require(wanted, 400, "The filter needs an event type")
        found = [each for each in self.subscriptions.values() if wanted[1] in each["eventTypes"]]
        start = int(request.query.get("pageToken", 0))
        more = {"nextPageToken": str(start + 1)} if found[start + 1 :] else {}
        return {"subscriptions": found[start : start + 1]} | more if found else {}

    def _subscribe(self, request, _space, _chat, fields):
        space = fields["targetResource"].removeprefix(_CHAT)
        _require(fields.keys() <= _WRITABLE, 400, "Unknown name in the JSON payload")
        _require(all(map(_TYPE.fullmatch, fields["eventTypes"])), 400, "Invalid event type")
        _require(fields["targetResource"].startswith(_CHAT), 400, "Invalid target")
        _require(space in self.spaces, 403, f"Not a member of {space}")
        _require(fields["notificationEndpoint"]["pubsubTopic"] in self.topics, 400, "No topic")
        _require(space not in self.subscriptions, 409, "Subscription already exists")
        made = fields | {"name": f"subscriptions/chat-{next(self._numbers)}", "state": "ACTIVE"}
        if request.query.get("validateOnly") != "true":
            self.subscriptions[space] = made
        return _extended(made)

    def _renew(self, request, _space, _chat, fields):
        _require((request.query["updateMask"], fields) == ("ttl", {"ttl": "0s"}), 400, "Bad mask")
        return _extended(self._named(request))

    def _reactivate(self, request, *_):
        _require((found := self._named(request))["state"] == "SUSPENDED", 400, "It is active")
        found["state"] = "ACTIVE"
        return {"done": True, "response": found}

    def _unsubscribe(self, request, *_):
        del self.subscriptions[self._named(request)["targetResource"].removeprefix(_CHAT)]
        return {"done": True}

    def _named(self, request):
        name = f"subscriptions/{request.match_info['id']}"
        found = [each for each in self.subscriptions.values() if each["name"] == name]
        _require(found, 404, "Subscription not found")
        return found[0]


def _extended(subscription):
    hours = 4 if subscription.get("payloadOptions", {}).get("includeResource") else 7 * 24
    end = datetime.now(UTC) + timedelta(hours=hours)
    subscription["expireTime"] = end.strftime("%Y-%m-%dT%H:%M:%S.%f000Z")
    return {"done": True, "response": subscription}
