"""A record, as a person reads it."""

import click

from bridge.cli import cards, forms
from bridge.cli.failures import Exit
from bridge.cli.terminal import Json, block, line, local_time, print_json, wants_json

_LABEL_WIDTH = 10
_UNDELIVERED = ("failed", "held", "pending", "discarded")


def say(speaker: str, text: str | None) -> None:
    if text:
        label = click.style(f"  {line(speaker)}".ljust(_LABEL_WIDTH + 1), bold=True)
        click.echo(f"{label} {block(text, ' ' * (_LABEL_WIDTH + 2))}")


def say_cards(shown: Json) -> None:
    for name, text in cards.described(shown, values=True):
        say(name, text)


def question_text(question: Json) -> str:
    choices = " / ".join(question.get("labels") or question.get("choices") or ())
    return f"{question['text']} [{choices}]" if choices else str(question["text"])


def print_record(record: Json) -> None:
    facts = [f"#{record['message_id']}", local_time(record["accepted_at"]), record["status"]]
    if sender := record["sender"]:
        facts.append(f"from {sender['name'] or sender['id']}")
    if record["merged_into"]:
        facts.append(f"into #{record['merged_into']}")
    if record["question"]:
        facts.append(f"on question {record['question']['id']}")
    if record["due_at"]:
        facts.append(f"due {local_time(record['due_at'])}")
    if record["retry_at"]:
        facts.append(f"next try from {local_time(record['retry_at'])}")
    if usage := record["usage"]:
        facts.append(f"{usage['input_tokens']:,} tokens in, {usage['output_tokens']:,} out")
    if record["reason"]:
        facts.append(f"({record['reason']})")
    click.secho(line("  ".join(facts)), dim=True)
    by_operator = record["kind"] == "operator"
    for quote in record["quotes"]:
        name = "agent" if quote["ours"] else quote["name"]
        say("quoting", ": ".join(filter(None, (name, quote["text"] or "(not available)"))))
    writer, text = "event" if record["kind"] == "event" else "user", record["text"]
    if record["kind"] == "press" and text:
        writer, text = "pressed", text + cards.value_note(text, record["value"])
    say("operator" if by_operator or record["text_by"] == "operator" else writer, text)
    for file in record["files"]:
        say("file", f"{file['name']} ({file['media_type']})")
    say("reaction", record["reaction"])
    early = {each["place"]: each for each in record["interim_elements"]}
    for place, text in enumerate(record["interim"]):
        say("agent", text)
        say_cards(elements := early.get(place, {}))
        for file in elements.get("files", ()):
            say("file", f"{file['name']} ({file['media_type']})")
    say("question", record["question"] and question_text(record["question"]))
    if form := forms.whole_form(record["question"]):
        say("fields", "\n".join(map(forms.described, form["fields"])))
    if not by_operator or not record["text"]:
        say("operator" if by_operator else "agent", record["answer"])
    say_cards(record)
    for number, file in enumerate(record["answer_files"]):
        say(f"file {number}", f"{file['name']} ({file['media_type']})")
    say("notice", record["notice"])
    for each in record["feedback"]:
        say("feedback", f"{each['emoji']} from {each['sender']['name'] or each['sender']['id']}")
    if error := record["error"]:
        say("error", ": ".join(filter(None, (error["type"], error["message"]))))
    if (delivery := record["delivery"]) and delivery["status"] in _UNDELIVERED:
        say("delivery", ": ".join(filter(None, (delivery["status"], delivery["reason"]))))


def report_record(record: Json) -> None:
    """Print the outcome of a send, and fail the command if it went wrong."""
    (print_json if wants_json() else print_record)(record)
    delivery = (record["delivery"] or {}).get("status")
    if record["status"] in ("failed", "refused") or delivery == "failed":
        raise click.exceptions.Exit(Exit.FAILED)
