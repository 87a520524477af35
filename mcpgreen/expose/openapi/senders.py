"""Takes an operation's request to its application: through WSGI in this process, or over HTTP.

`contrib/` has further senders, for Django and Flask, which make the request as the calling user.
"""

from __future__ import annotations

import contextlib
import io
import sys
from collections.abc import Iterable, Mapping
from typing import Any, Callable, NamedTuple
from urllib.parse import SplitResult, quote, unquote, urlsplit

from mcpgreen.errors import ConfigError, ToolError
from mcpgreen.protocol.framing import OVERSIZE, read_up_to
from mcpgreen.protocol.headers import HEADER_NAME
from mcpgreen.schema.results.responses import header_dict
from mcpgreen.server.context import Context
from mcpgreen.server.seam import require_write_scope

MAX_BODY_BYTES = 16 << 20
MAY_BE_DONE = "It may have carried out the request, so check before trying again."
# The methods that HTTP defines as changing nothing.
SAFE_METHODS = ("GET", "HEAD", "OPTIONS", "QUERY", "TRACE")
SAFE_IN_PATH = "/%:@!$&'()*+,;="


class ApiRequest(NamedTuple):
    """An HTTP request for a sender, with what the sender's checks need to know of the call.

    `path` and `query` are percent-encoded.
    """

    method: str
    path: str
    query: str
    headers: dict[str, str]
    body: bytes = b""
    # The path's variables, which came from arguments.
    variables: tuple[str, ...] = ()
    # Whether the operation says that it accepts an Authorization header.
    takes_a_token: bool = False
    # The names in the query that came from arguments, and those of them that came from `_query`.
    query_arguments: tuple[str, ...] = ()
    undeclared: tuple[str, ...] = ()
    # The headers that came from arguments.
    header_arguments: tuple[str, ...] = ()
    # The fields of the body that its schema does not offer.
    unknown_fields: tuple[str, ...] = ()
    # A verified caller's Authorization header. Only a site in this process may be given it.
    callers_authorization: str = ""

    @property
    def is_a_write(self) -> bool:
        """Whether its method may change something."""
        return self.method not in SAFE_METHODS

    def require_scope(self, ctx: Context | None) -> None:
        """Raise MissingScope if the request is a write, and the caller's token may not write."""
        if ctx is not None and self.is_a_write:
            require_write_scope(ctx)

    def environ(self, ctx: Context | None, host: str, scheme: str) -> dict[str, Any]:
        """Return its WSGI environ. `host` is used unless the operator's headers name one."""
        environ: dict[str, Any] = {
            "REQUEST_METHOD": self.method,
            "SCRIPT_NAME": "",
            "PATH_INFO": unquote(self.path, "latin-1"),
            "QUERY_STRING": self.query,
            "SERVER_NAME": host.partition(":")[0],
            "SERVER_PORT": "443" if scheme == "https" else "80",
            "SERVER_PROTOCOL": "HTTP/1.1",
            "REMOTE_ADDR": (ctx and ctx.remote_address) or "127.0.0.1",
            "CONTENT_LENGTH": str(len(self.body)),
            "HTTP_HOST": host,
            "HTTP_USER_AGENT": "mcpgreen",
            "wsgi.version": (1, 0),
            "wsgi.url_scheme": scheme,
            "wsgi.input": io.BytesIO(self.body),
            "wsgi.errors": sys.stderr,
            "wsgi.multithread": True,
            "wsgi.multiprocess": False,
            "wsgi.run_once": False,
        }
        # Behind a proxy, the site's throttles and logs look here for the caller's address.
        if ctx and ctx.headers.get("X-Forwarded-For"):
            environ["HTTP_X_FORWARDED_FOR"] = ctx.headers["X-Forwarded-For"]
        for name, value in self.headers.items():
            key = name.upper().replace("-", "_")
            environ[key if key == "CONTENT_TYPE" else f"HTTP_{key}"] = value
        return environ


class ApiResponse(NamedTuple):
    """What an application answered. The names of the `headers` are in lower case."""

    status: int
    headers: dict[str, str]
    body: bytes
    # Sentences from the sender that go into the result, such as that an argument was never read.
    notes: tuple[str, ...] = ()
    # Each Set-Cookie header, since those cannot be joined.
    cookies: tuple[str, ...] = ()


