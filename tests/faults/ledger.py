"""The recorded history of a run: what was asked of the gateway, and what came of it."""

import asyncio
import math
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field

from bridge.config.routes import Notices
from tests.faults.journal import token_in
from tests.support.receiver import Receiver
from tests.support.telegram import FakeTelegram

_SCRIPT_S = 1.5
_PLAIN = {Notices().failed_midway: Notices().failed, Notices().stopped_midway: Notices().stopped}


@dataclass(eq=False)
class Message:
    token: str
    number: int
    chat: int
    kind: str
    """`turn`, `question`, `press`, `event` or `operator`."""
    sees: list[list[int]]
    """The histories that its turn may rightly be given."""
    moods: tuple[str, ...] = ()
    posted_at: float = field(default_factory=time.time)
    acknowledged: bool = False
    answered_at: float | None = None
    erased_at: float | None = None
    """When the delete or redaction that covers it answered 200."""
    deleted: bool = False
    held: bool = False
    """Whether an operator had to have its reply sent again."""
    status: str | None = None
    """Its record's, if it ended with no reply. `stranded` has failed with no route for a notice."""
    approved_at: list[float] = field(default_factory=list)
    shown: list[tuple[str, str]] | None = None
    """Its calls and their results in the history, if that was read after it had ended."""
    replies: list[str] = field(default_factory=list)
    """Every copy that the provider got, of a question and an interim message too."""
    buttons: list[str] = field(default_factory=list)
    """What the provider sends back for each of its reply's."""
    presses: list["Message"] = field(default_factory=list)
    maker: "Message | None" = None
    """Of a schedule's event, the message whose turn made the schedule."""
    raced: bool = False
    """Whether a delete was asked for while it was still a schedule."""
    told: dict = field(default_factory=dict)
    """The webhook's events about it, by their ids, in the order that they first came."""
    journal: dict = field(default_factory=lambda: defaultdict(list))
    stirred: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def answers(self):
        return [text for text in self.replies if not _comes_first(text)]

    @property
    def ended(self):
        return bool(self.answers or self.journal["failed"] or self.status)

    @property
    def conversation(self):
        return self.token.partition("x")[0]


def _comes_first(text):
    return text.endswith((" sure", " moment", " word", " count")) or text.startswith("Allow ")


@dataclass
class Strike:
    """One fault, as it happened."""

    kind: str
    cuts: str | None
    """The runs of turns that it can cut short: its process's `own`, or `any`."""
    began: float = field(default_factory=time.time)
    ended: float = math.inf
    pid: int | None = None


class Ledger:
    def __init__(self):
        self.messages = {}
        self.arrivals = defaultdict(list)
        """For each chat, the messages whose answers it got, in order."""
        self.notices = Counter()
        """By chat and text."""
        self.told = defaultdict(dict)
        """By record. An event may come before its message's record is known."""
        self.strikes = []
        self.absences = []
        """The times when a worker was blocked, or dead and not yet replaced."""
        self.most_bytes = 0
        """Of memory, in any one process."""
        self.acknowledged = 0
        self.chats, self.erased_chats = set(), set()
        self.violations = []

    def violate(self, promise, kind, detail):
        self.violations.append((promise, kind, detail))

    def on_entry(self, entry):
        if entry["event"] == "stall":
            self.strikes.append(Strike("stall", "any", entry["since"], entry["at"], entry["pid"]))
            return
        if entry["event"] == "killed":
            at = entry["at"]
            self.strikes.append(Strike("agent_kills", "own", at, at, entry["pid"]))
        elif entry["event"] == "blocked":
            at = entry["at"]
            self.absences.append(Strike("blocked", None, at, at + entry["seconds"]))
        message = self.messages[entry["token"]]
        message.journal[entry["event"]].append(entry)
        message.stirred.set()

    def on_event(self, key, event):
        self.told[event["data"]["message_id"]].setdefault(key, event)

    def on_reply(self, chat, text, buttons=()):
        if message := self.messages.get(token_in(text)):
            message.buttons = buttons or message.buttons
            answered = bool(message.answers)
            message.replies.append(text)
            if message.answers and not answered:
                message.answered_at = time.time()
                self.arrivals[chat].append(message)
            message.stirred.set()
        else:
            self.notices[chat, _PLAIN.get(text, text)] += 1


class Provider(FakeTelegram):
    def __init__(self, ledger):
        super().__init__()
        self._ledger = ledger

    @contextmanager
    def stalled(self):
        """No send is taken or answered until the end, and then all are."""
        release, script = self.hang(accepted=False, times=math.inf), self._scripts[-1]
        try:
            yield
        finally:
            script.times = 0
            release.set()

    def _script(self, action, **when):
        """A paused account sends only probes, and would take minutes to use up a count."""
        super()._script(action, **when)
        if (script := self._scripts[-1]).times < math.inf:
            asyncio.get_running_loop().call_later(_SCRIPT_S, setattr, script, "times", 0)

    def _send(self, method, fields):
        sent = super()._send(method, fields)
        rows = fields.get("reply_markup", {}).get("inline_keyboard", ())
        buttons = [button["callback_data"] for row in rows for button in row]
        self._ledger.on_reply(fields["chat_id"], fields["text"], buttons)
        return sent


class Endpoint(Receiver):
    def __init__(self, ledger):
        super().__init__()
        self._ledger = ledger

    async def _respond(self, request, method, event, answer, **about):
        self._ledger.on_event(event["id"], event)
        return await answer()
