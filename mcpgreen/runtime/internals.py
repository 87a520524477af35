"""Every use of a name that gevent, urllib3 or the standard library does not document.

Such a name may go in any release, and an override of a method that has gone would fail silently.
So each is checked at its first use, and one that is missing raises an error that says which
version lacks it. When either package is upgraded, this is the file to read.

Nothing here waits. Each function may be called on whichever thread owns its arguments.
"""

from __future__ import annotations

import _thread
import atexit
import contextlib
import os
import queue
import sys
import threading
from collections.abc import Iterator
from functools import cache, partial, partialmethod
from types import FunctionType, SimpleNamespace
from typing import Any, Callable

import gevent
import gevent.hub
import gevent.monkey
import gevent.os

from mcpgreen.runtime import fork


def _checked_getattr(owner: Any, name: str, package: str = "gevent") -> Any:
    """Return an attribute, or raise a RuntimeError that names the version of `package`."""
    try:
        return getattr(owner, name)
    except AttributeError:
        raise _unsupported_version(owner, name, package) from None


def _unsupported_version(owner: Any, name: str, package: str) -> RuntimeError:
    where = getattr(owner, "__name__", type(owner).__name__)
    return RuntimeError(
        f"mcpgreen cannot work with {package} {__import__(package).__version__}, which has no "
        f"{where}.{name}. Upgrade mcpgreen, or install another version of {package}."
    )


# gevent: hubs, locks and children

# Returns this thread's hub, or None. Unlike `get_hub`, it never makes one.
existing_hub: Callable[[], Any] = _checked_getattr(gevent.hub, "_get_hub")
# The one thread on which gevent uses its default loop.
MAIN_THREAD_IDENT: int = _checked_getattr(gevent.hub, "MAIN_THREAD_IDENT")


def install_hub(watch_child: Callable[[Any, int], Any]) -> Any:
    """Give this thread a new hub, which uses `watch_child(loop, pid)` in place of SIGCHLD."""
    _checked_getattr(gevent.config.loop, "install_sigchld")
    _checked_getattr(gevent.config.loop, "child")

    class Loop(gevent.config.loop):  # type: ignore[misc]
        def install_sigchld(self) -> None:
            """Leave SIGCHLD to the program."""

        def child(self, pid: int, trace: int = 0, ref: bool = True) -> Any:
            return watch_child(self, pid)

    hub = gevent.hub.Hub(Loop(flags=gevent.config.libev_backend, default=False))
    _checked_getattr(gevent.hub, "set_hub")(hub)
    return hub


def popen_class() -> Any:
    """Return gevent's Popen, with `exited`, an AsyncResult, and the watcher's `status_lost`."""
    from gevent.subprocess import Popen

    on_child = _checked_getattr(Popen, "_on_child")

    class WatchedPopen(Popen):  # type: ignore[misc]
        status_lost = False
        exited = property(lambda self: _checked_getattr(self, "result"))

        def _on_child(self, watcher: Any) -> None:
            self.status_lost = getattr(watcher, "status_lost", False)
            on_child(self, watcher)

    return WatchedPopen


def patched_lock_class() -> Any:
    """Return the class of a patched `threading.Lock`, which is built on BoundedSemaphore."""
    from gevent import thread

    lock = _checked_getattr(thread, "LockType")
    # Only a semaphore has this.
    _checked_getattr(lock, "counter")
    return lock


# gevent: what `patching/` replaces


def unpatch(module: Any) -> None:
    """Give a module back everything that patching replaced. It still counts as patched."""
    vars(module).update(_checked_getattr(gevent.monkey, "saved").get(module.__name__, {}))


def prompt_close(close: Callable[[int], None]) -> Any:
    """Return an `os.close` that closes at once, unless our hub is watching the descriptor.

    From 25.8, gevent's always leaves it for the hub, which may not run before someone blocks on it.
    """
    close_later = os.close

    def close_promptly(fd: int) -> None:
        closing_fd = getattr(getattr(existing_hub(), "loop", None), "closing_fd", None)
        if closing_fd is not None and isinstance(fd, int) and fd >= 0 and closing_fd(fd):
            close_later(fd)
        else:
            close(fd)

    return close_promptly


