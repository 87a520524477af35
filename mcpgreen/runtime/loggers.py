"""Gives lines to the standard loggers, from places that must not wait.

A handler is the user's code: it takes a lock, and may send mail. So what a hub or the stall watch
has to say is handled on a thread. Any thread may call `log`.
"""

from __future__ import annotations

import contextlib
import logging
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

from greenlet import getcurrent

from mcpgreen.runtime import fork
from mcpgreen.runtime.internals import existing_hub
from mcpgreen.runtime.stall import is_the_watch
from mcpgreen.runtime.threads import ThreadPool

_MAX_WAITING = 1000
# Without a handler, logging would write to stderr what we write there ourselves.
_QUIET = logging.NullHandler()
# By `fork.generation`, the thread and the records that wait for it.
_aside: dict[int, tuple[ThreadPool, set[logging.LogRecord]]] = {}


def log(
    name: str, level: int, text: str, error: BaseException | None, extra: dict[str, Any]
) -> bool:
    """Log a line. Returns False if the caller should write it to stderr as well."""
    logger = logging.getLogger(name)
    if not logger.isEnabledFor(level):
        return any(each.level > level for each in _chain(logger) if each is not logging.root)
    if not logger.hasHandlers():
        logger.addHandler(_QUIET)
    details = None if error is None else (type(error), error, error.__traceback__)
    record = logger.makeRecord(name, level, "", 0, text, (), details, extra=extra)
    if is_the_watch.get() or getcurrent() is existing_hub():
        if not _handle_aside(logger, record):
            return False
    elif not _handle(logger, record):
        return False
    return any(
        each is not logging.root or getattr(handler, "stream", 0) in (sys.stderr, sys.__stderr__)
        for each in _chain(logger)
        for handler in each.handlers
        if handler.level <= level and not isinstance(handler, logging.NullHandler)
    )


def _chain(logger: logging.Logger | None) -> Iterator[logging.Logger]:
    while logger is not None:
        yield logger
        logger = logger.parent if logger.propagate else None


def _handle(logger: logging.Logger, record: logging.LogRecord) -> bool:
    with contextlib.suppress(Exception):
        logger.handle(record)
        return True
    return False


def _handle_aside(logger: logging.Logger, record: logging.LogRecord) -> bool:
    if fork.generation not in _aside:
        _aside[fork.generation] = (ThreadPool(1, "mcpgreen-log"), set())
    thread, waiting = _aside[fork.generation]
    if len(waiting) >= _MAX_WAITING:
        return False
    waiting.add(record)
    thread.submit(partial(_handle, logger, record))
    thread.submit(partial(waiting.discard, record))
    return True
