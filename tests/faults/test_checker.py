"""The checker on journals written by hand: a sound one, and one wrong thing at a time."""

import pytest

from tests.faults import checker, neighbours
from tests.faults.journal import interim_of, value_of
from tests.faults.ledger import Ledger, Message, Strike

CHAT, LEASE_S, WORKER = 7, 1, 100
FIRST, SECOND = "violet1x0z:pay:0000000a", "violet1x0z:pay:0000000b"


class Story:
    def __init__(self):
        self.ledger = Ledger()
        self.message = self.say(0)

    def say(self, number):
        message = Message(f"violet1x{number}z", number, CHAT, "turn", [list(range(number))])
        message.acknowledged, message.posted_at = True, 0
        self.ledger.messages[message.token] = message
        return message

    def note(self, event, **details):
        self.ledger.on_entry({"event": event, "token": self.message.token, **details})

    def step(self, receipt, attempt, *, stored=False, key="k", at=None):
        """A turn's runs begin ten seconds apart."""
        run = {"attempt": attempt, "since": 10 * attempt, "at": at or 10 * attempt + 1}
        self.note("step", name=receipt.split(":")[1], receipt=receipt, key=key, pid=WORKER, **run)
        if stored:
            self.note("stored", receipt=receipt)

    def strike(self, kind="kill_worker", cuts="own", at=12, pid=WORKER):
        self.ledger.strikes.append(Strike(kind, cuts, at, at, pid))

    def answer(self, *receipts):
        self.message.shown = [(receipt.split(":")[1], receipt) for receipt in receipts]
        self.ledger.on_reply(CHAT, f"{self.message.token} run 1 {' '.join(receipts)} saw")

    def begin(self, kind="message", value=None, generation="first"):
        self.note("began", kind=kind, value=value, generation=generation)

    def remind(self):
        """Go on with the event that the message's turn has scheduled."""
        self.begin()
        maker, self.message = self.message, self.say(1)
        self.message.kind, self.message.maker, self.message.sees = "event", maker, [[]]

    def tell(self, key, what, question_id="5.1"):
        data = {"message_id": "5", "question_id": question_id}
        data |= {"outcome": "answered"} if what == "closed" else {}
        self.ledger.on_event(key, {"type": f"question.{what}", "data": data})

    def close(self, status, *, notice=True):
        self.message.status = status
        if notice:
            self.ledger.on_reply(CHAT, checker.NOTICES[status])

    def broken(self):
        checker.check(self.ledger, LEASE_S)
        return [violation[:2] for violation in self.ledger.violations]


@pytest.fixture
def story():
    return Story()


@pytest.mark.parametrize(
    ("strike", "is_cause"),
    [
        ({}, True),
        ({"kind": "empty_redis", "cuts": "any", "pid": None}, True),
        ({"pid": WORKER + 1}, False),
        ({"at": 5}, False),
        ({"at": 25}, False),
        ({"kind": "model_fails", "cuts": None, "pid": None}, False),
    ],
)
def test_a_repeat_needs_a_fault_that_can_have_cut_its_run(story, strike, is_cause):
    story.step(FIRST, 1)
    story.strike(**strike)
    story.step(SECOND, 2, stored=True)
    story.answer(SECOND)
    assert story.broken() == ([] if is_cause else [("Done once", "repeated with no fault")])


def test_no_fault_excuses_a_repeat_within_one_run(story):
    story.strike(at=9.5)
    story.step(FIRST, 1)
    story.step(SECOND, 1, stored=True)
    story.answer(SECOND)
    assert story.broken() == [("Done once", "repeated with no fault")]


def test_no_fault_excuses_the_repeat_of_a_stored_step(story):
    story.step(FIRST, 1, stored=True)
    story.strike()
    story.step(SECOND, 2)
    story.close("cancelled")
    assert story.broken() == [("Done once", "done twice")]


def test_a_frozen_worker_may_make_its_call_late(story):
    story.strike("freeze_worker", "any")
    story.step(SECOND, 2, stored=True)
    story.step(FIRST, 1, at=30)
    story.answer(SECOND)
    assert story.broken() == []


def test_a_repeat_must_keep_its_key(story):
    story.step(FIRST, 1)
    story.strike()
    story.step(SECOND, 2, stored=True, key="other")
    story.answer(SECOND)
    assert story.broken() == [("Done once", "key changed")]


def test_two_steps_may_not_share_a_key(story):
    story.step(FIRST, 1, stored=True)
    story.step(other := FIRST.replace("pay", "reserve"), 1, stored=True)
    story.answer(FIRST, other)
    assert story.broken() == [("Done once", "key shared")]


