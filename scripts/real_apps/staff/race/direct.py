"""Times a site's own request: a signed-in GET, straight to its WSGI application or its URL.

Run as a program in the application's environment, this reads paths, and prints the seconds that
each took. So the site runs unpatched, with none of mcpgreen loaded.
"""

import http.client
import os
import subprocess
import sys
import urllib.request
from contextlib import contextmanager
from importlib import import_module
from time import perf_counter
from urllib.parse import unquote, urlencode, urljoin, urlsplit
from wsgiref.util import setup_testing_defaults

# A site may tie a session to its browser.
_USER_AGENT = "race"


@contextmanager
def direct_requests(site, url):
    """Give a function of a path that returns the seconds of its request."""
    command = [site.program("python"), __file__, *site.flags()[:2], _sign_in(site, url)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=site.folder, env=site.environment(), **pipes) as program:

        def seconds(path):
            print(path, file=program.stdin, flush=True)
            return float(program.stdout.readline())

        yield seconds


def _sign_in(site, url):
    """Sign in through the site's form, and return the Cookie header."""
    from selectolax.lexbor import LexborHTMLParser

    from real_apps.staff.site import PASSWORD, USERNAME

    cookies = urllib.request.HTTPCookieProcessor()
    opener = urllib.request.build_opener(cookies, urllib.request.ProxyHandler({}))
    opener.addheaders = [("User-Agent", _USER_AGENT)]
    page = url + site.login_path
    with opener.open(page) as response:
        form = LexborHTMLParser(response.read()).css_first("form:has([type=password])")
    values = {each.attrs["name"]: each.attrs.get("value") or "" for each in form.css("[name]")}
    values.update(zip(site.login_fields, (USERNAME, PASSWORD)))
    opener.open(urljoin(page, form.attrs.get("action")), urlencode(values).encode()).close()
    return "; ".join(f"{cookie.name}={cookie.value}" for cookie in cookies.cookiejar)


def _over_http(url, cookie):
    headers = {"Cookie": cookie, "User-Agent": _USER_AGENT}
    # It connects again whenever the server has closed the connection.
    connection = http.client.HTTPConnection(urlsplit(url).netloc)

    def get(path):
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        response.read()
        return response.status

    return get


def _in_process(application, cookie):
    def get(address):
        path, _, query = address.partition("?")
        environ = {"PATH_INFO": unquote(path), "QUERY_STRING": query, "SCRIPT_NAME": ""}
        environ.update(HTTP_COOKIE=cookie, HTTP_USER_AGENT=_USER_AGENT, REMOTE_ADDR="127.0.0.1")
        setup_testing_defaults(environ)
        statuses, chunks = [], []

        def start_response(status, headers, exc_info=None):
            statuses.append(int(status[:3]))
            return chunks.append

        body = application(environ, start_response)
        chunks.extend(body)
        if hasattr(body, "close"):
            body.close()
        return statuses[-1]

    return get


def _requester(flag, target, cookie):
    """Return a function that GETs a path and returns the status. `flag` is `mcpgreen-serve`'s."""
    if flag == "--base-url":
        return _over_http(target, cookie)
    if flag == "--django":
        os.environ["DJANGO_SETTINGS_MODULE"] = target
        return _in_process(import_module("django.core.wsgi").get_wsgi_application(), cookie)
    module, _, name = target.partition(":")
    return _in_process(getattr(import_module(module), name), cookie)


def _main():
    sys.path[0] = os.getcwd()
    get = _requester(*sys.argv[1:])
    for line in sys.stdin:
        began = perf_counter()
        status = get(line.strip())
        seconds = perf_counter() - began
        if status != 200:
            raise SystemExit(f"The site answered {status} for {line}")
        print(seconds, flush=True)


if __name__ == "__main__":
    _main()
