"""Carries one request to a mounted server, and what it sends back to that request's caller."""

from __future__ import annotations

from typing import Any, Callable

from mcpgreen import errors
from mcpgreen.client.client import Client
from mcpgreen.errors import RpcError, ToolError
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import LOG_LEVELS, META_CALLER, META_SERVER_INFO, object_at
from mcpgreen.protocol.tasks import CANCEL_TOOL, META_TASK, WAIT_TOOL, has_tasks
from mcpgreen.runtime.background import in_background
from mcpgreen.runtime.diagnostics import report_once
from mcpgreen.runtime.waiting import Event
from mcpgreen.server.context import Context
from mcpgreen.server.questions.question import Question
from mcpgreen.server.seam import detach_task_now


def relay(client: Client, params: Json, ctx: Context) -> Json:
    """Make the caller's request of the mounted server, and return its result.

    Raises the server's own RpcError, or ToolError if it has failed to answer.
    """
    caller = _GatewayCaller(ctx)
    params = {**params, "_meta": {**object_at(params, "_meta"), META_CALLER: caller.key}}
    was_connected = False
    try:
        with ctx.waiting():
            redact = client.connector.connected().connection.redact
            was_connected = True
            result: Json = client.forward(ctx.method, params, caller)
            task_id = object_at(result, "_meta").get(META_TASK)
            if task_id and ctx.method == "tools/call":
                result = _wait_for_task(client, task_id, params["_meta"], caller)
    except RpcError as error:
        raise _as_handler_error(error, ctx.method) from None
    except (errors.ConnectionFailed, errors.ConfigError) as error:
        # It may quote the server's stderr, which is not for callers.
        status = error.http_status if isinstance(error, errors.ConnectionFailed) else None
        report_once(str(error), (client.name, "call", status))
        text = f"The mounted server {client.name!r} is unavailable."
        was_turned_away = isinstance(error, errors.ConfigError) or (status and status < 500)
        if was_connected and ctx.method == "tools/call" and not was_turned_away:
            text += f" {errors.MAY_STILL_FINISH}"
        raise ToolError(text) from None
    except (errors.RequestTimeout, errors.ProtocolError) as error:
        raise ToolError(f"The mounted server {client.name!r} failed: {error}") from None
    result.pop("resultType", None)
    if result.get("isError"):
        # An error may quote the credential that was refused.
        result = _map_strings(result, redact)
    if META_SERVER_INFO in object_at(result, "_meta"):
        del result["_meta"][META_SERVER_INFO]
        if not result["_meta"]:
            del result["_meta"]
    return result


def _map_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _wait_for_task(client: Client, task_id: str, meta: Json, caller: _GatewayCaller) -> Json:
    """Make a job that is "still running" a task of ours, which only this caller can ask about."""
    arguments = {"task_id": task_id}
    params = {"name": WAIT_TOOL, "arguments": arguments, "_meta": meta}
    try:
        # The caller has waited for as long as it should.
        detach_task_now(caller.ctx)
        while True:
            result: Json = client.forward("tools/call", params, caller)
            if META_TASK not in object_at(result, "_meta"):
                return result
    except BaseException:
        in_background(lambda: client.call_tool(CANCEL_TOOL, arguments))
        raise


def log_entry(params: Json) -> Json:
    """Read a log notification as the arguments of `log`."""
    level = str(params.get("level"))
    logger = params.get("logger")
    return {
        "level": level if level in LOG_LEVELS else "info",
        "data": params.get("data"),
        "logger": logger if isinstance(logger, str) else None,
    }


class _GatewayCaller:
    """The gateway's own client, as `Client.forward` needs it."""

    def __init__(self, ctx: Context) -> None:
        # If that client is a gateway too, its own key says which of its callers this is.
        self.key = f"{ctx.session_number}/{ctx.meta.get(META_CALLER, '')!s:.200}"
        self.capabilities = ctx.client_capabilities
        self.log_level = ctx.log_level
        self.progress = ctx.progress
        self.ctx = ctx

    def become_task(self) -> None:
        if has_tasks(self.ctx.revision, self.capabilities):
            self.ctx.become_task()

    def log(self, params: Json) -> None:
        self.ctx.log(**log_entry(params))

    def ask(self, questions: dict[str, Json], withdrawn: Event) -> dict[str, Json]:
        return self.ctx.ask(
            {
                key: Question(str(each.get("method")), object_at(each, "params"), dict, withdrawn)
                for key, each in questions.items()
            }
        )


def _as_handler_error(error: RpcError, method: str) -> Exception:
    """Turn an error whose form depends on the era into what a handler would have raised."""
    data = error.data if isinstance(error.data, dict) else {}
    if error.code == errors.MISSING_CAPABILITY:
        return errors.CapabilityError(error.message, object_at(data, "requiredCapabilities"))
    if error.code == errors.INVALID_PARAMS and method == "resources/read" and "uri" in data:
        return RpcError(errors.RESOURCE_NOT_FOUND, error.message, data)
    elicitations = data.get("elicitations")
    first = elicitations[0] if isinstance(elicitations, list) and elicitations else None
    has_url = isinstance(first, dict) and isinstance(first.get("url"), str)
    if error.code == errors.URL_ELICITATION_REQUIRED and first and has_url:
        same = errors.UrlElicitationRequired(
            error.message, first["url"], first.get("elicitationId")
        )
        same.data = data
        return same
    return error
