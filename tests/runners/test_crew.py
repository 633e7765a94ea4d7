import threading
from contextlib import closing
from functools import partial

import pytest

from streamlin.runners.crew import Crew

each_size = pytest.mark.parametrize("threads", [1, 2, 5])


@each_size
def test_each_task_runs_once_and_after_the_one_that_it_follows(threads):
    lanes, futures = [[] for _ in range(4)], [None] * 4
    with closing(Crew(threads)) as crew:
        for turn in range(50):
            earlier = futures
            futures = [
                crew.submit(partial(lane.append, turn), after) for lane, after in zip(lanes, earlier, strict=True)
            ]
            if turn:
                crew.results(earlier)
        crew.results(futures)
    assert lanes == [list(range(50))] * 4


@each_size
def test_the_first_error_in_order_is_raised(threads):
    with closing(Crew(threads)) as crew, pytest.raises(ValueError, match="first"):
        crew.results([crew.submit(partial(int, text)) for text in ("1", "first", "second")])


def test_the_caller_works_while_its_helper_is_busy():
    begun, released = threading.Event(), threading.Event()
    with closing(Crew(2)) as crew:
        slow = crew.submit(lambda: begun.set() or released.wait(60))
        begun.wait()
        crew.submit(released.set)
        assert crew.results([slow]) == [True]


def test_urgent_tasks_come_first_and_the_others_wait():
    done = []
    with closing(Crew(1)) as crew:
        crew.submit(partial(done.append, "later"))
        crew.run([partial(done.append, "urgent")])
    assert done == ["urgent"]


def test_ctrl_c_while_a_finished_task_hands_on_stays_ctrl_c():
    def interrupt(_):
        raise KeyboardInterrupt

    with closing(Crew(1)) as crew, pytest.raises(KeyboardInterrupt):
        future = crew.submit(list)
        future.add_done_callback(interrupt)
        crew.results([future])