def watch_each_child(watch_child: Callable[[Any, int], Any]) -> None:
    """Have gevent's own Popen use `watch_child(loop, pid)`, for the children that it has too."""
    from gevent.subprocess import Popen

    def set_loop(popen: Any, loop: Any) -> None:
        popen.mcpgreen_loop = SimpleNamespace(
            run_callback=loop.run_callback,
            install_sigchld=lambda: None,
            child=lambda pid, *args, **options: watch_child(loop, pid),
        )

    # Popen keeps its hub's loop under this name, on each instance. So only its code can show it.
    methods = [each for each in vars(Popen).values() if isinstance(each, FunctionType)]
    if not any("_loop" in method.__code__.co_names for method in methods):
        raise _unsupported_version(Popen, "_loop", "gevent")
    Popen._loop = property(lambda popen: popen.mcpgreen_loop, set_loop)
    watched = _checked_getattr(gevent.os, "_watched_children")
    for pid, old in list(watched.items()):
        if getattr(old, "callback", None) is not None and hasattr(old, "loop"):
            watched[pid] = new = watch_child(old.loop, pid)
            new.start(old.callback, new, *old.args[1:])
            old.close()
    if existing_hub() is not None:
        _checked_getattr(existing_hub().loop, "reset_sigchld")()


def already_reaped(pid: int) -> tuple[int, int] | None:
    """Return, once, the pid and status of a child that one of gevent's watchers has reaped."""
    watched = _checked_getattr(gevent.os, "_watched_children")
    return watched.pop(pid)[:2] if isinstance(watched.get(pid), tuple) else None


def share_sockets(wait: Callable[[Any, bool, Any], None]) -> None:
    """Let a patched socket be used on another thread than its own.

    There it waits by calling `wait(sock, is_reading, timeout_error)`, and leaves its hub alone.
    """
    from gevent.socket import cancel_wait_ex, socket

    for name in ("_read_event", "_write_event", "_sock", "hub"):
        _checked_getattr(socket, name)
    gevent_wait = _checked_getattr(socket, "_wait")
    gevent_close = _checked_getattr(socket, "_drop_events_and_close")
    gevent_shutdown = socket.shutdown

    def _wait(sock: Any, watcher: Any, timeout_exc: Any = None) -> None:
        if sock.hub is existing_hub() or watcher is None:
            gevent_wait(sock, watcher, timeout_exc)
        else:
            wait(sock, watcher is sock._read_event, timeout_exc)

    def shutdown(sock: Any, how: int) -> None:
        if sock.hub is existing_hub():
            gevent_shutdown(sock, how)
        else:
            sock._sock.shutdown(how)

    def close(sock: Any, closefd: bool = True) -> None:
        if sock.hub is existing_hub():
            gevent_close(sock, closefd)
            return
        watchers = (sock._read_event, sock._write_event)
        sock._read_event = sock._write_event = None
        finish = sock._sock.close if closefd else lambda: None
        if any(watcher is not None and watcher.callback is not None for watcher in watchers):
            # A greenlet is waiting on the socket, and only its own hub may wake it.
            cancel = _checked_getattr(sock.hub, "cancel_waits_close_and_then")
            sock.hub.loop.run_callback_threadsafe(cancel, watchers, cancel_wait_ex, finish)
        else:
            finish()

    socket._wait, socket.shutdown, socket._drop_events_and_close = _wait, shutdown, close


def share_thread_handles(wait: Callable[[Any, Any], None]) -> None:
    """Have a join of another native thread's Thread call `wait(is_done, timeout)`. For 3.13 on."""
    from gevent import thread

    handle_class = _checked_getattr(thread, "_ThreadHandle")
    greenlet_of = _checked_getattr(handle_class, "_get_greenlet")
    gevent_join = handle_class.join

    def join(handle: Any, timeout: float | None = None) -> None:
        runner = greenlet_of(handle)
        is_another = isinstance(runner, gevent.Greenlet) and runner is not gevent.getcurrent()
        if not is_another or runner.parent is existing_hub():
            gevent_join(handle, timeout)
        else:
            wait(handle.is_done, None if timeout == -1 else timeout)

    handle_class.join = join


# gevent: its WSGI server


def check_overrides(handler_class: type, *attributes: str) -> None:
    """Check that pywsgi's handler has these attributes, and each method that a subclass defines."""
    (base,) = handler_class.__bases__
    methods = [name for name, value in vars(handler_class).items() if callable(value)]
    for name in (*attributes, *methods):
        if not name.startswith("_"):
            _checked_getattr(base, name)


def request_body(handler: Any) -> Any:
    """Return the stream of a pywsgi handler that ends with its request's body."""
    return _checked_getattr(handler, "wsgi_input")


def unread_body_bytes(handler: Any) -> float:
    """Return how much of its request's body a pywsgi handler has not read: inf if it is chunked."""
    body = request_body(handler)
    if _checked_getattr(body, "chunked_input"):
        return float("inf")
    return float(
        (_checked_getattr(body, "content_length") or 0) - _checked_getattr(body, "position")
    )


