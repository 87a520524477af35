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
from typing import Any, NamedTuple

import gevent
from greenlet import getcurrent

from mcpgreen.runtime import fork, native
from mcpgreen.runtime.diagnostics import report
from mcpgreen.runtime.scope import Scope, current_scope
from mcpgreen.runtime.signals import STOP_SIGNALS

_SOONEST = 1e-6
_signal, _getsignal = signal.signal, signal.getsignal
_setitimer, _getitimer = signal.setitimer, signal.getitimer


class _Alarm(NamedTuple):
    due: float
    interval: float
    handler: Any
    call: Scope | None


# By the greenlet of the call that set it, or None outside any call.
_alarms: dict[Any, _Alarm] = {}
# The handler that the program believes to be installed.
_handler: Any = None


def patch() -> None:
    """Replace the functions of `signal` that deal with SIGALRM. Call it on the main thread."""
    global _signal, _getsignal, _handler
    # Read again: `children.patch` has replaced gevent's versions since the import.
    _signal, _getsignal = signal.signal, signal.getsignal
    _handler = _getsignal(signal.SIGALRM)
    if callable(_handler):
        _signal(signal.SIGALRM, _ring)
    _set_timer(signal.ITIMER_REAL, *_getitimer(signal.ITIMER_REAL))
    vars(signal).update(signal=_set_handler, getsignal=_get_handler, alarm=_set_alarm)
    vars(signal).update(setitimer=_set_timer, getitimer=_get_timer)
    fork.run_in_child(_alarms.clear)


def _owner() -> Any:
    return None if current_scope.get() is None else getcurrent()


def _has_ended(owner: Any, alarm: _Alarm) -> bool:
    # A thread's greenlet lives on, to run other calls.
    return alarm.call is not None and (owner.dead or alarm.call.has_ended)


def _ignore(number: int, frame: Any) -> None:
    """Stands in for a call's SIG_IGN, under which the watchdog would not hear a stop signal."""


def _as_set(handler: Any) -> Any:
    return signal.SIG_IGN if handler is _ignore else handler


def _get_handler(signalnum: int) -> Any:
    return _handler if signalnum == signal.SIGALRM else _as_set(_getsignal(signalnum))


def _set_handler(signalnum: int, handler: Any) -> Any:
    global _handler
    if signalnum != signal.SIGALRM:
        if handler == signal.SIG_IGN and signalnum in STOP_SIGNALS and _owner() is not None:
            handler = _ignore
        return _as_set(_signal(signalnum, handler))
    _signal(signalnum, _ring if callable(handler) or _alarms else handler)
    earlier, _handler = _handler, handler
    if (alarm := _alarms.get(_owner())) is not None:
        _alarms[_owner()] = alarm._replace(handler=handler)
        _set_the_real_alarm()
    return earlier


def _set_alarm(seconds: int, /) -> int:
    return math.ceil(_set_timer(signal.ITIMER_REAL, seconds)[0])


def _get_timer(which: int, /) -> tuple[float, float]:
    if which != signal.ITIMER_REAL:
        return _getitimer(which)
    alarm = _alarms.get(_owner())
    if alarm is None or _has_ended(_owner(), alarm):
        return 0.0, 0.0
    return max(alarm.due - monotonic(), _SOONEST), alarm.interval


def _set_timer(which: int, seconds: float, interval: float = 0.0, /) -> tuple[float, float]:
    if which != signal.ITIMER_REAL or min(seconds, interval) < 0:
        return _setitimer(which, seconds, interval)
    earlier = _get_timer(which)
    _alarms.pop(_owner(), None)
    if seconds:
        if callable(_handler) and native.is_main_thread():
            _signal(signal.SIGALRM, _ring)
        _alarms[_owner()] = _Alarm(monotonic() + seconds, interval, _handler, current_scope.get())
    _set_the_real_alarm()
    return earlier


def _set_the_real_alarm() -> None:
    alarms = _alarms.copy()
    for owner in [owner for owner in alarms if _has_ended(owner, alarms[owner])]:
        del alarms[owner]
        _alarms.pop(owner, None)
    # With no handler, the real alarm would end the whole server.
    ringing = [alarm for alarm in alarms.values() if alarm.call is None or callable(alarm.handler)]
    waits = [max(alarm.due - monotonic(), _SOONEST) for alarm in ringing]
    _setitimer(signal.ITIMER_REAL, min(waits, default=0))


def _ring(number: int, frame: Any) -> None:
    now, alarms = monotonic(), _alarms.copy()
    if not alarms:
        # It was sent by `kill`, or by C code.
        _handle(None, _handler, frame)
        return
    owner = min(alarms, key=lambda owner: alarms[owner].due)
    alarm = alarms[owner]
    if alarm.due <= now:
        _alarms.pop(owner, None)
        if alarm.interval:
            _alarms[owner] = alarm._replace(due=now + alarm.interval)
    _set_the_real_alarm()
    if alarm.due <= now and not _has_ended(owner, alarm):
        _handle(owner, alarm.handler, frame)


def _handle(owner: Any, handler: Any, frame: Any) -> None:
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


def _throw(owner: Any, error: BaseException) -> None:
    if owner.parent is not getcurrent():
        report(f"An alarm's {type(error).__name__} cannot reach a thread. Use process=True.")
    elif not owner.dead:
        owner.throw(error)
