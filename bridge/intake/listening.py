"""On a route that listens, storing the talk that is not meant for us, and its edits."""

from bridge.intake.admission import Arrival, Verdict
from bridge.threads.overheard import LONGEST_CHARS, OVERHEARD
from bridge.values.frozen import replace
from bridge.values.quotes import clip, with_files

AS_OVERHEARD = Verdict("silent", OVERHEARD)


def overheard(arrival: Arrival) -> Arrival:
    """Its files are only named. A verdict spares it the caps, and it has no notice."""
    message = arrival.message
    text = with_files(message.text, [each.name for each in message.attachments])
    short = replace(message, text=clip(text, LONGEST_CHARS), attachments=(), album=None, handle="")
    return replace(arrival, message=short, verdict=AS_OVERHEARD)
