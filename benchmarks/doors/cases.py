"""Every door and command: how it is called, or why it is not. `{name}` is the subject's."""

from dataclasses import dataclass

import click

from bridge import cli
from bridge.routes.app import DOORS


@dataclass
class Call:
    """`door` is a method and a path, which unless it starts with / is under a route."""

    door: str
    subject: str
    """A method of `Subjects`."""
    fields: dict
    """The query of a GET or a DELETE, or else the body."""
    case: str = ""
    once: bool = False
    """It leaves nothing for a second call to do."""

    @property
    def method(self):
        return self.door.split()[0]

    @property
    def path(self):
        path = self.door.split()[1]
        return path if path.startswith("/") else f"/api/conversations/{{route}}/{path}"


def call(door, subject="route", case="", once=False, **fields):
    return Call(door, subject, fields, case, once)


IN = {"thread_id": "{thread_id}"}
TO = {"address": "{address}"}
CHAT = "/chat/{route}"

CALLS = [
    call("GET /api/inbox"),
    call("GET /api/inbox", case="the console's count", limit=1),
    call("GET /api/inbox", case="one operator's", assignee="me"),
    call("GET /api/inbox", "limited_key", "a key limited to a route", assignee="none"),
    call("GET thread/assignment", "thread", **IN),
    call("PUT thread/assignment", "thread", **IN, assignee="me", expected=None),
    call("GET thread/notes", "thread", **IN),
    call("POST thread/notes", "thread", **IN, text="Call back."),
    call("DELETE thread/notes/{note_id}", "note", **IN),
    call("GET failures"),
    call("POST thread/dismiss", "failure", **IN, message_ids=["{message_id}"]),
    call("POST thread/retry", "failure", **IN, message_id="{message_id}"),
    call("POST failures/retry", "failures", "100"),
    call("GET /api/deliveries"),
    call("GET /api/deliveries", case="pending", status="pending"),
    call("GET deliveries", "part"),
    call("POST deliveries/{delivery_id}/retry", "part"),
    call("POST deliveries/{delivery_id}/discard", "part"),
    call("POST deliveries/retry", "parts", "100"),
    call("POST thread/events", "thread", "to its answer", **IN, text="Go", wait_seconds=30),
    call("POST thread/events", "thread", "for later", **IN, text="Go", after_seconds=9000),
    call("GET thread/schedules", "thread", **IN),
    call("DELETE thread/schedules/{schedule_id}", "thread", **IN),
    call("POST messages", "thread", "to its answer", user="{user}", text="Hi", wait_seconds=30),
    call("POST messages", "offer", "a press", user="{user}", press="{token}", wait_seconds=30),
    call(
        "POST messages",
        "form",
        "a form",
        user="{user}",
        question_id="{question_id}",
        values={"guests": 2},
    ),
    call("GET messages/{message_id}", "offer"),
    call("POST messages/{message_id}/reactions", "offer", user="{user}", emoji="👍"),
    call("GET messages/{message_id}/files/{number}", "offer"),
    call("GET /api/senders"),
    call("GET /api/senders", case="waiting", status="waiting"),
    call("POST /api/senders/approve", "stranger", code="{code}"),
    call("POST /api/senders/refuse", "stranger", code="{code}"),
    call("POST senders", "new_number", **TO),
    call("POST senders/revoke", "listed_number", **TO),
    call("GET opt-outs", "listed_number"),
    call("POST opt-outs", "new_number", **TO),
    call("POST opt-outs/lookup", "listed_number", **TO),
    call("POST opt-outs/remove", "listed_number", **TO),
    call(f"GET {CHAT}", "visitor"),
    call(f"GET {CHAT}/assets/{{version}}/{{name}}", "asset"),
    call(f"POST {CHAT}/visitors", "visitor"),
    call(f"POST {CHAT}/messages", "visitor", text="Hi"),
    call(f"POST {CHAT}/forms", "asked_visitor", id="1", token="{token}", values={"guests": 2}),
    call(
        f"POST {CHAT}/reactions", "offered_visitor", id="1", message_id="{message_id}", emoji="👍"
    ),
    call(f"POST {CHAT}/sign-ins", "signing_in", token="{token}"),
    call(f"POST {CHAT}/stops", "waiting_visitor", turn="{message_id}"),
    call(f"POST {CHAT}/erasures", "visitor", id="1"),
    call(f"GET {CHAT}/earlier", "visitor", before=10**17),
    call(f"GET {CHAT}/transcript", "visitor"),
    call(f"GET {CHAT}/files/{{message_id}}/{{number}}", "offered_visitor"),
    call("GET threads"),
    call("GET threads", case="manual", mode="manual"),
    call("GET threads", case="paused", paused="true"),
    call("GET threads/{handle}", "thread"),
    call("GET transcript", "thread", **IN),
    call("GET thread/status", "thread", **IN),
    call("GET thread/history", "thread", **IN),
    call("GET thread/tree", "thread", **IN),
    call("POST thread/messages", "thread", **IN, text="Hi"),
    call("POST thread/regenerate", "thread", **IN, wait_seconds=30),
    call("PUT thread/mode", "thread", **IN, mode="manual"),
    call("POST search", text="nowhere"),
    call("POST /api/lookup", "thread", address="{user}"),
    call("POST /api/export", "thread", address="{user}"),
    call("DELETE thread", "thread", **IN),
    call("POST /api/erasures", "thread", route="test", **IN),
    *(call(f"GET /api/{name}") for name in ("activity", "status", "audit", "route-schema")),
    *(call(f"GET /api/{name}") for name in ("conversations", "keys", "people", "erasures")),
    call("GET /metrics"),
]
LAST_CALLS = [call("POST failures/dismiss", case="all", once=True)]
"""They empty the inbox, so they come after the screens and the commands."""

