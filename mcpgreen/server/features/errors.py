"""What a client is told when a handler raises."""

from __future__ import annotations

from functools import partial
from typing import Callable, NamedTuple

from mcpgreen import errors
from mcpgreen.errors import CapabilityError, RpcError, ToolError, UrlElicitationRequired
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.downgrade import fit_question
from mcpgreen.protocol.headers import HeaderMismatch
from mcpgreen.protocol.lifecycle import TARGET_PARAMETER
from mcpgreen.protocol.messages import object_at
from mcpgreen.runtime.diagnostics import REFERENCE, report_once
from mcpgreen.schema.arguments.signature import BadArguments
from mcpgreen.schema.encoders import with_encoders
from mcpgreen.schema.results.plain import Unencodable, to_plain
from mcpgreen.schema.results.returns import error_text
from mcpgreen.server.core.call import Call
from mcpgreen.server.core.request import Request
from mcpgreen.server.core.service import Service

# How long an answer waits for its failure to be logged and tracked.
_REPORT_SECONDS = 0.25
_URL_KEY = "visit"
# The stateless era keeps -32099 to -32020 for itself, and defines only the last three.
_UNDEFINED_CODES = range(-32099, errors.UNSUPPORTED_VERSION)
# These tell a client that nothing ran, so that it may send the request again.
_NOT_RUN = (errors.HEADER_MISMATCH, errors.UNSUPPORTED_VERSION)
_USE_A_PROCESS = "The server's author can register it with process=True."
_ANOTHER_LOOP = f"ran into another call's asyncio loop. {_USE_A_PROCESS}"
# Advice for code that works only in a plain script, by the words of the error that Python raises.
_NEEDS_ANOTHER_WAY = {
    "only works in main thread": f"needs the main thread, for signals. {_USE_A_PROCESS}",
    "from a running event loop": _ANOTHER_LOOP,
    "event loop is already running": _ANOTHER_LOOP,
    "while another loop is running": _ANOTHER_LOOP,
    "no current event loop in thread": f"needs the main thread's asyncio loop. {_USE_A_PROCESS}",
}


class ExplainedError(NamedTuple):
    """An exception of a call, and the one that the client sees in its place."""

    error: BaseException
    shown: BaseException


def answer_exception(call: Call, error: BaseException) -> None:
    """Answer a call whose handler has raised. This is every server's `error_handler`."""
    try:
        explained = call.get_state(ExplainedError)
        if explained is not None and explained.error is error:
            shown = explained.shown
        else:
            shown = _shown_as(error, call, call.failing_service)
        response = _expected(shown, call.request, call.failing_service)
        if response is None:
            _answer_unexpected(call, shown)
        else:
            call.answer_failure(response)
    except Exception as unsendable:
        call.error = unsendable
        _report_and_answer(call, unsendable, partial(_answer_crash, call, None, None))


def explain_now(call: Call, error: BaseException) -> None:
    """Work out what the client will see of `error`, should no hook catch it."""
    call.set_state(ExplainedError, ExplainedError(error, _shown_as(error, call, call.service)))


def is_user_error(error: BaseException, service: Service) -> bool:
    """Whether a server, or one that it is mounted on, lets clients see this error's message."""
    return any(isinstance(error, each.registry.user_errors) for each in service.lineage())


def _shown_as(error: BaseException, call: Call, service: Service) -> BaseException:
    """Return the ToolError or RpcError that stands for a user's mistake. Others stay as they are.

    A user's mistake is one of the server's `user_errors`, or what its frameworks would show.
    """
    is_ours = isinstance(error, (ToolError, RpcError, CapabilityError, BadArguments, Unencodable))
    if is_ours or not isinstance(error, Exception) or _advice_for(error):
        return error
    try:
        if is_user_error(error, service):
            return ToolError(_message_of(error))
        for framework in reversed(service.frameworks()):
            shown = framework.explain_error(error)
            if shown is not None and shown.status < 500:
                if shown.status == 404 and call.request.method == "resources/read":
                    return RpcError(errors.RESOURCE_NOT_FOUND, error_text(shown))
                return ToolError(error_text(shown))
    except Exception as another:
        service.report_failure(f"Explaining an error of {call.label}", another)
    return error


def _answer_unexpected(call: Call, error: BaseException) -> None:
    """Report an exception, and give the client its reference and any advice that we have."""
    from mcpgreen.schema.arguments.untyped import advice_on

    advice = _advice_for(error)
    if advice:
        words: str | None = f"This {advice}"
    elif isinstance(error, Unencodable):
        words = str(error)
    else:
        words = advice_on(error)
    _report_and_answer(call, error, partial(_answer_crash, call, error, words))
    if advice:
        report_once(f"{call.label} {advice}")


