"""The checks of quotes, forwards and reactions. A case that has a protocol's method gets its."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

from bridge.agents.turn import Turn
from bridge.testing.contract.case import Case, Trial, eventually, expect, given

_MARKER = "violet-otter-44"


@runtime_checkable
class Quotes(Protocol):
    def quote(self, text: str) -> Any:
        """A new message, in reply to our latest."""


@runtime_checkable
class QuotesOwn(Protocol):
    def quote_own(self, message: Any, text: str) -> Any:
        """A new message, in reply to one of the participant's that has been delivered."""


@runtime_checkable
class Forwards(Protocol):
    def forward(self, text: str) -> Any:
        """A new message that only forwards these words of someone else's."""


@runtime_checkable
class Reacts(Protocol):
    def react(self, emoji: str) -> Any:
        """The participant's emoji on our latest message."""


@runtime_checkable
class Unreacts(Reacts, Protocol):
    def unreact(self, reaction: Any) -> Any:
        """Their removal of a reaction that has been delivered."""


@runtime_checkable
class SeesReactions(Protocol):
    def reactions(self) -> Sequence[str]:
        """Our emoji on the participant's messages."""

    def refuse_reaction(self) -> None:
        """Turn the next reaction down for good."""


async def _feedback(trial: Trial) -> list[list[str]]:
    return [[each["emoji"] for each in record["feedback"]] for record in await trial.records()]


async def _thumb_and_echo(turn: Turn) -> str:
    turn.react("👍")
    return "" if turn.text == "thanks" else turn.text


@given(Quotes)
async def a_reply_to_ours_has_its_text(trial: Trial, case: Quotes) -> None:
    await trial.exchange(_MARKER)
    await trial.case.deliver(case.quote("is this right?"))
    await trial.shows(_MARKER, "is this right?")
    expect("the quote", trial.turns[-1].quoted, _MARKER)
    expect("whether it is ours", [each.ours for each in trial.turns[-1].quotes], [True])
    await trial.delete()
    expect("what is stored", trial.stored([_MARKER]), [])


@given(QuotesOwn)
async def a_reply_to_their_own_has_its_text(trial: Trial, case: QuotesOwn) -> None:
    first = await trial.exchange(_MARKER)
    await trial.case.deliver(case.quote_own(first, "and this?"))
    await trial.shows(_MARKER, "and this?")
    [quote] = trial.turns[-1].quotes
    expect("the quote", (_MARKER in (quote.text or ""), quote.ours), (True, False))


@given(Forwards)
async def a_forward_is_marked_and_is_no_command(trial: Trial, case: Forwards) -> None:
    await trial.exchange("hi")
    for count, words in enumerate(("/stop", "/forget confirm", "STOP"), 2):
        await trial.case.deliver(case.forward(words))
        await eventually("the turns", lambda: len(trial.turns), count)
        turn = trial.turns[-1]
        marked = "[Forwarded" in turn.text and turn.text.endswith(f"\n> {words}")
        expect(f"whether {turn.text!r} is marked", (turn.forwarded, marked), (True, True))


@given(Forwards)
async def a_forward_answers_no_question(trial: Trial, case: Forwards) -> None:
    answers = []

    async def agent(turn: Turn) -> str:
        if turn.text == "hi":
            answers.append(await turn.ask("Shall I?"))
        return "done"

    trial.agent = agent
    await trial.say("hi")
    await trial.shows("Shall I?")
    await trial.case.deliver(case.forward("yes"))
    await eventually("the messages", lambda: len(trial.case.texts()), 2)
    await trial.say("no")
    await eventually("the answers", lambda: answers, ["no"])


@given(Reacts)
async def a_reaction_is_feedback_and_starts_no_turn(trial: Trial, case: Reacts) -> None:
    await trial.exchange("one")
    await trial.case.deliver(case.react("👎"))
    await eventually("the feedback", lambda: _feedback(trial), [["👎"]])
    await trial.exchange("two")
    expect("the turns", trial.heard, ["one", "two"])
    await trial.delete()
    expect("what is stored", trial.stored(["👎", *trial.case.traces]), [])


@given(Unreacts)
async def a_reaction_can_be_taken_back(trial: Trial, case: Unreacts) -> None:
    await trial.exchange("one")
    await trial.case.deliver(reaction := case.react("👍"))
    await eventually("the feedback", lambda: _feedback(trial), [["👍"]])
    await trial.case.deliver(case.unreact(reaction))
    await eventually("the feedback", lambda: _feedback(trial), [[]])


@given(Case)
async def our_reaction_is_seen_or_is_said(trial: Trial, case: Case) -> None:
    trial.agent = _thumb_and_echo
    route = case.chat.gateway.routing.known[case.chat.route]
    await trial.say("thanks")
    if isinstance(case, SeesReactions):
        await eventually("our reactions", lambda: list(case.reactions()), ["👍"])
        await trial.exchange("more")
        expect("the chat", list(case.texts()), ["more"])
    elif not (route.reacts or route.read_back):
        await trial.shows("👍")


@given(SeesReactions)
async def a_refused_reaction_costs_the_reply_nothing(trial: Trial, case: SeesReactions) -> None:
    trial.agent = _thumb_and_echo
    case.refuse_reaction()
    await trial.exchange("one")
    await trial.settles("sent")
    await trial.exchange("two")
    await eventually("our reactions", lambda: list(case.reactions()), ["👍"])
    await trial.settles("sent", "sent")
