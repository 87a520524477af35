"""Questions in the stateless era, where asking ends the request and the client retries.

By default the handler stays parked in this process and the retry resumes it. With `replay=True`
it is stopped, the answers so far travel in `requestState`, and the retry runs it again. A handler
that raises UrlElicitationRequired is run again too, and needs no state.
"""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from functools import cached_property

from mcpgreen.errors import (
    BUSY,
    INVALID_PARAMS,
    URL_ELICITATION_REQUIRED,
    Cancelled,
    RpcError,
    ToolError,
    UrlElicitationRequired,
)
from mcpgreen.protocol.codec import Json, encode
from mcpgreen.protocol.downgrade import fit_question
from mcpgreen.protocol.lifecycle import TARGET_PARAMETER
from mcpgreen.protocol.messages import drop_none, object_at, parameter
from mcpgreen.protocol.snapshot import snapshot
from mcpgreen.runtime.waiting import FOREVER, Event
from mcpgreen.server.core.call import Call, CallHooks
from mcpgreen.server.core.registry import Resumable
from mcpgreen.server.core.request import Request


class ParkedCalls:
    """The calls of one running server that wait for a client's retry, by ticket."""

    # This process's id in a cluster, which a `requestState` carries.
    node: str | None = None

    def __init__(self) -> None:
        self.calls: dict[str, Call] = {}

    def park(self, call: Call) -> str:
        """Hold a call for its retry, and return its ticket. Raises RpcError if too many are."""
        if len(self.calls) >= call.service.settings.max_parked:
            raise RpcError(BUSY, "Too many calls are waiting for answers. Try again later.")
        ticket = os.urandom(16).hex()
        self.calls[ticket] = call
        return ticket

    def take(self, ticket: str, node: str | None) -> Resumable | None:
        """Remove and return the call of a ticket. Only the first to ask gets it."""
        return self.calls.pop(ticket, None)


def find_parked(call: Call) -> Resumable | None:
    """Return the parked call that a request is a retry of. Otherwise prepare `call` to ask."""
    request, service = call.request, call.service
    if request.params.get("requestState") is None:
        # A client that declares nothing can be asked nothing, and costs nothing here.
        if request.peer.capabilities:
            call.set_state(Retries, Retries(request))
        return None
    from mcpgreen.server.signing import Expired, unseal

    retries = Retries(request)
    call.set_state(Retries, retries)
    # Refuse malformed responses now, while the call is still parked for a better retry.
    _input_responses(request.params)
    try:
        state = unseal(
            service.secret, parameter(request.params, "requestState", str), retries.binding
        )
    except Expired:
        raise _bad_state("has expired. Make the call again.") from None
    except ValueError:
        raise _bad_state(
            "is not valid for this call, caller or process. A server with several processes "
            "needs one shared secret, and replay=True on what asks questions."
        ) from None
    if "answers" in state:
        retries.answers.update(state["answers"])
        return None
    parked = service.ensure_state(ParkedCalls).take(state["parked"], state.get("node"))
    if parked is None:
        raise _bad_state(
            "names a call that this process does not hold: it has ended, was resumed already, or "
            "waits in another worker. A Redis store, or replay=True, lets any worker continue."
        )
    return parked


def ask_to_open_urls(request: Request, error: RpcError) -> Json | None:
    """Turn an error -32042 into the result that says "open these pages, then retry".

    Returns None for any other error. Raises ToolError if the user has refused a page, and
    CapabilityError if the client cannot open one.
    """
    may_ask = request.method in TARGET_PARAMETER or isinstance(error, UrlElicitationRequired)
    pages = error.data.get("elicitations") if isinstance(error.data, dict) else None
    if not (error.code == URL_ELICITATION_REQUIRED and may_ask and isinstance(pages, list)):
        return None
    peer = request.peer
    answers = object_at(request.params, "inputResponses")
    questions: Json = {}
    for page in pages:
        # The error may be a mounted server's.
        if not (isinstance(page, dict) and isinstance(page.get("url"), str)):
            continue
        key = f"visit_{len(questions) + 1}" if questions else "visit"
        message = str(page.get("message") or error.message)
        if object_at(answers, key).get("action") in ("decline", "cancel"):
            raise ToolError(f"The user did not open the page that this needs: {message}")
        params = {"mode": "url", "message": message, "url": page["url"]}
        questions[key] = fit_question(
            "elicitation/create", params, peer.revision, peer.capabilities
        )
    return {"resultType": "input_required", "inputRequests": questions} if questions else None


