"""Reminders, from a few phrases. The gateway keeps them, so they outlive a restart."""

import re
from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo, available_timezones

import bridge
from bridge import Button, Card, Reply

HELP = """Try one of these:

- remind me in 10 minutes to stretch
- remind me at 18:30 to call Sam
- remind me every monday at 9 to water the plants
- list
- change zone"""
SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}
WEEK = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
DAYS = {"day": "*", "weekday": "mon-fri"} | {day: day[:3] for day in WEEK}
REQUEST = re.compile(
    rf"remind me (?:in (?P<count>\d{{1,6}}) (?P<unit>{'|'.join(SECONDS)})s?"
    rf"|(?:every (?P<days>{'|'.join(DAYS)}) )?at (?P<hour>2[0-3]|[01]?\d)(?::(?P<minute>[0-5]\d))?)"
    r" to (?P<what>.{1,500})",
    re.IGNORECASE,
)
CITIES = {name.rpartition("/")[2].lower(): name for name in sorted(available_timezones())}


async def reply(turn: bridge.Turn) -> str | Reply | None:
    try:
        return await answer(turn, " ".join(turn.text.split()))
    except bridge.ScheduleError as error:
        return f"I cannot set that: {error}."


async def answer(turn: bridge.Turn, text: str) -> str | Reply | None:
    action, _, subject = (turn.value or "").partition(" ")
    match turn.kind, action:
        case "event", _:
            return Reply(f"⏰ {text}", suggestions=[Button("Snooze", value=f"snooze {text}")])
        case "press", "snooze":
            turn.schedule(subject, after_seconds=600)
            return "Again in 10 minutes."
        case "press", "cancel":
            return "Cancelled." if turn.unschedule(subject) else "That one is already gone."
        case "reaction", emoji:
            return "Well done!" if emoji == "👍" and "⏰" in (turn.quoted or "") else None
    if request := REQUEST.fullmatch(text):
        return await remind(turn, request)
    match text.lower().strip(".!"):
        case "list":
            cards = [card(each) for each in turn.schedules]
            return Reply(cards=cards) if cards else "You have no reminders."
        case "change zone":
            turn.state.pop("zone", None)
            return f"New reminders will be in {await zone_of(turn)}."
        case "thanks" | "thank you":
            return turn.react("❤️")
    return HELP


async def remind(turn: bridge.Turn, request: re.Match) -> Reply:
    zone, clock = await zone_of(turn), time(int(request["hour"] or 0), int(request["minute"] or 0))
    if request["count"]:
        when = {"after_seconds": int(request["count"]) * SECONDS[request["unit"].lower()]}
    elif request["days"]:
        when = {"cron": f"{clock.minute} {clock.hour} * * {DAYS[request['days'].lower()]}"}
    else:
        now = datetime.now(zone)
        when = {"at": datetime.combine(now + timedelta(days=clock <= now.time()), clock)}
    made = turn.schedule(request["what"], zone=zone, **when)
    return Reply("I will remind you.", cards=[card(s) for s in turn.schedules if s.id == made])


async def zone_of(turn: bridge.Turn) -> ZoneInfo:
    question = "Which time zone are you in? Name its city, such as Berlin or New York."
    while "zone" not in turn.state:
        city = "_".join((await turn.ask(question)).lower().split()).rpartition("/")[2]
        if city in CITIES:
            turn.state["zone"] = CITIES[city]
        question = "I do not know that zone. Try your capital, or write /stop."
    return ZoneInfo(turn.state["zone"])


def card(schedule: bridge.Schedule) -> Card:
    fields = {"Next" if schedule.cron else "When": f"{schedule.due_at:%a %d %b, %H:%M %Z}"}
    cancel = Button("Cancel", value=f"cancel {schedule.id}")
    return Card(schedule.text, fields=fields, buttons=[cancel])
