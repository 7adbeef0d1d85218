"""The scheduler, on a backend that doubles its rows and runs only when the test lets it."""

import gc
import queue
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from edgecount import Counter
from edgecount.runtime.backends.base import Backend
from edgecount.runtime.errors import BackendError, NonFiniteError, OutOfMemoryError
from edgecount.runtime.scheduler import Scheduler
from harness import ROOT
from harness.services import eventually

WAIT_S = 20


class Doubling(Backend):
    name = precision = device = "doubling"
    max_batch = 4

    def __init__(self, concurrent_runs=1, gains_by_batching=True, is_held=True):
        self.concurrent_runs = concurrent_runs
        self.gains_by_batching = gains_by_batching
        self.is_held = is_held
        self.is_closed = False
        self.batches = []
        self._begun = queue.SimpleQueue()

    def run_batch(self, inputs):
        assert not self.is_closed
        self.batches.append(inputs["tiles"][:, 0].tolist())
        if self.is_held:
            verdict = queue.SimpleQueue()
            self._begun.put(verdict.put)
            if error := verdict.get(timeout=WAIT_S):
                raise error
        return {"doubled": 2 * inputs["tiles"]}

    def next_run(self):
        """Waits for one to begin. Returns a function that ends it, with an error or None."""
        return self._begun.get(timeout=WAIT_S)

    def let_go(self, finish):
        self.is_held = False
        finish(None)

    def close(self):
        self.is_closed = True


def tiles(*values, width=3):
    return {"tiles": np.repeat(np.array(values, np.float32)[:, None], width, axis=1)}


def firsts(future):
    return future.result(WAIT_S)["doubled"][:, 0].tolist()


@pytest.mark.parametrize(
    ("gains", "batches"),
    [
        (True, [[0], [1, 3, 4, 8], [2], [5, 6, 7]]),
        (False, [[0], [1], [2], [3, 4], [5, 6, 7], [8]]),
    ],
)
def test_waiting_tiles_of_one_shape_are_joined_where_the_backend_gains(gains, batches):
    backend = Doubling(gains_by_batching=gains)
    with Scheduler(backend) as scheduler:
        scheduler.submit(tiles(0))
        finish = backend.next_run()
        waiting = [tiles(1), tiles(2, width=5), tiles(3, 4), tiles(5, 6, 7), tiles(8)]
        futures = [scheduler.submit(inputs) for inputs in waiting]
        backend.let_go(finish)
        assert [firsts(future) for future in futures] == [[2], [4], [6, 8], [10, 12, 14], [16]]
    assert backend.batches == batches and backend.is_closed
    assert all(future.result()["doubled"].base is None for future in futures)


def test_a_large_job_uses_both_runs_and_keeps_its_order_when_they_end_in_reverse():
    backend = Doubling(concurrent_runs=2)
    with Scheduler(backend) as scheduler:
        future = scheduler.submit(tiles(*range(9)))
        first = backend.next_run()
        second = backend.next_run()
        second(None)
        backend.next_run()(None)
        assert not future.done()
        first(None)
        assert firsts(future) == list(range(0, 18, 2))


@pytest.mark.parametrize("concurrent_runs", [1, 2])
def test_many_threads_each_get_their_own_rows(concurrent_runs):
    backend = Doubling(concurrent_runs, is_held=False)

    def ask(number):
        values = 100 * number + np.arange(1 + number % 7)
        found = scheduler.submit(tiles(*values, width=1 + number % 2))
        return firsts(found) == (2 * values).tolist()

    with Scheduler(backend) as scheduler, ThreadPoolExecutor(12) as callers:
        assert all(callers.map(ask, range(600)))
    assert max(map(len, backend.batches)) == backend.max_batch


def test_nan_fails_only_its_own_caller_in_a_shared_batch():
    backend = Doubling()
    with Scheduler(backend) as scheduler:
        scheduler.submit(tiles(0))
        finish = backend.next_run()
        bad = scheduler.submit(tiles(np.nan))
        good = scheduler.submit(tiles(1))
        backend.let_go(finish)
        assert firsts(good) == [2] and isinstance(bad.exception(), NonFiniteError)
        assert len(backend.batches) == 2 and scheduler.is_healthy


def test_a_backends_error_fails_what_runs_waits_and_comes_later():
    backend = Doubling(concurrent_runs=2, gains_by_batching=False)
    with Scheduler(backend) as scheduler:
        futures = [scheduler.submit(tiles(number)) for number in range(3)]
        failing = backend.next_run()
        beside = backend.next_run()
        failing(BackendError("an illegal memory access"))
        for future in (*futures, scheduler.submit(tiles(3))):
            with pytest.raises(BackendError, match="illegal memory"):
                future.result(WAIT_S)
        beside(None)
        assert len(backend.batches) == 2 and not scheduler.is_healthy


