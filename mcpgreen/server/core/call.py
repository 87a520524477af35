"""The Call: one run of a handler, its response, which is sent exactly once, and its cancellation.

`Call.run` shows the whole way. A feature takes part in a call without adding to this class:

    to keep something for the call      call.ensure_state(ItsOwnClass)
    to act at points in its life        call.add_hooks(ItsOwnCallHooks())
    to run around its handler           registry.layers, or an Extension's `wrap`

The handler, a timeout, a cancellation and shutdown may all try to answer at once, from different
threads. The request waits in the list `_pending_request`, and only whoever pops it responds.

A call can outlive its request: `resume` and `redirect_response_to` each give it another to answer.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import partial
from time import monotonic
from typing import Callable, TypeVar

from greenlet import getcurrent

from mcpgreen.errors import MAY_STILL_FINISH, Cancelled, MissingScope, RpcError
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import error_frame, is_id, result_frame
from mcpgreen.rpc.extension import run_layers
from mcpgreen.rpc.route import Route
from mcpgreen.runtime.databases.ledger import Ledger, ledger_of
from mcpgreen.runtime.reactor import Timer
from mcpgreen.runtime.scope import Scope, current_scope
from mcpgreen.runtime.waiting import FOREVER
from mcpgreen.server.core.progress import Progress
from mcpgreen.server.core.registry import Method, RequestObserver
from mcpgreen.server.core.request import Request, RequestSession, Response, trace_fields
from mcpgreen.server.core.scheduler import Runnable
from mcpgreen.server.core.service import Service

T = TypeVar("T")
# More bytes than a model can read.
_LONG_FRAME = 1_000_000


class CallHooks:
    """What a feature does at points in one call's life. Override the methods that you need.

    Only `on_handler_end` may wait. The others may be called on any thread, or on the hub.
    """

    def amend_result(self, call: Call, result: Json) -> Json:
        """Return the result to send in place of `result`, which must not be changed.

        It sees the handler's result, an `isError` one of a failure or a timeout, and each
        `input_required`. It does not see a JSON-RPC error, a cancellation, or what is given to
        `send_response`. If two threads answer at once it may see both, though one is dropped.
        """
        return result

    def on_resume(self, call: Call) -> None:
        """Learn that the call has a new request to answer."""

    def on_handler_end(self, call: Call) -> None:
        """Free what was held for the handler. Its response has been sent."""


class Call(Scope, Runnable):
    """One request's handler, from the queue to its end.

    Most calls change few of these attributes, so their defaults live on the class.
    """

    # The name of the tool, prompt or resource. It is empty until the caller has been admitted.
    name = ""
    # Whether the server has made this call itself, to repeat one that was admitted before.
    is_repeat = False
    # Whether a cancellation is raised wherever the handler waits, and not only at safe points.
    interrupt = False
    deadline: float | None = None
    has_timed_out = False
    # Whether one of its `shields` is that of `run_to_its_end`.
    runs_to_its_end = False
    # The exception that the handler raised, while that is being answered.
    error: BaseException | None = None
    # The observer of the request that is waiting for a response.
    observer: RequestObserver | None = None
    # Hears each report's done, total and message, whether or not the client asked for progress.
    progress_listener: Callable[[float, float | None, str | None], None] | None = None
    # Held while a call that has hooks is answered. A feature that calls `redirect_response_to` puts
    # a real lock here, and holds that meanwhile.
    response_lock: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
    hooks: tuple[CallHooks, ...] = ()
    _cleanups: contextlib.ExitStack | None = None
    _on_stop: Callable[[], None] | None = None
    _timeout = 0.0
    _timer: Timer | None = None
    _progress: Progress | None = None

    def __init__(self, service: Service, request: Request, method: Method) -> None:
        # As StateHolder does, without the cost of calling that for every request.
        self._states = {}
        # The server whose code is running, which changes on the way into a child server.
        self.service = service
        # After an exception, the server whose code raised it.
        self.failing_service = service
        self.request = request
        self._method = method
        # Popping from a list is atomic, so this needs no lock.
        self._pending_request = [request]

    # The way through a call

    def run(self) -> None:
        """Run the handler and answer. This is the whole life of a greenlet or a thread's job."""
        service = self.service
        try:
            if self.cancelled:
                return
            current_scope.set(self)
            self.greenlet = getcurrent()
            for prepare in service.registry.before_call:
                prepare(self)
            result = self._dispatch_and_clean_up()
            if self._on_stop is not None:
                # The handler has called `stay_open`.
                return
            if self.deadline is not None:
                self.time_out_if_due()
            if self.request.route.congested:
                self._wait_for_room()
            if service.listeners.has_changes:
                service.listeners.announce_changes()
            self.answer(result)
        except BaseException as error:
            if not (self.cancelled and isinstance(error, Cancelled)):
                self._handle_exception(error)
        finally:
            self.greenlet = None
            if self._timer is not None:
                self._timer.cancel()
            for hooks in self.hooks:
                hooks.on_handler_end(self)
            service.scheduler.release(self)

    def dispatch(self, method: Method) -> Json:
        """Run a method's handler inside the current server's `around` hooks, then its layers."""
        registry = self.service.registry
        if not (registry.arounds or registry.layers):
            return method.handler(self)
        handler = partial(method.handler, self)
        return self.service.run_in_arounds(partial(run_layers, registry.layers, self, handler))

    def run_in_service(self, service: Service, job: Callable[[], T]) -> T:
        """Run `job` as the code of another server: a child of the current one, or a parent."""
        outer = self.service
        self.service = self.failing_service = service
        try:
            result = job()
        finally:
            self.service = outer
        self.failing_service = outer
        return result

    def add_hooks(self, hooks: CallHooks) -> None:
        """Have `hooks` called for the rest of this call's life. Adding them again does nothing."""
        if hooks not in self.hooks:
            self.hooks += (hooks,)

    def add_cleanup(self, cleanup: Callable[[], None]) -> None:
        """Call `cleanup()` after the handler and before the response, last added first."""
        self._cleanups = self._cleanups or contextlib.ExitStack()
        self._cleanups.callback(cleanup)

    def _dispatch_and_clean_up(self) -> Json:
        """Run the handler, then settle its database transactions, then do its cleanups."""
        try:
            result = self.dispatch(self._method)
        except BaseException as error:
            # Settling may walk the heap for thread-locals, and a call that was refused used none.
            if self.get_state(Ledger) is not None or not isinstance(error, MissingScope):
                ledger_of(self).settle(succeeded=False)
            raise
        else:
            if self.get_state(Ledger) is not None or "isError" in result:
                ledger_of(self).settle(self.is_success(result))
            return result
        finally:
            if self._cleanups is not None:
                self._cleanups.close()

    def _handle_exception(self, error: BaseException) -> None:
        self.error = error
        # A log handler that sleeps is at a safe point, and a cancellation would lose the report.
        self.shields += 1
        try:
            self.failing_service.registry.error_handler(self, error)
        finally:
            self.shields -= 1
            # Its traceback holds this call, and every frame of the handler.
            self.error = None

    # Properties

    @property
    def label(self) -> str:
        return f"{self.request.method} {self.name}".rstrip()

    @property
    def caller_key(self) -> str:
        return self.service.caller_key(self.request.caller)

    @property
    def has_ended(self) -> bool:
        return self.greenlet is None

    @property
    def is_pending(self) -> bool:
        """Whether a request is waiting for this call's response."""
        return bool(self._pending_request)

    @property
    def holds_up_shutdown(self) -> bool:
        """Whether the handler is in a shield. The one in `_handle_exception` does not count."""
        return self.shields > 0 and self.error is None

    def trace_context(self) -> dict[str, str]:
        return trace_fields(self.request.params, self.request.caller)

    def is_success(self, result: Json) -> bool:
        self.time_out_if_due()
        return not (
            self.cancelled or (self.request.method == "tools/call" and result.get("isError"))
        )

    # Responding

    def answer(self, response: Response) -> None:
        """Pass the response through the hooks and send it, if one is still due. Any thread may."""
        if not (self.hooks or self.error_note):
            self.send_response(response)
            return
        with self.response_lock:
            if isinstance(response, dict) and self.is_pending:
                response = self._amended(response)
            self.send_response(response)

    def answer_failure(self, response: Json | RpcError) -> None:
        """Answer for a handler that has raised, and end what it left open with `stay_open`."""
        if self._on_stop is None:
            self.answer(response)
        else:
            self.stop(response)

    def send_response(self, response: Response) -> None:
        """Encode and send the response, unseen by any hook. The caller holds `response_lock`."""
        if not self._pending_request:
            return
        # First, so that a result which cannot be encoded leaves the request to be failed.
        frame = self._encode(response)
        try:
            request = self._pending_request.pop()
        except IndexError:
            return
        if self._progress is not None:
            self._progress.close(flush=frame is not None)
            self._progress = None
        observer = self.observer
        if observer is not None:
            self.observer = None
            observer.before_response(self, response)
        error_code = response.code if isinstance(response, RpcError) else 0
        request.session.answer(request, frame, error_code)
        if observer is not None:
            observer.after_response()

    def redirect_response_to(self, session: RequestSession, route: Route) -> None:
        """Send the handler's response elsewhere, since its request has been answered early."""
        self.request.session = session
        self.request.route = route
        self._pending_request.append(self.request)

    def resume(self, request: Request, observer: RequestObserver | None) -> None:
        """Take the client's next request as the one to answer."""
        self.request = request
        self.observer = observer
        if observer is not None:
            observer.on_call(self)
        self._pending_request.append(request)
        for hooks in self.hooks:
            hooks.on_resume(self)

    def stay_open(self, on_stop: Callable[[], None]) -> None:
        """Leave the request unanswered when the handler returns, until the call is stopped."""
        self._on_stop = on_stop
        if self.cancelled:
            on_stop()

    def _amended(self, result: Json) -> Json:
        if self.error_note and result.get("isError"):
            note = {"type": "text", "text": self.error_note}
            result = {**result, "content": [*result.get("content", ()), note]}
        for hooks in self.hooks:
            result = hooks.amend_result(self, result)
        return result

    def _encode(self, response: Response) -> bytes | None:
        request = self.request
        if response is None:
            return None
        if isinstance(response, RpcError):
            return error_frame(request.id, response)
        if request.peer.revision.stateless:
            response.setdefault("resultType", "complete")
            ours, theirs = self.service.root.result_meta, response.get("_meta")
            response["_meta"] = {**ours, **theirs} if theirs else ours
        frame = result_frame(request.id, response)
        if len(frame) > _LONG_FRAME:
            for on_long_result in self.service.root.registry.on_long_result:
                on_long_result(self, len(frame))
        return frame

    # Notifications

    @property
    def wants_progress(self) -> bool:
        """Whether anyone would hear a report of progress."""
        return self.progress_listener is not None or "progressToken" in self.request.meta

    def notify(self, frame: bytes) -> None:
        """Send a notification about this call. Waits, as a safe point, for a slow client."""
        self._wait_for_room()
        if self._pending_request:
            self.request.route.send(frame)

    def report_progress(self, done: float, total: float | None, message: str | None) -> None:
        """Report progress to the `progress_listener`, and to the client if it asked for that."""
        if self.progress_listener is not None:
            self.progress_listener(done, total, message)
        request = self.request
        if not (
            self.is_pending and request.route.is_open and is_id(request.meta.get("progressToken"))
        ):
            return
        self._wait_for_room()
        progress = self._progress
        if progress is None:
            interval = self.service.settings.progress_interval
            progress = self._progress = Progress(request, self.service.reactor, interval)
        if self.is_pending:
            progress.report(done, total, message)

    def _wait_for_room(self) -> None:
        route = self.request.route
        while route.congested and not self.cancelled:
            self.wait_once(route.room, 1)
        self.check()

    # Timeouts

    def set_timeout(self, seconds: float) -> None:
        """Answer with a failure, and cancel the handler, if it has not ended in this time."""
        self._timeout = seconds
        self._start_timer(seconds)

    def without_timeout(self, job: Callable[[], T]) -> T:
        """Run `job` without counting its time towards the timeout."""
        deadline = self.deadline
        if deadline is None or self._timer is None:
            return job()
        left = deadline - monotonic()
        self._timer.cancel()
        self.deadline = FOREVER
        try:
            return job()
        finally:
            self._start_timer(left)

    def time_out_if_due(self) -> None:
        """End the call if it is past its deadline. A busy hub may not have fired the timer."""
        deadline = self.deadline
        if deadline is not None and deadline <= monotonic():
            self._time_out()

    def _start_timer(self, seconds: float) -> None:
        self.deadline = monotonic() + seconds
        self._timer = self.service.reactor.call_later(seconds, self._time_out)

    def _time_out(self) -> None:
        self.deadline = None
        self.has_timed_out = True
        self.stop(self.request.failure(f"Timed out after {self._timeout:g} s. {MAY_STILL_FINISH}"))

    # Cancellation

    def stop(self, response: Response = None) -> None:
        """Cancel the call, from any thread. The client gets `response`, or none at all."""
        self.answer(response)
        if self.cancelled:
            return
        self.mark_cancelled()
        self.service.scheduler.withdraw(self)
        if self._on_stop is not None:
            self._on_stop()
        if self.interrupt:
            self.service.reactor.call_soon(self.throw_cancelled)

    def throw_cancelled(self) -> None:
        """Raise Cancelled wherever the handler's greenlet waits. Call it on the hub."""
        if self.greenlet and self.service.reactor.is_cooperative and not self.shields:
            self.greenlet.throw(Cancelled)

    def before_long_wait(self) -> None:
        """Free the database connections that the call can do without, since it is going to wait."""
        if not self.is_inline:
            ledger_of(self).give_back_reads()
        for framework in self.service.frameworks():
            framework.before_long_wait()

    def run_to_its_end(self) -> None:
        """Raise Cancelled now or never: what follows has no point at which it is safe to stop."""
        self.check_explicitly()
        if not self.runs_to_its_end:
            self.runs_to_its_end = True
            self.shields += 1

    @contextlib.contextmanager
    def may_stop(self) -> Iterator[None]:
        """Lift `run_to_its_end` for a block, in which the code itself has asked about its call."""
        if not self.runs_to_its_end:
            yield
            return
        self.shields -= 1
        try:
            yield
        finally:
            self.shields += 1

    def check_explicitly(self) -> None:
        """Do `check` for code that has asked for it, even if the call runs to its end."""
        if self.cancelled:
            with self.may_stop():
                self.check()
