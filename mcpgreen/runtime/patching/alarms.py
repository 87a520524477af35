"""Gives each call its own `signal.alarm`, which old code uses to put a time limit on its work.

A process has one alarm, and its handler runs in whichever greenlet is running. That is mostly the
hub, where the handler's exception would end the server. So we keep each call's alarm and handler
in a table, and set the real alarm for the earliest. What a handler raises goes to its own call.
An alarm ends with its call, and does nothing if it has no handler.

What `patch` installs may be called from any thread, but only the main one can set a handler.
"""

from __future__ import annotations

import math
import signal
from time import monotonic
from types import FrameType
from typing import Any, NamedTuple

import gevent
from greenlet import getcurrent, greenlet

from mcpgreen.runtime import fork, native
from mcpgreen.runtime.diagnostics import report
from mcpgreen.runtime.scope import Scope, current_scope
from mcpgreen.runtime.signals import STOP_SIGNALS

_MIN_DELAY_SECONDS = 1e-6
_signal, _getsignal = signal.signal, signal.getsignal
_setitimer, _getitimer = signal.setitimer, signal.getitimer


class _Alarm(NamedTuple):
    """An alarm that is set. `due` is by `monotonic()`, and an `interval` of 0 means once."""

    due: float
    interval: float
    handler: Any
    call: Scope | None


# By the greenlet of the call that set it, or None outside any call.
_alarms: dict[greenlet | None, _Alarm] = {}
# The handler that the program believes to be installed.
_handler: Any = None


def patch() -> None:
    """Replace the functions of `signal` that deal with SIGALRM. Call it on the main thread."""
    global _signal, _getsignal, _handler
    # Read again: `subprocesses.patch` has replaced gevent's versions since the import.
    _signal, _getsignal = signal.signal, signal.getsignal
    _handler = _getsignal(signal.SIGALRM)
    if callable(_handler):
        _signal(signal.SIGALRM, _on_sigalrm)
    _set_timer(signal.ITIMER_REAL, *_getitimer(signal.ITIMER_REAL))
    vars(signal).update(signal=_set_handler, getsignal=_get_handler, alarm=_set_alarm)
    vars(signal).update(setitimer=_set_timer, getitimer=_get_timer)
    fork.run_in_child(_alarms.clear)


def _current_owner() -> greenlet | None:
    """Return the running code's key in `_alarms`."""
    return None if current_scope.get() is None else getcurrent()


def _has_ended(owner: greenlet, alarm: _Alarm) -> bool:
    # A thread's greenlet lives on, to run other calls.
    return alarm.call is not None and (owner.dead or alarm.call.has_ended)


def _ignore(number: int, frame: FrameType | None) -> None:
    """Stands in for a call's SIG_IGN, under which the watchdog would not hear a stop signal."""


def _as_the_program_set_it(handler: Any) -> Any:
    return signal.SIG_IGN if handler is _ignore else handler


def _get_handler(signalnum: int) -> Any:
    return (
        _handler if signalnum == signal.SIGALRM else _as_the_program_set_it(_getsignal(signalnum))
    )


def _set_handler(signalnum: int, handler: Any) -> Any:
    global _handler
    if signalnum != signal.SIGALRM:
        if handler == signal.SIG_IGN and signalnum in STOP_SIGNALS and _current_owner() is not None:
            handler = _ignore
        return _as_the_program_set_it(_signal(signalnum, handler))
    _signal(signalnum, _on_sigalrm if callable(handler) or _alarms else handler)
    previous, _handler = _handler, handler
    alarm = _alarms.get(_current_owner())
    if alarm is not None:
        _alarms[_current_owner()] = alarm._replace(handler=handler)
        _reset_real_alarm()
    return previous


def _set_alarm(seconds: int, /) -> int:
    return math.ceil(_set_timer(signal.ITIMER_REAL, seconds)[0])


def _get_timer(which: int, /) -> tuple[float, float]:
    if which != signal.ITIMER_REAL:
        return _getitimer(which)
    alarm = _alarms.get(_current_owner())
    if alarm is None or _has_ended(_current_owner(), alarm):
        return 0.0, 0.0
    return max(alarm.due - monotonic(), _MIN_DELAY_SECONDS), alarm.interval


def _set_timer(which: int, seconds: float, interval: float = 0.0, /) -> tuple[float, float]:
    if which != signal.ITIMER_REAL or min(seconds, interval) < 0:
        return _setitimer(which, seconds, interval)
    previous = _get_timer(which)
    _alarms.pop(_current_owner(), None)
    if seconds:
        if callable(_handler) and native.is_main_thread():
            _signal(signal.SIGALRM, _on_sigalrm)
        _alarms[_current_owner()] = _Alarm(
            monotonic() + seconds, interval, _handler, current_scope.get()
        )
    _reset_real_alarm()
    return previous


def _reset_real_alarm() -> None:
    """Forget the alarms of calls that have ended, and set the real one for the earliest left."""
    delays = []
    for owner, alarm in _alarms.copy().items():
        if _has_ended(owner, alarm):
            _alarms.pop(owner, None)
        # With no handler, the real alarm would end the whole server.
        elif alarm.call is None or callable(alarm.handler):
            delays.append(max(alarm.due - monotonic(), _MIN_DELAY_SECONDS))
    _setitimer(signal.ITIMER_REAL, min(delays, default=0))


def _on_sigalrm(number: int, frame: FrameType | None) -> None:
    """Run the handler of the earliest alarm, if it is due."""
    now = monotonic()
    alarms = _alarms.copy()
    if not alarms:
        # It was sent by `kill`, or by C code.
        _run_handler(None, _handler, frame)
        return
    owner = min(alarms, key=lambda owner: alarms[owner].due)
    alarm = alarms[owner]
    if alarm.due <= now:
        _alarms.pop(owner, None)
        if alarm.interval:
            _alarms[owner] = alarm._replace(due=now + alarm.interval)
    _reset_real_alarm()
    if alarm.due <= now and not _has_ended(owner, alarm):
        _run_handler(owner, alarm.handler, frame)


def _run_handler(owner: greenlet | None, handler: Any, frame: FrameType | None) -> None:
    """Run the program's handler, and send what it raises to the greenlet `owner`."""
    if not callable(handler):
        if owner is None and handler == signal.SIG_DFL:
            _signal(signal.SIGALRM, handler)
            signal.raise_signal(signal.SIGALRM)
    elif owner is None or owner is getcurrent():
        handler(signal.SIGALRM, frame)
    elif not owner.dead:
        try:
            handler(signal.SIGALRM, owner.gr_frame or frame)
        except BaseException as error:
            gevent.get_hub().loop.run_callback_threadsafe(_throw, owner, error)


def _throw(owner: greenlet, error: BaseException) -> None:
    if owner.parent is not getcurrent():
        report(f"An alarm's {type(error).__name__} cannot reach a thread. Use process=True.")
    elif not owner.dead:
        owner.throw(error)
