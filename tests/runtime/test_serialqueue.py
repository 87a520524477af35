import threading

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
