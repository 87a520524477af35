import threading

import pytest

from mcpgreen.runtime.serialqueue import SerialQueue
from tests.support import PATIENCE


def on_a_thread(worker):
    threading.Thread(target=worker).start()


def test_items_are_handled_in_order_in_batches_and_within_the_limit():
    workers, batches = [], []
    queue = SerialQueue(workers.append, batches.append, print, limit=5, batch_size=2)
    assert [queue.put(item) for item in range(6)] == [True] * 5 + [False]
    (worker,) = workers
    worker()
    assert batches == [[0, 1], [2, 3], [4]]
    assert queue.put(5) and len(workers) == 2


def test_an_error_is_reported_and_the_next_item_is_handled():
    results, errors = [], []
    queue = SerialQueue(on_a_thread, lambda batch: results.append(6 // batch[0]), errors.append, 9)
    for item in (1, 0, 2):
        queue.put(item)
    queue.flush(PATIENCE)
    assert (results, [type(error) for error in errors]) == ([6, 3], [ZeroDivisionError])


def test_the_worker_does_not_wait_for_itself():
    returned = threading.Event()
    queue = SerialQueue(
        on_a_thread, lambda _: (queue.flush(2 * PATIENCE), returned.set()), print, 1
    )
    queue.put(None)
    assert returned.wait(PATIENCE)


@pytest.mark.parametrize("limit", [1, 9])
def test_the_next_put_starts_a_worker_if_the_last_could_not(limit):
    failures, batches = [RuntimeError("can't start new thread")], []

    def start(worker):
        if failures:
            raise failures.pop()
        worker()

    queue = SerialQueue(start, batches.append, print, limit)
    with pytest.raises(RuntimeError):
        queue.put(1)
    queue.put(2)
    assert batches == [[1], [2]][:limit]


def test_an_interrupted_start_does_not_lead_to_two_workers_at_once():
    workers, handled = [], []

    def start(worker):
        workers.append(worker)
        if len(workers) == 1:
            raise KeyboardInterrupt

    def handle(batch):
        if batch == [1]:
            workers[1]()
        handled.extend(batch)

    queue = SerialQueue(start, handle, print, 9)
    with pytest.raises(KeyboardInterrupt):
        queue.put(1)
    queue.put(2)
    workers[0]()
    assert handled == [1, 2]
