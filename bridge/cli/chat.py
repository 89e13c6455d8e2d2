"""`threadbridge chat`: talking to an api route in the terminal."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

import click

from bridge.cli import cards, forms
from bridge.cli.doors import at, call, client
from bridge.cli.failures import Exit, Failure
from bridge.cli.terminal import Json, block, command_line, line, note, on_terminal

_WAIT_S = 30
_LOOK_S, _LOOKED_AT = 1, 20


@click.command()
@click.argument("route", required=False)
@click.option("--user", default="terminal", show_default=True, help="Whose thread to write in.")
def chat(route: str | None, user: str) -> None:
    """Talk to an agent, on an api route.

    Each line is one message, and may come from a pipe. Press a button or make a choice by its label
    or number.

    Ctrl-C stops a turn, and Ctrl-D leaves. A question that the agent
    puts to an operator is put to you. Reminders and operators' messages are shown as they come.
    """
    talk = _Talk(route or _only_api_route(), user)
    if on_terminal():
        with suppress(ImportError):
            import readline  # noqa: F401  Importing it gives `input` line editing.
        note(f"Talking to {talk.route} as {user}. Ctrl-D leaves.")
    talk.listen()
    for text in _typed_lines(talk):
        try:
            with talk.floor:
                talk.say(text)
        except KeyboardInterrupt:
            talk.stop()
            if not on_terminal():
                raise
        except Failure as failure:
            if not on_terminal():
                raise
            failure.show()
    # The listener must not be writing as the process ends.
    talk.floor.acquire()
    if talk.failed and not on_terminal():
        raise click.exceptions.Exit(Exit.FAILED)


def _only_api_route() -> str:
    routes = [each for each in call("GET", "/api/conversations")["items"] if not each["broken"]]
    names = [route["name"] for route in routes if route["config"]["channel"]["kind"] == "api"]
    if len(names) == 1:
        return str(names[0])
    raise click.UsageError(
        f"name a route: {', '.join(names)}"
        if names
        else 'no route has the channel kind "api"; add one to the route file'
    )


def _typed_lines(talk: "_Talk") -> Iterator[str]:
    if not on_terminal():
        lines = (raw.decode("utf-8-sig", "replace").strip() for raw in sys.stdin.buffer)
        yield from filter(None, lines)
        return
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            if text := input(talk.prompt).strip():
                yield text
    click.echo()


def _wait_for(path: str) -> Json:
    while (record := call("GET", path, wait_seconds=_WAIT_S))["status"] == "accepted":
        continue
    return dict(record)


class _Talk:
    def __init__(self, route: str, user: str) -> None:
        self.route, self._user = route, user
        self.asked_operator: Json | None = None
        self.failed = False
        self._thread_id: str | None = None
        self._question: Json | None = None
        self._form: forms.Collecting | None = None
        self._behind: list[Json] = []
        self._buttons: list[Json] = []
        # A turn that resumes has the interim texts of all its runs.
        self._interim_shown: dict[str, int] = {}
        self._heard: set[str] = set()
        self.floor = threading.Lock()
        """Held by whichever is writing: a typed line's turn, or the listener."""

    @property
    def prompt(self) -> str:
        return "operator> " if self.asked_operator else "> "

    def listen(self) -> None:
        """From now on, show what no typed line has asked for."""

        def look() -> None:
            while True:
                time.sleep(_LOOK_S)
                with self.floor, suppress(Failure):
                    for record in self._unprompted():
                        self._interject(record)

        with suppress(Failure):
            self._unprompted()
        threading.Thread(target=look, daemon=True).start()

    def _unprompted(self) -> list[Json]:
        """The events' replies and operators' messages since the last call, oldest first."""
        thread_id = self._thread_id or f"bridge:{self.route}:{self._user}"
        door = at(self.route, "transcript")
        latest = call("GET", door, thread_id=thread_id, order="newest", limit=_LOOKED_AT)["items"]
        new = [
            record
            for record in reversed(latest)
            if record["kind"] in ("event", "operator") and record["message_id"] not in self._heard
            if record["status"] in ("answered", "paused")
        ]
        self._heard.update(record["message_id"] for record in new)
        return new

    def _interject(self, record: Json) -> None:
        if on_terminal():
            click.echo("\r\x1b[K", nl=False)
        # An operator may write while a question stays open.
        question = self._question
        self._follow(record)
        self._question = self._question or question
        if on_terminal():
            editor = sys.modules.get("readline")
            typed = editor.get_line_buffer() if editor else ""
            click.echo(self.prompt + ("" if typed.endswith("\n") else typed), nl=False)

    def say(self, text: str) -> None:
        form, self._form = self._form, None
        if form and self._question and not text.startswith("/"):
            form.take(text)
            if not form.done:
                self._form = form
                form.ask()
                return
            body = {"user": self._user, "question_id": self._question["question"]["id"]}
            self._question = None
            record = call("POST", at(self.route, "messages"), body | {"values": form.values})
        elif (paused := self.asked_operator) and not text.startswith("/"):
            asked = paused["question"]["id"]
            body = {"thread_id": paused["thread_id"], "question_id": asked, "answer": text}
            try:
                record = call("POST", at(self.route, "thread/answer"), body)
            except Failure as failure:
                # Unless the answer was merely not among the choices, the question is gone.
                self.asked_operator = paused if failure.exit_code == Exit.BAD_INPUT else None
                raise
        else:
            record = call(
                "POST", at(self.route, "messages"), {"user": self._user, **self._typed(text)}
            )
        self.asked_operator, self._thread_id = None, record["thread_id"]
        if record.get("status") == "accepted" and (asking := self._question):
            # It was no answer, so its turn comes after the one that asked.
            self._behind.append(record)
            self._show_interim(record)
            record = call("GET", at(self.route, f"messages/{asking['message_id']}"))
            if record["question"] == asking["question"]:
                return
        self._follow(record)
        while self._behind and not self._question:
            self._follow(self._behind.pop(0))

    def _typed(self, text: str) -> Json:
        """A button of the latest reply is pressed by its label, or else by its number."""
        buttons = [] if self._question else self._buttons
        named = [each for each in buttons if each["label"] == text]
        if len(named) != 1:
            named = [each for n, each in enumerate(buttons, 1) if str(n) == text.rstrip(".)")]
        return {"press": named[0]["token"]} if named else {"text": text}

    def _show_cards(self, shown: Json) -> None:
        for _, text in cards.described(shown, values=False):
            click.echo(f"  {block(text, '  ')}")
        self._buttons = cards.buttons_of(shown) or self._buttons

    def stop(self) -> None:
        click.echo()
        if self._thread_id:
            call("POST", at(self.route, "thread/cancel"), {"thread_id": self._thread_id})
            self._question = None
            note("(stopped)")

    def _follow(self, record: Json) -> None:
        shown = voided = ""
        # The answer to a question is merged into the turn that asked it.
        while record.get("merged_into") or record.get("status", "accepted") == "accepted":
            path = at(self.route, f"messages/{record.get('merged_into') or record['message_id']}")
            for name, data in client().events(f"{path}/stream"):
                if name == "delta":
                    shown += data["text"]
                    click.echo(block(data["text"], ""), nl=False)
                elif name == "reset":
                    shown, voided = "", shown
                    click.echo()
                elif name == "interim":
                    if data["place"] >= self._interim_shown.get(path.rpartition("/")[2], 0):
                        click.echo(nl=bool(shown))
                        self._show_interim(call("GET", path), voided)
                elif name == "notice":
                    note(data["text"])
                elif name == "record":
                    record = data
                    break
            else:
                # A web process that is being replaced ends its streams early.
                record = _wait_for(path)
        offered = any(each["cards"] or each["suggestions"] for each in record["interim_elements"])
        if record["status"] == "answered" and not offered:
            self._buttons = []
        self._show_interim(record, voided)
        self._conclude(record, shown)

    def _show_interim(self, record: Json, voided: str = "") -> None:
        early = {each["place"]: each for each in record["interim_elements"]}
        first = self._interim_shown.get(record["message_id"], 0)
        for place, text in enumerate(record["interim"][first:], first):
            if not voided.rstrip().endswith(text.rstrip()):
                click.echo(block(text, ""))
            self._show_cards(elements := early.get(place, {}))
            self._show_files(record, elements.get("files", []), "--interim", str(place))
        self._interim_shown[record["message_id"]] = len(record["interim"])

    def _show_files(self, record: Json, files: list[Json], *options: str) -> None:
        for number, file in enumerate(files):
            which = self.route, record["message_id"], str(number)
            saving = command_line("messages", "file", *options, *which)
            note(f"{line(file['name'])}: {saving} OUTPUT")

    def _conclude(self, record: Json, shown: str) -> None:
        answer = record["answer"] or ""
        if shown and not answer.startswith(shown):
            shown = ""
            click.echo()
        for text in (answer, record["notice"], *record["afterwards"]):
            if text:
                click.echo(block(text.removeprefix(shown), ""))
        self._show_cards(record)
        if record["reaction"]:
            click.echo(line(record["reaction"]))
        self._show_files(record, record["answer_files"])
        self._question = record if record["question"] else None
        if question := record["question"]:
            click.echo(block(question["text"], ""))
            for number, choice in enumerate(question["labels"] or question["choices"], 1):
                click.echo(f"  {number}. {line(choice)}")
            if form := forms.whole_form(question):
                self._form = forms.Collecting(form)
                self._form.ask()
            self.asked_operator = record if question["to"] == "operator" else None
        elif record["status"] != "answered" and (record["reason"] or not record["reaction"]):
            note(f"({': '.join(filter(None, (record['status'], record['reason'])))})")
            self.failed |= record["status"] in ("failed", "refused")
