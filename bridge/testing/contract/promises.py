"""The checks.

That something starts no turn is shown by the message after it: a thread keeps its order, so once
that one is answered, nothing from before it is still to come.
"""

import asyncio
import re
import time

from pydantic import SecretStr

from bridge.agents.turn import Turn
from bridge.channels import base
from bridge.testing.contract import case as can
from bridge.testing.contract.case import CHECKS, Case, Check, Trial, eventually, expect, given
from bridge.testing.contract.forms import FillsForms
from bridge.values.messages import File

_HOSTILE = "crème 1/2 a_b *c* <b>d</b> &amp; \"e\" 'f' 100%41+ \\n ${g} {0}; 👩‍👩‍👧\nsecond line"
_ORDINARY = "snake_case_name costs 2 * 3 < 7 & more"
_FAMILY = "👩‍👩‍👧"
_MARKER = "violet-otter-42"
_PHOTO = File(data=b"\x89PNG\r\n\0\xff" + _MARKER.encode(), name="a.png", media_type="image/png")
_CALLS_FOR = {
    base.TakesWebhooks: can.Forges,
    base.FetchesFiles: can.Uploads,
    base.ShowsDrafts: can.SeesDrafts,
    base.DrawsForms: FillsForms,
}


def checks(case: type[Case]) -> list[Check]:
    """The checks that apply to this kind of case."""
    return [check for ability, check in CHECKS if issubclass(case, ability)]


@given(Case)
async def the_case_covers_what_the_channel_can_do(trial: Trial, case: Case) -> None:
    channel = case.chat.gateway.routing.known[case.chat.route].channel
    wanted = [ability for has, ability in _CALLS_FOR.items() if isinstance(channel, has)]
    missing = [ability.__name__ for ability in wanted if not isinstance(case, ability)]
    expect("protocols that the case lacks", missing, [])


@given(can.Forges)
async def a_forged_message_starts_no_turn(trial: Trial, case: can.Forges) -> None:
    await case.forge(_MARKER)
    await trial.exchange("real")
    expect("the turns", trial.heard, ["real"])
    expect("what is stored", trial.stored([_MARKER]), [])


@given(Case)
async def a_redelivery_starts_no_second_turn(trial: Trial, case: Case) -> None:
    await case.deliver(await trial.exchange("same"))
    await trial.exchange("same")
    await trial.exchange("last")
    expect("the turns", trial.heard, ["same", "same", "last"])


@given(can.Echoes)
async def our_own_message_starts_no_turn(trial: Trial, case: can.Echoes) -> None:
    await trial.exchange("one")
    await trial.case.deliver(case.echo("ours"))
    await trial.exchange("two")
    expect("the turns", trial.heard, ["one", "two"])


@given(Case)
async def messages_that_come_together_are_answered_in_order(trial: Trial, case: Case) -> None:
    await case.deliver(*map(case.message, ("one", "two", "three")))
    await trial.shows("one", "two", "three")
    expect("the last turn's history", trial.remembered, ["one", "one", "two", "two"])


@given(Case)
async def text_that_looks_like_markup_arrives_as_written(trial: Trial, case: Case) -> None:
    _answer_with(trial, _ORDINARY)
    await trial.say(_HOSTILE)
    await trial.shows(_ORDINARY)
    expect("the turns", trial.heard, [_HOSTILE])


@given(Case)
async def a_long_reply_arrives_whole_and_in_order(trial: Trial, case: Case) -> None:
    words = [f"w{number:04}" for number in range(2000)]
    bold = " ".join(f"{word} {_FAMILY}" for word in words)
    _answer_with(trial, f"**{bold}**\n\n```\n{'ж' * 9000}\n```\n\n@everyone <!channel> [[*_`")
    await trial.say("go on")
    await trial.settles("sent")
    texts = case.texts()
    expect("the words", [word for text in texts for word in re.findall(r"w\d{4}", text)], words)
    expect("whole emoji", sum(text.count(_FAMILY) for text in texts), len(words))
    expect("letters of the long line", sum(text.count("ж") for text in texts), 9000)


@given(Case)
async def a_rate_limit_is_waited_out_and_keeps_the_order(trial: Trial, case: Case) -> None:
    not_before = time.monotonic() + case.rate_limit(1)
    await case.deliver(case.message("one"), case.message("two"))
    await trial.shows("one", "two")
    expect("whether the wait was kept", time.monotonic() >= not_before, True)
    expect("the turns", trial.heard, ["one", "two"])


@given(Case)
async def a_refusal_fails_one_reply_and_holds_up_no_other(trial: Trial, case: Case) -> None:
    case.refuse()
    await case.deliver(case.message(_MARKER), case.message("two"))
    await trial.settles("failed", "sent")
    await trial.shows("two")
    [failed] = (await case.chat.call("GET", "deliveries")).json["items"]
    quoted = [each for each in (_MARKER, *case.traces, *_secrets(case)) if each in failed["reason"]]
    expect("what the reason gives away", quoted, [])


@given(Case)
async def a_send_with_an_unknown_outcome_is_made_again(trial: Trial, case: Case) -> None:
    case.lose_answer()
    await case.deliver(case.message("one"), case.message("two"))
    await trial.settles("sent", "sent")
    await trial.shows(*["one"] * (1 if case.idempotent else 2), "two")
    expect("the turns", trial.heard, ["one", "two"])