@pytest.mark.parametrize(("approved_at", "in_time"), [([], False), ([15], False), ([5], True)])
def test_a_guarded_step_must_follow_its_approval(story, approved_at, in_time):
    story.message.approved_at = approved_at
    story.step(refund := FIRST.replace("pay", "refund"), 1, stored=True)
    story.answer(refund)
    assert story.broken() == ([] if in_time else [("Done once", "not approved")])


@pytest.mark.parametrize("given", [(), (SECOND,), (FIRST, FIRST)])
def test_the_agent_must_be_given_each_stored_result_once(story, given):
    story.step(FIRST, 1, stored=True)
    story.answer(*given)
    story.message.shown = [("pay", FIRST)]
    assert story.broken() == [("Done once", "wrong results")]


@pytest.mark.parametrize("status", ["failed", "cancelled"])
@pytest.mark.parametrize(
    ("stored", "results", "is_sound"),
    [
        (True, [FIRST], True),
        (True, [], False),
        (True, [FIRST, FIRST], False),
        (True, ["not known"], False),
        (False, ["not known"], True),
        (False, [], False),
    ],
)
def test_a_step_must_be_in_the_history_of_a_turn_with_no_reply(
    story, status, stored, results, is_sound
):
    story.step(FIRST, 1, stored=stored)
    story.close(status)
    story.message.shown = [("pay", result) for result in results]
    assert story.broken() == ([] if is_sound else [("Done once", "not in the history")])


@pytest.mark.parametrize("status", ["failed", "cancelled"])
def test_a_turn_with_no_reply_needs_its_notice(story, status):
    story.close(status, notice=False)
    assert story.broken() == [("Answered", "no notice")]


def test_a_turn_may_not_end_in_silence(story):
    story.close("silent", notice=False)
    assert story.broken() == [("Answered", "silence")]


def test_an_outage_may_not_fail_a_turn(story):
    story.note("failed", reason="the model provider answered HTTP 503")
    story.close("failed")
    assert story.broken() == [("Answered", "failed")]


def test_a_turn_that_is_put_back_must_be_tried_again(story):
    story.note("put back")
    assert story.broken() == [("Answered", "never tried again")]


@pytest.mark.parametrize("put_back", [True, False])
def test_a_delete_may_take_new_messages_only_behind_a_turn_that_is_put_back(story, put_back):
    if put_back:
        story.note("put back")
    story.message.erased_at = story.say(1).erased_at = LEASE_S / 2
    assert story.broken() == ([] if put_back else [("Nothing lost", "lost")] * 2)


@pytest.mark.parametrize("killed", [True, False])
def test_a_turn_that_blocked_may_run_again_only_after_a_fault(story, killed):
    for attempt in (1, 2):
        at = 10 * attempt
        story.note("blocked", seconds=3, attempt=attempt, since=at, at=at, pid=WORKER)
    if killed:
        story.strike()
    story.answer()
    assert story.broken() == ([] if killed else [("Apart", "blocked again with no fault")])


@pytest.mark.parametrize("over", [0, 1])
def test_memory_and_the_kills_by_one_message_are_bounded(story, over):
    story.ledger.most_bytes = checker.MOST_BYTES + over
    for at in range(checker.MOST_KILLS + over):
        story.note("killed", at=at, pid=WORKER)
    story.close("failed")
    assert story.broken() == [("Bounded", "kills"), ("Bounded", "memory")] * over


@pytest.mark.parametrize(("away_at", "waits"), [(1, []), (4, [3])])
def test_a_wait_for_a_neighbour_counts_unless_a_worker_was_away(story, away_at, waits):
    story.answer()
    story.message.answered_at = 3
    story.ledger.absences.append(Strike("dead", None, away_at, away_at + 1))
    assert neighbours.waits(story.ledger, {"agent_hogs": [story.message]}) == {"agent_hogs": waits}
    assert story.broken() == [("Apart", "held up")] * len(waits)


LOST, CHANGED = ("Nothing lost", "lost"), ("Nothing lost", "changed")
DISORDER, REVIVED = ("In order", "out of order"), ("Forgotten", "revived")


