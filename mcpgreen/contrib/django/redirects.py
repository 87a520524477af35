"""Follows the redirects with which a site's middleware corrects an address before any view runs.

Those add a language, "www.", HTTPS or a final slash. The request never leaves this process.
"""

from __future__ import annotations

from typing import Callable, NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode, urljoin, urlsplit

from django.conf import settings
from django.http import HttpResponse

from mcpgreen.contrib.django.handler import SiteRequest, send_to_site, site_url
from mcpgreen.contrib.django.languages import in_language_of, without_language
from mcpgreen.expose.openapi.senders import ApiRequest, ApiResponse
from mcpgreen.server.context import Context

_MAX_REDIRECTS = 5
_REDIRECTS = (301, 302, 303, 307, 308)


class Hop(NamedTuple):
    """A request, and the scheme and host that it goes to."""

    request: ApiRequest
    origin: str

    @property
    def address(self) -> tuple[object, ...]:
        """Its URL, in a form that can be compared."""
        query = parse_qsl(self.request.query, keep_blank_values=True)
        return self.origin.lower(), unquote(self.request.path), query


# Given a request and where its redirect leads, it says whether to go there.
MayFollow = Callable[[Hop, Hop], bool]


def is_same_page(sent: Hop, target: Hop) -> bool:
    """Whether a redirect keeps the query, and the path but for its language and final slash."""
    before, after = (without_language(each.request.path).rstrip("/") for each in (sent, target))
    asked = parse_qsl(sent.request.query, keep_blank_values=True)
    return before == after and asked == parse_qsl(target.request.query, keep_blank_values=True)


def moves_to_another_host(sent: Hop, target: Hop) -> bool:
    """Whether a redirect changes the host, and neither the path nor the query."""
    is_moved = urlsplit(sent.origin).netloc != urlsplit(target.origin).netloc
    return is_moved and sent.request.path == target.request.path and is_same_page(sent, target)


def send_following(
    request: ApiRequest,
    ctx: Context | None,
    prepare: Callable[[SiteRequest], None],
    url: str | None = None,
    may_follow: MayFollow = is_same_page,
) -> ApiResponse:
    """Do `send_to_site`, and again wherever middleware redirects a request that found no view.

    A write keeps its method and its body, and is sent again only if it cannot have been taken.
    """
    scheme, _, host = (url or site_url()).partition("://")
    named = [value for name, value in request.headers.items() if name.lower() == "host"]
    first = hop = Hop(request, f"{scheme}://{named[0] if named else host}")
    prepared: list[SiteRequest] = []
    tried: list[object] = []

    def prepare_and_keep(site_request: SiteRequest) -> None:
        prepared.append(site_request)
        prepare(site_request)

    def prepare_without_view(site_request: SiteRequest) -> None:
        prepare(site_request)
        site_request.mcpgreen.before_view.clear()
        site_request.mcpgreen.around_view = lambda request, run_view: HttpResponse()

    def send(hop: Hop, prepare: Callable[[SiteRequest], None]) -> ApiResponse:
        with in_language_of(hop.request.path):
            return send_to_site(hop.request, ctx, prepare, hop.origin)

    def is_write_untaken(sent: Hop, status: int, target: Hop) -> bool:
        if status == 303 or target.address in tried:
            return False
        if status in (307, 308):
            return True
        # Middleware may take a write itself, and then redirect. It would not redirect a read too.
        read = sent._replace(request=sent.request._replace(method="GET", body=b""))
        moved = _next_hop(read, send(read, prepare_without_view))
        return moved is not None and moved.address == target.address

    while True:
        tried.append(hop.address)
        response = send(hop, prepare_and_keep)
        may_repeat = prepared[-1].resolver_match is None and len(tried) <= _MAX_REDIRECTS
        target = _next_hop(hop, response) if may_repeat else None
        if target is None or not may_follow(hop, target):
            break
        if not _is_this_site(first, target, is_host_fixed=bool(named)):
            break
        if request.is_a_write and not is_write_untaken(hop, response.status, target):
            break
        hop = target
    if hop is first or "location" not in response.headers:
        return response
    location = _spelled_as_first(response.headers["location"], first, hop)
    return response._replace(headers={**response.headers, "location": location})


def _is_this_site(first: Hop, target: Hop, is_host_fixed: bool) -> bool:
    """Whether a redirect's host is this site's. ALLOWED_HOSTS may admit anyone's, with "*"."""
    asked, host = (urlsplit(each.origin).netloc.lower() for each in (first, target))
    if is_host_fixed:
        return host == asked
    if host.removeprefix("www.") == asked.removeprefix("www."):
        return True
    listed = {each.lower().lstrip(".") for each in settings.ALLOWED_HOSTS}
    return not first.request.is_a_write and host in listed


def _spelled_as_first(location: str, first: Hop, last: Hop) -> str:
    """Put the caller's own address in a Location, wherever that names the corrected one.

    The caller compares the two, to tell a write that went back to its page from a refused one.
    """
    if location.startswith(f"{last.origin}/"):
        location = location.removeprefix(last.origin)
    path, mark, query = location.partition("?")
    if path == last.request.path:
        path = first.request.path
    pairs = parse_qsl(query, keep_blank_values=True)
    # A sign-in page is told where to come back to.
    is_moved = last.request.path != first.request.path
    way_back = {last.request.path: first.request.path} if is_moved else {}
    respelled = [(name, way_back.get(value.partition("?")[0], value)) for name, value in pairs]
    return path + mark + (query if respelled == pairs else urlencode(respelled, safe="/"))


def _next_hop(sent: Hop, response: ApiResponse) -> Hop | None:
    """Return the request that a redirect asks for, or None if the response is no redirect."""
    if response.status not in _REDIRECTS or "location" not in response.headers:
        return None
    request = sent.request
    headers = {name.title(): value for name, value in request.headers.items()}
    headers.pop("Host", None)
    origin = sent.origin
    prefix = (settings.FORCE_SCRIPT_NAME or "").rstrip("/")
    try:
        target = urlsplit(urljoin(origin + prefix + request.path, response.headers["location"]))
    except ValueError:
        return None
    if target.scheme not in ("http", "https"):
        return None
    new_origin = f"{target.scheme}://{target.netloc}"
    for name in headers.keys() & {"Origin", "Referer"}:
        # The CSRF check compares these with the host.
        headers[name] = headers[name].replace(origin, new_origin, 1)
    cookies = _cookies_after(headers.pop("Cookie", ""), response)
    if cookies:
        headers["Cookie"] = cookies
    path = target.path.removeprefix(prefix) or "/"
    return Hop(request._replace(path=path, query=target.query, headers=headers), new_origin)


def _cookies_after(sent: str, response: ApiResponse) -> str:
    """Return the Cookie header of the next request. The session stays the caller's."""
    added = [cookie.partition(";")[0] for cookie in response.cookies]
    kept = [each for each in added if not each.startswith(f"{settings.SESSION_COOKIE_NAME}=")]
    # Of two cookies with one name, Django takes the last.
    return "; ".join(filter(None, [sent, *kept]))
