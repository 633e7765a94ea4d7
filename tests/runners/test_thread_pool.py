import threading
from functools import partial

import pytest

from streamlin.thread_pool import ThreadPool

each_size = pytest.mark.parametrize("threads", [1, 2, 5])


@each_size
def test_each_task_runs_once_and_after_the_one_that_it_follows(threads):
    queues, futures = [[] for _ in range(4)], [None] * 4
    with ThreadPool(threads, includes_caller=True) as pool:
        for turn in range(50):
            earlier = futures
            futures = [
                pool.submit(partial(queue.append, turn), after) for queue, after in zip(queues, earlier, strict=True)
            ]
            if turn:
                pool.results(earlier)
        pool.results(futures)
    assert queues == [list(range(50))] * 4


@each_size
def test_the_first_error_in_order_is_raised(threads):
    with ThreadPool(threads, includes_caller=True) as pool, pytest.raises(ValueError, match="first"):
        pool.results([pool.submit(partial(int, text)) for text in ("1", "first", "second")])


def test_the_caller_works_while_its_helper_is_busy():
    begun, released = threading.Event(), threading.Event()
    with ThreadPool(2, includes_caller=True) as pool:
        slow = pool.submit(lambda: begun.set() or released.wait(60))
        begun.wait()
        pool.submit(released.set)
        assert pool.results([slow]) == [True]


def test_urgent_tasks_come_first_and_the_others_wait():
    done = []
    with ThreadPool(1, includes_caller=True) as pool:
        pool.submit(partial(done.append, "later"))
        pool.run([partial(done.append, "urgent")])
    assert done == ["urgent"]


def test_ctrl_c_while_a_finished_task_hands_on_stays_ctrl_c():
    def interrupt(_):
        raise KeyboardInterrupt

    with ThreadPool(1, includes_caller=True) as pool, pytest.raises(KeyboardInterrupt):
        future = pool.submit(list)
        future.add_done_callback(interrupt)
        pool.results([future])


@each_size
def test_an_error_in_making_the_items_comes_after_the_earlier_results(threads):
    found = []
    with ThreadPool(threads) as pool, pytest.raises(ValueError, match="bad"):
        found.extend(pool.map(abs, map(int, ["-1", "-2", "bad"])))
    assert found == [1, 2]
