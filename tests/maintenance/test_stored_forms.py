"""The JSON that is stored inside rows. Add a case for each new form, and never edit an old one."""

import json
from types import SimpleNamespace

import pytest

import bridge
from bridge.channels.discord.backfill import Cursor
from bridge.config.routes import RouteConfig
from bridge.delivery.outbox import decode_part
from bridge.erasure import plans
from bridge.erasure.receipts import Receipt
from bridge.history import codec
from bridge.maintenance.archive import Manifest
from bridge.threads.envelopes import Envelope
from bridge.threads.inputs import decode_question, encode_choices
from bridge.threads.work import Asked, Work
from bridge.values import history
from bridge.values.messages import Attachment, Part, Sender, Target

VOICE_NOTE = Attachment(ref="f1", name="a.ogg", media_type="audio/ogg", size=5, voice=True)
FULL = Envelope(Target("-7", {"quote": "9"}), Sender("7", "Zoë"), True, (VOICE_NOTE,))
BARE = Envelope(Target("7"), Sender("7"))


def within(stored, written):
    """Whether `written` has all of `stored`. It may have gained fields since."""
    if isinstance(stored, dict):
        return all(key in written and within(stored[key], written[key]) for key in stored)
    return stored == written


@pytest.mark.parametrize(
    ("envelope", "stored"),
    [
        (BARE, '{"to":"7","from":"7"}'),
        (
            Envelope(Target("7"), Sender("7", None, "pt-BR", {"plan": "gold"})),
            '{"to":"7","from":"7","language":"pt-BR","claims":{"plan":"gold"}}',
        ),
        (
            FULL,
            '{"to":"-7","from":"7","details":{"quote":"9"},"name":"Zoë","group":true,'
            '"files":[{"ref":"f1","name":"a.ogg","type":"audio/ogg","size":5,"voice":true}]}',
        ),
    ],
)
def test_an_envelope_is_stored_by_name(envelope, stored):
    assert envelope.encode().decode() == stored
    assert Envelope.decode(stored.encode()) == envelope


@pytest.mark.parametrize(
    ("envelope", "stored"),
    [
        (BARE, '["7",{},"7",null,false,[]]'),
        (FULL, '["-7",{"quote":"9"},"7","Zoë",true,[["f1","a.ogg","audio/ogg",5,true]]]'),
        (BARE, '{"to":"7","from":"7","a later field":1}'),
    ],
)
def test_an_envelope_of_another_format_is_read(envelope, stored):
    assert Envelope.decode(stored.encode()) == envelope


def test_a_records_work():
    stored = (
        '{"carried":[1,2],"asked":[{"text_ref":3,"choices_ref":4,"to":"operator","answer_ref":5,'
        '"answer_record":6}],"memo_ref":7,"file_refs":[8,null],"beside":"9"}'
    )
    asked = Asked(text_ref=3, choices_ref=4, to="operator", answer_ref=5, answer_record=6)
    work = Work(carried=(1, 2), asked=(asked,), memo_ref=7, file_refs=(8, None), beside="9")
    assert Work.decode(stored) == work
    assert work.encode() == stored


def test_a_part_in_the_outbox():
    row = SimpleNamespace(text_ref=1, extra_ref=2, file_ref=3)
    values = {1: b"Look", 2: b'[{"choices":["a"]},"a.png","image/png"]', 3: b"pixels"}
    file = bridge.File(data=b"pixels", name="a.png", media_type="image/png")
    assert decode_part(row, values) == Part("Look", {"choices": ["a"]}, file)


@pytest.mark.parametrize(
    ("role", "part", "stored"),
    [
        ("user", history.TextPart(text="Hi"), {"type": "text", "text": "Hi"}),
        ("assistant", history.ReasoningPart(text="Hm"), {"type": "reasoning", "text": "Hm"}),
        (
            "user",
            history.MediaPart(media_type="image/png", name="a.png", ref="r"),
            {"type": "media", "media_type": "image/png", "name": "a.png", "ref": "r"},
        ),
        (
            "assistant",
            history.ToolCallPart(id="c", name="add", arguments={"a": 1}),
            {"type": "tool_call", "id": "c", "name": "add", "arguments": {"a": 1}},
        ),
        (
            "tool",
            history.ToolResultPart(call_id="c", output=[3]),
            {"type": "tool_result", "call_id": "c", "output": [3]},
        ),
    ],
)
def test_a_part_of_a_message_in_the_history(role, part, stored):
    assert codec.decode_parts(json.dumps([stored])) == (part,)
    [written] = json.loads(codec.encode(codec.NewMessage("m", role, [part])).encoded.content)
    assert within(stored, written)