def skip_unread_body(handler: Any) -> None:
    """Keep pywsgi from reading the rest of the request's body. Close the connection afterwards."""
    if unread_body_bytes(handler):
        handler.wsgi_input.chunked_input = False
        handler.wsgi_input.content_length = handler.wsgi_input.position


# urllib3


def adapt_connections(manager: Any, on_socket: Callable[[Any], None]) -> None:
    """Have a urllib3 PoolManager call `on_socket` with each socket before it sends on it.

    It is called with None before that socket goes back to the pool. The manager's connections also
    pass over every informational response, such as 103, where `http.client` knows only 100.
    """
    classes = _checked_getattr(manager, "pool_classes_by_scheme", "urllib3")
    manager.pool_classes_by_scheme = {
        scheme: _reporting_pool(pool, on_socket) for scheme, pool in classes.items()
    }


@cache
def _reporting_pool(pool: Any, on_socket: Callable[[Any], None]) -> Any:
    put_conn = _checked_getattr(pool, "_put_conn", "urllib3")
    base = _checked_getattr(pool, "ConnectionCls", "urllib3")
    read_status = _checked_getattr(base.response_class, "_read_status", "urllib3")

    class Response(base.response_class):  # type: ignore[misc,name-defined]
        def _read_status(self) -> tuple[str, int, str]:
            version, status, reason = read_status(self)
            return version, 100 if 101 < status < 200 else status, reason

    class Connection(base):  # type: ignore[misc,valid-type]
        response_class = Response

        def send(self, data: Any) -> None:
            if _checked_getattr(self, "sock", "urllib3") is None:
                self.connect()
            # TLS inside a proxy's TLS is not a socket, but holds one.
            on_socket(getattr(self.sock, "socket", self.sock))
            super().send(data)

    class Pool(pool):  # type: ignore[misc]
        ConnectionCls = Connection

        def _put_conn(self, conn: Any) -> None:
            on_socket(None)
            put_conn(self, conn)

    return Pool


def pools_of(manager: Any) -> Iterator[Any]:
    """Give a urllib3 PoolManager's pools, which its own `clear` does not close."""
    pools = _checked_getattr(manager, "pools", "urllib3")
    return filter(None, map(pools.get, pools.keys()))


def close_idle_connections(pool: Any) -> None:
    """Close what waits in a urllib3 pool, which stays usable."""
    idle = _checked_getattr(pool, "pool", "urllib3")
    taken = []
    with contextlib.suppress(queue.Empty):
        for _ in range(0 if idle is None else idle.qsize()):
            taken.append(idle.get(block=False))
    for connection in taken:
        if connection is not None:
            connection.close()
        with contextlib.suppress(queue.Full):
            idle.put(None, block=False)


def body_chunks(response: Any, size: int = 65_536) -> Iterator[bytes]:
    """Give the body of a urllib3 response as it arrives. Before 2.2, it has no `read1`."""
    if "read1" in vars(type(response)):
        return iter(lambda: response.read1(size, decode_content=True) or b"", b"")
    if response.chunked or _checked_getattr(response, "length_remaining", "urllib3") is not None:
        return (data for data in response.stream(size, decode_content=True))

    def read_some() -> Any:
        with _checked_getattr(response, "_error_catcher", "urllib3")():
            return _checked_getattr(response, "_fp", "urllib3").read1(size)

    # What `read` would do with a Content-Encoding. A decoder may give nothing for a few bytes.
    _checked_getattr(response, "_init_decoder", "urllib3")()
    decode = _checked_getattr(response, "_decode", "urllib3")
    return filter(None, (decode(data, True, False) for data in iter(read_some, b"")))


def has_no_body_left(response: Any) -> bool:
    """Whether a urllib3 response is known to have nothing more to read."""
    return bool(_checked_getattr(response, "length_remaining", "urllib3") == 0)


# The standard library

# Whether this thread holds an RLock. `threading.Condition` relies on it too.
is_held_by_this_thread: Callable[[_thread.RLock], bool] = _thread.RLock._is_owned  # type: ignore[attr-defined]
# Returns the frame that each native thread is running, by its ident.
current_frames = sys._current_frames
# Runs what is registered with `atexit`, for an exit that will skip it.
run_exit_functions = atexit._run_exitfuncs
# The SimpleQueue that is built on locks, and not the one in C.
PySimpleQueue = queue._PySimpleQueue  # type: ignore[attr-defined]