def _answer_crash(
    call: Call, error: BaseException | None, words: str | None, reference: str
) -> None:
    request = call.request
    if error is not None:
        request.route.report_crash(request.id, error)
    if words:
        call.answer_failure(request.failure(f"{words} (reference {reference})"))
    else:
        call.answer_failure(request.failure(f"Internal error (reference {reference})."))


def _report_and_answer(call: Call, error: BaseException, answer: Callable[[str], None]) -> None:
    """Report a failure, then do `answer(reference)`, which must be safe to call twice.

    The report goes first, so that a test which has the answer can look in the log. But a log
    handler or a tracker may be slow, as one that sends mail is, and then the hub answers.
    """

    def answer_early() -> None:
        reference = getattr(error, REFERENCE, None)
        if reference:
            answer(reference)

    service = call.failing_service
    timer = service.reactor.call_later(_REPORT_SECONDS, answer_early)
    reference = service.report_failure(call.label, error)
    timer.cancel()
    answer(reference)


def _expected(error: BaseException, request: Request, service: Service) -> Json | RpcError | None:
    """Return the answer for an exception that is meant for the client, and None for any other."""
    revision = request.peer.revision
    if isinstance(error, RpcError) and revision.stateless and (visits := _visits(request, error)):
        try:
            return _send_to_urls(request, visits)
        except (CapabilityError, ToolError) as refusal:
            error = refusal
    if isinstance(error, BadArguments):
        if request.method == "tools/call" and revision.argument_errors_as_results:
            return request.failure(str(error))
        return RpcError(errors.INVALID_PARAMS, str(error))
    if isinstance(error, CapabilityError) and error.required is not None:
        if not revision.stateless:
            return request.failure(str(error))
        data = {"requiredCapabilities": error.required}
        return RpcError(errors.MISSING_CAPABILITY, str(error), data)
    if isinstance(error, UrlElicitationRequired) and revision.url_questions:
        service.listeners.expect_completion(error.elicitation_id, request.notify_sender)
    if isinstance(error, RpcError):
        return with_encoders(service.encoders, _for_revision, request, error)
    if isinstance(error, ToolError):
        return request.failure(str(error))
    return None


def _advice_for(error: BaseException) -> str | None:
    if type(error) not in (RuntimeError, ValueError):
        return None
    return next((v for words, v in _NEEDS_ANOTHER_WAY.items() if words in str(error)), None)


def _message_of(error: Exception) -> str:
    name, message = type(error).__name__, str(error)
    # A KeyError's message is only the key.
    return f"{name}: {message}" if message and isinstance(error, KeyError) else message or name


def _for_revision(request: Request, error: RpcError) -> RpcError:
    """Return a handler's error, with a code that is right for the client's revision."""
    code, data, revision = int(error.code), to_plain(error.data), request.peer.revision
    if code == errors.RESOURCE_NOT_FOUND:
        if data is None and request.method == "resources/read":
            data = {"uri": request.params.get("uri")}
        if revision.stateless:
            code = errors.INVALID_PARAMS
    elif revision.stateless and code in _UNDEFINED_CODES:
        version = revision.version
        report_once(f"MCP {version} forbids the error code {code}, so -32603 is sent in its place.")
        code = errors.INTERNAL_ERROR
    elif revision.stateless and code in _NOT_RUN and type(error) is not HeaderMismatch:
        # The handler did run. It may be passing on another server's error.
        code = errors.INTERNAL_ERROR
    elif code == errors.MISSING_SCOPE and type(error) is not errors.MissingScope:
        # It is about another server's token, so the client must not ask for those scopes here.
        code, data = errors.INTERNAL_ERROR, None
    return RpcError(code, str(error.message), data)


def _visits(request: Request, error: RpcError) -> list[Json]:
    """Return the pages that an error -32042 sends the user to, as the params of questions."""
    may_ask = request.method in TARGET_PARAMETER or isinstance(error, UrlElicitationRequired)
    listed = error.data.get("elicitations") if isinstance(error.data, dict) else None
    if not (error.code == errors.URL_ELICITATION_REQUIRED and may_ask and isinstance(listed, list)):
        return []
    return [
        {"mode": "url", "message": str(each.get("message") or error.message), "url": each["url"]}
        for each in listed
        if isinstance(each, dict) and isinstance(each.get("url"), str)
    ]


def _send_to_urls(request: Request, visits: list[Json]) -> Json:
    """Say "visit these pages, then retry" as the stateless era does."""
    peer, earlier, asked = request.peer, object_at(request.params, "inputResponses"), {}
    for number, visit in enumerate(visits, 1):
        key = _URL_KEY if number == 1 else f"{_URL_KEY}_{number}"
        if object_at(earlier, key).get("action") in ("decline", "cancel"):
            raise ToolError(f"The user did not open the page that this needs: {visit['message']}")
        asked[key] = fit_question("elicitation/create", visit, peer.revision, peer.capabilities)
    return {"resultType": "input_required", "inputRequests": asked}
