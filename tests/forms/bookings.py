"""The forms that these tests ask for, and an agent that asks for one."""

from datetime import date
from typing import Literal

from pydantic import BaseModel, Field, field_validator, model_validator


class TableBooking(BaseModel):
    name: str = Field(title="Your name", description="As on your card", max_length=40)
    guests: int = Field(ge=1, le=8)
    day: date
    area: Literal["Inside", "Terrace"] | None = None

    @field_validator("day")
    @classmethod
    def _open(cls, day):
        if day.weekday() == 0:
            raise ValueError("We are closed on Mondays.")
        return day

    @model_validator(mode="after")
    def _fits(self):
        if self.area == "Terrace" and self.guests > 4:
            raise ValueError("The terrace seats four.")
        return self


GOOD = {"name": "Sam", "guests": 2, "day": "2030-01-31"}
BOOKED = "Sam 2 2030-01-31 None"


async def book(turn):
    if turn.text != "book":
        return f"echo: {turn.text}"
    return described(await turn.ask("Let us book.", form=TableBooking))


def described(booking):
    assert isinstance(booking, TableBooking)
    return f"{booking.name} {booking.guests} {booking.day} {booking.area}"