@pytest.mark.parametrize("error", [MemoryError(), OutOfMemoryError()])
def test_a_lack_of_memory_fails_one_run_only(error):
    backend = Doubling()
    with Scheduler(backend) as scheduler:
        failing = scheduler.submit(tiles(1))
        backend.next_run()(error)
        assert isinstance(failing.exception(WAIT_S), MemoryError)
        backend.is_held = False
        assert firsts(scheduler.submit(tiles(2))) == [4] and scheduler.is_healthy


def test_cancelled_rows_are_not_run():
    backend = Doubling()
    with Scheduler(backend) as scheduler:
        large = scheduler.submit(tiles(*range(12)))
        finish = backend.next_run()
        wanted = scheduler.submit(tiles(20))
        assert large.cancel() and scheduler.submit(tiles(21)).cancel()
        backend.let_go(finish)
        assert firsts(wanted) == [40]
    assert backend.batches == [[0, 1, 2, 3], [20]]


def test_a_stall_is_judged_by_earlier_runs_of_the_same_shape_or_on_a_cpu_of_any():
    backend = Doubling()
    now = [0.0]

    def stalls_after(inputs, *steps_s):
        future = scheduler.submit(inputs)
        finish = backend.next_run()
        verdicts = []
        for step in steps_s:
            now[0] += step
            verdicts.append(scheduler.has_stalled)
        finish(None)
        future.result(WAIT_S)
        assert scheduler.is_healthy
        return verdicts

    with Scheduler(backend, clock=lambda: now[0]) as scheduler:
        assert stalls_after(tiles(1), 0.1) == [False]
        assert stalls_after(tiles(1, 2), 7, 2) == [False, True]
        assert stalls_after(tiles(1), 44, 2) == [False, True]
        assert stalls_after(tiles(1, 2), 459, 2) == [False, True]
        assert stalls_after(tiles(1, width=99), 119, 2) == [False, True]
    backend = Doubling()
    backend.is_on_cpu = True
    with Scheduler(backend, clock=lambda: now[0]) as scheduler:
        assert stalls_after(tiles(1, width=99), 0.1) == [False]
        assert stalls_after(tiles(1, width=40), 7, 2) == [False, True]


def test_a_callers_decoder_that_hangs_is_a_stall():
    now = [0.0]
    with Scheduler(Doubling(), clock=lambda: now[0]) as scheduler:
        with scheduler.watching_host():
            now[0] = 119
            assert scheduler.is_healthy
            now[0] = 121
            assert scheduler.has_stalled
        assert scheduler.is_healthy


def test_one_that_is_abandoned_on_its_own_thread_frees_the_backend():
    backend = Doubling(concurrent_runs=2)
    scheduler = Scheduler(backend)
    future = scheduler.submit(tiles(1))
    future.add_done_callback(lambda _: scheduler.abandon())
    backend.next_run()(None)
    eventually(lambda: backend.is_closed)


AT_EXIT = """
import atexit, sys
from edgecount import Counter

atexit.register(lambda: print(counter.count(sys.argv[2]).count))
counter = Counter(sys.argv[1])
"""


def test_a_programs_exit_handler_can_still_count(own_cache, photo):
    command = [sys.executable, "-c", AT_EXIT, "people", photo]
    assert int(subprocess.check_output(command, cwd=ROOT)) > 5


def test_closing_finishes_the_run_and_fails_what_waits():
    backend = Doubling(gains_by_batching=False)
    scheduler = Scheduler(backend)
    running = scheduler.submit(tiles(1))
    finish = backend.next_run()
    waiting = scheduler.submit(tiles(2))
    with ThreadPoolExecutor(1) as closer:
        closer.submit(scheduler.close)
        assert "closed" in str(waiting.exception(WAIT_S)) and not backend.is_closed
        finish(None)
    assert firsts(running) == [2] and backend.is_closed


def test_closing_does_not_hang_with_a_stalled_backend_nor_free_it():
    backend = Doubling()
    now = [0.0]
    scheduler = Scheduler(backend, clock=lambda: now[0])
    scheduler.submit(tiles(1))
    finish = backend.next_run()
    now[0] = 1000
    scheduler.close()
    assert not backend.is_closed
    finish(None)


def test_a_forgotten_counter_leaves_no_thread_and_no_backend(crowd, photo):
    before = set(threading.enumerate())
    counter = Counter(crowd)
    counter.count(photo)
    backend = weakref.ref(counter.predictor.backend)
    del counter
    gc.collect()
    eventually(lambda: set(threading.enumerate()) <= before)
    gc.collect()
    assert backend() is None
