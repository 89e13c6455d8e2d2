"""`threadbridge status`: the whole deployment, or why one thread is waiting."""

from collections.abc import Iterator

import click

from bridge.cli.doors import at, call, client, json_option
from bridge.cli.failures import Exit, Failure
from bridge.cli.records import question_text
from bridge.cli.terminal import (
    Json,
    command_line,
    counted,
    excerpt,
    line,
    local_time,
    print_json,
    print_table,
    wants_json,
)

_BACKLOGS = ("waiting", "retrying", "paused", "unsent", "failed", "held")
_COUNTS = ("messages", "answered", "failed", "refused", "undelivered")
_FEEDBACK = ("reactions", "thumbs_up", "thumbs_down")
_TOKENS = {"tokens in": "input_tokens", "tokens out": "output_tokens"}


@click.command()
@click.argument("route", required=False)
@click.argument("thread_id", required=False)
@json_option
def status(route: str | None, thread_id: str | None) -> None:
    """Show faults, workers and backlogs, or say why a thread is waiting.

    It exits with 1 if there is a fault.
    """
    if route and thread_id is not None:
        thread = call("GET", at(route, "thread/status"), thread_id=thread_id)
        if wants_json():
            print_json(thread)
        else:
            click.echo("\n".join(map(line, _explain(route, thread))))
        return
    whole = call("GET", "/api/status")
    if route:
        whole["routes"] = [each for each in whole["routes"] if each["name"] == route]
        whole["faults"] = [each for each in whole["faults"] if each["route"] in (None, route)]
        if not whole["routes"]:
            raise Failure(f"there is no route named {route}", Exit.NOT_FOUND)
    (print_json if wants_json() else _print_deployment)(whole)
    if whole["faults"]:
        raise click.exceptions.Exit(Exit.FAILED)


@click.command()
def metrics() -> None:
    """Print the metrics, as Prometheus text."""
    with client().open("GET", "/metrics") as response:
        text = response.read().decode()
    click.echo("\n".join(map(line, text.splitlines())))


@click.command()
@click.option("--route", help="[default: every route]")
@click.option("--step", type=int, default=300, show_default=True, help="Seconds in each row.")
@click.option("--steps", type=int, default=12, show_default=True, help="How many rows.")
@json_option
def activity(route: str | None, step: int, steps: int) -> None:
    """Count recent messages, waits and failures."""
    totals: dict[str, Json] = {}
    query: Json = {"route": route, "step_seconds": step, "steps": steps}
    while True:
        page = call("GET", "/api/activity", **query)
        for each in page["steps"]:
            _add_step(totals, each)
        query["cursor"] = page["next_cursor"]
        if not query["cursor"]:
            break
    if wants_json():
        print_json({"step_seconds": step, "steps": list(totals.values())})
        return
    print_table(
        {"from": local_time(each["start"])}
        | {name: each[name] for name in _COUNTS}
        | {heading: each[name] for heading, name in _TOKENS.items()}
        | {"reactions": "{reactions} (+{thumbs_up} -{thumbs_down})".format_map(each)}
        | {
            "mean wait": f"{each['wait_seconds'] / (each['answered'] or 1):.1f} s",
            "longest": f"{each['longest_wait_seconds']:.1f} s",
        }
        for each in totals.values()
    )


def _add_step(totals: dict[str, Json], step: Json) -> None:
    if (total := totals.setdefault(step["start"], step)) is not step:
        longest_s = max(each["longest_wait_seconds"] for each in (total, step))
        total |= {name: total[name] + step[name] for name in step.keys() - {"start"}}
        total["longest_wait_seconds"] = longest_s


def _in_words(faults: list[Json]) -> list[str]:
    return [f"{fault['detail']} {fault['mend']}" for fault in faults]


