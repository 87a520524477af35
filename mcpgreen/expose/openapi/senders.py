"""The ways for a request to reach an application: through WSGI in this process, or over HTTP."""

from __future__ import annotations

import contextlib
import http.client
import io
import sys
import urllib.request
from collections.abc import Iterable, Mapping
from typing import Any, Callable, NamedTuple
from urllib.parse import unquote, urlsplit

from mcpgreen.errors import ConfigError, ToolError
from mcpgreen.expose.openapi.operations import HEADER_NAME
from mcpgreen.expose.openapi.requests import Request
from mcpgreen.net.proxies import proxy_for
from mcpgreen.schema.results.responses import header_dict
from mcpgreen.server.auth.access import require_write_scope
from mcpgreen.server.context import Context

MAX_BODY_BYTES = 16 << 20
MAY_BE_DONE = "It may have carried out the request, so check before trying again."
_READ_SIZE = 65_536


class Response(NamedTuple):
    """What an application answered. The names of the `headers` are in lower case."""

    status: int
    headers: dict[str, str]
    body: bytes
    # Sentences from the sender that go into the result, such as that an argument was never read.
    notes: tuple[str, ...] = ()


# The Context is None while the document itself is fetched. A sender asks for the write scope,
# unless the application will judge the caller's token itself.
Sender = Callable[[Request, "Context | None"], Response]


def checked_headers(headers: Mapping[str, str] | None) -> dict[str, str]:
    """Return the operator's headers, or raise ConfigError, which never shows a value."""
    checked = {name: str(value).strip() for name, value in (headers or {}).items()}
    for name, value in checked.items():
        if not (HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
            raise ConfigError("A header's name or value has a character that it cannot carry.")
    return checked


def read_body(chunks: Iterable[bytes], limit: int = MAX_BODY_BYTES) -> bytes:
    """Join a response's pieces, or raise ToolError if they run on."""
    body = bytearray()
    for count, chunk in enumerate(chunks):
        body += chunk
        if max(len(body), count) > limit:
            raise _too_long(limit)
    return bytes(body)


def _too_long(limit: int) -> ToolError:
    return ToolError(f"The response runs past {limit >> 20} MiB. Ask for less.")


def environ_for(request: Request, ctx: Context | None, host: str, scheme: str) -> dict[str, Any]:
    """Write a WSGI environ. `host` is used unless the operator's headers name one."""
    environ: dict[str, Any] = {
        "REQUEST_METHOD": request.method,
        "SCRIPT_NAME": "",
        "PATH_INFO": unquote(request.path, "latin-1"),
        "QUERY_STRING": request.query,
        "SERVER_NAME": host.partition(":")[0],
        "SERVER_PORT": "443" if scheme == "https" else "80",
        "SERVER_PROTOCOL": "HTTP/1.1",
        "REMOTE_ADDR": (ctx and ctx.remote_address) or "127.0.0.1",
        "CONTENT_LENGTH": str(len(request.body)),
        "HTTP_HOST": host,
        "HTTP_USER_AGENT": "mcpgreen",
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": scheme,
        "wsgi.input": io.BytesIO(request.body),
        "wsgi.errors": sys.stderr,
        "wsgi.multithread": True,
        "wsgi.multiprocess": False,
        "wsgi.run_once": False,
    }
    # Behind a proxy, the site's throttles and logs look here for the caller's address.
    if ctx and (forwarded := ctx.headers.get("X-Forwarded-For")):
        environ["HTTP_X_FORWARDED_FOR"] = forwarded
    for name, value in request.headers.items():
        key = name.upper().replace("-", "_")
        environ[key if key == "CONTENT_TYPE" else f"HTTP_{key}"] = value
    return environ


def run_wsgi(app: Callable[..., Any], environ: dict[str, Any]) -> Response:
    """Call a WSGI application, and read all of its answer."""
    started: list[Any] = []
    written = bytearray()

    def write(data: bytes) -> None:
        written.extend(data)
        if len(written) > MAX_BODY_BYTES:
            raise _too_long(MAX_BODY_BYTES)

    def start_response(status: str, headers: Any, exc_info: Any = None) -> Any:
        started[:] = [int(status[:3]), header_dict(headers)]
        return write

    chunks = app(environ, start_response)
    try:
        body = read_body(chunks)
    finally:
        if hasattr(chunks, "close"):
            chunks.close()
    return Response(started[0], started[1], b"".join([*written, body]))


def to_wsgi(app: Callable[..., Any]) -> Sender:
    """Return the sender for any WSGI application, which is told nothing of who is calling."""

    def send(request: Request, ctx: Context | None) -> Response:
        _require_scope(request, ctx)
        return run_wsgi(app, environ_for(request, ctx, "localhost", "http"))

    return send


def _require_scope(request: Request, ctx: Context | None) -> None:
    if ctx is not None and request.method != "GET":
        require_write_scope(ctx)


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """One could lead to another host, and take the operator's headers along."""

    def redirect_request(self, *arguments: Any) -> None:
        return None


def to_http(url: str, timeout: float, limit: int = MAX_BODY_BYTES) -> Sender:
    """Return the sender for the origin of `url`."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
        raise ConfigError(
            "An API's URL starts with http:// or https:// and a host. Put credentials in a header."
        )
    # ALL_PROXY often names a SOCKS proxy, which urllib cannot use.
    proxy = proxy_for(url, heed_all_proxy=False)
    # With the environment's proxies, urllib does not ask macOS which hosts go round them.
    is_from_macos = not urllib.request.getproxies_environment()
    proxies = urllib.request.ProxyHandler(
        {parts.scheme: proxy} if proxy and not is_from_macos else {}
    )
    opener = urllib.request.build_opener(_NoRedirects, proxies)
    opener.addheaders = [("User-Agent", "mcpgreen")]

    def send(request: Request, ctx: Context | None) -> Response:
        _require_scope(request, ctx)
        target = f"{parts.scheme}://{parts.netloc}{request.path}?{request.query}".removesuffix("?")
        data = request.body or None
        sent = urllib.request.Request(target, data, request.headers, method=request.method)
        if proxy and is_from_macos:
            sent.set_proxy(urlsplit(proxy).netloc, "http")
        try:
            try:
                response = opener.open(sent, timeout=timeout or None)
            except urllib.error.HTTPError as refusal:
                response = refusal
            with contextlib.closing(response):
                body = read_body(iter(lambda: response.read(_READ_SIZE), b""), limit)
        except (OSError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error)
            reason = cause if isinstance(cause, OSError) else type(cause).__name__
            is_cut = isinstance(error, http.client.IncompleteRead)
            words = "cut its response short." if is_cut else f"did not answer: {reason}."
            # urllib wraps only what fails before the request has all been sent.
            if request.method != "GET" and not isinstance(error, urllib.error.URLError):
                words += f" {MAY_BE_DONE}"
            raise ToolError(f"The API at {parts.netloc} {words}") from None
        return Response(response.status, header_dict(response.headers.items()), body)

    return send
