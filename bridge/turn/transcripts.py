"""Turning a voice note into text, once however often its turn runs."""

import math

import structlog

from bridge.agents.functions import AsyncFunction
from bridge.agents.steps import Transcript, encode_step
from bridge.store import Store
from bridge.store.contents import encode_text
from bridge.turn.beginning import Begun
from bridge.turn.stepping import NewSteps, ShutOut, store_steps
from bridge.values.errors import Retry
from bridge.values.failures import describe
from bridge.values.limits import MAX_TEXT_CHARS
from bridge.values.messages import File

log = structlog.get_logger()

_UNHEARD = "[The voice note could not be transcribed.]"
_LAST_TRY_S = 0.1
# The text of the message, and the note itself, are still worth an answer.
_WAITED_FOR_S = 300


class FileDeferred(Retry):
    """A download or a transcription may work later. That says nothing about the route's agent."""


async def transcript(
    store: Store, begun: Begun, transcribe: AsyncFunction, key: str, file: File
) -> str:
    for step in begun.steps:
        if isinstance(step, Transcript) and step.key == key:
            return step.text
    try:
        text = encode_text(str(await transcribe(file) or "")[:MAX_TEXT_CHARS]).decode()
    except Exception as error:
        if isinstance(error, Retry) and _has_time(begun, error, store.clock()):
            reason = f"a voice note could not be transcribed: {error}"
            raise FileDeferred(error.retry_after_s, reason=reason) from None
        log.warning("file.untranscribed", record=begun.record.id, error=describe(error))
        text = _UNHEARD
    new = NewSteps(begun, [encode_step(step := Transcript(key, text))], None)
    if not await store.write_through_outage(store_steps, new, math.inf):
        raise ShutOut
    # A graph finds its place by counting the steps, so this run must have what a later one will.
    begun.steps = [*begun.steps, step]
    return text


def _has_time(begun: Begun, error: Retry, now: float) -> bool:
    until = min(begun.deadline(now), (begun.inputs.work.waiting_since or now) + _WAITED_FOR_S)
    return now + (error.retry_after_s or 0) + _LAST_TRY_S < until
