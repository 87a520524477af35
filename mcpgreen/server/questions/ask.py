"""Puts questions to the client and waits for the answers.

In the handshake era each question is a request to the client, sent from here. In the stateless
era it ends the client's own request, and `retries` takes over.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from time import monotonic
from typing import Any

from mcpgreen.errors import ConnectionFailed, ProtocolError, RequestTimeout, ToolError
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.downgrade import fit_question
from mcpgreen.protocol.messages import notification_frame, request_frame
from mcpgreen.rpc.route import Route
from mcpgreen.runtime.waiting import FOREVER, Outcome
from mcpgreen.server.core.call import Call
from mcpgreen.server.questions.question import ELICIT, Question
from mcpgreen.server.questions.retries import Retries


class TaskQuestions:
    """A call's way to ask once it has become a task, and has no request to ask by."""

    def while_asking(self) -> AbstractContextManager[bool]:
        """Enter this for a question. It yields whether to use `ask`, which then cannot change."""
        raise NotImplementedError

    def ask(self, keys: Sequence[str | None], requests: list[Json]) -> list[Json | None]:
        """Put questions in the task, and wait for their answers. One that never comes is None."""
        raise NotImplementedError


def ask(call: Call, questions: Sequence[Question[Any]], keys: Sequence[str | None]) -> list[Any]:
    """Return the answer to each question, in order. A key names its question on the wire."""
    call.check()
    peer = call.request.peer
    requests = [
        fit_question(question.method, question.params, peer.revision, peer.capabilities)
        for question in questions
    ]
    task = call.get_state(TaskQuestions)
    retries = call.get_state(Retries)
    asking = nullcontext(False) if task is None else task.while_asking()
    try:
        with call.service.scheduler.not_counting_this_thread(), asking as is_detached:
            if not requests:
                answers = []
            elif task is not None and is_detached:
                answers = task.ask(keys, requests)
            elif not peer.revision.stateless:
                with call.request.session.waiting_for_answer(call.request.route):
                    answers = _send_requests(call, questions, requests)
            elif retries is not None:
                answers = retries.ask(call, keys, requests)
            else:
                raise ToolError("Only a tool, a resource or a prompt can ask a question.")
        return list(map(_read, questions, answers))
    except ProtocolError as error:
        raise ToolError(f"The client's answer is malformed: {error}") from None


class PendingAnswer(Outcome[Json]):
    """The awaited answer to one question, and the route by which the question went."""

    def __init__(self, route: Route) -> None:
        super().__init__()
        self.route = route


def _read(question: Question[Any], answer: Json | None) -> Any:
    """Read an answer. A form or a page that got none counts as cancelled."""
    if answer is None and question.method != ELICIT:
        raise RequestTimeout(f"The client did not answer {question.method}.")
    return question.read({"action": "cancel"} if answer is None else answer)


def _send_requests(
    call: Call, questions: Sequence[Question[Any]], requests: list[Json]
) -> list[Json | None]:
    """Send each question as a request, and wait for the answers. One that never comes is None."""
    session, route = call.request.session, call.request.route
    deadline = monotonic() + (call.service.settings.elicitation_timeout or FOREVER)
    pending = [PendingAnswer(route) for _ in requests]
    answers = {session.expect(answer): answer for answer in pending}
    try:
        if session.can_hear and route.is_open and call.is_pending:
            for request_id, question, request in zip(answers, questions, requests):
                elicitation_id = request["params"].get("elicitationId")
                if elicitation_id:
                    call.service.listeners.expect_completion(
                        elicitation_id, call.request.notify_sender
                    )
                if question.withdrawn is not None:
                    question.withdrawn.when_set(answers[request_id].ready.set)
                call.notify(request_frame(request_id, request["method"], request["params"]))
            for answer in pending:
                call.wait(answer.ready, deadline - monotonic())
    finally:
        for request_id in answers:
            if session.forget(request_id) and session.can_hear:
                params = {"requestId": request_id, "reason": "The question was withdrawn."}
                route.send(notification_frame("notifications/cancelled", params))
    for answer in pending:
        if answer.error is not None and not isinstance(answer.error, ConnectionFailed):
            raise answer.error
    return [answer.value for answer in pending]
