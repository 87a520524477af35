"""Every exception that mcpgreen raises or understands, and the JSON-RPC error codes.

An exception's `args` are always its constructor's arguments, so that `copy_of` and pickle can
build it again.
"""

from __future__ import annotations

import os
from typing import Any, TypeVar

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
RESOURCE_NOT_FOUND = -32002
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022
URL_ELICITATION_REQUIRED = -32042
# Only a server of the stateless era sends these.
STATELESS_ERRORS = (HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_VERSION)
# mcpgreen's own. The specification asks for such codes to lie outside JSON-RPC's reserved range.
BUSY = -31000
MISSING_SCOPE = -31001

MAY_STILL_FINISH = "The call may still finish, so check what it has done before you try it again."

_Error = TypeVar("_Error", bound=BaseException)


class MCPError(Exception):
    """The base of every mcpgreen error."""


class RpcError(MCPError):
    """A JSON-RPC error: received from the peer, or raised by a handler to send one."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(code, message, data)
        self.code = code
        self.message = message
        self.data = data

    def __str__(self) -> str:
        return f"{self.message} (code {self.code})"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.code}, {self.message!r})"


class ResourceNotFound(RpcError):
    """Raise from a resource that has nothing at the URI asked for."""

    def __init__(self, uri: str | None = None) -> None:
        message = "Resource not found" if uri is None else f"Resource not found: {uri}"
        super().__init__(RESOURCE_NOT_FOUND, message, None if uri is None else {"uri": uri})
        self.args = (uri,)


class UrlElicitationRequired(RpcError):
    """Raise to say that the user must visit `url` before this call can succeed."""

    def __init__(self, message: str, url: str, elicitation_id: str | None = None) -> None:
        self.url = url
        self.elicitation_id = elicitation_id or os.urandom(16).hex()
        question = {
            "mode": "url",
            "message": message,
            "url": url,
            "elicitationId": self.elicitation_id,
        }
        super().__init__(URL_ELICITATION_REQUIRED, message, {"elicitations": [question]})
        self.args = (message, url, self.elicitation_id)


class MissingScope(RpcError):
    """The caller's token lacks `scopes`, or the caller has not signed in. Nothing has run."""

    def __init__(self, scopes: tuple[str, ...], is_signed_in: bool = True) -> None:
        who = "The caller needs" if is_signed_in else "This needs a caller who has signed in, with"
        message = f"{who} these scopes: {' '.join(scopes)}."
        super().__init__(MISSING_SCOPE, message, {"requiredScopes": list(scopes)})
        self.scopes = scopes
        self.args = (scopes, is_signed_in)


class RateLimited(RpcError):
    """The caller has used up a rate limit, and may try again in `seconds`. Nothing has run."""

    def __init__(self, limit: str, seconds: int) -> None:
        message = f"The rate limit of {limit} is used up. Try again in {seconds} s."
        super().__init__(BUSY, message, {"retryAfter": seconds})
        self.args = (limit, seconds)


class ConnectionFailed(MCPError):
    """The peer could not be reached, or went away.

    `exit_code` and `stderr_tail` describe a child process; `http_status` an HTTP refusal.
    """

    def __init__(
        self,
        reason: str,
        exit_code: int | None = None,
        stderr_tail: str = "",
        http_status: int | None = None,
    ) -> None:
        super().__init__(reason, exit_code, stderr_tail, http_status)
        self.reason = reason
        self.exit_code = exit_code
        self.stderr_tail = stderr_tail
        self.http_status = http_status

    def __str__(self) -> str:
        text = self.reason
        if self.exit_code is not None:
            text += f" (exit code {self.exit_code})"
        if self.stderr_tail.strip():
            text += f"\nIts stderr ended with:\n{self.stderr_tail.rstrip()}"
        return text


class AuthorizationFailed(ConnectionFailed):
    """No token could be got for a server. The call was not made."""

    def with_status(self, http_status: int) -> AuthorizationFailed:
        """Return a copy of this error, with the status of the response that led to it."""
        # The status is the last argument, in the subclasses too.
        arguments: list[Any] = [*self.args[:-1], http_status]
        return type(self)(*arguments)


class AuthorizationRequired(AuthorizationFailed):
    """A person must sign in. Send them to `url`, then give `OAuth.finish` where they come back."""

    def __init__(self, reason: str, url: str, http_status: int | None = 401) -> None:
        super().__init__(reason, http_status=http_status)
        self.url = url
        self.args = (reason, url, http_status)

    def __repr__(self) -> str:
        # The URL holds the sign-in's state, so it stays out of logs.
        return f"AuthorizationRequired({self.reason!r})"


class RequestTimeout(MCPError, TimeoutError):
    """The peer did not answer in time."""


class RequestCancelled(MCPError):
    """The result of a submitted call was asked for after `cancel()`."""


class CapabilityError(MCPError):
    """The peer did not declare the capability needed, so nothing was sent.

    `required` is what a client would have had to declare, when it is the client that lacks it.
    """

    def __init__(self, message: str, required: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.required = required


class ProtocolError(MCPError):
    """The peer sent something that the protocol does not allow."""


class ConfigError(MCPError):
    """A config file, or one entry in it, cannot be used."""


class MissingExtra(ConfigError, ImportError):
    """An optional dependency is not installed, or it or a framework is too old."""


class ToolError(MCPError):
    """A failure whose message is meant for the model: the client gets it with `isError`."""


class Cancelled(BaseException):
    """Stops a cancelled handler. `except Exception` does not catch it, and `finally` runs."""


def copy_of(error: _Error) -> _Error:
    """Copy an error that is to be raised again, since each raise adds to its traceback."""
    return type(error)(*error.args)