def tls_context_of(connection: Any) -> Any:
    """Return the context that an HTTPSConnection has made for itself, or None."""
    return vars(connection).get("_context")


def tell_conditions_if_locked(lock_class: Any) -> None:
    """Have a Condition ask such a lock whether it is held, in place of trying to take it."""
    lock_class._is_owned = lambda lock: lock.locked()


def rebind_condition(condition: Any) -> None:
    """Have a Condition look up its lock's methods again. It keeps those that it was made with."""
    if vars(condition).get("_lock") is not None:
        condition.acquire, condition.release = condition._lock.acquire, condition._lock.release


def replace_idle_work_queue(executor: Any, work_queue: Any) -> None:
    """Give a ThreadPoolExecutor another queue, if it has no thread that waits on the old one."""
    if vars(executor).get("_threads") == set():
        executor._work_queue = work_queue


def replace_semaphore_acquire(lock_class: Any, acquire: Callable[..., bool]) -> None:
    """Have multiprocessing's new locks call `acquire(semaphore, block, timeout)` to wait."""
    make_methods = lock_class._make_methods

    def make_our_methods(lock: Any) -> None:
        make_methods(lock)
        lock.acquire = partial(acquire, lock._semlock)

    lock_class._make_methods = make_our_methods
    lock_class.__enter__ = lambda lock: acquire(lock._semlock)


def replace_connection_io(connection_class: Any, read: Any, write: Any) -> None:
    """Have multiprocessing's connections use these in place of `os.read` and `os.write`."""
    connection_class._recv = partialmethod(connection_class._recv, read=read)
    connection_class._send = partialmethod(connection_class._send, write=write)


def renew_executor_lock() -> None:
    """Replace the lock of all ThreadPoolExecutors, whose old methods a fork hook has kept."""
    module: Any = sys.modules.get("concurrent.futures.thread")
    if hasattr(module, "_global_shutdown_lock"):
        module._global_shutdown_lock = threading.Lock()
        fork.run_in_child(module._global_shutdown_lock._at_fork_reinit)


def forget_process_executors() -> None:
    """In a forked child, keep the exit from waiting for the parent's ProcessPoolExecutors."""
    getattr(sys.modules.get("concurrent.futures.process"), "_threads_wakeups", {}).clear()


def running_loop_functions(events: Any) -> tuple[Any, Any] | None:
    """Return how to get and set asyncio's running loop, or None while it is being imported."""
    is_imported = not getattr(events.__spec__, "_initializing", False)
    return (events._get_running_loop, events._set_running_loop) if is_imported else None


def before_a_loop_runs(events: Any, action: Callable[[], None]) -> None:
    """Have `action` called whenever a loop is about to run, on that loop's thread."""
    set_running = events._set_running_loop

    def act_and_set(loop: Any) -> None:
        if loop is not None:
            action()
        set_running(loop)

    events._set_running_loop = act_and_set


def running_task_swapper() -> Callable[[Any, Any], Any]:
    """Return `swap(running_loop, task)`, which sets the thread's asyncio task and gives the last.

    Before 3.14 the task is kept for each loop, and so needs no swapping.
    """
    module = sys.modules.get("_asyncio") if sys.version_info >= (3, 14) else None
    return getattr(module, "_swap_current_task", lambda loop, task: None)


def thread_of_loop(loop: Any) -> int | None:
    """Return the ident of the thread that an asyncio loop runs in, if it keeps one."""
    return getattr(loop, "_thread_id", None)


def before_joining_threads(action: Callable[[], Any]) -> None:
    """Have `action` called when the interpreter begins to exit, before it waits for threads."""
    with contextlib.suppress(RuntimeError):
        threading._register_atexit(action)  # type: ignore[attr-defined]


def wait_until_started(thread: threading.Thread) -> None:
    """Wait as `Thread.start` does, until the thread is about to call `run`."""
    thread._started.wait()  # type: ignore[attr-defined]


def listed_threads() -> list[threading.Thread]:
    """Do `threading.enumerate` without its lock, which a greenlet that never yields may hold."""
    return list(threading._active.copy().values())  # type: ignore[attr-defined]


def module_of_target(thread: threading.Thread) -> str:
    """Name the module of the function that a thread runs."""
    return str(getattr(getattr(thread, "_target", None) or type(thread), "__module__", ""))


def calling_module() -> str:
    """Name the module of the function that called the one that calls this."""
    frame = sys._getframe(1).f_back
    return "" if frame is None else str(frame.f_globals.get("__name__"))
