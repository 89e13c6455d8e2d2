"""Forms: field by field on every channel, and whole where the channel draws them."""

from collections.abc import Mapping
from datetime import date
from typing import Any, Literal, Protocol, runtime_checkable

from pydantic import BaseModel, Field, create_model, field_validator

from bridge.agents.turn import Turn
from bridge.testing.contract.case import Case, Trial, eventually, expect, given

_NAME = "violet-heron-17"
_DONE = f"Booked {_NAME} 1.5 2030-01-31 Terrace None"


@runtime_checkable
class FillsForms(Protocol):
    async def submission(self, values: Mapping[str, str]) -> Any:
        """Open the latest form, and return the event of submitting it with these texts or options'
        values, by field. Any other input stays as the form shows it."""


class _Booking(BaseModel):
    name: str = Field(title="Your name", description="As on your card")
    hours: float = Field(gt=0)
    day: date
    area: Literal["Inside", "Terrace"]
    wish: str | None = None

    @field_validator("day")
    @classmethod
    def _open(cls, day: date) -> date:
        if day.weekday() == 0:
            raise ValueError("We are closed on Mondays")
        return day


@given(Case)
async def a_form_can_be_typed_field_by_field(trial: Trial, case: Case) -> None:
    await _ask(trial, _Booking)
    if not await _is_by_field(trial):
        await _answer(trial, case.message("hello?"), "Your name")
    for typed, then in [
        (_NAME, "Hours"),
        ("some", "not just a number"),
        ("1,5", "Day"),
        ("28 Jan 2030", "Area"),
        ("terrace", "Wish"),
        ("skip", "closed on Mondays"),
        ("31/1/2030", _DONE),
    ]:
        await _answer(trial, case.message(typed), then)
    await trial.delete()
    expect("what the data folder still holds", trial.stored([_NAME]), [])


@given(Case)
async def a_form_at_the_gateways_limits_is_still_asked(trial: Trial, case: Case) -> None:
    choices: Any = Literal[tuple(f"Choice {n} {'x' * 200}" for n in range(3))]
    fields: Any = {f"f{n}": (choices, Field(title=f"Field {n} {'y' * 60}")) for n in range(30)}
    await _ask(trial, create_model("Long", **fields))
    if not await _is_by_field(trial):
        await _answer(trial, case.message("hello?"), "Field 0")
    await _answer(trial, case.message("2"), "Field 1")
    await _answer(trial, case.message("/stop"), "Stopped")


@given(FillsForms)
async def a_submitted_form_keeps_its_good_values_and_counts_once(
    trial: Trial, case: FillsForms
) -> None:
    await _ask(trial, _Booking)
    values = {"name": f" {_NAME} ", "hours": "1,5", "day": "2030-01-28", "area": "Terrace"}
    first, twin = await case.submission(values), await case.submission(values)
    await _answer(trial, first, "closed on Mondays")
    await trial.case.deliver(first, twin)
    await _answer(trial, last := await case.submission({"day": "2030-01-31"}), _DONE)
    await trial.case.deliver(last)
    await _answer(trial, trial.case.message("thanks"), "Bye")
    expect("the runs", trial.heard, ["book", "book", "book", "thanks"])
    said = [each for each in trial.remembered[:-1] if _NAME in str(each)]
    wanted = f"Your name: {_NAME}\nHours: 1,5\nDay: 2030-01-28\nArea: Terrace"
    expect("the values in the history", said, [wanted])
    await trial.delete()
    expect("what the data folder still holds", trial.stored([_NAME]), [])


@given(FillsForms)
async def a_form_can_be_corrected_where_it_was_first_filled_in(
    trial: Trial, case: FillsForms
) -> None:
    await _ask(trial, _Booking)
    values = {"name": _NAME, "hours": "1,5", "area": "Terrace"}
    wrong, right, twin = [
        await case.submission(values | {"day": f"2030-01-{day}"}) for day in (28, 31, 31)
    ]
    await _answer(trial, wrong, "closed on Mondays")
    await _answer(trial, right, _DONE)
    await trial.case.deliver(twin)
    await _answer(trial, trial.case.message("thanks"), "Bye")
    expect("whether a double click got a notice", "is closed" in "".join(trial.case.texts()), False)


async def _ask(trial: Trial, model: type[BaseModel]) -> None:
    async def agent(turn: Turn) -> str:
        if turn.text != "book":
            return "Bye"
        values = dict(await turn.ask("Let us book", form=model)).values()
        return f"Booked {' '.join(map(str, values))}"

    trial.agent = agent
    await _answer(trial, trial.case.message("book"), "Let us book")


async def _is_by_field(trial: Trial) -> bool:
    return bool((await trial.records())[0]["question"]["form"]["by_field"])


async def _answer(trial: Trial, event: Any, then: str) -> None:
    """Waits until all of the reply has gone, since a text that comes sooner is no answer."""
    before = len(trial.case.texts())
    await trial.case.deliver(event)

    async def replied() -> bool:
        shown = then in "\n".join(trial.case.texts()[before:])
        return shown and {"pending", "sending"}.isdisjoint(await trial.deliveries())

    await eventually(f"whether the chat shows {then!r}", replied, True)
