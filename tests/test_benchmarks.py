from benchmarks.doors.cases import unaccounted


def test_every_door_and_command_is_timed_or_skipped_with_a_reason():
    assert unaccounted() == []