@given(Case)
async def a_delete_leaves_no_byte_and_a_redelivery_brings_none_back(
    trial: Trial, case: Case
) -> None:
    private = [_MARKER, *case.traces]
    message = await trial.exchange(_MARKER)
    await trial.settles("sent")
    expect("what is stored at first", trial.stored([*private, *_secrets(case)]), private)
    await trial.delete()
    expect("what is stored after the delete", trial.stored(private), [])
    await case.deliver(message)
    await trial.exchange("afresh")
    expect("the turns", trial.heard, [_MARKER, "afresh"])
    expect("the new history", trial.remembered, [])
    expect("what is stored after the redelivery", trial.stored([_MARKER]), [])


@given(Case)
async def an_operator_opens_the_thread_by_its_typed_address(trial: Trial, case: Case) -> None:
    send = {"address": case.address, "text": "Hello"}
    answer = await case.chat.call("POST", "thread/messages", json=send)
    expect("the send's status", answer.status, 200)
    await trial.shows("Hello")
    await trial.exchange("Hi")
    expect("the history", trial.remembered, ["Hello"])


@given(Case)
async def a_question_takes_a_typed_answer(trial: Trial, case: Case) -> None:
    question = await _ask(trial)
    await trial.say("2")
    await trial.shows(question, "You chose Keep")


@given(can.Presses)
async def a_question_takes_a_button_once(trial: Trial, case: can.Presses) -> None:
    question = await _ask(trial)
    first, second = case.press("Keep"), case.press("Refund")
    await trial.case.deliver(first)
    await trial.shows(question, "You chose Keep")
    _answer_with(trial, "Bye")
    await trial.case.deliver(first, second, trial.case.message("thanks"))
    await trial.shows(question, "You chose Keep", "Bye")
    expect("the runs", trial.heard, ["help me", "help me", "thanks"])


@given(can.Presses)
async def a_question_whose_buttons_are_refused_goes_by_number(
    trial: Trial, case: can.Presses
) -> None:
    trial.case.refuse()
    question = await _ask(trial)
    expect("whether it lists the choices", "Keep" in question, True)
    await trial.say("2")
    await trial.shows(question, "You chose Keep")


@given(can.Uploads)
async def a_file_reaches_the_agent_and_goes_with_its_thread(
    trial: Trial, case: can.Uploads
) -> None:
    _answer_with(trial, "Got it")
    await trial.case.deliver(case.upload(_PHOTO))
    await trial.settles("sent")
    files = [(file.data, file.media_type) for file in trial.turns[0].files]
    expect("the turn's files", files, [(_PHOTO.data, _PHOTO.media_type)])
    await _expect_no_file_after_a_delete(trial)


@given(can.Downloads)
async def a_file_reaches_the_participant_and_goes_with_its_thread(
    trial: Trial, case: can.Downloads
) -> None:
    _answer_with(trial, "Here", _PHOTO)
    await trial.say("a picture, please")
    await trial.settles("sent")
    await trial.shows("Here")
    expect("the participant's files", list(await case.downloads()), [_PHOTO.data])
    await _expect_no_file_after_a_delete(trial)


@given(can.SeesDrafts)
async def a_draft_gives_way_to_the_reply(trial: Trial, case: can.SeesDrafts) -> None:
    seen = asyncio.Event()

    async def streams(turn: Turn) -> str:
        turn.stream("One")
        await seen.wait()
        return "One two"

    trial.agent = streams
    await trial.say("count")
    await eventually("the drafts", lambda: list(case.drafts()), ["One"])
    seen.set()
    await trial.settles("sent")
    await trial.shows("One two")


@given(can.Edits)
async def an_edit_is_answered_in_place_of_its_message(trial: Trial, case: can.Edits) -> None:
    await trial.case.deliver(case.edit(await trial.exchange("one"), "uno"))
    await trial.shows("one", "uno")
    await trial.exchange("two")
    expect("the history", trial.remembered, ["uno", "uno"])


@given(can.Retracts)
async def a_deleted_message_leaves_the_history(trial: Trial, case: can.Retracts) -> None:
    await trial.exchange("kept")
    await trial.case.deliver(case.retract(await trial.exchange("regretted")))
    await trial.exchange("last")
    expect("the history", trial.remembered, ["kept", "kept"])


@given(can.ReportsDelivery)
async def a_report_marks_a_reply_delivered(trial: Trial, case: can.ReportsDelivery) -> None:
    await trial.exchange("one")
    await trial.case.deliver(case.delivered())
    await trial.settles("delivered")


@given(can.ReportsFailure)
async def a_report_marks_an_accepted_reply_failed(trial: Trial, case: can.ReportsFailure) -> None:
    await trial.exchange("one")
    await trial.case.deliver(case.failed())
    await trial.settles("failed")


def _answer_with(trial: Trial, text: str, *files: File) -> None:
    async def agent(turn: Turn) -> str:
        for file in files:
            turn.attach(file)
        return text

    trial.agent = agent


async def _ask(trial: Trial) -> str:
    """Get a question put, and return it as the participant reads it."""

    async def asks(turn: Turn) -> str:
        return f"You chose {await turn.ask('Which?', ['Refund', 'Keep'])}"

    trial.agent = asks
    await trial.say("help me")
    await eventually("the question", lambda: [t[:6] for t in trial.case.texts()], ["Which?"])
    return trial.case.texts()[0]


async def _expect_no_file_after_a_delete(trial: Trial) -> None:
    expect("stored credentials", trial.stored(_secrets(trial.case)), [])
    await trial.delete()
    expect("what is stored after the delete", trial.stored([_MARKER, *trial.case.traces]), [])


def _secrets(case: Case) -> list[str]:
    config = case.chat.gateway.routing.known[case.chat.route].config.channel
    return [value.get_secret_value() for _, value in config if isinstance(value, SecretStr)]