# The Context is None while the document itself is fetched. A sender asks for the write scope,
# unless the application will judge the caller's token itself.
Sender = Callable[[ApiRequest, "Context | None"], ApiResponse]


def checked_headers(headers: Mapping[str, str] | None) -> dict[str, str]:
    """Return the operator's headers, ready to send. Raises ConfigError."""
    checked = {name: str(value).strip() for name, value in (headers or {}).items()}
    for name, value in checked.items():
        if not (HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
            raise ConfigError("A header's name or value has a character that it cannot carry.")
    return checked


def origin_of(url: str) -> str:
    """Return a URL's scheme and host, spelled in one way. Raises ConfigError."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and "@" not in parts.netloc:
            return f"{parts.scheme}://{host_of(parts).encode('idna').decode()}"
    raise ConfigError(
        "An API's URL starts with http:// or https:// and a host. Put credentials in a header."
    )


def host_of(url: SplitResult) -> str:
    """Return a URL's host in lower case, with its port unless that is the scheme's own."""
    return url.netloc.lower().removesuffix(":80" if url.scheme == "http" else ":443")


def quote_query(query: str) -> str:
    """Percent-encode what a URL cannot hold, in a query that a person has written."""
    return quote(query, safe=f"{SAFE_IN_PATH}?[]")


def read_body(chunks: Iterable[bytes]) -> bytes:
    """Join the chunks of a response's body. Raises ToolError if it is too long."""
    body = read_up_to(chunks, MAX_BODY_BYTES)
    if body is OVERSIZE:
        raise _too_long(MAX_BODY_BYTES)
    return body


def _too_long(limit: int) -> ToolError:
    return ToolError(f"The response runs past {limit >> 20} MiB. Ask for less.")


def run_wsgi(app: Callable[..., Any], environ: dict[str, Any]) -> ApiResponse:
    """Call a WSGI application, and read all of its response. Raises ToolError if it is too long."""
    head: ApiResponse
    written = bytearray()

    def write(data: bytes) -> None:
        written.extend(data)
        if len(written) > MAX_BODY_BYTES:
            raise _too_long(MAX_BODY_BYTES)

    def start_response(status: str, headers: Any, exc_info: Any = None) -> Callable[[bytes], None]:
        nonlocal head
        cookies = tuple(value for name, value in headers if name.lower() == "set-cookie")
        head = ApiResponse(int(status[:3]), header_dict(headers), b"", cookies=cookies)
        return write

    chunks = app(environ, start_response)
    try:
        body = read_body(chunks)
    finally:
        if hasattr(chunks, "close"):
            chunks.close()
    return head._replace(body=bytes(written) + body)


def to_wsgi(app: Callable[..., Any]) -> Sender:
    """Return the sender for any WSGI application, which is told nothing of who is calling."""

    def send(request: ApiRequest, ctx: Context | None) -> ApiResponse:
        request.require_scope(ctx)
        return run_wsgi(app, request.environ(ctx, "localhost", "http"))

    return send


def to_http(url: str, timeout: float, limit: int = MAX_BODY_BYTES) -> Sender:
    """Return the sender for the origin of `url`. Raises ConfigError.

    `timeout` is for connecting and for each read, and `limit` is the most bytes of a response.
    """
    origin = origin_of(url)
    # Most APIs are served in this process, and http.client is slow to import.
    from mcpgreen.net.single import NoResponse, SingleRequests

    requests = SingleRequests(origin, timeout or None)

    def send(request: ApiRequest, ctx: Context | None) -> ApiResponse:
        request.require_scope(ctx)
        address = f"{origin}{request.path}?{request.query}".removesuffix("?")
        try:
            status, headers, body = requests.send(
                request.method, address, request.headers, request.body or None, limit
            )
        except NoResponse as failure:
            message = f"The API at {urlsplit(origin).netloc} {failure}."
            if request.is_a_write and failure.was_sent:
                message += f" {MAY_BE_DONE}"
            raise ToolError(message) from None
        if body is OVERSIZE:
            raise _too_long(limit)
        return ApiResponse(status, header_dict(headers), body)

    return send
