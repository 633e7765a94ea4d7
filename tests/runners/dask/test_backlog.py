import pytest

from streamlin.runners.dask.backlog import Backlog


@pytest.mark.parametrize(("seconds", "size", "expected"), [(1, 100, 0), (4, 100, 20), (4, 16 << 20, 2)])
def test_a_long_pass_shows_twice_the_target_duration_unless_results_are_large(seconds, size, expected):
    """Tasks take half a second, and Dask's target is five."""
    backlog = Backlog(iter([0, seconds]).__next__)
    backlog.note(tasks=6 * seconds, slots=3, result_bytes=size)
    assert backlog.tasks_a_slot() == expected
