"""What a client is told when a handler raises.

An exception that is meant for the client, such as ToolError, becomes its response. Any other may
hold a secret, so it is reported to the operator, and the client gets only a reference to that.
"""

from __future__ import annotations

from typing import NamedTuple

from mcpgreen import errors
from mcpgreen.errors import CapabilityError, RpcError, ToolError, UrlElicitationRequired
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.headers import HeaderMismatch
from mcpgreen.runtime.diagnostics import REFERENCE, report_once
from mcpgreen.schema.arguments.signature import BadArguments
from mcpgreen.schema.encoders import with_encoders
from mcpgreen.schema.results.jsonable import Unencodable, to_jsonable
from mcpgreen.schema.results.return_values import error_text
from mcpgreen.server.core.call import Call
from mcpgreen.server.core.request import Request
from mcpgreen.server.core.service import Service
from mcpgreen.server.questions.retries import ask_to_open_urls

# How long a response waits for its failure to be logged and tracked.
_REPORT_SECONDS = 0.25
# The stateless era keeps -32099 to -32020 for itself, and defines only the last three.
_UNDEFINED_CODES = range(-32099, errors.UNSUPPORTED_VERSION)
# These tell a client that nothing ran, so that it may send the request again.
_NOT_RUN_CODES = (errors.HEADER_MISMATCH, errors.UNSUPPORTED_VERSION)
_USE_A_PROCESS = (
    "This needs the main thread, for signals. The server's author can register a function with "
    "process=True. For a command, its operator can give --no-thread."
)


class ExplainedError(NamedTuple):
    """A call's state: an exception of its handler, and the one that the client sees instead."""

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
        response = _response_for(shown, call.request, call.failing_service)
        if response is None:
            # This may fail, as when no descriptor is free, so the `except` below imports nothing.
            from mcpgreen.schema.arguments.type_advice import advice_on

            # We write each of these ourselves, so none holds a secret.
            advice = str(shown) if isinstance(shown, Unencodable) else advice_on(shown)
            if _needs_main_thread(shown):
                advice = _USE_A_PROCESS
            _report_and_answer(call, shown, advice, is_from_handler=True)
        else:
            call.answer_failure(response)
    except Exception as unsendable:
        call.error = unsendable
        _report_and_answer(call, unsendable, None, is_from_handler=False)


def explain_now(call: Call, error: BaseException) -> None:
    """Work out what the client will see of `error`, in case no hook catches it."""
    call.set_state(ExplainedError, ExplainedError(error, _shown_as(error, call, call.service)))


def is_user_error(error: BaseException, service: Service) -> bool:
    """Whether a server, or one that it is mounted on, lets clients see this error's message."""
    return any(isinstance(error, each.registry.user_errors) for each in service.lineage())


def _shown_as(error: BaseException, call: Call, service: Service) -> BaseException:
    """Return the ToolError or RpcError that stands for a user's mistake, or else `error` itself.

    A user's mistake is one of the server's `user_errors`, or what its frameworks would show.
    """
    is_ours = isinstance(error, (ToolError, RpcError, CapabilityError, BadArguments, Unencodable))
    if is_ours or not isinstance(error, Exception) or _needs_main_thread(error):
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


def _needs_main_thread(error: BaseException) -> bool:
    """Whether `signal` has refused to work on a thread. Python has no class for that error."""
    return type(error) is ValueError and "only works in main thread" in str(error)


def _message_of(error: Exception) -> str:
    name, message = type(error).__name__, str(error)
    if message and isinstance(error, KeyError):
        # A KeyError's message is only the key.
        return f"{name}: {message}"
    return message or name


def _response_for(
    error: BaseException, request: Request, service: Service
) -> Json | RpcError | None:
    """Return the response for an exception that is meant for the client, and None for any other."""
    revision = request.peer.revision
    if isinstance(error, RpcError) and revision.stateless:
        try:
            input_required = ask_to_open_urls(request, error)
            if input_required is not None:
                return input_required
        except (CapabilityError, ToolError) as refusal:
            error = refusal
    if isinstance(error, BadArguments):
        if request.method == "tools/call" and revision.argument_errors_as_results:
            return request.failure(str(error))
        return RpcError(errors.INVALID_PARAMS, str(error))
    if isinstance(error, CapabilityError) and error.required is not None:
        if not revision.stateless:
            return request.failure(str(error))
        return RpcError(
            errors.MISSING_CAPABILITY, str(error), {"requiredCapabilities": error.required}
        )
    if isinstance(error, UrlElicitationRequired) and revision.url_questions:
        service.listeners.expect_completion(error.elicitation_id, request.notify_sender)
    if isinstance(error, RpcError):
        return with_encoders(service.encoders, _for_revision, request, error)
    return request.failure(str(error)) if isinstance(error, ToolError) else None


def _for_revision(request: Request, error: RpcError) -> RpcError:
    """Return a handler's error, with a code that is right for the client's revision."""
    revision = request.peer.revision
    code, data = int(error.code), to_jsonable(error.data)
    if code == errors.RESOURCE_NOT_FOUND:
        if data is None and request.method == "resources/read":
            data = {"uri": request.params.get("uri")}
        if revision.stateless:
            code = errors.INVALID_PARAMS
    elif revision.stateless and code in _UNDEFINED_CODES:
        report_once(
            f"MCP {revision.version} forbids the error code {code}, so -32603 is sent in its place."
        )
        code = errors.INTERNAL_ERROR
    elif revision.stateless and code in _NOT_RUN_CODES and type(error) is not HeaderMismatch:
        # The handler did run. It may be passing on another server's error.
        code = errors.INTERNAL_ERROR
    elif code == errors.MISSING_SCOPE and type(error) is not errors.MissingScope:
        # It is about another server's token, so the client must not ask for those scopes here.
        code, data = errors.INTERNAL_ERROR, None
    return RpcError(code, str(error.message), data)


def _report_and_answer(
    call: Call, error: BaseException, advice: str | None, is_from_handler: bool
) -> None:
    """Report an unexpected exception, and give the client its reference and any `advice`.

    The report goes first, so that a test which has the response can look in the log. But a log
    handler or a tracker may be slow, as one that sends mail is, and then the hub answers.
    """

    def answer(reference: str | None) -> None:
        if reference is None:
            return
        if is_from_handler:
            call.request.route.report_crash(call.request.id, error)
        text = (
            f"{advice} (reference {reference})"
            if advice
            else f"Internal error (reference {reference})."
        )
        call.answer_failure(call.request.failure(text))

    service = call.failing_service
    timer = service.reactor.call_later(_REPORT_SECONDS, lambda: answer(vars(error).get(REFERENCE)))
    reference = service.report_failure(call.label, error)
    timer.cancel()
    answer(reference)
