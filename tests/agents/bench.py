"""Drives an agent as the gateway does, so that a test can lose a run or rewrite the history."""

import itertools
import json

from bridge.agents.base import Closes
from bridge.agents.questions import Answered, Paused
from bridge.agents.state import State
from bridge.agents.steps import Steps, decode_step, encode_step, traffic
from bridge.agents.turn import Turn
from bridge.agents.usage import RUNNING, Usage
from bridge.history.codec import NewMessage, check_tool_pairs, encode
from bridge.values.history import MediaPart, Message, TextPart
from bridge.values.messages import Sender

GENERATION = "generation-1"


class Bench:
    def __init__(self, config, context):
        self._config, self._context = config, context
        self.agent = config.open(context)
        self.history, self.state = [], {}
        self._ids = itertools.count(1)

    async def say(self, text, **fields):
        """The reply, or the question that the turn paused on."""
        self.begin(text, **fields)
        return await self.finish()

    async def answer(self, text):
        self.give(text)
        return await self.finish()

    def begin(self, text, **fields):
        self._fields = {"text": text, "message_id": str(next(self._ids)), **fields}
        self._answers, self.memo, self._stored = [], None, []

    def lose_progress(self):
        self.memo, self._stored = None, []

    def give(self, answer):
        self._answers = [
            *self.turn.answers,
            Answered(self.turn.question, answer, self.turn.question_key),
        ]

    async def run(self):
        """One run, of which nothing is committed."""
        self.streamed, self._values = [], dict(self.state)
        self.turn = Turn(
            **self._fields,
            sender=Sender("7", "Ada"),
            thread_id="bridge:desk:7",
            generation=GENERATION,
            route="desk",
            history=list(self.history),
            state=State(self._config.state, self._values),
            answers=self._answers,
            memo=self.memo,
            on_stream=self.streamed.append,
            on_say=None,
            on_progress=lambda text: None,
            history_id=self._fields["message_id"],
            steps=Steps(GENERATION, self._store, list(map(decode_step, self._stored))),
            usage=(usage := Usage()),
        )
        RUNNING.set(usage)
        try:
            reply = await self.agent.run(self.turn)
        except Paused:
            return self.turn.question
        return "".join(self.streamed) if reply is None else reply

    async def finish(self):
        try:
            outcome = await self.run()
        except Exception:
            self.close_unanswered()
            raise
        turn = self.turn
        if turn.question:
            self.memo = json.loads(json.dumps(turn.memo))
            return outcome
        self.close_unanswered()
        if outcome:
            self.history.append(Message(f"{turn.message_id}-reply", "assistant", outcome))
        self.state = self._values
        return outcome

    def close_unanswered(self):
        turn = self.turn
        files = [MediaPart(media_type=f.media_type, name=f.name, data=f.data) for f in turn.files]
        content = [TextPart(turn.text), *files] if files else turn.text
        voice = {"sender": "7", "name": "Ada"} if turn.group else None
        self.history.append(Message(turn.message_id, "user", content, voice))
        steps = [m._replace(id=f"{turn.message_id}-step{n}") for n, m in enumerate(self.steps)]
        check_tool_pairs([encode(NewMessage(*step)) for step in steps])
        self.history += steps

    @property
    def steps(self):
        return traffic(self.turn.steps.all)

    async def _store(self, steps):
        self._stored += map(encode_step, steps)

    async def restart(self):
        await self.close()
        self.agent = self._config.open(self._context)

    async def close(self):
        if isinstance(self.agent, Closes):
            await self.agent.close()
