"""A person with a browser, who fills in every form. As a program, it can be $BROWSER."""

import re
import sys
import urllib.request
from urllib.parse import parse_qs, urlencode, urljoin, urlsplit


class _EveryAnswer(urllib.request.HTTPErrorProcessor):
    def http_response(self, request, response):
        return response


def _opener():
    no_proxy, cookies = urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
    return urllib.request.build_opener(no_proxy, cookies, _EveryAnswer())


class Browser:
    """Keeps cookies, and follows no redirect by itself."""

    def __init__(self):
        self._opener = _opener()

    def open(self, url, form=None):
        """Return the status, where it leads, and the page."""
        body = None if form is None else urlencode(form).encode()
        with self._opener.open(url, body, timeout=30) as response:
            return response.status, response.headers.get("Location"), response.read().decode()


def query_of(url):
    return {name: values[0] for name, values in parse_qs(urlsplit(url).query).items()}


def consent(url, user="ann"):
    """Sign in at an authorization URL. Returns the URL to come back to, without opening it."""
    browser, back, form = Browser(), query_of(url)["redirect_uri"], None
    for _ in range(12):
        status, location, page = browser.open(url, form)
        if location:
            url, form = urljoin(url, location), None
            if url.startswith(back):
                return url
            continue
        assert status == 200, page
        url = urljoin(url, re.search(r'<form [^>]*action="(.*?)"', page)[1])
        step = re.search(r'name="prompt" value="(\w+)"', page)[1]
        form = {"prompt": step, "login": user, "password": "any"}
    raise AssertionError("The sign-in never came back.")


class Person:
    """An `on_authorize` that keeps the pages which it was sent to."""

    def __init__(self, user="ann"):
        self.user, self.pages = user, []

    def __call__(self, url):
        self.pages.append(url)
        return consent(url, self.user)


if __name__ == "__main__":
    assert Browser().open(consent(sys.argv[1]))[0] == 200