@pytest.mark.parametrize(
    ("arrivals", "excuse", "broken"),
    [
        ("interim reply", None, []),
        ("reply", None, [LOST]),
        ("reply interim", None, [DISORDER]),
        ("reply interim", "held", []),
        ("interim interim reply", None, [("Once", "repeated with no unknown outcome")]),
        ("interim interim reply", "unknown", []),
        ("interim reply interim", "unknown", []),
        ("reply", "unknown", [LOST]),
    ],
)
def test_an_interim_message_comes_once_and_ahead_of_its_reply(story, arrivals, excuse, broken):
    story.message.moods, story.message.held = ("say",), excuse == "held"
    interim = interim_of(story.message.token)
    if excuse == "unknown":
        story.note("send", text=interim)
    for each in arrivals.split():
        story.answer() if each == "reply" else story.ledger.on_reply(CHAT, interim)
    assert story.broken() == broken


@pytest.mark.parametrize(
    ("sent_as", "kind", "value", "broken"),
    [
        ("press", "press", value_of("violet1x0z"), []),
        ("press", "press", value_of("violet1x2z"), [CHANGED]),
        ("press", "message", None, [CHANGED]),
        ("event", "event", None, []),
        ("event", "event", "a schedule", [CHANGED]),
        ("event", "message", None, [CHANGED]),
        ("turn", "event", None, [CHANGED]),
    ],
)
def test_a_press_or_an_event_reaches_the_agent_as_what_it_is(story, sent_as, kind, value, broken):
    story.message.kind = sent_as
    story.begin(kind, value)
    story.answer()
    assert story.broken() == broken


@pytest.mark.parametrize("kind", ["press", "event"])
def test_a_press_or_an_event_has_one_turn(story, kind):
    story.message.kind = kind
    for run in "12":
        story.ledger.on_reply(CHAT, f"{story.message.token} run {run} saw")
    assert story.broken() == [("Once", "committed twice")]


@pytest.mark.parametrize("kind", ["press", "event"])
def test_a_press_or_an_event_keeps_its_place(story, kind):
    story.answer()
    story.message = story.say(1)
    story.message.kind = kind
    story.answer()
    assert story.broken() == [DISORDER]


@pytest.mark.parametrize(
    ("fired_in", "deleted", "broken"),
    [
        ("first", False, []),
        (None, False, [LOST]),
        (None, True, []),
        ("first", True, []),
        ("second", True, [REVIVED]),
    ],
)
def test_a_schedule_fires_unless_deleted_and_never_afterwards(story, fired_in, deleted, broken):
    story.answer()
    story.remind()
    if deleted:
        story.message.raced, story.message.erased_at = True, LEASE_S / 2
    if fired_in:
        story.begin("event", "its id", fired_in)
        story.answer()
    assert story.broken() == broken


@pytest.mark.parametrize("fired", [False, True])
def test_a_turn_that_fails_leaves_no_schedule(story, fired):
    story.close("failed")
    story.remind()
    if fired:
        story.begin("event", "its id")
    assert story.broken() == [("Once", "never committed")] * fired


def test_an_event_that_fails_is_owed_no_notice(story):
    story.message.kind = "event"
    story.close("failed", notice=False)
    assert story.broken() == []


@pytest.mark.parametrize(
    ("events", "broken"),
    [
        (["a opened", "b closed"], []),
        (["a opened", "a opened", "b closed", "a opened"], []),
        ([], [("Nothing lost", "not told")]),
        (["a opened"], [("Nothing lost", "not told")]),
        (["a opened", "c opened", "b closed"], [("Once", "told twice")]),
        (["b closed", "a opened"], [DISORDER]),
        (["a opened", "b closed 5.2"], [CHANGED]),
    ],
)
def test_a_webhook_is_told_once_of_each_end_of_an_operators_question(story, events, broken):
    story.message.moods, story.message.told = ("ask", "operator"), story.ledger.told["5"]
    for each in events:
        story.tell(*each.split())
    story.answer()
    assert story.broken() == broken


@pytest.mark.parametrize(
    ("prompts", "values", "broken"),
    [
        (["word", "count", "again count"], ["VIOLET1X0Z", 0], []),
        (["word", "count", "again count"], ["many", 0], [CHANGED]),
        (["word", "count"], ["VIOLET1X0Z", 0], [("Once", "wrong prompts")]),
        (
            ["word", "count", "again count", "again count"],
            ["VIOLET1X0Z", 0],
            [("Once", "repeated with no unknown outcome")],
        ),
    ],
)
def test_each_answer_to_a_form_fills_its_own_field_once(story, prompts, values, broken):
    story.message.moods = ("form",)
    for each in prompts:
        story.ledger.on_reply(CHAT, f"{story.message.token} {each}")
    story.note("filled", values=values)
    story.answer()
    assert story.broken() == broken
