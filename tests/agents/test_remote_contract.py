"""The promises of the kinds that call a model, kept by a remote agent as far as its protocol goes.

Each test is one of the other kinds', run with the help desk behind the protocol.
"""

import inspect

import pytest

from tests.agents import test_kinds_contract as contract
from tests.agents import test_outages_and_steps as outages
from tests.agents import test_refused_prompts as refusals
from tests.agents import test_through_the_gateway as through
from tests.agents.protocols import A2aServer, AgUiServer
from tests.agents.test_refused_prompts import soon_in_doubt

__all__ = ["soon_in_doubt"]
pytestmark = pytest.mark.slow

BOTH = [
    contract.test_the_model_gets_its_instructions_and_the_history_once,
    contract.test_text_is_streamed_before_the_model_has_finished,
    contract.test_a_yes_does_not_carry_over_to_an_identical_later_call,
    contract.test_in_a_group_the_model_is_told_who_speaks,
    through.test_an_approval_survives_a_restart,
    outages.test_the_record_tells_a_reader_why_a_provider_refused,
    refusals.test_a_run_of_refused_messages_fails_no_later_one,
    refusals.test_a_passing_outage_costs_no_kind_its_history,
]
# An A2A agent keeps its history, and its calls, to itself.
AG_UI = [
    contract.test_tool_traffic_becomes_steps_that_the_provider_takes_back,
    contract.test_an_approval_runs_the_call_that_was_shown_and_nothing_twice,
    contract.test_each_call_gets_an_answer_of_its_own,
    contract.test_a_resumed_run_that_was_lost_does_not_answer_the_next_question,
    contract.test_without_its_memo_and_steps_a_turn_asks_again,
    contract.test_arguments_cannot_break_out_of_the_question_or_hide,
    contract.test_files_reach_the_model_in_a_form_that_it_takes,
    contract.test_a_file_that_the_model_refuses_spoils_no_turn,
    contract.test_an_outage_is_no_reason_to_answer_without_the_file,
    contract.test_a_paste_too_long_for_the_model_fails_only_its_own_turn,
    contract.test_a_history_that_is_too_long_does_not_cost_a_new_file,
    contract.test_a_history_of_all_is_cut_only_once_the_model_refuses_it,
    through.test_tool_calls_and_results_enter_the_history_as_one_group,
    through.test_a_window_never_parts_a_result_from_its_call,
    through.test_a_photo_is_sent_in_its_turn_and_from_the_history,
    through.test_the_model_sees_a_takeover,
    outages.test_after_an_outage_and_a_restart_a_turn_resumes_past_its_approved_call,
    outages.test_a_turn_that_fails_at_last_leaves_its_call_and_result_in_sight,
    outages.test_words_beside_a_call_that_waits_for_approval_are_sent_once,
    outages.test_usage_is_that_of_all_a_turns_requests,
]
CASES = [
    *((AgUiServer, test, {}) for test in BOTH + AG_UI),
    *((A2aServer, test, {}) for test in BOTH),
    *(
        (
            served,
            outages.test_messages_sent_during_an_outage_are_all_answered_in_order,
            {"outage": 503},
        )
        for served in (AgUiServer, A2aServer)
    ),
    *(
        (
            AgUiServer,
            refusals.test_a_refused_paste_fails_alone_and_costs_nothing_else,
            {"status": n},
        )
        for n in (400, 500)
    ),
]


@pytest.mark.parametrize(
    ("served", "test", "given"),
    CASES,
    ids=[f"{served.kind}-{test.__name__[5:]}" for served, test, _ in CASES],
)
async def test_a_remote_agent_keeps_the_promise(served, test, given, bench, desk, server, tmp_path):
    async with served(desk) as remote:
        table = {**remote.table, "approver": "sender"}
        known = {"bench": bench, "desk": desk, "server": server, "tmp_path": tmp_path, **given}
        known |= {"table": table, "any_table": table, "chat": bench(table)}
        await test(**{name: known[name] for name in inspect.signature(test).parameters})
