"""Gives lines to the standard loggers, also from places that must not wait.

A handler is the user's code: it takes a lock, and may send mail. So the records of a hub or of the
stall watch are handled on a thread. Any thread may call `log`.
"""

from __future__ import annotations

import contextlib
import logging
import sys
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

from greenlet import getcurrent

from mcpgreen.runtime import fork
from mcpgreen.runtime.internals import existing_hub
from mcpgreen.runtime.stallwatch import is_stall_thread
from mcpgreen.runtime.threadpool import ThreadPool

_MAX_BACKLOG = 1000


def log(
    name: str, level: int, text: str, error: BaseException | None, extra: dict[str, Any]
) -> bool:
    """Give a line to the logger `name`. Returns False if the caller should write it to stderr too.

    It should, unless the program has set a level or a handler on one of our loggers, or a handler
    of the root logger writes to stderr already.
    """
    logger = logging.getLogger(name)
    if not logger.isEnabledFor(level):
        return any(each.level > level for each in _with_parents(logger) if each is not logging.root)
    if not logger.hasHandlers():
        # Without one, logging would write to stderr what we write there ourselves.
        logger.addHandler(logging.NullHandler())
    exc_info = None if error is None else (type(error), error, error.__traceback__)
    record = logger.makeRecord(name, level, "", 0, text, (), exc_info, extra=extra)
    must_not_wait = is_stall_thread.get() or getcurrent() is existing_hub()
    handle = _handle_on_thread if must_not_wait else _handle
    return handle(logger, record) and _replaces_stderr(logger, level)


def _replaces_stderr(logger: logging.Logger, level: int) -> bool:
    """Whether a handler that takes `level` is on one of our loggers, or writes to stderr."""
    return any(
        each is not logging.root or getattr(handler, "stream", 0) in (sys.stderr, sys.__stderr__)
        for each in _with_parents(logger)
        for handler in each.handlers
        if handler.level <= level and not isinstance(handler, logging.NullHandler)
    )


def _with_parents(logger: logging.Logger | None) -> Iterator[logging.Logger]:
    """Yield a logger, and each one that its records propagate to."""
    while logger is not None:
        yield logger
        logger = logger.parent if logger.propagate else None


def _handle(logger: logging.Logger, record: logging.LogRecord) -> bool:
    """Run the handlers of a record. Returns False if one raised."""
    with contextlib.suppress(Exception):
        logger.handle(record)
        return True
    return False


def _handle_on_thread(logger: logging.Logger, record: logging.LogRecord) -> bool:
    """Queue a record for the logging thread. Returns False if too many are waiting."""
    pool = _logging_pool(fork.generation)
    if pool.backlog >= _MAX_BACKLOG:
        return False
    pool.submit(partial(_handle, logger, record))
    return True


@cache
def _logging_pool(fork_generation: int) -> ThreadPool:
    """Return the pool of one thread that handles records. A forked child needs a new one."""
    return ThreadPool(1, "mcpgreen-log")
