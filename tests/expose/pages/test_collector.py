"""Only a very long page pauses the garbage collector, and it is always put back."""

import gc

from mcpgreen.expose.pages.parsing.collector import collector_paused


def test_an_ordinary_page_leaves_the_collector_alone():
    with collector_paused(100_000):
        assert gc.isenabled()


def test_pauses_that_overlap_end_with_the_last():
    first, second = collector_paused(5 << 20), collector_paused(5 << 20)
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert not gc.isenabled()
    assert gc.isenabled()