RECEIPT = {
    "id": "e1",
    "subject": "address",
    "asked_by": "key:4",
    "asked_at": "2027-01-04T11:00:00Z",
    "verified_at": "2027-01-04T11:00:01Z",
    "installation": "i",
    "routes": ["sms"],
    "digests": {"threads": ["t"], "senders": ["s"], "people": ["p"]},
    "counts": {"threads": 1, "records": 2, "history_messages": 3, "files": 4, "summaries": 5}
    | {"states": 6, "outbox_parts": 7, "group_messages": 8, "links": 9, "people": 10}
    | {"checkpoints": 11},
    "read_back": ["database"],
    "told_to_forget": ["agent:a"],
    "unreached_agents": ["b"],
}
ERASURE_WORK = {
    "generations": [1, 2],
    "people": [3],
    "senders": ["s"],
    "cutoff": 1.5,
    "reapplied": True,
    "before_id": 4,
    "closed": 2,
    "erased": 1,
    "released": True,
    "counts": {"threads": 1},
    "outside": {"files": ["f"], "memories": {"a": ["k"]}, "rebuilding": ["a"]},
    "error": "down",
}
DISCORD_CURSOR = {
    "bot": "1",
    "session": {"id": "s", "url": "wss://gateway.test", "intents": 1, "seq": 2},
    "complete_until": 3.5,
    "gap": [1.5, 2.5],
    "identified": [1.5],
}
MANIFEST = {"format": "0001", "taken_at": "2027-01-04T11:00:00Z", "rows": 3}
MANIFEST |= {"files": 2, "files_lost": 1, "has_files": False}


@pytest.mark.parametrize(
    ("model", "stored"),
    [
        (Receipt, RECEIPT),
        (plans.Plan, ERASURE_WORK),
        (Cursor, DISCORD_CURSOR),
        (Manifest, MANIFEST),
    ],
)
def test_a_stored_model_loses_no_field(model, stored):
    assert within(stored, model.model_validate_json(json.dumps(stored)).model_dump(mode="json"))


def test_a_stored_routes_keys_are_all_still_taken():
    notices = """failed queue_full capped too_long stopped nothing_to_stop question_expired
        link_code linked link_refused link_busy link_in_group unlinked forget_confirm forgotten
        forgetting forget_in_group not_linked"""
    stored = {
        "agent": "desk",
        "turns_per_hour": 5,
        "pace_sends": False,
        "overlap": "merge",
        "quiet_seconds": 2,
        "groups": "all",
        "allow": ["7"],
        "unknown_outcome": "hold",
        "question_expiry_seconds": 60,
        "forget_idle_seconds": 600,
        "notices": dict.fromkeys(notices.split(), "{code}"),
    }
    config = RouteConfig.model_validate_json(json.dumps(stored | {"channel": {"kind": "api"}}))
    assert within(stored, config.model_dump(mode="json"))


@pytest.mark.parametrize(
    ("stored", "labels"),
    [('["yes","no"]', ()), ('{"choices":["yes","no"],"labels":["Ja","Nein"]}', ("Ja", "Nein"))],
)
def test_a_questions_choices(stored, labels):
    question = decode_question(Asked(1, 2, "sender"), {1: b"Pay?", 2: stored.encode()})
    assert (question.choices, question.labels) == (("yes", "no"), labels)
    assert encode_choices(question).decode() == stored


def test_a_questions_form():
    field = {"name": "n", "title": "N", "kind": "choice", "description": "D", "required": False}
    field |= {"default": 1, "choices": [1], "labels": ["One"], "multiline": False, "limits": {}}
    form = {"text": "Go", "title": None, "fields": [field], "values": {"n": "x"}}
    form |= {"errors": {"n": "No"}, "by_field": True, "asking": "n"}
    stored = {"choices": ["One"], "labels": [], "form": form}
    question = decode_question(Asked(1, 2, "sender"), {1: b"N", 2: json.dumps(stored).encode()})
    assert within(stored, json.loads(encode_choices(question)))