def _print_deployment(whole: Json) -> None:
    print_table(
        {
            "process": process["name"],
            "role": process["role"],
            "version": process["version"],
            "started": local_time(process["started_at"]),
            "turns": process["running_turns"],
        }
        for process in whole["processes"]
    )
    click.echo()
    listening = {None: None, True: "yes", False: "no"}
    print_table(
        {"route": route["name"], "listening": listening[route["listening"]]}
        | {name: _backlog(route[name]) for name in _BACKLOGS}
        for route in whole["routes"]
    )
    remarks = _in_words(whole["faults"])
    for route in whole["routes"]:
        if stopped := route["failed"]["count"] + route["held"]["count"]:
            see = command_line("deliveries", "list", route["name"])
            remarks.append(f"{counted(stopped, 'part')} of replies will not leave unaided: {see}")
    if whole["erasures_owed"]:
        remarks.append(f"{counted(whole['erasures_owed'], 'erasure')} still to finish.")
    if remarks:
        click.echo("\n" + "\n".join(map(line, remarks)))


def _backlog(backlog: Json) -> str:
    if not backlog["count"]:
        return "0"
    seconds = backlog["oldest_seconds"]
    size, unit = next(
        (size, unit)
        for size, unit in ((86_400, "d"), (3600, "h"), (60, "min"), (1, "s"))
        if seconds >= 2 * size or size == 1
    )
    return f"{backlog['count']:,} (oldest {seconds / size:.0f} {unit})"


def _explain(route: str, thread: Json) -> Iterator[str]:
    def command(verb: str, *rest: str) -> str:
        return command_line("threads", verb, route, thread["thread_id"], *rest)

    if thread["mode"] == "manual":
        yield "An operator has taken this thread over, so the agent does not answer."
        yield f"  Reply:        {command('send', 'TEXT')}"
        yield f"  Give it back: {command('mode', 'agent')}"
    if thread["head_message_id"]:
        yield from _explain_head(route, thread)
        if (question := thread["question"]) and question["to"] == "operator":
            yield f"  Answer: {command('answer', 'ANSWER', '--question', question['id'])}"
        yield f"  Cancel: {command('cancel')}"
        if behind := thread["queue_depth"] - 1:
            yield f"Behind it: {counted(behind, 'message')}."
    if part := thread["blocked_reply"]:
        yield from _explain_reply(route, part)
    if thread["mode"] == "agent" and not (thread["head_message_id"] or part):
        yield "Nothing is waiting in this thread."
        yield f"  If a reply is missing, its record says why: {command('transcript', '--newest')}"
    yield f"Logs call this thread {thread['digest']}."


def _explain_head(route: str, thread: Json) -> Iterator[str]:
    head = f"Message {thread['head_message_id']}, from {local_time(thread['waiting_since'])},"
    if question := thread["question"]:
        who = "an operator" if question["to"] == "operator" else "the sender"
        yield f"{head} is paused until {who} answers: {excerpt(question_text(question), 300)}"
        delivery = call("GET", at(route, f"messages/{thread['head_message_id']}"))["delivery"]
        if delivery and delivery["status"] in ("failed", "held"):
            yield f"  A part of it was not delivered: {delivery['reason']}."
            yield f"  Retry or discard it: {command_line('deliveries', 'list', route)}"
    elif thread["lane_holder"] == "turn":
        yield f"{head} is with the agent, which has not finished."
    elif thread["retry_at"]:
        when = local_time(thread["retry_at"])
        yield f"{head} waits to be tried again, from {when}: {thread['reason']}."
    elif thread["lane_holder"] == "door":
        yield f"{head} waits for an operator's send or a delete to finish."
    else:
        yield f"{head} waits for a worker."
        try:
            faults = call("GET", "/api/status")["faults"]
            yield from _in_words([each for each in faults if each["route"] in (None, route)]) or [
                "Workers are running. If this lasts, they are full: look for turns that hang, "
                "add a worker, or raise BRIDGE_MAX_CONCURRENT_TURNS."
            ]
        except Failure:
            yield "With a key for every route, `threadbridge status` shows whether any is running."


def _explain_reply(route: str, part: Json) -> Iterator[str]:
    if part["status"] == "sending":
        yield f"A reply (part {part['id']}) is on its way to the provider."
        return
    yield (
        f"A reply (part {part['id']}) has not left after {counted(part['attempts'], 'attempt')}: "
        f"{part['reason'] or 'it is waiting for its turn'}. Later replies wait behind it."
    )
    yield f"  Next try:   {local_time(part['next_retry_at'])}"
    yield f"  Try it now: {command_line('deliveries', 'retry', route, part['id'])}"
    yield f"  Give it up: {command_line('deliveries', 'discard', route, part['id'])}"