class Retries(CallHooks):
    """The questions of one call, numbered in the order asked, and their answers."""

    # How many questions the handler has asked.
    asked = 0
    # Whether a retry runs the handler again, as `replay=True` asks, so that none is parked.
    replays = False

    def __init__(self, request: Request) -> None:
        self.answers: Json = {}
        self._params = params = request.params
        # The answers in the latest request that no question has taken yet. None until one asks.
        self._offered: Json | None = None
        self._retried = Event()
        target = params.get(TARGET_PARAMETER[request.method])
        parts = [request.identity, request.method, target, params.get("arguments") or {}]
        # A retry repeats the request as it was sent, and the handler may change its arguments.
        try:
            self._as_sent = list(map(snapshot, parts))
        except TypeError:
            raise RpcError(INVALID_PARAMS, "The arguments are nested too deeply.") from None

    @cached_property
    def binding(self) -> bytes:
        """What a `requestState` is signed together with: the caller, the target, the arguments."""
        parts = json.loads(encode(self._as_sent), parse_float=_read_number)
        return json.dumps(["requestState", *parts], sort_keys=True).encode()

    def ask(
        self, call: Call, keys: Sequence[str | None], requests: list[Json]
    ) -> list[Json | None]:
        """Return the answers, going back to the client for as long as any is missing."""
        # A slot names a question by its number too, since a handler may use one key twice.
        slots = {}
        for key, request in zip(keys, requests):
            self.asked += 1
            key = key or f"question_{self.asked}"
            slots[f"{self.asked} {request['method']} {key}"] = (key, request)
        while missing := self._take_offered(slots):
            if self.replays:
                call.stop(self._input_required(call, missing, {"answers": self.answers}))
                raise Cancelled
            if not self._park(call, missing):
                break
        return [self.answers.get(slot) for slot in slots]

    def on_resume(self, call: Call) -> None:
        """Wake the parked handler, whose request is now the retry."""
        self._params, self._offered = call.request.params, None
        self._retried.set()
        if call.cancelled:
            call.answer(_bad_state("names a call that has been stopped."))

    def _take_offered(self, slots: dict[str, tuple[str, Json]]) -> Json:
        """Keep the answers that have come for these slots. Returns the open requests, by key."""
        if self._offered is None:
            self._offered = _input_responses(self._params)
        for slot, (key, _) in slots.items():
            if slot not in self.answers and key in self._offered:
                self.answers[slot] = self._offered.pop(key)
        return {key: request for slot, (key, request) in slots.items() if slot not in self.answers}

    def _input_required(self, call: Call, missing: Json, state: Json) -> Json:
        """Make the result that puts the `missing` questions, with `state` signed for the retry."""
        from mcpgreen.server.signing import seal

        lifetime = call.service.settings.elicitation_timeout
        return {
            "resultType": "input_required",
            "inputRequests": missing,
            "requestState": seal(call.service.root.secret, state, self.binding, lifetime),
        }

    def _park(self, call: Call, missing: Json) -> bool:
        """Send the questions and wait for the retry. Returns False if none will come."""
        if call.service.scheduler.closing or not call.is_pending:
            return False
        call.add_hooks(self)
        self._retried.clear()
        parked = call.service.root.ensure_state(ParkedCalls)
        ticket = parked.park(call)
        try:
            state = drop_none(parked=ticket, node=parked.node)
            call.answer(self._input_required(call, missing, state))
            call.wait(self._retried, call.service.settings.elicitation_timeout or FOREVER)
        finally:
            abandoned = parked.take(ticket, None) is not None
        if abandoned:
            # Nobody is left to take the result, so the handler stops at its next safe point.
            call.stop()
            return False
        return self._retried.wait()


def _input_responses(params: Json) -> Json:
    """Return the answers that a retry brings, by key. Raises RpcError if they are no object."""
    responses = parameter(params, "inputResponses", dict, {})
    # A malformed answer counts as none, and is asked for again.
    return {key: answer for key, answer in responses.items() if type(answer) is dict}


def _read_number(text: str) -> float:
    """Read a whole float as an integer, since a retry may write 1.0 as 1."""
    number = float(text)
    return int(number) if number.is_integer() else number


def _bad_state(what: str) -> RpcError:
    """Make the error for a `requestState` that cannot be used."""
    return RpcError(INVALID_PARAMS, f"This requestState {what}")