COMMANDS = {
    "inbox": ("route", ""),
    "inbox show": ("thread", "test {thread_id}"),
    "inbox assign": ("thread", "test {thread_id}"),
    "inbox unassign": ("assigned", "test {thread_id}"),
    "inbox note": ("thread", "test {thread_id} Hello"),
    "inbox delete-note": ("note", "test {thread_id} {note_id} -y"),
    "inbox dismiss": ("failure", "test {thread_id} {message_id}"),
    "messages failed": ("route", "test"),
    "messages retry": ("failure", "test {message_id}"),
    "messages file": ("offer", "desk {message_id} 0 {user}.bin"),
    "messages press": ("offer", "desk {user} {token}"),
    "messages react": ("offer", "desk {user} {message_id} 👍"),
    "messages submit": ("form", "desk {user} {question_id} guests=2"),
    "opt-outs list": ("route", "phone"),
    "opt-outs add": ("new_number", "phone {address}"),
    "opt-outs check": ("listed_number", "phone {address}"),
    "opt-outs remove": ("listed_number", "phone {address} -y"),
    "senders list": ("route", "--status approved"),
    "senders add": ("new_number", "phone {address}"),
    "senders approve": ("stranger", "{code}"),
    "senders refuse": ("stranger", "{code}"),
    "senders revoke": ("listed_number", "phone {address} -y"),
    "threads event": ("thread", "test {thread_id} Go"),
    "threads schedules": ("thread", "test {thread_id}"),
    "threads unschedule": ("thread", "test {thread_id} reminder"),
    "threads find": ("thread", "console#threads/test/{handle}"),
    "routes schema": ("route", "telegram"),
    "schema": ("route", ""),
    "teams-app": ("route", "--app-id 00000000-0000-4000-8000-000000000001 --site https://a.test"),
    "status": ("route", ""),
    "activity": ("route", ""),
}

_ON_ROUTE = "/api/conversations/{route}"
SKIPPED = {
    "only a redirect": ["GET /chat/{route}/"],
    "it reads no table that grows": [
        *(f"GET {path}" for path in ("/healthz", "/readyz", "/openapi.json", "/api/key")),
        *(f"GET {path}" for path in ("/console", "/console/", "/console/{name}", _ON_ROUTE)),
        *(f"GET {CHAT}/embed.js", f"PUT {_ON_ROUTE}", "POST /api/keys", "init"),
    ],
    "it is a stream: see benchmarks.streaming and benchmarks.webchat": [
        f"GET {_ON_ROUTE}/messages/{{message_id}}/stream",
        f"GET {CHAT}/events",
    ],
    "it acts on one thread, person, key or file, found by its id, as in 0.1.0": [
        *(f"POST {_ON_ROUTE}/thread/{x}" for x in ("redact", "select", "edit", "cancel", "answer")),
        *(f"GET {_ON_ROUTE}/thread/file", "GET /files/{token}", f"POST {CHAT}/presses"),
        *("POST /api/people", "GET /api/people/{person_id}", "DELETE /api/people/{person_id}"),
        *("POST /api/people/{person_id}/unlink", "GET /api/people/{person_id}/export"),
        *("GET /api/erasures/{erasure_id}", "DELETE /api/keys/{key_id}"),
    ],
    "it would erase the store under test": [f"DELETE {_ON_ROUTE}"],
    "it runs until it is stopped": ["dev", "serve", "web", "worker", "chat"],
    "it works on the whole database, as in 0.1.0": [
        *("backup", "restore", "compact", "migrate", "doctor"),
    ],
    "it is a client of a door, as in 0.1.0": [
        *("audit", "export", "lookup", "metrics", "messages send", "messages show"),
        *(f"deliveries {x}" for x in ("list", "retry", "discard")),
        *(f"erasures {x}" for x in ("list", "receipts", "request", "show")),
        *(f"keys {x}" for x in ("create", "list", "revoke", "whoami")),
        *(f"people {x}" for x in ("erase", "export", "link", "list", "show", "unlink")),
        *(f"routes {x}" for x in ("delete", "list", "put", "show")),
        *(f"threads {x}" for x in ("answer", "cancel", "delete", "edit", "file", "history")),
        *(f"threads {x}" for x in ("list", "mode", "redact", "regenerate", "search", "select")),
        *(f"threads {x}" for x in ("send", "transcript", "tree")),
    ],
}


def unaccounted():
    """The doors and commands that are neither timed nor skipped, and names that are neither."""
    named = {f"{each.method} {each.path}" for each in CALLS + LAST_CALLS} | COMMANDS.keys()
    named.update(*SKIPPED.values())
    return sorted(named ^ {*(f"{door.method} {door.path}" for door in DOORS), *_names(cli.main)})


def _names(group):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from (f"{name} {each}" for each in _names(command))
        if getattr(command, "invoke_without_command", True):
            yield name
